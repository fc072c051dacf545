"""Comparing two models by their evidence."""

import math
from dataclasses import dataclass

import numpy as np

from sbi_core.errors import ObservationError, SbiError
from sbi_core.posterior.posterior import Posterior


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """The log of one model's evidence over another's, with its standard error.

    `problems` are those of the two posteriors, which cast doubt on both figures.

    >>> BayesFactor(2.3026, 0.05)
    Log Bayes factor 2.30 ± 0.05: the data favour the first model, with probability 0.909.
    """

    log: float
    error: float
    problems: tuple[str, ...] = ()

    @property
    def probability(self) -> float:
        """The first model's probability, if the two were equally probable before the data."""
        return math.exp(-np.logaddexp(0, -self.log))

    def __repr__(self) -> str:
        side, chance = "first" if self.log > 0 else "second", self.probability
        verdict = (
            f"the data favour the {side} model, with probability {max(chance, 1 - chance):.3f}"
        )
        if abs(self.log) <= 2 * self.error:
            verdict = "the estimate does not tell the models apart"
        title = f"Log Bayes factor {self.log:.2f} ± {self.error:.2f}: {verdict}."
        return "\n".join([title, *(f"Problem: {problem}" for problem in self.problems)])


def bayes_factor(first: Posterior, second: Posterior) -> BayesFactor:
    """How much more probable the same data are under the first model than under the second.

    Sample each with its own seed, by `importance()`, `smc()` or `nested()`.
    """
    (one, one_error), (other, other_error) = _evidence(first, "first"), _evidence(second, "second")
    # A factor hides its data, so nothing can be compared.
    hidden = first.target.space.has_factors or second.target.space.has_factors
    if not hidden and not np.array_equal(_observed(first), _observed(second)):
        raise ObservationError(
            "A Bayes factor compares models of the same data, but the observed values differ."
        )
    problems = (*first.problems, *second.problems)
    return BayesFactor(one - other, math.hypot(one_error, other_error), problems)


def _evidence(posterior: Posterior, place: str) -> tuple[float, float]:
    if not isinstance(posterior, Posterior):
        raise SbiError(f"bayes_factor takes two posteriors, but got a {type(posterior).__name__}.")
    if posterior.log_evidence is None or posterior.log_evidence_error is None:
        raise SbiError(
            f"The {place} posterior, by {posterior.raw.method}, has no evidence. That needs proper "
            "priors, a known likelihood, and importance(), smc() or nested()."
        )
    return float(posterior.log_evidence), float(posterior.log_evidence_error)


def _observed(posterior: Posterior) -> np.ndarray:
    """The observed values in ascending order, since models may name and arrange them otherwise."""
    model = posterior.model
    values = np.concatenate([[], *(np.ravel(model.bound[name]) for name in model.roles.observed)])
    return np.sort(values[~np.isnan(values)])
