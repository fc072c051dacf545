"""The checks of a fit that cost nothing, and so run with every posterior."""

from collections.abc import Iterator

import numpy as np

from sbi_core.diagnostics.failures import describe_exceptions, describe_failures, missing_results
from sbi_core.diagnostics.findings import Finding
from sbi_core.diagnostics.rounds import escaped_mass
from sbi_core.diagnostics.typicality import typicality
from sbi_core.errors import quoted
from sbi_core.estimators.fitted import Fitted


def routine_findings(fitted: Fitted, z: np.ndarray | None) -> Iterator[Finding]:
    """Failed and missing runs and, given posterior draws `z`, the observation and the rounds."""
    if message := describe_failures(fitted):
        yield Finding("failed runs", "note", message)
    if message := describe_exceptions(fitted):
        advice = "Fix the simulator or, if those runs are meant to fail, return NaN from them."
        yield Finding("exceptions", "failed", message, advice)
    if finding := missing_results(fitted, z):
        yield finding
    if z is None:
        return
    names = typicality(fitted).atypical
    yield Finding.judged(
        "typicality",
        f"The observed {quoted(names)} is not typical of the simulations." if names else None,
        "The observation is typical of the simulations.",
        "The model may be misspecified: check the data, widen the prior, or add noise.",
    )
    if finding := escaped_mass(fitted, z):
        yield finding
