"""A posterior as CSV text, at full precision and safe to open in a spreadsheet."""

import pandas as pd

from sbi_core.model.columns import column_names
from sbi_core.posterior.posterior import Posterior


def draws_csv(posterior: Posterior) -> str:
    """One row per draw, and one column per entry of each parameter and derived node."""
    values = {name: posterior[name] for name in posterior}
    parts = [pd.DataFrame(rows.reshape(len(rows), -1)) for rows in values.values()]
    # By way of 1 * x, a derived truth value is written as a number.
    draws = pd.concat([1 * part for part in parts], axis=1)
    titles = [as_text(name) for name in column_names(values, values)]
    return draws.to_csv(header=titles, index=False, na_rep="nan", lineterminator="\n")


def summary_csv(posterior: Posterior) -> str:
    """The rows of `posterior.summary()`."""
    summary = posterior.summary().rename(index=as_text)
    if "unit" in summary:
        summary["unit"] = summary["unit"].map(as_text)
    return summary.to_csv(index_label="name", na_rep="nan", lineterminator="\n")


def evidence_csv(posterior: Posterior) -> str:
    """One row, with the log evidence and its standard error."""
    row = {name: [getattr(posterior, name)] for name in ("log_evidence", "log_evidence_error")}
    return pd.DataFrame(row).to_csv(index=False, na_rep="nan", lineterminator="\n")


def evidence(posterior: Posterior) -> str | None:
    """The log evidence in a sentence, if the posterior has one."""
    if posterior.log_evidence is None:
        return None
    error = posterior.log_evidence_error
    return f"Log evidence {posterior.log_evidence:.3f}{'' if error is None else f' ± {error:.3f}'}."


def as_text(label: str) -> str:
    """A label that no spreadsheet takes for a formula.

    >>> as_text("=1+1"), as_text("1/day")
    ("'=1+1", '1/day')
    """
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label
