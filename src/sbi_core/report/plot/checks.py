"""Plots that show whether a posterior deserves trust."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sbi_core.diagnostics.uniformity import ecdf
from sbi_core.errors import SbiError
from sbi_core.joint import Model
from sbi_core.report.plot.canvas import BAND, COLOURS, GREY, TEXT, Plot, add_legend, grid, remark
from sbi_core.report.plot.entries import Names, Source, admit_rest, distribution
from sbi_core.simulation.dataset import Dataset

if TYPE_CHECKING:
    from sbi_core.diagnostics.calibration import Calibration

MOST_OUTPUTS = 12
EXPECTED = "expected if calibrated"


def calibration(result: "Calibration") -> Plot:
    """For each entry, how far the ECDF of the truth's ranks is from uniform.

    The band holds for all curves at once. A hump is a bias, and a wave is a wrong width. Of many
    entries, those that stray furthest are named.
    """
    at, low, high = result.band(len(result.names))
    curves = ecdf(result.ranks)
    straying = np.maximum(curves - high, low - curves)[:, high > low].max(axis=1)
    named = sorted(np.argsort(-straying)[: len(COLOURS)])
    figure, (axes,) = grid(1, 1, 5.5, 3.2)
    handles: dict[str, Any] = {EXPECTED: axes.fill_between(at, low - at, high - at, color=BAND)}
    for curve in np.delete(curves, named, axis=0):
        (handles["others"],) = axes.plot(at, curve - at, color=GREY, lw=0.5, alpha=0.5)
    for index, colour in zip(named, COLOURS, strict=False):
        (handles[result.names[index]],) = axes.plot(at, curves[index] - at, color=colour, lw=1.2)
    axes.axhline(0, color=GREY, lw=0.6, zorder=1)
    axes.set_xlim(0, 1)
    axes.set_xlabel(f"rank of the truth, in {len(result.ranks):,} cases", **TEXT)
    axes.set_ylabel("ECDF − uniform", **TEXT)
    return add_legend(figure, handles)


def coverage(result: "Calibration") -> Plot:
    """How often credible regions hold the truth: those of highest density, and TARP's.

    For the first, a curve below the band is an overconfident posterior.
    """
    at, low, high = result.band()
    figure, panels = grid(2, 2, 3, 3)
    kinds = {"Highest-density regions": result.density_ranks, "TARP": result.tarp_ranks}
    for axes, (kind, ranks) in zip(panels, kinds.items(), strict=True):
        axes.fill_between(at, low, high, color=BAND, label=EXPECTED)
        axes.plot([0, 1], [0, 1], color=GREY, lw=0.6)
        axes.plot(at, ecdf(ranks), color=COLOURS[0], lw=1.4, label="measured")
        axes.set(xlim=(0, 1), ylim=(0, 1))
        axes.set_title(kind, **TEXT)
        axes.set_xlabel("credible level", **TEXT)
    panels[0].set_ylabel("share of cases covered", **TEXT)
    return add_legend(figure)


def predictive(data: Dataset, model: Model, names: Names = None) -> Plot:
    """Simulated outputs with the observation that `model` has bound, if any.

    `data` comes from `posterior.predict` or, for the prior predictive, from `sc.simulate`. An
    array is a band over its coordinate, and a scalar is a histogram.

    >>> import sbi_core as sc
    >>> model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 1, 3)))
    >>> figure = sc.plot.predictive(sc.simulate(0, model, 100), model.given(y=[0.1, 0.5, 0.2]))
    >>> figure.axes[0].get_ylabel()
    'y'
    """
    outputs = data.expand(model.roles.outputs)
    failed = data.failed_in(outputs)
    if failed.all():
        raise SbiError("Every run failed, so there is nothing to plot.")
    observed = {n: model.bound[n] for n in outputs if isinstance(model.bound.get(n), np.ndarray)}
    source = Source(model, {name: data[name][~failed] for name in data}, observed)
    picks = source.picks(names, outputs, split=1)
    shown = [source[pick] for pick in picks[:MOST_OUTPUTS]]
    size = (2, 4.4, 2.8) if any(quantity.draws.ndim > 1 for quantity in shown) else (4, 2.2, 1.9)
    figure, panels = grid(len(shown), *size)
    for axes, quantity in zip(panels, shown, strict=True):
        distribution(axes, quantity, "simulated", "observed")
    admit_rest(figure, len(shown), picks)
    if failed.any():
        left_out = f"{failed.sum():,} of {len(data):,} runs failed, and are left out."
        remark(figure, f"{figure.get_suptitle()} {left_out}".strip())
    return add_legend(figure)
