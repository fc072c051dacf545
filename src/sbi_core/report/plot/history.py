"""Plots of how a result came about: training, and rounds."""

import numpy as np

from sbi_core.errors import SbiError
from sbi_core.estimators.fitted import Fitted
from sbi_core.posterior.posterior import Posterior
from sbi_core.report.plot.canvas import BLUE, GREY, TEXT, Plot, add_legend, grid
from sbi_core.report.plot.draws import MOST_SPLIT, source_of
from sbi_core.report.plot.entries import Names, admit_rest, levels, ribbon
from sbi_core.report.plot.scale import Scale


def losses(result: Fitted | Posterior) -> Plot:
    """The training and held-out loss of each network of a fit, and the step that was kept."""
    fitted = result.fitted if isinstance(result, Posterior) else result
    if fitted is None:
        raise SbiError("This posterior comes from a known likelihood, so it has no losses.")
    figure, (axes,) = grid(1, 1, 5.5, 2.8)
    for steps, train, held_out in fitted.surrogate.losses:
        best = np.nanargmin(held_out)
        axes.plot(steps, train, color=GREY, lw=1, ls="--", label="training")
        axes.plot(steps, held_out, color=BLUE, lw=1.2, label="held out")
        axes.plot(steps[best], held_out[best], "o", color=BLUE, ms=5, label="kept")
    curves = np.concatenate([curve for history in fitted.surrogate.losses for curve in history[1:]])
    lower, upper = np.quantile(curves[np.isfinite(curves)], [0, 0.9])
    # The first steps can be so poor that they would flatten the rest.
    if lower < upper and axes.get_ylim()[1] > (top := upper + 3 * (upper - lower)):
        axes.set_ylim(lower - (top - lower) / 20, top)
    axes.set_xlabel("step", **TEXT)
    axes.set_ylabel("loss", **TEXT)
    return add_legend(figure)


def rounds(posterior: Posterior, names: Names = None) -> Plot:
    """Each entry's median and credible intervals after each round, by simulations so far."""
    if not posterior.rounds:
        raise SbiError("This posterior has no rounds. They come from infer and run_sequential.")
    sources = [source_of(record.posterior) for record in posterior.rounds]
    spent = np.array([len(record.fitted.data) for record in posterior.rounds])
    picks = sources[-1].picks(names, posterior.parameters)
    figure, panels = grid(min(len(picks), MOST_SPLIT), 3, 2.7, 2.1)
    for axes, pick in zip(panels, picks, strict=False):
        quantities = [source[pick] for source in sources]
        quantiles = np.stack([levels(quantity.draws) for quantity in quantities], axis=1)
        ribbon(axes, spent, quantiles, marker="o", ms=3.5)
        axes.vlines(spent, quantiles[0], quantiles[-1], color=BLUE, lw=0.6)
        scale = Scale.of(np.concatenate([quantity.draws for quantity in quantities]))
        scale.apply(axes.yaxis, quantities[-1].name, quantities[-1].unit)
        axes.locator_params("x", nbins=4, integer=True)
        axes.set_xlabel("simulations", **TEXT)
    admit_rest(figure, len(panels), picks)
    return add_legend(figure)
