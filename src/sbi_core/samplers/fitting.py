"""Fitting a mixture to weighted draws, with as much freedom as they can support."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, softmax

from sbi_core.model.mixture import Mixture
from sbi_core.posterior.weights import Weights

MOST_COMPONENTS = 16
SCORES = np.array([-1e3, -2.4, -1.8, -1.2, -0.6, 0, 0.6, 1.2, 1.8, 2.4, 1e3])
TAIL_STRETCH = 2.0


class Warped(NamedTuple):
    """A mixture over normal scores, which suits skewed and heavy-tailed entries.

    Each entry of `z` is linear in its score between its `knots`, which stand at `SCORES`.
    """

    knots: np.ndarray
    mixture: Mixture

    def widened(self, factor: float) -> "Warped":
        return self._replace(mixture=self.mixture.widened(factor))

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        pairs = zip(self.mixture.sample(rng, count).T, self.knots, strict=True)
        return np.column_stack([np.interp(scores, SCORES, knots) for scores, knots in pairs])

    def log_prob(self, z: np.ndarray) -> np.ndarray:
        scores, log_slope = _scores(self.knots, z)
        return self.mixture.log_prob(scores) + log_slope

    def log_joint(self, z: np.ndarray) -> np.ndarray:
        scores, log_slope = _scores(self.knots, z)
        return self.mixture.log_joint(scores) + log_slope[:, None]


Fit = Mixture | Warped


def fit(rng: Generator, z: np.ndarray, weights: Weights, previous: Fit | None = None) -> Fit:
    """The best of a few fits by Akaike's criterion. One starts from the `previous` fit."""
    ess, each = min(weights.ess, 4000), component_parameters(z.shape[1])
    chosen = weights.resample(rng, int(2 * ess) + 1)
    knots, (rows, counts) = _knots(z[chosen]), np.unique(chosen, return_counts=True)
    z, mass = z[rows], counts * ess / counts.sum()
    most = int(np.clip(ess / (each + 10), 1, MOST_COMPONENTS))
    starts = [
        _clusters(rng, z, mass, count) for count in sorted({1, int(rng.integers(most)) + 1, most})
    ]
    if previous is not None:
        starts.append(softmax(previous.log_joint(z).T, axis=0))
    fits: list[tuple[Fit, int]] = []
    for shares in starts:
        mixture = _maximised(z, mass, shares)
        fits.append((mixture, len(mixture.means) * each))
    for shares in (starts[0], starts[-1]) if (np.diff(knots) > 0).all() else ():
        mixture = _maximised(_scores(knots, z)[0], mass, shares)
        fits.append((Warped(knots, mixture), len(mixture.means) * each + knots.size))
    return max(fits, key=lambda pair: mass @ pair[0].log_prob(z) - pair[1])[0]


def component_parameters(size: int) -> int:
    """The number of values in one component: its weight, mean and covariance."""
    return (size + 1) * (size + 2) // 2


def _knots(z: np.ndarray) -> np.ndarray:
    """Each entry's quantiles at `SCORES`. Beyond those that draws can show, tails are stretched."""
    inner = np.quantile(z, ndtr(SCORES[1:-1]), axis=0)
    reach = TAIL_STRETCH * (SCORES[-1] - SCORES[-2]) / (SCORES[-2] - SCORES[-3])
    ends = inner[[0, -1]] + reach * (inner[[0, -1]] - inner[[1, -2]])
    return np.vstack([ends[0], inner, ends[1]]).T


def _scores(knots: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of rows, and the log determinant of the map to them."""
    scores, log_slope = np.empty_like(z), np.zeros(len(z))
    for index, own in enumerate(knots):
        piece, slopes = np.searchsorted(own[1:-1], z[:, index]), np.diff(SCORES) / np.diff(own)
        scores[:, index] = SCORES[piece] + slopes[piece] * (z[:, index] - own[piece])
        log_slope += np.log(slopes)[piece]
    return scores, log_slope


def _clusters(rng: Generator, z: np.ndarray, mass: np.ndarray, count: int) -> np.ndarray:
    """Each row's membership of clusters around k-means++ seeds, with shape `(count, rows)`."""
    distances, chances = [], mass
    for _ in range(count):
        distances.append(((z - z[rng.choice(len(z), p=chances / chances.sum())]) ** 2).sum(1))
        chances = mass * np.min(distances, axis=0) + 1e-300
    return np.eye(count)[:, np.argmin(distances, axis=0)]


def _maximised(z: np.ndarray, mass: np.ndarray, shares: np.ndarray) -> Mixture:
    """Expectation-maximisation, with each covariance shrunk to the pooled one."""
    for _ in range(8 if len(shares) > 1 else 1):
        shares = shares * mass
        shares = shares[shares.sum(1) >= min(1, shares.sum(1).max())]
        counts = shares.sum(1)
        means = shares @ z / counts[:, None]
        centred = z.T - means[:, :, None]
        scatter = (centred * shares[:, None]) @ centred.transpose(0, 2, 1)
        pooled = scatter.sum(0) / counts.sum()
        pooled += np.diag(1e-12 * pooled.diagonal() + 1e-30)
        strength = z.shape[1]
        mixture = Mixture.of(
            counts, means, (scatter + strength * pooled) / (counts + strength)[:, None, None]
        )
        shares = softmax(mixture.log_joint(z).T, axis=0)
    return mixture
