"""Whether a model or a network that the user passes is the one that was saved."""

from typing import Any

import jax
import numpy as np
from jax import Array

from sbi_core.archive.absent import Absent, absent_nodes
from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, quoted
from sbi_core.estimators.density import Density
from sbi_core.estimators.encoding import Cells
from sbi_core.joint import Model
from sbi_core.model.graph import Graph
from sbi_core.model.latent import LatentSpace
from sbi_core.simulation.store.fingerprint import fingerprint

PROBES = 4


def digest(value: Any) -> str | None:
    """The hash of some code. Code that has none must not keep a result from being saved."""
    try:
        return fingerprint("", value)
    except Exception:
        return None


def require_same_graph(saved: Graph, given: Graph, edited: bool) -> None:
    """The same nodes with the same parents, the same priors and, unless `edited`, the same code."""
    theirs, ours = (
        {
            (name, frozenset(v.parents), name in graph.simulators)
            for name, v in graph.vertices.items()
        }
        for graph in (saved, given)
    )
    if names := sorted({name for name, *_ in theirs ^ ours}):
        raise _mismatch(f"another graph: see {quoted(names)}")
    absent = absent_nodes(saved)
    rules = {name: (v.rule, given.vertices[name].rule) for name, v in saved.vertices.items()}
    priors = {n: pair for n, pair in rules.items() if isinstance(pair[0], Distribution)}
    if names := [name for name, (old, new) in priors.items() if digest(old) != digest(new)]:
        raise _mismatch(f"another prior for {quoted(names)}")
    if not edited:
        _require_same_code({name: (old, rules[name][1]) for name, old in absent.items()})


def given_input(saved: Absent, model: Model, edited: bool) -> Any:
    """An input that is not plain numbers or text, from the model."""
    (name,) = saved.arguments
    if name not in model.bound:
        raise ModelError(
            f"The file lacks the input {name!r}: bind it with model.given({name}=...)."
        )
    if not edited:
        _require_same_code({name: (saved, model.bound[name])})
    return model.bound[name]


def require_same_values(saved: Model, given: Model, but: Any) -> None:
    """The inputs and fixed parameters that `given` binds must be the saved ones."""
    fixed = saved.unobserved().bound
    shared = (
        n for n in given.bound if n in fixed and n not in but and given.bound[n] is not fixed[n]
    )
    if names := [name for name in shared if not _equal(fixed[name], given.bound[name])]:
        raise _mismatch(f"another value of {quoted(names)}")


def require_same_map(space: LatentSpace, z: np.ndarray, values: Any) -> None:
    """Edited code must still take the saved latents to the saved values."""
    found = space.value_rows(z[:100])
    pairs = {
        name: (rows, values[name][: len(rows)]) for name, rows in found.items() if name in values
    }
    if names := [n for n, (new, old) in pairs.items() if not _close(new, old, 1e-9)]:
        raise _mismatch(f"code that gave other values of {quoted(names)}")


def probe(density: Density) -> np.ndarray:
    """The log densities of each member at some fixed points."""
    inputs, size = density.baseline.on_context.shape
    white, context = np.split(
        np.sin(np.arange(PROBES * (size + inputs))).reshape(PROBES, -1), [size], 1
    )
    return np.asarray(_log_probs(density, density.baseline.restore(white, context), context))


def require_same_network(saved: Absent, density: Density) -> None:
    """A network must give the saved densities with the saved weights."""
    try:
        fault = None if _close(probe(density), saved.check, 1e-3) else "it gives other densities"
    except Exception as error:
        fault = f"it does not take the saved weights ({type(error).__name__}: {error})"
    if fault:
        raise ModelError(f"This file was saved with {saved.title}, and this is another: {fault}.")


@jax.jit
def _log_probs(density: Density, x: Array, context: Array) -> Array:
    return jax.vmap(density.log_probs)(Cells(x), context)


def _require_same_code(pairs: dict[str, tuple[Absent, Any]]) -> None:
    if names := [n for n, (old, new) in pairs.items() if old.check not in (None, digest(new))]:
        raise _mismatch(
            f"other code, or other values used by the code, in {quoted(names)}",
            " If the results cannot have changed, pass edited=True.",
        )


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray | float | int):
        return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
    return digest(one) == digest(other)


def _close(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    spread = tolerance * np.nanmax(np.abs(other, dtype=float), initial=0, where=np.isfinite(other))
    return one.shape == other.shape and np.allclose(one, other, 0, spread, equal_nan=True)


def _mismatch(what: str, advice: str = "") -> ModelError:
    return ModelError(f"This is not the model that was saved, which had {what}.{advice}")
