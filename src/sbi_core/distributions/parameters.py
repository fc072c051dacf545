"""How parameters are stored and shown, and the rules that they must obey."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Parameter: TypeAlias = Any
"""A number, list or array when given; a NumPy float64 array or a tracer once stored."""

SUM_TOLERANCE = 1e-5  # loose enough for probabilities that were computed in float32


def traced(*values: Any) -> bool:
    """Whether any of the values, or any entry of a list among them, is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def stored(value: Any) -> Parameter:
    """Concrete values stay in NumPy, since JAX would round them outside a float64 scope."""
    return jnp.asarray(value, float) if traced(value) else np.array(value, np.float64)


def shown(value: Parameter) -> str:
    """A parameter in a few characters.

    >>> shown(np.array([1.0, 2.5])), shown(np.eye(3))
    ('[1, 2.5]', '<3×3 array>')
    """
    if traced(value) or value.size > 6:
        return f"<{'×'.join(map(str, value.shape))} array>" if value.ndim else "<traced>"
    return f"[{', '.join(map(shown, value))}]" if value.ndim else f"{value:.12g}"


@dataclass(frozen=True)
class Rule:
    """A condition on the named parameters. `holds` takes NumPy arrays or tracers."""

    names: tuple[str, ...]
    requirement: str
    holds: Callable[..., Any]

    def violation(self, *values: Parameter) -> str | None:
        """What is wrong with these concrete values, if anything."""
        holds = np.asarray(self.holds(*values))
        if holds.all():
            return None
        index = tuple(np.argwhere(~holds)[0].tolist())
        if len(values) > 1 and index:
            values = np.broadcast_arrays(*values)
        found = " and ".join(
            f"{name}{list(index) or ''} = {shown(value[index])}"
            for name, value in zip(self.names, values, strict=True)
        )
        return f"{' and '.join(self.names)} must {self.requirement}, but {found}."


def finite(name: str) -> Rule:
    return Rule((name,), "be finite", lambda x: abs(x) < np.inf)


def number(name: str) -> Rule:
    return Rule((name,), "be a number", lambda x: abs(x) <= np.inf)


def positive(name: str) -> Rule:
    return Rule((name,), "be positive and finite", lambda x: (x > 0) & (x < np.inf))


def nonnegative(name: str) -> Rule:
    return Rule((name,), "be finite and at least 0", lambda x: (x >= 0) & (x < np.inf))


def whole(name: str) -> Rule:
    return Rule((name,), "be a whole number", lambda x: x == x.round())


def probability(name: str) -> Rule:
    return Rule((name,), "lie in [0, 1]", lambda x: (x >= 0) & (x <= 1))


def normalised(name: str) -> Rule:
    return Rule((name,), "sum to 1", lambda x: abs(x.sum(-1) - 1) < SUM_TOLERANCE)


def vector(name: str, length: int) -> Rule:
    requirement = f"be a vector of length {length} or more"
    return Rule((name,), requirement, lambda x: x.ndim > 0 and x.shape[-1] >= length)


ORDERED = Rule(("low", "high"), "satisfy low < high", lambda low, high: low < high)
