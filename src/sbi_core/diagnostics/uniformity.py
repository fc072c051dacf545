"""Simultaneous bands for the ECDF of ranks (Säilynoja, Bürkner and Vehtari, arXiv:2103.10522)."""

import functools

import numpy as np

POINTS = 100
GRID = np.linspace(0, 1, POINTS + 1)


def ecdf(ranks: np.ndarray) -> np.ndarray:
    """The share of ranks up to each point of `GRID`, by column."""
    return (ranks[..., None] <= GRID).mean(0)


@functools.cache
def band(count: int, false_alarms: float) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that the ECDF of `count` uniform ranks leaves, anywhere, at most at that rate."""
    from scipy import stats

    def bounds(pointwise: float) -> tuple[np.ndarray, np.ndarray]:
        low = stats.binom.ppf(pointwise / 2, count, GRID)
        return low, count - low[::-1]

    def inside(low: np.ndarray, high: np.ndarray) -> float:
        # Uniform counts are independent Poisson increments, given their total.
        totals = np.arange(count + 1)
        increment, paths = (
            stats.poisson.pmf(totals[: count // 20 + 20], count / POINTS),
            totals == 0,
        )
        for least, most in zip(low[1:], high[1:], strict=True):
            paths = (
                np.convolve(paths, increment)[: count + 1] * (least <= totals) * (totals <= most)
            )
        return paths[count] / stats.poisson.pmf(count, count)

    wide, narrow = false_alarms / POINTS, false_alarms
    for _ in range(8):
        middle = np.sqrt(wide * narrow)
        holds = inside(*bounds(middle)) >= 1 - false_alarms
        wide, narrow = (middle, narrow) if holds else (wide, middle)
    low, high = bounds(wide)
    return low / count, high / count
