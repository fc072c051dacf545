"""Plots. Each returns a Matplotlib figure, and none needs pyplot or changes a global setting."""

from typing import TYPE_CHECKING

from sbi_core.report.plot.canvas import Plot
from sbi_core.report.plot.checks import calibration, coverage, predictive
from sbi_core.report.plot.draws import marginals, pairs, traces
from sbi_core.report.plot.history import losses, rounds

if TYPE_CHECKING:
    from sbi_core.diagnostics.verdict import Report

__all__ = [
    "Plot",
    "calibration",
    "coverage",
    "losses",
    "marginals",
    "of_report",
    "pairs",
    "predictive",
    "rounds",
    "traces",
]


def of_report(report: "Report") -> dict[str, Plot]:
    """Every plot that a report has the material for, by the name of its function."""
    posterior, plots = report.posterior, {}
    if posterior is not None:
        plots["pairs"] = pairs(posterior)
        if plots["pairs"].get_suptitle() or set(posterior) != set(posterior.parameters):
            plots["marginals"] = marginals(posterior)  # There is more than the pairs show.
        if report.predictive is not None:
            plots["predictive"] = predictive(report.predictive, posterior.model)
    if report.calibration is not None:
        plots["calibration"] = calibration(report.calibration)
        plots["coverage"] = coverage(report.calibration)
    if posterior is not None and len(posterior.rounds) > 1:
        plots["rounds"] = rounds(posterior)
    if posterior is not None and not posterior.raw.independent:
        plots["traces"] = traces(posterior)
    if report.fitted is not None:
        plots["losses"] = losses(report.fitted)
    return plots
