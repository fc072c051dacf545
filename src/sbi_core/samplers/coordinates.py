"""The coordinates in which chains move, which the warm-up learns.

Latents `z` leave a hierarchy non-centred, which suits weak data and is a funnel under strong data.
`Centring` maps them to `v`, which suits both. Kernels then take steps `root @ u` in `v`, where
`root` removes scales and correlations.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions import Distribution, LogNormal, Normal
from sbi_core.errors import InferenceError
from sbi_core.model.latent import LatentSpace, walk
from sbi_core.runtime.execution import in_blocks

MOST_DENSE = 250
"""The most dimensions for which correlations are adapted to, as well as scales."""
MOST_GROWTH = 1e4


class Centring(NamedTuple):
    """What the data say of each entry, as one Gaussian measurement with this `precision`.

    An entry with a normal or log-normal prior is standardised by the posterior that this would
    give, for the current values of its parents. With no precision, `v` is `z`.
    """

    precision: Any
    measured: Any

    @staticmethod
    def none(space: LatentSpace) -> "Centring | None":
        """The identity, if there is anything to centre."""

        def centred(z: Array) -> list[Array]:
            return [z for item in space.trace(z).priors.items() if _can_centre(space, *item)]

        zeros = np.zeros(space.size)
        nested = space.graph.below(space.names) & set(space.names)
        return Centring(zeros, zeros) if nested and jax.eval_shape(centred, zeros) else None

    def frame(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        """The `shift` and `width` for which `z = shift + width * v`, under these priors."""
        gain = 1 + self.precision * scale**2
        return self.precision * scale * (self.measured - loc) / gain, gain**-0.5

    def to_z(self, space: LatentSpace, v: Array) -> tuple[Array, Array]:
        """The latents for `v`, and the log determinant of that map."""
        parts, widths = [space.split(array) for array in (*self, v)], []

        def latent_of(name: str, prior: Distribution) -> Array:
            precision, measured, own = (part[name] for part in parts)
            shift, width = Centring(precision, measured).frame(*_loc_and_scale(space, name, prior))
            widths.append(jnp.log(width).sum())
            return shift + width * own

        above = space.graph.above(space.names) | set(space.names)
        nodes = tuple(name for name in space.nodes if name in above)
        latents = walk(space.graph, nodes, space.bound.merged(), latent_of).latents
        return jnp.concatenate([latents[name].ravel() for name in space.names]), jnp.stack(
            widths
        ).sum()

    def from_z(self, space: LatentSpace, z: Array) -> Array:
        shift, width = self.frame(*_priors(space, z))
        return (z - shift) / width


class Coordinates(NamedTuple):
    """`root` is a square root of the covariance of `v`: a matrix, or its diagonal."""

    root: Any
    centring: Centring | None

    @staticmethod
    def of(space: LatentSpace) -> "Coordinates":
        ones = np.ones(space.size)
        return Coordinates(
            np.diag(ones) if space.size <= MOST_DENSE else ones, Centring.none(space)
        )

    def to_z(self, space: LatentSpace, v: Array) -> tuple[Array, Any]:
        return self.centring.to_z(space, v) if self.centring else (v, 0.0)

    def from_z(self, space: LatentSpace, z: Array) -> Array:
        return self.centring.from_z(space, z) if self.centring else z

    def moved(self, v: Array, u: Array) -> Array:
        return v + ((self.root * u).sum(-1) if self.root.ndim == 2 else self.root * u)

    def refit(
        self, space: LatentSpace, z: np.ndarray, gradients: np.ndarray | None, recentre: bool
    ) -> tuple["Coordinates", float]:
        """Coordinates for chains of `z`, and the factor by which steps can grow in them.

        `gradients` are with respect to `u`, and have the shape of `z`: `(chains, n, size)`.
        """
        root, centring, v = self.root, self.centring, z
        if centring:
            rows = in_blocks(functools.partial(_prior_rows, space), z.reshape(-1, space.size))
            loc, scale = (part.reshape(z.shape) for part in rows)
            if recentre:
                slopes = None if gradients is None else _solve(root.T, _centred(gradients))
                centring = _centring(centring, z, loc, scale, slopes)
            shift, width = centring.frame(loc, scale)
            v = (z - shift) / width
        v = _centred(v)
        if not np.isfinite(v**2).all():
            raise InferenceError(
                "The chains ran off to infinity. Is a flat prior left without data?"
            )
        if not (v.std(0) > 0).all():  # No chain moved, so the steps were too long.
            return self._replace(root=root / 100), 1.0
        if centring and self.centring and (centring.precision != self.centring.precision).any():
            root, gradients = np.diag(v.std(0)) if root.ndim == 2 else v.std(0), None
        update = _root(
            _solve(root, v), None if gradients is None else _centred(gradients), root.ndim
        )
        if root.ndim == 1:
            return Coordinates(root * update, centring), 1 / update.min()
        return Coordinates(root @ update, centring), 1 / np.linalg.svdvals(update)[-1]


def _centring(
    old: Centring, z: np.ndarray, loc: np.ndarray, scale: np.ndarray, slopes: np.ndarray | None
) -> Centring:
    """The precision with the other entries free, or its geometric mean with them held fixed.

    The first shows in the spread of the values, and the second in that of the `slopes`.
    """
    values, tiny = loc + scale * z, 1e-100
    prior_variance = np.median(scale**2, axis=(0, 1)) + tiny
    precision = (1 / (_centred(values).var(0) + tiny) - 1 / prior_variance).clip(0)
    if slopes is not None:
        width = old.frame(loc, scale)[1] ** 2
        held = (slopes.var(0) - width.mean((0, 1))) / ((width * scale**2).mean((0, 1)) + tiny)
        precision = np.sqrt(precision * held.clip(0))
    return Centring(np.where(precision * prior_variance > 0.3, precision, 0), values.mean((0, 1)))


def _root(u: np.ndarray, gradients: np.ndarray | None, ndim: int) -> np.ndarray:
    """A square root of the covariance of centred rows, or its diagonal.

    With gradients it is that of S in S cov(gradients) S = cov(u), which for a Gaussian is exact
    long before the chains have spread out (Seyboldt, Carlson and Carpenter's Fisher adaptation).
    """
    (count, size), sd = u.shape, u.std(0)
    if gradients is None or not (np.isfinite(steep := gradients.std(0)) & (steep > 0)).all():
        if ndim == 1:
            return sd
        share = size / (count / 3 + size)
        correlation = (1 - share) * (u / sd).T @ (u / sd) / count + share * np.eye(size)
        return sd[:, None] * np.linalg.cholesky(correlation)
    scales = np.minimum(np.sqrt(sd / steep), MOST_GROWTH)
    if ndim == 1:
        return scales
    spread, curvature = (rows.T @ rows for rows in (u / scales, gradients * scales))
    # Directions that the rows do not span keep their scale.
    ridge = (
        min((size / count) ** 2, 1) / 3 * np.diag(np.sqrt(spread.diagonal() * curvature.diagonal()))
    )
    half = _power(curvature + ridge, 0.5)
    return scales[:, None] * np.linalg.solve(half, _power(half @ (spread + ridge) @ half, 0.25))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-16 * values[-1]) ** exponent @ vectors.T


def _centred(chains: np.ndarray) -> np.ndarray:
    """Rows about their own chain's mean, so that separate modes do not stretch the coordinates."""
    return (chains - chains.mean(1, keepdims=True)).reshape(-1, chains.shape[-1])


def _solve(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.linalg.solve(root, rows.T).T if root.ndim == 2 else rows / root


def _can_centre(space: LatentSpace, name: str, prior: Distribution) -> bool:
    return isinstance(prior, Normal | LogNormal) and name in space.graph.below(space.names)


def _loc_and_scale(space: LatentSpace, name: str, prior: Any) -> tuple[Any, Any]:
    """Zeros for a prior that is not centred."""
    if _can_centre(space, name, prior):
        return jnp.broadcast_to(prior.loc, prior.shape), jnp.broadcast_to(prior.scale, prior.shape)
    return np.zeros(prior.latent_shape), np.zeros(prior.latent_shape)


def _priors(space: LatentSpace, z: Array) -> tuple[Array, Array]:
    priors = space.trace(z).priors
    pairs = [_loc_and_scale(space, name, priors[name]) for name in space.names]
    loc, scale = (jnp.concatenate([jnp.ravel(pair[i]) for pair in pairs]) for i in range(2))
    return loc, scale


@jax.jit
def _prior_rows(space: LatentSpace, z: Array) -> tuple[Array, Array]:
    return jax.vmap(functools.partial(_priors, space))(z)
