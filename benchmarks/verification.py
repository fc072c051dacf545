"""Check the tasks against sbibm's reference draws, in two links through the exact likelihood.

Prior times likelihood must reproduce the reference draws, and the simulator must follow that
likelihood. Between them, a wrong scale, order, permutation or time grid has nowhere to hide.
"""

import jax
import numpy as np
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from benchmarks import reference
from benchmarks.likelihoods import LIKELIHOODS
from benchmarks.metrics import moment_errors
from benchmarks.tasks import LOCATIONS, PERMUTATION, TASKS

LIMITS = {"mean_error": 0.1, "sd_error": 0.1, "simulator_z": 4.0, "distractor_z": 4.0}
LOG_PRIORS = {
    "uniform": lambda theta, low, high: stats.uniform.logpdf(theta, low, high - low).sum(1),
    "normal": stats.multivariate_normal.logpdf,
    "lognormal": lambda theta, loc, scale: stats.lognorm.logpdf(theta, scale, 0, np.exp(loc)).sum(
        1
    ),
}


def log_likelihood(name, theta, x):
    with jax.enable_x64(True):
        x = np.broadcast_to(x, (len(theta), x.shape[-1]))
        return np.asarray(jax.vmap(LIKELIHOODS[name])(theta, x))


def posterior_errors(name, observation, draws):
    """Our posterior's moments against the draws', by importance sampling from a widened fit."""
    mean, sd = draws.mean(0), draws.std(0)
    proposal = GaussianMixture(16, max_iter=20, tol=0.05, random_state=0).fit((draws - mean) / sd)
    widening = 1 + 4 / len(mean)
    proposal.covariances_ *= widening
    proposal.precisions_cholesky_ /= widening**0.5
    points, _ = proposal.sample(30_000)
    theta, task = mean + sd * points, TASKS[name]
    log_joint = LOG_PRIORS[task.family](theta, *task.prior) + log_likelihood(
        name, theta, observation
    )
    weights = special.softmax(log_joint - proposal.score_samples(points))
    return moment_errors(theta, mean, sd, weights)


def simulator_z(name, theta, x):
    """A z-score that is standard normal if each `x` follows the likelihood at its `theta`.

    The likelihood gives the chance p that x came from its own theta rather than from another
    row's. If those chances are calibrated, (1 - p)(2p - 1) has mean zero.
    """
    own, other = (log_likelihood(name, rows, x) for rows in (theta, np.roll(theta, 1, axis=0)))
    chance = special.expit(own - other)
    return stats.ttest_1samp((1 - chance) * (2 * chance - 1), 0).statistic


def distractor_z(observation, x):
    """The likelihood ignores the distractors: do they point at a component as ours do?"""
    noise = np.vstack([observation, x])[:, np.argsort(PERMUTATION)[8:]]
    alignment = (noise @ LOCATIONS.T).max(1) / np.linalg.norm(noise, axis=1)
    return (alignment[0] - alignment[1:].mean()) / alignment[1:].std()


def findings(name, observation, draws):
    """The largest absolute value of each statistic in `LIMITS`."""
    x = TASKS[name].simulate(0, draws)
    found = posterior_errors(name, observation, draws) | {
        "simulator_z": simulator_z(name, draws, x)
    }
    if name == "slcp_distractors":
        found["distractor_z"] = distractor_z(observation, x)
    return {statistic: np.abs(values).max() for statistic, values in found.items()}


def passes(found):
    return all(value < LIMITS[statistic] for statistic, value in found.items())


def run(tasks, observations, cache):
    """Print a line for each task and observation, and return how many failed."""
    failures = 0
    for name in tasks:
        for number in observations:
            observation = reference.observation(name, number, cache)
            found = findings(name, observation, reference.draws(name, number, cache))
            failures += not passes(found)
            figures = ", ".join(f"{statistic} {value:.3f}" for statistic, value in found.items())
            print("ok    " if passes(found) else "FAILED", name, number, figures, flush=True)
    return failures
