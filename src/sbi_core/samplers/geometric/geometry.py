"""The Fisher geometry of a model, as functions of its standard normal latents.

With T the observed nodes' Fisher maps and B its Jacobian, the metric is M = I + BᵀB. About a
centre m, geoVI's map is g(r) = r + B(m)ᵀ(T(m + r) - T(m)), and it takes g(r) to be N(0, M(m)).
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions.fisher import FAMILIES, fisher_map, misfit
from sbi_core.errors import ModelError, quoted, suggestion
from sbi_core.model.blackbox import refuse_black_boxes
from sbi_core.model.latent import LatentSpace, log_density, walk
from sbi_core.model.target import Target
from sbi_core.runtime.execution import checkpoint


class Assessment(NamedTuple):
    """The energy of points, and by observed node their log likelihood and reduced χ²."""

    energy: Any
    terms: dict[str, Any]
    misfits: dict[str, Any]


def coordinates(space: LatentSpace, centre: Array) -> Callable[[Array], list[Array]]:
    """The function T about `centre`, where its Jacobian is a root of the Fisher information."""
    references = _observed(space, centre)
    return lambda z: [
        _if_present(space, name, part)
        for name, distribution in _observed(space, z).items()
        for part in fisher_map(distribution, references[name])
    ]


def energy(target: Target, z: Array) -> Array:
    return -target.log_density(z)


def assess(target: Target, rows: np.ndarray, block: int) -> Assessment:
    """The `Assessment` of each row. An impossible point has infinite energy."""
    return blockwise(lambda z: _assess(target, z), rows, block)


def blockwise(function: Callable[[np.ndarray], Any], rows: np.ndarray, block: int) -> Any:
    """Apply a compiled function to `block` rows at a time, which bounds its memory."""
    parts = []
    for start in range(0, len(rows), block):
        checkpoint()
        own = rows[start : start + block]
        padded = np.concatenate([own, own[:1].repeat(block - len(own), axis=0)])
        leaves, tree = jax.tree.flatten(function(padded))
        parts.append([np.asarray(leaf)[: len(own)] for leaf in leaves])
    return jax.tree.unflatten(tree, [np.concatenate(part) for part in zip(*parts, strict=True)])


def culprits(space: LatentSpace, assessment: Assessment) -> str:
    """A phrase that names the nodes under which some assessed points are impossible."""
    names = [name for name, terms in assessment.terms.items() if not np.isfinite(terms).all()]
    parents = [name for name in space.names if name in space.graph.above(names)] or space.names
    return (
        f"the likelihood of {quoted(names) or 'the data'} is zero or undefined at those values of "
        f"{quoted(parents)}"
    )


def entries(space: LatentSpace, names: Iterable[str]) -> np.ndarray:
    """Which entries of `z` belong to these free variables."""
    chosen = np.zeros(space.size, bool)
    parts = space.split(chosen)
    for name in names:
        if name not in parts:
            raise ModelError(f"{name!r} is not a free variable. {suggestion(name, parts)}")
        parts[name][...] = True
    return chosen


def require_smooth(target: Target, method: str) -> None:
    """Refuse a target that has no gradient."""
    refuse_black_boxes(target.space, method)
    if names := [slot.name for slot in target.space.slots if slot.discrete]:
        raise ModelError(f"{method} needs gradients, but {quoted(names)} is discrete. Use smc().")


def obstacle(target: Target) -> str | None:
    """Why a target has no Fisher metric, if it has none."""
    space = target.space
    if target.learned or target.terms or target.prior:
        return "a learned likelihood has no Fisher information"
    if names := [slot.name for slot in space.slots if not slot.standard]:
        return f"the prior of {quoted(names)} has no map from a standard normal"
    try:
        _origin.eval_shape(space, np.zeros(space.size))
    except _NoFisherMap as error:
        return str(error)
    return None


def data_size(space: LatentSpace) -> int:
    """The number of observed values or, as a factor may read any input, the largest of those."""
    read = space.bound.arrays.values() if space.has_factors else ()
    return max(1, sum(map(np.size, _data(space).values())), *map(np.size, read))


class _NoFisherMap(Exception):
    pass


def _data(space: LatentSpace) -> dict[str, Any]:
    """The bound nodes that say something about the free ones."""
    bound, informative = space.bound.merged(), space.graph.below(space.names)
    return {name: bound[name] for name in space.nodes if name in bound and name in informative}


def _observed(space: LatentSpace, z: Array) -> dict[str, Any]:
    """The distribution of each of those."""
    bound, parts = space.bound.merged(), space.split(z)
    free = tuple(name for name in space.nodes if name not in bound)
    trace = walk(space.graph, free, bound, lambda name, _: parts[name])
    if trace.terms:
        raise _NoFisherMap(f"{quoted(trace.terms)} is a factor, which has no Fisher information")
    observed = {name: space.graph.vertices[name].evaluate(trace.values) for name in _data(space)}
    for name, distribution in observed.items():
        if type(distribution) not in FAMILIES:
            known = ", ".join(kind.__name__ for kind in FAMILIES)
            raise _NoFisherMap(
                f"{name!r} is a {type(distribution).__name__}, and data must be one of {known}"
            )
    return observed


def _if_present(space: LatentSpace, name: str, part: Array) -> Array:
    if name not in space.present:
        return part
    present = space.present[name]
    return jnp.where(jnp.expand_dims(present, tuple(range(present.ndim, part.ndim))), part, 0)


@jax.jit
def _origin(space: LatentSpace, z: Array) -> list[Array]:
    return coordinates(space, z)(z)


@jax.jit
def _assess(target: Target, rows: Array) -> Assessment:
    space, data = target.space, _data(target.space)

    def reduced(name: str, distribution: Any) -> Array:
        events = tuple(range(-distribution.event_ndim, 0))
        present = jnp.all(space.present[name], events) if name in space.present else True
        squares = jnp.broadcast_to(misfit(distribution, data[name]), _batch(distribution))
        return jnp.mean(squares, where=jnp.broadcast_to(present, squares.shape))

    def one(z: Array) -> Assessment:
        try:
            observed = _observed(space, z)
        except _NoFisherMap:
            observed = {}
        total = energy(target, z)
        return Assessment(
            jnp.where(jnp.isfinite(total), total, jnp.inf),
            {n: log_density(d, data[n], space.present.get(n)) for n, d in observed.items()},
            {name: reduced(name, distribution) for name, distribution in observed.items()},
        )

    return jax.vmap(one)(rows)


def _batch(distribution: Any) -> tuple[int, ...]:
    return distribution.shape[: len(distribution.shape) - distribution.event_ndim]
