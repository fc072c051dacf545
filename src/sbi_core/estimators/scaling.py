"""A smooth map per column that takes any scale, offset or tail to about a standard normal."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

LEVELS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.8, 0.95, 1.0)
WORTHWHILE = 0.03
"""A warp must raise the squared correlation with normal scores by this much, since it bends the
linear relations that are the easiest to learn."""


class Scaling(NamedTuple):
    """`(asinh((x - centre) / width) - mean) / sd`, by column, for NumPy or traced arrays.

    A huge width makes it linear, a centre just outside the data a logarithm, and a central one
    tames two heavy tails. Every candidate is built from the column's own quantiles, so a change
    of units changes nothing.

    >>> x = np.random.default_rng(0).lognormal(0, 5, (1000, 1))
    >>> bool(abs(Scaling.fit(x)(x)).max() < 4)
    True
    """

    centre: Any
    width: Any
    mean: Any
    sd: Any

    @staticmethod
    def fit(x: np.ndarray) -> "Scaling":
        # Order statistics that are dense in the tails, each weighted by the rows it stands for.
        ranks = np.unique(np.round(ndtr(np.linspace(-5, 5, 101)) * (len(x) - 1)).astype(int))
        weights = np.gradient(ranks) if len(ranks) > 1 else np.ones(1)
        scores = ndtri((ranks + 0.5) / len(x))
        warps = [_best_warp(np.sort(column), ranks, weights, scores) for column in x.T]
        centre, width = np.reshape(warps, (-1, 2)).T
        warped = np.arcsinh((x - centre) / width)
        sd = warped.std(0)
        return Scaling(centre, width, warped.mean(0), np.where(sd > 0, sd, 1))

    def __call__(self, x: Any) -> Any:
        return (x.__array_namespace__().asinh((x - self.centre) / self.width) - self.mean) / self.sd


def _best_warp(
    ordered: np.ndarray, ranks: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> tuple[float, float]:
    low, median, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
    if low == high:
        return low, 1.0
    above, around, below = (_distances(ordered, point) for point in (low, median, high))
    centres = np.concatenate([[median], low - above, high + below, np.full(len(around), median)])
    widths = np.concatenate([[1e3 * (high - low)], above / 4, below / 4, around])
    with np.errstate(all="ignore"):  # Candidates that overflow get no score.
        warped = np.arcsinh((ordered[ranks] - centres[:, None]) / widths[:, None])
        warped -= np.average(warped, axis=1, weights=weights)[:, None]
        fit = (warped @ (weights * scores)) ** 2 / (warped**2 @ weights * (scores**2 @ weights))
    fit[0] += WORTHWHILE
    best = np.nanargmax(np.round(fit, 6))
    return centres[best], widths[best]


def _distances(ordered: np.ndarray, point: float) -> np.ndarray:
    distances = np.sort(np.abs(ordered[ordered != point] - point), kind="stable")
    return distances[(np.array(LEVELS) * (len(distances) - 1)).astype(int)]
