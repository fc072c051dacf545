"""Where to begin: at the user's `initial`, or at the best of the modes that a search finds."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import InferenceError, SbiError, quoted
from sbi_core.model.bindings import observation, require_shape
from sbi_core.model.latent import LatentSpace, walk
from sbi_core.posterior.posterior import Posterior
from sbi_core.samplers.geometric.algebra import Algebra
from sbi_core.samplers.geometric.dense import Dense, directed
from sbi_core.samplers.geometric.geometry import assess, culprits, entries
from sbi_core.samplers.geometric.newton import Direct, minimise
from sbi_core.samplers.geometric.records import History
from sbi_core.samplers.geometric.sizes import CHEAP_BLOCK

Initial: TypeAlias = Posterior | Mapping[str, Any] | None

SEARCHES = 16
SEARCH_STEPS = 40


class Modes(NamedTuple):
    """What a search found, as rows.

    Attributes:
        z, log_masses: local modes from the highest down, and Laplace's estimate of their masses.
        heaviest: the point on the way with the most such mass. In a funnel, the mode has little.
    """

    z: np.ndarray
    log_masses: np.ndarray
    heaviest: np.ndarray


def require_initial(initial: Any) -> None:
    if not isinstance(initial, Posterior | Mapping | None):
        raise SbiError(f"initial is a posterior or a dict of values, but got {initial!r:.60}.")


def search(rng: Generator, algebra: Algebra) -> Modes:
    """Descend from several draws of the prior at once, where that costs little more than one."""
    space = algebra.target.space
    if not isinstance(algebra, Dense) or algebra.block < CHEAP_BLOCK:
        return Modes(np.empty((0, space.size)), np.empty(0), np.empty((0, space.size)))
    starts = space.starting_rows(rng, SEARCHES)
    starts[0] /= 10
    visited, masses = [], []

    def examine(z: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, Direct]:
        expansion = algebra.expand(z)
        visited.append(z.copy())
        masses.append(_log_masses(*expansion))
        return directed(*expansion)

    found = minimise(examine, starts, SEARCH_STEPS, enough=lambda _: 1e-3)
    order = np.argsort(found.value)
    z = found.x[order[found.converged[order] | (order == order[0])]]
    log_masses, seen = _log_masses(*algebra.expand(z)), np.concatenate(masses)
    possible = np.isfinite(log_masses)
    heaviest = np.concatenate(visited)[[seen.argmax()] if possible.any() else []]
    return Modes(z[possible], log_masses[possible], heaviest)


def _log_masses(energies: np.ndarray, _: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        masses = -energies - np.linalg.slogdet(curvatures / (2 * np.pi)).logabsdet / 2
    return np.where(np.isfinite(masses), masses, -np.inf)


def start(rng: Generator, algebra: Algebra, initial: Initial, ranked: np.ndarray) -> np.ndarray:
    """`initial`, or the first row of `ranked`, or else a possible point near the prior's centre."""
    space = algebra.target.space
    if initial is None and len(ranked):
        return ranked[0]
    for scale in (0.1, *[1.0] * 20, *[3.0] * 20):
        z = scale * rng.standard_normal(space.size)
        z = z if initial is None else _placed(space, initial, z)
        assessment = assess(algebra.target, z[None], algebra.block)
        if np.isfinite(assessment.energy[0]):
            return z
    raise InferenceError(
        f"No starting point is possible: {culprits(space, assessment)}. Is a value outside its "
        "support? If not, give a possible point with initial=, or use smc()."
    )


def _placed(space: LatentSpace, initial: Posterior | Mapping[str, Any], z: np.ndarray) -> Any:
    """`z`, with the entries that `initial` knows replaced."""
    if isinstance(initial, Posterior):
        own = isinstance(initial.details, History)
        known = initial.target.space.split(initial.details.centre if own else initial.z.mean(0))
        parts = space.split(z)
        shared = [n for n in parts if n in known and known[n].shape == parts[n].shape]
        if not shared:
            raise SbiError(f"initial is a posterior of other variables than {quoted(parts)}.")
        for name in shared:
            parts[name][...] = known[name]
        return z
    entries(space, initial)
    values = {name: observation(name, value) for name, value in initial.items()}
    shapes = jax.eval_shape(space.values, z)
    for name, value in values.items():
        require_shape(name, value, shapes[name].shape, "the model gives")
    z = np.asarray(_locate(space, values, z))
    if names := [name for name, part in space.split(z).items() if not np.isfinite(part).all()]:
        raise SbiError(f"The initial value of {quoted(names)} is outside its prior's support.")
    return z


@jax.jit
def _locate(space: LatentSpace, values: dict[str, Array], z: Array) -> Array:
    parts = space.split(z)
    latents = walk(
        space.graph,
        space.nodes,
        space.bound.merged(),
        lambda name, prior: prior.to_latent(values[name]) if name in values else parts[name],
    ).latents
    return jnp.concatenate([latents[name].ravel() for name in space.names])
