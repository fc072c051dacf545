"""Did the data teach anything about each parameter?"""

import numpy as np

from sbi_core.diagnostics.findings import Finding
from sbi_core.errors import quoted
from sbi_core.model.columns import column_names, table
from sbi_core.model.target import Target

LEAST_GAP = 0.1
LEAST_NATS = 0.05


def contraction(cases: list[tuple[Target, np.ndarray]], prior: np.ndarray) -> Finding:
    """Compare posteriors, each a target with its draws, with draws from the prior.

    A marginal counts as informed if its CDF moved, which two sharp modes do although they are as
    wide as the prior. The mean log likelihood shows what was learned only jointly.
    """
    space = cases[0][0].space
    rows = space.value_rows(prior)
    names, before = column_names(rows, space.names), table(rows, space.names)
    gaps, widths, nats = [], [], []
    for target, z in cases:
        after = table(space.value_rows(z), space.names)
        gaps.append(cdf_gaps(after, before))
        widths.append(_width(after) / np.maximum(_width(before), 1e-300))
        nats.append(target.score_rows(z)[1].mean() - target.score_rows(prior)[1].mean())
    gap, width = np.mean(gaps, axis=0), np.median(widths, axis=0)
    if gap.max() < LEAST_GAP and np.mean(nats) < LEAST_NATS:
        return Finding(
            "contraction",
            "failed",
            "Nothing was learned: the posterior is the prior.",
            "Check that the outputs depend on the parameters, and if so, simulate more.",
        )
    shown = np.argsort(-width)[:8]
    sizes = ", ".join(f"{names[i]} {width[i]:.2g}" for i in sorted(shown))
    sizes = f"Widths as a share of the prior's{' (the largest)' * (len(names) > 8)}: {sizes}."
    if idle := [name for name, value in zip(names, gap, strict=True) if value < LEAST_GAP]:
        message = f"The data say little or nothing about {quoted(idle)}. {sizes}"
        return Finding(
            "contraction", "note", message, "What you report there is mostly your prior."
        )
    return Finding("contraction", "passed", f"The data inform every parameter. {sizes}")


def cdf_gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest distance between the ECDFs of two tables, by column."""
    gaps = []
    for one, other in zip(np.sort(first.T), np.sort(second.T), strict=True):
        points = np.concatenate([one, other])
        cdfs = [np.searchsorted(column, points, "right") / len(column) for column in (one, other)]
        gaps.append(np.abs(cdfs[0] - cdfs[1]).max())
    return np.array(gaps)


def _width(values: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(values, [0.05, 0.95], axis=0), axis=0)
