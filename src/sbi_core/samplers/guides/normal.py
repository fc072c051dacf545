"""Normal guides over `z`, and the point.

Their weights are changes to a frame, in units of that frame, which follows the fit. A step is
then a share of a posterior standard deviation, however small or correlated the posterior is.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpy.random import Generator
from scipy import linalg

from sbi_core.errors import ModelError, quoted, require_count
from sbi_core.model.batch import Batch
from sbi_core.samplers.guides.guide import Form, Frame, Guide, Weight

FULL_RANK_BY_DEFAULT = 200
MOST_FOR_FULL_RANK = 2000
MOST_LOW_RANK_WEIGHTS = 50_000_000

Weights = dict[str, Any]


def log_standard(u: Array) -> Array:
    """The log density of N(0, I)."""
    return -(jnp.sum(u**2) + u.size * math.log(2 * math.pi)) / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Point:
    frame: Frame

    def noise_size(self, batch: Batch) -> int:
        return 0

    def draw(self, weights: Weights, batch: Batch, noise: Array) -> Array:
        return self.frame.loc + self.frame.stretch(weights["shift"])

    def log_prob(self, weights: Weights, batch: Batch, z: Array, noise: Any = None) -> Array:
        return jnp.zeros(())

    def standardise(self, weights: Weights, z: Array) -> Array:
        return jnp.zeros_like(z)

    def rebased(self, weights: Weights) -> tuple[Form, Weights]:
        return self, weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Triangular:
    """A normal whose factor is the frame's, times a lower triangular matrix."""

    frame: Frame
    inverse: Any

    @staticmethod
    def at(frame: Frame) -> "Triangular":
        factor = frame.factor if frame.factor.ndim == 2 else np.diag(frame.factor)
        inverse = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
        return Triangular(Frame(frame.loc, factor), inverse)

    def noise_size(self, batch: Batch) -> int:
        return len(self.frame.loc)

    def draw(self, weights: Weights, batch: Batch, noise: Array) -> Array:
        u = jnp.exp(weights["log_scale"]) * (noise + jnp.tril(weights["shear"], -1) @ noise)
        return self.frame.loc + self.frame.stretch(weights["shift"] + u)

    def log_prob(self, weights: Weights, batch: Batch, z: Array, noise: Any = None) -> Array:
        if noise is None:
            return log_standard(self.standardise(weights, z)) - self.log_volume(weights)
        # The shear preserves volume, so the entropy's gradient needs no triangular solve.
        u = self._sheared(weights, z)
        return log_standard(noise + (u - jax.lax.stop_gradient(u))) - self.log_volume(weights)

    def standardise(self, weights: Weights, z: Array) -> Array:
        u = self._sheared(weights, z)
        return solve_triangular(weights["shear"], u, lower=True, unit_diagonal=True)

    def log_volume(self, weights: Weights) -> Array:
        return jnp.sum(jnp.log(self.frame.factor.diagonal()) + weights["log_scale"])

    def rebased(self, weights: Weights) -> tuple["Triangular", Weights]:
        shear = np.tril(weights["shear"], -1) + np.eye(len(self.inverse))
        factor = (self.frame.factor * np.exp(weights["log_scale"])) @ shear
        frame = Frame(self.frame.loc + self.frame.stretch(weights["shift"]), factor)
        return Triangular.at(frame), jax.tree.map(np.zeros_like, weights)

    def _sheared(self, weights: Weights, z: Array) -> Array:
        u = self.inverse @ (z - self.frame.loc) - weights["shift"]
        return u * jnp.exp(-weights["log_scale"])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Factored:
    """A normal with covariance S (I + W Wᵀ) S, for a diagonal `scale` S and `loadings` W."""

    frame: Frame
    scale: Any
    loadings: Any

    def noise_size(self, batch: Batch) -> int:
        return sum(self.loadings.shape)

    def draw(self, weights: Weights, batch: Batch, noise: Array) -> Array:
        loc, scale, loadings = self._moved(weights, jnp)
        return loc + scale * (noise[: len(loc)] + loadings @ noise[len(loc) :])

    def log_prob(self, weights: Weights, batch: Batch, z: Array, noise: Any = None) -> Array:
        u, (_, scale, loadings) = self.standardise(weights, z), self._moved(weights, jnp)
        total = log_standard(u) - jnp.log(scale).sum()
        if not loadings.size:
            return total
        root = jnp.linalg.cholesky(jnp.eye(loadings.shape[1]) + loadings.T @ loadings)
        explained = solve_triangular(root, u @ loadings, lower=True)
        return total + jnp.sum(explained**2) / 2 - jnp.log(root.diagonal()).sum()

    def standardise(self, weights: Weights, z: Array) -> Array:
        loc, scale, _ = self._moved(weights, jnp)
        return (z - loc) / scale

    def rebased(self, weights: Weights) -> tuple[Form, Weights]:
        loc, scale, loadings = self._moved(weights, np)
        # A pilot's triangular factor knows the correlations, and so steers the mean better.
        frame = Frame(loc, self.frame.factor if self.frame.factor.ndim == 2 else scale)
        return Factored(frame, scale, loadings), jax.tree.map(np.zeros_like, weights)

    def _moved(self, weights: Weights, xp: Any) -> tuple[Any, Any, Any]:
        """The mean, S and W. `along` and `growth` take long steps in the directions of W."""
        loc = self.frame.loc + self.frame.stretch(weights["shift"])
        loc += self.scale * (self.loadings @ weights["along"])
        loadings = (self.loadings + weights["turn"]) * xp.exp(weights["growth"])
        stretch = xp.exp(weights["log_scale"])
        return loc, self.scale * stretch, loadings / stretch[:, None]


