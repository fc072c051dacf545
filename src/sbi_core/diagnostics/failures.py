"""Where in parameter space runs fail, and where they give no result."""

import numpy as np

from sbi_core.diagnostics.findings import Finding
from sbi_core.estimators.fitted import Fitted
from sbi_core.model.columns import column_names
from sbi_core.model.impossible import describe_row

MOST_MISSING = 0.01


def describe_failures(fitted: Fitted) -> str | None:
    """The share of failed runs, and the parameter on which it depends the most."""
    failed, values = ~fitted.examples.succeeded, fitted.examples.parameters
    if not failed.any():
        return None
    fifths = np.array_split(np.argsort(values, axis=0), 5)
    rates = np.array([failed[rows].mean(0) for rows in fifths])
    column = np.ptp(rates, axis=0).argmax()
    where = "at about the same rate for all parameters"
    if np.ptp(rates[:, column]) > 5 * np.sqrt(failed.var() / len(fifths[0])):
        worst, name = (
            rates[:, column].argmax(),
            column_names(fitted.data.values, fitted.space.names),
        )
        low, high = values[fifths[worst][[0, -1], column], column]
        where = (
            f"most often ({rates[worst, column]:.0%}) with {name[column]!r} between {low:.6g} and "
            f"{high:.6g}"
        )
    return (
        f"{failed.sum():,} of {len(failed):,} runs failed, {where}. The posterior allows for the "
        "fact that the observed run did not."
    )


def describe_exceptions(fitted: Fitted) -> str | None:
    """The first exception of a simulator. Unlike a NaN, it may be a bug and not the model."""
    data = fitted.data
    if not data.exceptions:
        return None
    row = min(data.exceptions)
    node, failure = data.exceptions[row]
    where = describe_row({name: data[name] for name in fitted.space.names}, row)
    return (
        f"{node!r} raised in {len(data.exceptions):,} runs, first at {where}: {failure.cause}. "
        "They count as failed runs."
    )


def missing_results(fitted: Fitted, z: np.ndarray | None) -> Finding | None:
    """The runs that timed out or crashed. They are a fault if they lie among the draws `z`."""
    data, names = fitted.data, fitted.space.names
    if not data.missing:
        return None
    first = data.missing[0]
    where = describe_row({name: first.values[name][np.newaxis] for name in names}, 0)
    message = (
        f"{len(data.missing):,} runs gave no result and are left out, first {first.node!r} at "
        f"{where}: {first.failure.cause}."
    )
    if z is None:
        return Finding("missing runs", "note", message)
    lost = np.array(
        [np.concatenate([np.ravel(run.latents[n]) for n in names]) for run in data.missing]
    )
    share = _share_nearest(z, lost, data.z(names))
    message += f" They cover {share:.1%} of the posterior and its surroundings."
    if share <= MOST_MISSING:
        return Finding("missing runs", "note", message)
    advice = "Raise the timeout or fix the crash, and call again: a store retries only those runs."
    return Finding("missing runs", "failed", message, advice)


def _share_nearest(z: np.ndarray, lost: np.ndarray, finished: np.ndarray) -> float:
    """The share of draws whose nearest run is a lost one.

    A learned posterior may stop short of a region that has no results, so the draws are first
    blurred by their own spread.
    """
    from scipy.spatial import KDTree

    rng, scale = np.random.default_rng(0), z.std(0) + 1e-12
    one, other = z[rng.integers(len(z), size=(2, 2000))]
    blurred = one + other - z.mean(0)
    to_lost, to_finished = (KDTree(r / scale).query(blurred / scale)[0] for r in (lost, finished))
    return float(np.mean(to_lost < to_finished))
