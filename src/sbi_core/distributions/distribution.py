"""The interface that every node's distribution has, and the work that all families share."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from sbi_core.distributions.parameters import Parameter, Rule, shown, stored, traced
from sbi_core.distributions.support import interior
from sbi_core.errors import ModelError

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def family(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass. Arrays have no truth value, so it compares by identity."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@family
class Distribution:
    """A density, a way to sample it, and a map onto its support from an unconstrained `z`.

    `shape` is the shape of one value: the parameters' broadcast with the `shape=` given.
    A family lists its parameters as fields and its `rules`, and writes `_log_density`,
    `_quantile` and `_score` for valid parameters and values inside the support.

    >>> from sbi_core.distributions import Uniform
    >>> prior = Uniform(0, [2, 4])
    >>> prior, prior.shape
    (Uniform(low=0, high=[2, 4]), (2,))
    >>> print(prior.from_latent(np.zeros(2)))
    [1. 2.]
    """

    shape: Any = field(default=(), kw_only=True)

    rules: ClassVar[tuple[Rule, ...]] = ()
    alternatives: ClassVar[tuple[str, ...]] = ()  # exactly one of these parameters is given
    own_axis: ClassVar[tuple[str, ...]] = ()  # parameters with a last axis that values lack

    def __post_init__(self) -> None:
        name = type(self).__name__
        for key, value in self._parameters.items():
            try:
                object.__setattr__(self, key, stored(value))
            except (TypeError, ValueError):
                raise ModelError(
                    f"{name}: {key} must be a number or an array, but is {value!r}. To depend on "
                    f"another node, write a function of it: lambda parent: {name}(...)."
                ) from None
        try:
            shape = tuple(map(operator.index, np.atleast_1d(self.shape)))
        except TypeError:
            raise ModelError(f"{name}: shape must be integers, but is {self.shape!r}.") from None
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "shape", self._broadcast(shape) or shape)

    def __getattribute__(self, name: str) -> Any:
        # JAX remembers a NumPy array's conversion by identity, whatever the precision was, and
        # fails when that array next meets the other precision. A new view has no history.
        value = object.__getattribute__(self, name)
        return value.view() if type(value) is np.ndarray else value

    @property
    def event_ndim(self) -> int:
        """The number of trailing axes that one density covers."""
        return 0

    @property
    def discrete(self) -> bool:
        """Whether values are integers."""
        return False

    @property
    def proper(self) -> bool:
        """Whether the density is normalised and can be sampled."""
        return True

    @property
    def standard(self) -> bool:
        """Whether `from_latent` is the quantile map from N(0, I)."""
        return True

    @property
    def latent_shape(self) -> tuple[int, ...]:
        """The shape of one `z`."""
        return self.shape

    def expand(self, shape: int | tuple[int, ...]) -> Self:
        """The same distribution, broadcast to values of this shape."""
        return replace(self, shape=shape)

    def check(self) -> None:
        """Raises `ModelError` if the parameters are impossible. Traced values are skipped."""
        for fault in self._faults():
            raise ModelError(f"{type(self).__name__}: {fault}")

    def log_prob(self, value: Parameter) -> Array:
        """The log density per batch entry, -inf outside the support. Leading axes broadcast."""
        value = _spread(value, self.shape)
        inside = self._contains(value)
        events = tuple(range(-self.event_ndim, 0))
        # The stand-in keeps a NaN in the masked branch from reaching the gradient.
        safe = jnp.where(jnp.expand_dims(inside, events), value, self._stand_in())
        outside = jnp.where(jnp.isnan(value).any(events), jnp.nan, -jnp.inf)
        return self._if_valid(jnp.where(inside, self._log_density(safe), outside), 0)

    def sample(self, key: Array) -> Array:
        """One value of `shape`."""
        return self._finished(self._draw(key))

    def from_latent(self, z: Parameter) -> Array:
        """The value for `z`, strictly inside the support. Leading axes broadcast."""
        return self._finished(self._quantile(_spread(z, self.latent_shape)))

    def to_latent(self, value: Parameter) -> Array:
        """The inverse of `from_latent`; for a discrete family, the middle of the step."""
        z = self._score(_spread(value, self.shape))
        return self._if_valid(z, self.event_ndim)

    def latent_log_prob(self, z: Parameter) -> Array:
        """The log density of `z`, a scalar."""
        return self._latent_log_density(_spread(z, self.latent_shape)).sum()

    def sample_latent(self, key: Array) -> Array:
        """One `z` of `latent_shape`."""
        if self.standard:
            return jax.random.normal(key, self.latent_shape)
        return self.to_latent(self.sample(key))

    def __repr__(self) -> str:
        parts = [f"{key}={shown(value)}" for key, value in self._parameters.items()]
        if self.shape != self._broadcast(()):
            parts.append(f"shape={self.shape}")
        return f"{type(self).__name__}({', '.join(parts)})"

    # What a family writes.

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        """The ends of the support."""
        return -np.inf, np.inf

    def _log_density(self, x: Array) -> Array:
        raise NotImplementedError

    def _quantile(self, z: Array) -> Array:
        raise NotImplementedError

    def _score(self, x: Array) -> Array:
        """The normal score Φ⁻¹(F(x)), which inverts `_quantile`."""
        raise NotImplementedError

    def _latent_log_density(self, z: Array) -> Array:
        return stats.norm.logpdf(z)

    def _draw(self, key: Array) -> Array:
        return self._quantile(self.sample_latent(key))

    def _contains(self, x: Array) -> Array:
        low, high = self._bounds
        inside = jnp.isfinite(x) & (x >= low) & (x <= high)
        inside &= (x == x.round()) | (not self.discrete)
        return inside.all(tuple(range(-self.event_ndim, 0)))

    def _stand_in(self) -> Array:
        """Any point of the support."""
        point = jnp.clip(0.0, *self._bounds) if self.discrete else interior(0.5, *self._bounds)
        return jax.lax.stop_gradient(point)

    # What it inherits.

    @property
    def _parameters(self) -> dict[str, Parameter]:
        """The numeric fields that were given. Other fields are declared with `repr=False`."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        return {key: value for key, value in given.items() if key != "shape" and value is not None}

    def _broadcast(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        given = self._parameters.items()
        shapes = [value.shape[:-1] if key in self.own_axis else value.shape for key, value in given]
        try:
            return np.broadcast_shapes(shape, *shapes)
        except ValueError:
            return None

    def _applicable_rules(self) -> Iterator[tuple[Rule, list[Parameter]]]:
        given = self._parameters
        for rule in self.rules:
            if all(name in given for name in rule.names):
                yield rule, [given[name] for name in rule.names]

    def _faults(self) -> Iterator[str]:
        given = self._parameters
        if self.alternatives and sum(name in given for name in self.alternatives) != 1:
            yield f"give exactly one of {' and '.join(self.alternatives)}."
        for key in (f.name for f in fields(self)):
            if getattr(self, key) is None and key not in self.alternatives:
                yield f"{key} is missing."
        if self._broadcast(self.shape) is None:
            shapes = [f"{key} has shape {value.shape}" for key, value in given.items()]
            shapes += [f"shape={self.shape}"] if self.shape else []
            yield f"the shapes do not broadcast: {', '.join(shapes)}."
        for rule, values in self._applicable_rules():
            if not traced(values) and (violation := rule.violation(*values)):
                yield violation

    def _if_valid(self, result: Array, event_ndim: int) -> Array:
        """`result`, with NaN for every batch entry whose parameters are impossible."""
        for rule, values in self._applicable_rules():
            holds = rule.holds(*values)
            if traced(holds) or not np.all(holds):
                # A rule on the entries of a vector or matrix decides for the whole of it.
                own = self.event_ndim + (rule.names[0] in self.own_axis)
                reduced = values[0].ndim - np.ndim(holds) if len(values) == 1 else 0
                axes = tuple(range(-min(max(own - reduced, 0), np.ndim(holds)), 0))
                holds = jnp.expand_dims(jnp.all(holds, axes), tuple(range(-event_ndim, 0)))
                result = jnp.where(holds, result, jnp.nan)
        return result

    def _finished(self, x: Array) -> Array:
        if not self.discrete:
            return self._if_valid(interior(x, *self._bounds), self.event_ndim)
        x = self._if_valid(x, self.event_ndim)
        # Integers have no NaN, and the cast would turn it into a plausible 0.
        return jnp.where(jnp.isnan(x), jnp.iinfo(jnp.result_type(int)).min, x.astype(int))


def _spread(x: Parameter, shape: tuple[int, ...]) -> Array:
    x = jnp.asarray(x, float)
    return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, shape))
