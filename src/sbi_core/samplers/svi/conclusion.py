"""From a fitted guide to draws, corrected by importance weights if these can be trusted."""

import numpy as np
from numpy.random import Generator

from sbi_core.errors import InferenceError
from sbi_core.posterior.posterior import Draws
from sbi_core.posterior.weights import Weights
from sbi_core.samplers.svi.approximation import Approximation


def conclude(rng: Generator, fit: Approximation, draws: int, weighed: int, correct: bool) -> Draws:
    """`draws` draws, judged by the weights of `weighed` of them."""
    notes, problems = [f"Fitted {fit.guide!r} in {len(fit.losses):,} steps."], []
    if not fit.converged:
        problems.append(
            f"The guide was still changing after {len(fit.losses):,} steps. Allow more steps, or "
            "use more particles or larger minibatches."
        )
    result, z = Draws(np.empty(0), "svi", independent=True, details=fit), None
    if not fit.has_density:
        notes.append("A point has no spread: these draws say nothing of its uncertainty.")
    elif not fit.cheap:
        notes.append("With so many rows the draws were not checked: see details.weigh(seed).k.")
    else:
        proposed, log_weights = fit.draw(rng, weighed, widen=correct)
        weights, result = Weights(log_weights), result._replace(log_weights=log_weights)
        if weights.reliable:
            result = result._replace(
                log_normaliser=weights.log_mean, log_normaliser_error=weights.log_mean_error
            )
        else:
            problems.append(
                f"The guide could not be confirmed as the posterior: Pareto k is {weights.k:.2f}, "
                f"with {weights.ess:,.0f} effective draws of {weighed:,}, so its spread may be too "
                "small. Try a richer guide, such as guides.flow(), or sample with nuts()."
            )
        if not correct:
            z = _possible(fit, proposed, log_weights, draws)
        elif weights.reliable:
            z = proposed[weights.resample(rng, draws)]
            notes.append(f"Corrected the draws by importance weights (Pareto k {weights.k:.2f}).")
    z = _possible(fit, *fit.draw(rng, draws), draws) if z is None else z
    return result._replace(z=z[None], notes=tuple(notes), problems=tuple(problems))


def _possible(fit: Approximation, z: np.ndarray, log_weights: np.ndarray, draws: int) -> np.ndarray:
    """The guide's own draws, with others repeated in place of any at which the model breaks."""
    fit.require_support(z)
    if log_weights is None:
        return z
    if not len(kept := np.flatnonzero(np.isfinite(log_weights))):
        raise InferenceError("The model is undefined at every draw of the guide. Use smc().")
    return z[np.resize(kept, draws)]
