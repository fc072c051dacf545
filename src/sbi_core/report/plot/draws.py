"""Plots of a posterior's draws."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter

from sbi_core.posterior.posterior import Posterior
from sbi_core.report.plot.canvas import (
    BLUE,
    COLOURS,
    MEDIUM,
    PALE,
    RED,
    TEXT,
    Plot,
    add_legend,
    blank,
    grid,
    panel,
)
from sbi_core.report.plot.entries import (
    Names,
    Quantity,
    Source,
    admit_rest,
    distribution,
    histogram,
)

MOST_PAIRED = 8
MOST_PANELS = 24
MOST_SPLIT = 12
"""An array with more entries than this is drawn as one series."""


def pairs(
    posterior: Posterior,
    names: Names = None,
    truth: Mapping[str, Any] | None = None,
    prior: bool = True,
) -> Plot:
    """Each entry against its prior, and each pair with its 50% and 90% credible regions.

    `names` are variables or entries, such as `"field[3]"`: by default the parameters. The first
    eight entries are shown. `truth` gives values to mark, by variable.

    >>> import sbi_core as sc
    >>> model = sc.Model(a=sc.Normal(0, 1), b=sc.Normal(0, 1), y=lambda a, b: sc.Normal(a + b, 1))
    >>> figure = sc.plot.pairs(sc.sample(0, model.given(y=1.0)), truth={"a": 0.5})
    >>> len(figure.axes)
    3
    """
    source = source_of(posterior, truth, prior)
    picks = source.picks(names, posterior.parameters)
    shown = [source[pick] for pick in picks[:MOST_PAIRED]]
    size = len(shown)
    width = max(4.2, 1.2 + 1.4 * size)
    figure = blank(width, 3 if size == 1 else width + 0.2)
    for column, row in itertools.combinations_with_replacement(range(size), 2):
        axes, x, y = panel(figure, size, size, row * size + column), shown[column], shown[row]
        if row == column:
            histogram(axes, x, "posterior", "truth", titled=row == size - 1)
        else:
            _joint(axes, x, y)
            x.scale.apply(axes.xaxis, x.name if row == size - 1 else None, x.unit)
            y.scale.apply(axes.yaxis, y.name if column == 0 else None, y.unit)
    figure.align_labels()
    admit_rest(figure, size, picks)
    return add_legend(figure)


def marginals(
    posterior: Posterior,
    names: Names = None,
    truth: Mapping[str, Any] | None = None,
    prior: bool = True,
) -> Plot:
    """A histogram of each entry, derived ones too. A long array is one band over its coordinate."""
    source = source_of(posterior, truth, prior)
    picks = source.picks(names, posterior, split=MOST_SPLIT)
    figure, panels = grid(min(len(picks), MOST_PANELS), 4, 2.2, 1.9)
    for axes, pick in zip(panels, picks, strict=False):
        distribution(axes, source[pick], "posterior", "truth")
    admit_rest(figure, len(panels), picks)
    return add_legend(figure)


def traces(posterior: Posterior, names: Names = None) -> Plot:
    """Each entry along each chain, of up to eight, with any divergent transitions marked."""
    source = Source(posterior.model, {n: np.concatenate(c) for n, c in posterior.chains.items()})
    picks = source.picks(names, posterior.parameters)
    figure, panels = grid(min(len(picks), MOST_PAIRED), 1, 7, 1.6)
    count, length = posterior.raw.z.shape[:2]
    steps = np.arange(0, length, 1 + length // 1000)
    for axes, pick in zip(panels, picks, strict=False):
        quantity = source[pick]
        chains = quantity.draws.reshape(count, length)
        for number, (chain, colour) in enumerate(zip(chains, COLOURS, strict=False), start=1):
            axes.plot(steps, chain[steps], color=colour, lw=0.5, alpha=0.7, label=f"chain {number}")
        if posterior.divergences:
            where = np.nonzero(np.asarray(posterior.raw.divergent))
            axes.plot(where[1], chains[where], "x", color=RED, ms=4, label="divergence")
        quantity.scale.apply(axes.yaxis, quantity.name, quantity.unit)
        axes.margins(x=0)
        axes.tick_params(labelbottom=axes is panels[-1])
    panels[-1].set_xlabel("draw", **TEXT)
    figure.align_ylabels()
    admit_rest(figure, len(panels), picks)
    return add_legend(figure)


def source_of(
    posterior: Posterior, truth: Mapping[str, Any] | None = None, prior: bool = False
) -> Source:
    """A posterior's draws, with some from its prior if they are wanted and it has any."""
    space, from_prior = posterior.target.space, {}
    if prior and all(slot.proper for slot in space.slots):
        count = int(np.clip(5_000_000 // space.size, 100, 50_000))
        from_prior = space.value_rows(space.prior_rows(np.random.default_rng(0), count))
    return Source(posterior.model, {n: posterior[n] for n in posterior}, truth or {}, from_prior)


def _joint(axes: Axes, x: Quantity, y: Quantity) -> None:
    """The regions of highest density, over a thin cloud of the draws that shows the tails."""
    rng, scales = np.random.default_rng(0), (x.scale, y.scale)
    rows = rng.permutation(len(x.draws))[:1000]
    cloud = [q.draws[rows] + q.scale.discrete * rng.uniform(-0.3, 0.3, len(rows)) for q in (x, y)]
    axes.plot(*cloud, ".", color=BLUE, ms=2, mew=0, alpha=0.35, zorder=0, rasterized=True)
    counts = np.histogram2d(x.draws, y.draws, [scale.edges for scale in scales])[0]
    if counts.any() and not any(scale.discrete for scale in scales):
        density = gaussian_filter(counts, _bandwidth(counts)).T
        ranked = np.sort(density, axis=None)[::-1]
        # Mass is counted from the draws, so that smoothing does not widen the regions.
        mass = np.cumsum(counts.T.ravel()[np.argsort(density, axis=None)[::-1]]) / len(x.draws)
        heights = ranked[np.searchsorted(mass, [0.9, 0.5]).clip(max=len(ranked) - 1)]
        if 0 < heights[0] < heights[1] < ranked[0]:
            # The outer bins are repeated at the edges, where a bounded posterior may peak.
            at = [np.r_[s.edges[0], (s.edges[1:] + s.edges[:-1]) / 2, s.edges[-1]] for s in scales]
            density = np.pad(density, 1, mode="edge")
            axes.contourf(*at, density, [*heights, ranked[0]], colors=[PALE, MEDIUM])
            axes.contour(*at, density, heights, colors=BLUE, linewidths=0.7)
    for quantity, line in ((x, axes.axvline), (y, axes.axhline)):
        if quantity.mark is not None:
            line(float(quantity.mark), color=RED, lw=1)


def _bandwidth(counts: np.ndarray) -> float:
    """In bins: less for many draws, and for draws that crowd along a ridge."""
    shares = counts / counts.sum()
    return max(0.6, 0.35 * np.sum(shares**2) ** -0.5 * counts.sum() ** (-1 / 6))