def _shift(batch: Batch) -> Weight:
    """The weights of the mean. Adam divides by a minibatch's noise, which the pace gives back."""
    if batch.local:
        raise ModelError(
            f"{quoted(slot.name for slot in batch.local)} has a value in each row, so with "
            "minibatches it needs guides.amortised() or a hand-written guide."
        )
    return Weight(np.zeros(batch.space.size), math.sqrt(batch.scale))


def _pilot(batch: Batch) -> Guide | None:
    return full_rank() if batch.space.size <= FULL_RANK_BY_DEFAULT else None


@dataclass(frozen=True, repr=False)
class PointGuide:
    def has_density(self, batch: Batch) -> bool:
        return False

    def pilot(self, batch: Batch) -> Guide | None:
        return _pilot(batch) or diagonal()

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Weights]:
        return Point(frame), {"shift": _shift(batch)}

    def __repr__(self) -> str:
        return "point()"


@dataclass(frozen=True, repr=False)
class FullRank:
    def has_density(self, batch: Batch) -> bool:
        return True

    def pilot(self, batch: Batch) -> Guide | None:
        return None

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Triangular, Weights]:
        shift, size = _shift(batch), batch.space.size
        if size > MOST_FOR_FULL_RANK:
            raise ModelError(
                f"A full covariance takes up to {MOST_FOR_FULL_RANK:,} free values, but there are "
                f"{size:,}. Use guides.low_rank() or guides.diagonal()."
            )
        shear = Weight(np.zeros((size, size)), 1 / math.sqrt(size or 1))
        weights = {"shift": shift, "log_scale": Weight(np.zeros(size)), "shear": shear}
        return Triangular.at(frame), weights

    def __repr__(self) -> str:
        return "full_rank()"


@dataclass(frozen=True, repr=False)
class LowRank:
    rank: int

    def has_density(self, batch: Batch) -> bool:
        return True

    def pilot(self, batch: Batch) -> Guide | None:
        return _pilot(batch)

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Weights]:
        shift, size = _shift(batch), batch.space.size
        rank = min(self.rank, size)
        require_count("The rank times the free values", rank * size, 0, MOST_LOW_RANK_WEIGHTS)
        weights = {
            "shift": shift,
            "along": Weight(np.zeros(rank), shift.pace),
            "log_scale": Weight(np.zeros(size)),
            "growth": Weight(np.zeros(rank)),
            "turn": Weight(np.zeros((size, rank)), 1 / math.sqrt(rank or 1)),
        }
        return Factored(frame, frame.sd, rng.normal(0, 0.1, (size, rank))), weights

    def __repr__(self) -> str:
        return f"low_rank({self.rank})" if self.rank else "diagonal()"


def point() -> PointGuide:
    """One value: the mode in `z`. It is the mode in your units too if the priors are normal."""
    return PointGuide()


def diagonal() -> LowRank:
    """Independent normals. Where the posterior is correlated, they understate its spread."""
    return LowRank(0)


def low_rank(rank: int = 10) -> LowRank:
    """Independent normals, plus `rank` directions of common spread (Ong et al. 2018).

    >>> low_rank(3)
    low_rank(3)
    """
    require_count("rank", rank, most=1000)
    return LowRank(rank)


def full_rank() -> FullRank:
    """A normal with every correlation (Kucukelbir et al. 2017, arXiv:1603.00788)."""
    return FullRank()


def correlated(size: int) -> Guide:
    """The default: as many correlations as are cheap for this many free values."""
    if size <= FULL_RANK_BY_DEFAULT:
        return full_rank()
    return low_rank(min(10, MOST_LOW_RANK_WEIGHTS // size))
