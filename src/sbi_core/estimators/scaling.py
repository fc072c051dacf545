"""A smooth map per column that takes any scale, offset or tail to about a standard normal."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

SHIFTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.8, 0.95, 1.0)
"""Quantiles of the distance from one end, at which a shifted logarithm may start."""
BULKS = (0.5, 0.75, 0.9, 0.97, 0.995)
"""Shares of the data that stay on a linear scale when both tails are tamed."""


class Scaling(NamedTuple):
    """`(asinh((x - centre) / width) - mean) / sd`, by column, for NumPy or traced arrays.

    A huge width makes it linear, a centre outside the data a logarithm, and a central one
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
    def fit(x: np.ndarray, typical: np.ndarray | None = None) -> "Scaling":
        """Fit to rows. The warps are judged on the `typical` ones, if there are enough of them.

        Those are the runs from the prior: rounds pile runs into a peak, whose shape says nothing
        of a column's natural scale.
        """
        sample = x if typical is None or typical.sum() < 100 else x[typical]
        # Order statistics that are dense in the tails, each weighted by the rows it stands for.
        ranks = np.unique(np.round(ndtr(np.linspace(-5, 5, 101)) * (len(sample) - 1)).astype(int))
        weights = np.gradient(ranks) if len(ranks) > 1 else np.ones(1)
        scores = ndtri((ranks + 0.5) / len(sample))
        warps = [
            _best_warp(np.sort(column), np.sort(some), ranks, weights, scores)
            for column, some in zip(x.T, sample.T, strict=True)
        ]
        centre, width = np.reshape(warps, (-1, 2)).T
        warped = np.arcsinh((x - centre) / width)
        sd = warped.std(0)
        return Scaling(centre, width, warped.mean(0), np.where(sd > 0, sd, 1))

    def __call__(self, x: Any) -> Any:
        return (x.__array_namespace__().asinh((x - self.centre) / self.width) - self.mean) / self.sd


def _best_warp(
    ordered: np.ndarray,
    sample: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> tuple[float, float]:
    """The candidate whose order statistics correlate best with normal scores, less its cost."""
    if ordered[0] == ordered[-1]:
        return ordered[0], 1.0
    centres, widths, costs = np.transpose(list(_candidates(ordered, sample)))
    with np.errstate(all="ignore"):  # Candidates that overflow get no score.
        warped = np.arcsinh((sample[ranks] - centres[:, None]) / widths[:, None])
        warped -= np.average(warped, axis=1, weights=weights)[:, None]
        fit = (warped @ (weights * scores)) ** 2 / (warped**2 @ weights * (scores**2 @ weights))
    best = np.argmax(np.round(np.nan_to_num(fit) - costs, 6))
    return centres[best], widths[best]


def _candidates(ordered: np.ndarray, sample: np.ndarray) -> Iterator[tuple[float, float, float]]:
    """Centres, widths and costs. Models tend to be simple on a linear or a log scale, so any
    other warp must earn the bend that it adds."""
    low, median, high = ordered[0], sample[len(sample) // 2], ordered[-1]
    yield median, 1e3 * (high - low), 0.0
    if one_sign := low > 0 or high < 0:
        yield 0.0, 1e-3 * min(abs(low), abs(high)), 0.01
    # Far from zero, the logarithm about zero is a straight line, and no rival to a shifted one.
    natural = one_sign and min(abs(low), abs(high)) < high - low
    for end, outwards in ((low, -1), (high, 1)):
        yield from (
            (end + outwards * d, d / 4, 0.3 if natural else 0.08)
            for d in _distances(ordered, end, SHIFTS)
        )
    if sample[0] < sample[-1]:
        yield from ((median, d, 0.3) for d in _distances(sample, median, BULKS))


def _distances(ordered: np.ndarray, point: float, levels: tuple[float, ...]) -> np.ndarray:
    distances = np.sort(np.abs(ordered[ordered != point] - point), kind="stable")
    return distances[(np.array(levels) * (len(distances) - 1)).astype(int)]
