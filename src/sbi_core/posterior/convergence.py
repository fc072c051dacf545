"""Rank-normalised split R-hat and effective sample sizes.

Source: Vehtari et al. (2021), arXiv:1903.08008. They are in NumPy because compiling blackjax's
versions takes longer than a short run does. They take draws of shape `(chains, n, ...)`, and give
NaN for an entry that never varies.
"""

import functools
from collections.abc import Callable

import numpy as np
import scipy.fft
from scipy.special import ndtri

BLOCK_VALUES = 2_000_000
Statistic = Callable[[np.ndarray], np.ndarray]


def by_entry(statistic: Statistic) -> Statistic:
    """Apply a statistic to a block of entries at a time, so that it needs little memory."""

    @functools.wraps(statistic)
    def blocked(chains: np.ndarray) -> np.ndarray:
        flat = chains.reshape(*chains.shape[:2], -1)
        width = max(1, BLOCK_VALUES // (flat.shape[0] * flat.shape[1]))
        parts = [statistic(flat[..., i : i + width]) for i in range(0, flat.shape[2], width)]
        return np.concatenate([[], *parts]).reshape(chains.shape[2:])[()]

    return blocked


@by_entry
def rhat(chains: np.ndarray) -> np.ndarray:
    """The larger of the R-hats of the location and of the spread.

    >>> drifting = np.random.default_rng(0).normal(np.linspace(0, 3, 500), size=(4, 500))
    >>> bool(rhat(drifting) > 1.1)
    True
    """
    halves = _halves(chains)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.fmax(
        _scale_reduction(_normal_scores(halves)), _scale_reduction(_normal_scores(folded))
    )


@by_entry
def ess_bulk(chains: np.ndarray) -> np.ndarray:
    """The effective number of draws for the centre of the distribution."""
    return _ess(_normal_scores(_halves(chains)))


@by_entry
def ess_tail(chains: np.ndarray) -> np.ndarray:
    """The effective number of draws for the 5% and 95% quantiles, whichever is smaller."""
    low, high = np.quantile(chains.astype(float), [0.05, 0.95], axis=(0, 1))
    return np.fmin(_ess(_halves(chains <= low)), _ess(_halves(chains <= high)))


def worst(chains: np.ndarray) -> tuple[float, float]:
    """The largest R-hat, which is inf if an entry never varies, and the least bulk or tail ESS.

    Among many entries, it judges only those whose means over stretches of a chain differ most.
    """
    flat = chains.reshape(*chains.shape[:2], -1)
    most = max(20, BLOCK_VALUES // 4 // (flat.shape[0] * flat.shape[1]))
    if flat.shape[2] > most:
        flat = flat[..., np.argsort(_unevenness(flat))[-most:]]  # NaN sorts last.
    least = np.fmin(ess_bulk(flat), ess_tail(flat))
    return float(np.fmin(rhat(flat), np.inf).max()), float(np.nan_to_num(least).min())


@by_entry
@np.errstate(all="ignore")
def _unevenness(chains: np.ndarray) -> np.ndarray:
    stretches = np.array_split(chains, min(8, chains.shape[1]), axis=1)
    return np.concatenate([part.mean(1) for part in stretches]).var(0) / chains.var((0, 1))


def _halves(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]], dtype=float)


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    columns = chains.reshape(chains.shape[0] * chains.shape[1], -1).T
    ranks = np.empty(columns.shape)
    for index, column in enumerate(columns):
        _, position, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks[index] = (np.cumsum(ties) - (ties - 1) / 2)[position]
    return ndtri((ranks.T - 3 / 8) / (columns.shape[1] + 1 / 4)).reshape(chains.shape)


@np.errstate(all="ignore")
def _scale_reduction(chains: np.ndarray) -> np.ndarray:
    length, within = chains.shape[1], chains.var(1, ddof=1).mean(0)
    return np.sqrt((length - 1) / length + chains.mean(1).var(0, ddof=1) / within)


@np.errstate(all="ignore")
def _ess(chains: np.ndarray) -> np.ndarray:
    count, length = chains.shape[:2]
    padded = scipy.fft.next_fast_len(2 * length)
    spectrum = scipy.fft.rfft(chains - chains.mean(1, keepdims=True), padded, axis=1)
    covariance = scipy.fft.irfft((np.abs(spectrum) ** 2).mean(0), padded, axis=0)[:length] / length
    total = covariance[0] + chains.mean(1).var(0, ddof=1)
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / total
    correlation[0] = 1
    # Geyer's initial monotone sequence: sums of pairs, while they stay positive.
    last = max(1, (length - 1) // 2)
    even, pairs = correlation[: 2 * last : 2], correlation[: 2 * last : 2].copy()
    pairs += correlation[1 : 2 * last : 2]
    kept = np.logical_and.accumulate(pairs > 0)
    kept[-1] = False
    spare = np.take_along_axis(even, kept.sum(0, keepdims=True), axis=0)[0].clip(0)
    time = 2 * (np.minimum.accumulate(pairs) * kept).sum(0) - 1 + spare
    return count * length / np.maximum(time, 1 / np.log10(count * length))
