"""The algebra of small models: the metric is a matrix, and draws have a density."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.samplers.geometric.algebra import Gaussian, Offsets
from sbi_core.samplers.geometric.geometry import blockwise, coordinates, energy
from sbi_core.samplers.geometric.newton import Direct, Directions, minimise

MOST_BENDS = 40
MISS = 1e-4
"""How far, in standard deviations, a geoVI draw may be from its solution."""


class Images(NamedTuple):
    """Where a map takes rows of white noise, and the log of the volume it gives to each."""

    offsets: np.ndarray
    log_volumes: np.ndarray
    solved: np.ndarray
    steps: int


@dataclass(frozen=True)
class Dense:
    """With `hessian`, the curvature is the energy's own, which needs no Fisher map."""

    target: Target
    block: int
    hessian: bool = False

    @property
    def memory(self) -> dict[str, Any]:
        return {}

    def expand(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The energy, its gradient and the curvature at each point."""
        return blockwise(lambda z: _expand(self.target, z, self.hessian), points, self.block)

    def examine(self, points: np.ndarray) -> tuple[np.ndarray, Direct]:
        return directed(*(part.mean(0, keepdims=True) for part in self.expand(points)))

    def gaussian(self, centre: np.ndarray, sampled: np.ndarray) -> Gaussian:
        return Gaussian.of(centre, sampled, self.expand(centre[None])[2][0])

    def offsets(
        self,
        centre: np.ndarray,
        sampled: np.ndarray,
        seed: int,
        pairs: int,
        curved: bool,
        previous: Offsets | None = None,
        final: bool = False,
    ) -> Offsets:
        gaussian = self.gaussian(centre, sampled)
        images = (self.bend if curved else stretch)(gaussian, gaussian.noise(seed, pairs))
        rows = images.offsets.reshape(pairs, 2, -1)
        return Offsets(rows, images.solved.reshape(pairs, 2), images.steps)

    def bend(self, gaussian: Gaussian, noise: np.ndarray) -> Images:
        """geoVI's map: solve g(r) = M r₀, where r₀ is MGVI's offset for the same noise."""
        parts = [self._bend(gaussian, rows) for rows in np.array_split(noise, self._groups(noise))]
        *columns, steps = zip(*parts, strict=True)
        offsets, log_volumes, solved = map(np.concatenate, columns)
        return Images(offsets, log_volumes, solved, max(steps))

    def _groups(self, noise: np.ndarray) -> int:
        """Into how many parts rows must go, for the Jacobians of one part to stay small."""
        return min(len(noise), 1 + len(noise) * self.target.space.size**2 // 4_000_000)

    def _bend(self, gaussian: Gaussian, noise: np.ndarray) -> Images:
        # In units of the Gaussian's sds, where g is nearly the identity.
        kernel = functools.partial(_straighten, self.target.space, gaussian.centre, gaussian.colour)
        slopes = np.empty((*noise.shape, noise.shape[1]))

        def examine(white: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Direct]:
            image, jacobians = blockwise(kernel, white, self.block)
            slopes[rows], misses = jacobians, noise[rows] - image
            values = np.einsum("ij,ij->i", misses, misses) / 2

            def direct(chosen: np.ndarray, _: np.ndarray) -> Directions:
                return Directions(_solve(jacobians[chosen], misses[chosen]), values[chosen])

            return values, direct

        found = minimise(examine, noise, MOST_BENDS, goal=MISS**2 / 2, shortest=1e-3)
        with np.errstate(invalid="ignore"):
            signs, log_slopes = np.linalg.slogdet(slopes)
        solved = found.converged & (signs > 0)
        offsets = found.x @ gaussian.colour
        return Images(offsets, gaussian.log_volume - log_slopes, solved, int(found.steps.max()))


def stretch(gaussian: Gaussian, noise: np.ndarray) -> Images:
    """MGVI's map, which is linear."""
    count = len(noise)
    volumes = np.full(count, gaussian.log_volume)
    return Images(noise @ gaussian.colour, volumes, np.ones(count, bool), 0)


def directed(
    energies: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray
) -> tuple[np.ndarray, Direct]:
    """The values of points and their Newton steps, as `minimise` wants them."""
    usable = np.isfinite(energies + gradients.sum(1) + curvatures.sum((1, 2)))

    def direct(chosen: np.ndarray, _: np.ndarray) -> Directions:
        # Taking the size of each eigenvalue leads away from a saddle of a Hessian.
        sizes = np.sqrt(np.abs(curvatures[chosen].diagonal(0, 1, 2)).clip(1e-12))
        values, vectors = np.linalg.eigh(curvatures[chosen] / sizes[:, None] / sizes[..., None])
        slopes = np.einsum("nij,ni->nj", vectors, gradients[chosen] / sizes)
        lengths = slopes / np.abs(values).clip(1e-14)
        steps = -np.einsum("nij,nj->ni", vectors, lengths) / sizes
        return Directions(steps, (slopes * lengths).sum(1) / 2)

    return np.where(usable, energies, np.inf), direct


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each system's solution, or NaN where it is singular."""
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
        return _solve(np.where(singular[:, None, None], np.nan, matrices), vectors)


@functools.partial(jax.jit, static_argnames="hessian")
def _expand(target: Target, points: Array, hessian: bool) -> tuple[Array, Array, Array]:
    def one(z: Array) -> tuple[Array, Array, Array]:
        descent = jax.value_and_grad(functools.partial(energy, target))
        if hessian:
            (value, gradient), push = jax.linearize(descent, z)
            return value, gradient, jax.vmap(push)(jnp.eye(len(z)))[1]
        roots = _roots(jax.linearize(coordinates(target.space, z), z)[1], jnp.eye(len(z)))
        return *descent(z), sum((root @ root.T for root in roots), jnp.eye(len(z)))

    return jax.vmap(one)(points)


@jax.jit
def _straighten(
    space: LatentSpace, centre: Array, colour: Array, white: Array
) -> tuple[Array, Array]:
    """g and its Jacobian, with offsets in the units of `colour` and g in those of its inverse."""
    transform, prior = coordinates(space, centre), colour @ colour.T
    origin, push = jax.linearize(transform, centre)
    bases = _roots(push, colour)

    def one(row: Array) -> tuple[Array, Array]:
        moved, push = jax.linearize(transform, centre + row @ colour)
        parts = list(zip(bases, moved, origin, _roots(push, colour), strict=True))
        image = sum((base @ (new - old).ravel() for base, new, old, _ in parts), prior @ row)
        return image, sum((base @ root.T for base, *_, root in parts), prior)

    return jax.vmap(one)(white)


def _roots(push: Callable[[Array], list[Array]], directions: Array) -> list[Array]:
    """For each part of T, its slope along each direction, as rows."""
    return [part.reshape(len(directions), -1) for part in jax.vmap(push)(directions)]
