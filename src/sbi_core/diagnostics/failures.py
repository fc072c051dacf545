"""Where in parameter space runs fail."""

import numpy as np

from sbi_core.estimators.fitted import Fitted
from sbi_core.model.columns import column_names
from sbi_core.model.impossible import describe_row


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
