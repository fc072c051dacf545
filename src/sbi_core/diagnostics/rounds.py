"""Did the rounds lose part of the posterior?"""

import numpy as np
from numpy.random import Generator

from sbi_core.diagnostics.calibration import replay
from sbi_core.diagnostics.findings import Finding
from sbi_core.estimators.fitted import Fitted

MOST_OUTSIDE = 0.1
NEAREST = 20
ADVICE = "Use more rounds or simulations, or a proposal with a larger share of the prior."


def escaped_mass(fitted: Fitted, z: np.ndarray) -> Finding | None:
    """How much of the posterior lies where the last round hardly simulated."""
    if (proposal := fitted.data.proposal) is None:
        return None
    outside, truncated = proposal.outside(z), proposal.level is not None
    message = f"{outside:.1%} of the posterior lies outside the last round's proposal"
    if outside > MOST_OUTSIDE:
        return Finding("rounds", "failed", f"{message}, so the rounds have not settled.", ADVICE)
    if truncated:
        return Finding("rounds", "note", f"{message}: the mass that truncation may have cut.")
    return Finding("rounds", "passed", f"{message}.")


def missed_mass(rng: Generator, fitted: Fitted) -> Finding:
    """Look for parameters that can produce the observation, but that the fit rules out.

    Runs from the prior are chosen by their outputs alone, so each one's parameters must be a
    plausible draw from the posterior of its own outputs, whatever later rounds did.
    """
    examples = fitted.examples
    rows = np.flatnonzero(examples.from_prior[examples.succeeded])
    if len(rows) < NEAREST:
        return Finding("missed mass", "not checked", "Too few runs came from the prior.", ADVICE)
    scaling, outputs = examples.encoding.scaling, examples.outputs
    distances = ((scaling(outputs[rows]) - scaling(fitted.observation())) ** 2).sum(1)
    rows = rows[distances.argsort()[:NEAREST]]
    targets = [fitted.surrogate.target(x) for x in outputs[rows]]
    cases = replay(rng, targets, examples.z[examples.succeeded][rows], outputs[rows], 600)
    missed = int(np.sum(cases.density_ranks > 0.998))
    runs = f"the {NEAREST} runs from the prior that are nearest to the observation"
    return Finding.judged(
        "missed mass",
        f"The fit rules out the true parameters of {missed} of {runs}." if missed >= 3 else None,
        f"The fit finds the true parameters of {NEAREST - missed} of {runs}.",
        ADVICE,
    )
