"""Importance weights: their mean, their worth, and Pareto smoothing.

Source: Vehtari et al. (2024), arXiv:1507.02646.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import exprel, logsumexp, softmax

from sbi_core.errors import InferenceError

SHORTEST_TAIL = 5
LEAST_ESS = 25
ROUNDING = 1e-9
"""Weights that differ by less than this share of the largest count as equal."""


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """The log of target over proposal at independent draws. NaN counts as a weight of zero.

    >>> z = np.random.default_rng(0).normal(0, 2, 10_000)
    >>> weights = Weights(-3 * z**2 / 8)  # Half of N(0, 1), over N(0, 2²).
    >>> print(f"{weights.log_mean:.1f} ± {weights.log_mean_error:.3f}", weights.reliable)
    -0.7 ± 0.007 True
    """

    log_weights: np.ndarray

    def __post_init__(self) -> None:
        values = np.asarray(self.log_weights, float).ravel()
        object.__setattr__(self, "log_weights", np.where(np.isnan(values), -np.inf, values))

    def __len__(self) -> int:
        return len(self.log_weights)

    def __repr__(self) -> str:
        return f"Weights(draws={len(self):,}, ess={self.ess:,.0f}, k={self.k:.2f})"

    @cached_property
    def log_mean(self) -> float:
        """The log of the mean raw weight, which estimates the target's integral without bias."""
        return float(logsumexp(self.log_weights) - np.log(len(self)))

    @property
    def log_mean_error(self) -> float:
        """The standard error of `log_mean`. Trust it only if the weights are `reliable`.

        Under a heavy tail the weights' own spread is usually too small, so this adds the share of
        the mean that the fitted tail puts beyond the largest weight.
        """
        if not self.ess:
            return np.inf
        k = np.clip(self.k, 0, 0.7) if self.ess < 0.999 * len(self) else 0
        return float(
            np.sqrt(max(1 / self.ess - 1 / len(self), 0)) + self.smoothed.max() * k / (1 - k)
        )

    @cached_property
    def ess(self) -> float:
        """The number of equally weighted draws that the raw weights are worth."""
        if not np.isfinite(self.log_mean):
            return 0.0
        return float(1 / (softmax(self.log_weights) ** 2).sum())

    @property
    def k(self) -> float:
        """The Pareto shape of the largest weights: 0 if they are equal, inf if too few to fit."""
        return self._smoothing[0]

    @property
    def most_k(self) -> float:
        """The largest `k` at which this many draws can be trusted."""
        return float(min(1 - 1 / np.log10(max(len(self), 10)), 0.7))

    @property
    def reliable(self) -> bool:
        """Whether averages and error bars from these weights can be trusted."""
        return self.even or (self.k <= self.most_k and self.ess >= LEAST_ESS)

    @property
    def even(self) -> bool:
        """Whether very many weights all lie near their mean. `k` ignores scale, so cannot tell."""
        return self.ess >= 1500 and bool(self.log_weights.max() - self.log_mean < np.log(25))

    @property
    def smoothed(self) -> np.ndarray:
        """Weights for averages, which sum to one. The largest follow their fitted tail."""
        if not self.ess:
            raise InferenceError(f"None of {len(self):,} draws has a positive, finite weight.")
        return self._smoothing[1] / self._smoothing[1].sum()

    def resample(self, rng: Generator, count: int) -> np.ndarray:
        """The indices of `count` equally weighted draws, chosen systematically, in random order."""
        edges = np.cumsum(self.smoothed)
        points = (rng.random() + np.arange(count)) / count * edges[-1]
        return rng.permutation(np.searchsorted(edges, points, side="right"))

    @cached_property
    def _smoothing(self) -> tuple[float, np.ndarray]:
        if not self.ess:
            return np.inf, np.zeros(len(self))
        weights = np.exp(self.log_weights - self.log_weights.max())
        length = int(min(len(self) / 5, 3 * np.sqrt(len(self))))
        order = np.argsort(weights)[-length - 1 :]
        cutoff = weights[order[0]]
        tail = order[weights[order] > cutoff * (1 + ROUNDING) + 1e-300]
        if len(tail) < SHORTEST_TAIL:
            return (0.0 if length and cutoff > 0.5 else np.inf), weights
        k, scale = _pareto_fit(weights[tail] - cutoff)
        depth = -np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))
        with np.errstate(over="ignore"):
            weights[tail] = np.minimum(cutoff + scale * depth * exprel(k * depth), 1)
        return k, weights


def _pareto_fit(excess: np.ndarray) -> tuple[float, float]:
    """A generalised Pareto's shape and scale from sorted values (Zhang and Stephens 2009)."""
    count = len(excess)
    points = 30 + int(np.sqrt(count))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    slopes = 1 / excess[-1] + steps / (3 * excess[int(count / 4 + 0.5) - 1])
    slopes = slopes[slopes != 0]
    shapes = np.log1p(-slopes[:, None] * excess).mean(1)
    slope = softmax(count * (np.log(-slopes / shapes) - shapes - 1)) @ slopes
    shape = np.log1p(-slope * excess).mean()
    return float((count * shape + 5) / (count + 10)), float(-shape / slope)
