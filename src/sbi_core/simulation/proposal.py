"""Where a round of simulations draws its parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from sbi_core.errors import SbiError
from sbi_core.model.latent import LatentSpace
from sbi_core.model.mixture import Mixture

POOL = 50_000


class Proposal(NamedTuple):
    """A focused density over `z`, mixed with a share of the prior.

    The focus is `mixture` itself or, where `level` is set, the prior truncated to the region in
    which the mixture's log density exceeds it. That region has prior mass `exp(log_mass)`.
    """

    mixture: Mixture
    prior_share: float
    level: float | None = None
    log_mass: float = 0.0

    def log_focus(self, z: Any, log_prior: Any) -> Any:
        """The log ratio of the focused density to the prior, for NumPy or traced arrays."""
        log_prob = self.mixture.log_prob(z)
        if self.level is None:
            return log_prob - log_prior
        xp = np if isinstance(z, np.ndarray) else jnp
        return xp.where(log_prob > self.level, -self.log_mass, -np.inf)

    def log_ratio(self, z: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        """The log ratio of the whole proposal to the prior."""
        with np.errstate(divide="ignore"):
            shares = np.log([self.prior_share, 1 - self.prior_share])
        return np.logaddexp(shares[0], shares[1] + self.log_focus(z, log_prior))

    def sample(self, rng: Generator, space: LatentSpace, count: int) -> np.ndarray:
        if self.level is None:
            z = self.mixture.sample(rng, count)
        else:
            pool, log_weights = _region_pool(rng, space, self.mixture, self.level, 20 * count)
            weights = np.exp(log_weights - log_weights.max())
            z = pool[rng.choice(len(pool), count, p=weights / weights.sum())]
        from_prior = rng.random((count, 1)) < self.prior_share
        return np.where(from_prior, space.prior_rows(rng, count), z)

    def outside(self, z: np.ndarray) -> float:
        """The share of rows outside the truncated region, or the mixture's own 99% region."""
        level = self.level
        if level is None:
            own = self.mixture.sample(np.random.default_rng(0), 4000)
            level = np.quantile(self.mixture.log_prob(own), 0.01)
        return float(np.mean(self.mixture.log_prob(z) <= level))


@dataclass(frozen=True)
class Focus:
    """A rule that makes the next proposal from posterior draws: see `widened` and `truncated`."""

    prior_share: float
    widening: float
    cut: float | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.prior_share < 1 and self.widening >= 1 and 0 < (self.cut or 0.5) < 1):
            raise SbiError(f"Shares lie between 0 and 1, and a widening is at least 1: {self}.")

    def __call__(self, rng: Generator, space: LatentSpace, z: np.ndarray) -> Proposal:
        mixture = Mixture.fit(rng, z, broad_share=0.05 if self.cut is None else 1e-9)
        mixture = mixture.widened(self.widening)
        if self.cut is None:
            return Proposal(mixture, self.prior_share)
        level = float(np.quantile(mixture.log_prob(mixture.sample(rng, POOL)), self.cut))
        _, log_weights = _region_pool(rng, space, mixture, level, POOL)
        log_mass = np.logaddexp.reduce(log_weights) - np.log(len(log_weights))
        return Proposal(mixture, self.prior_share, level, float(log_mass))


def widened(widening: float = 1.5, prior_share: float = 0.1) -> Focus:
    """Propose from a Gaussian mixture fitted to the posterior, each sd times `widening`."""
    return Focus(prior_share, widening)


def truncated(cut: float = 1e-3, prior_share: float = 0.1) -> Focus:
    """Propose from the prior within the region that holds all but `cut` of the posterior.

    Each round reports the share of its posterior that fell outside the region.
    Source: Deistler, Gonçalves and Macke (2022), arXiv:2210.04815.
    """
    return Focus(prior_share, 1.0, cut)


def _region_pool(
    rng: Generator, space: LatentSpace, mixture: Mixture, level: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draws whose log weights make them the prior within the region."""
    source = mixture.widened(1 + 1.5 / np.sqrt(space.size))
    z = source.sample(rng, max(count, POOL))
    log_weights = space.log_prior_rows(z) - source.log_prob(z)
    return z, np.where(mixture.log_prob(z) > level, log_weights, -np.inf)
