"""Nearly independent chains for a density in few dimensions that is cheap to evaluate in bulk.

A mixture is fitted by adaptive multiple importance sampling (Cornuet et al. 2012,
arXiv:0907.1254) along a tempered path, and then proposes to Metropolis-Hastings chains. So a poor
fit costs effective draws, but adds no bias.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp, softmax

from sbi_core.errors import InferenceError
from sbi_core.model.mixture import Mixture

MOST_ROUNDS = 40
BREADTH = 10.0
"""The sd of the normal at which the path starts: so wide that it starves no mode on the way."""
TRIES = 3
"""Proposals per draw that is kept."""

_HEATS = np.geomspace(1e-12, 1, 100)

Score = Callable[[np.ndarray], np.ndarray]


class Chains(NamedTuple):
    """Draws with shape `(chains, n, size)`, and the log importance weights of all proposals."""

    z: np.ndarray
    log_weights: np.ndarray


def fit_proposal(rng: Generator, score: Score, size: int) -> tuple[Mixture, np.ndarray]:
    """A proposal for the log density `score`, and some rough draws of that density."""
    batch = 500 * max(size, 2)
    variances = np.array([1.0, 9.0, BREADTH**2])[:, None, None] * np.eye(size)
    broad = Mixture.of(np.array([1.0, 1.0, 2.0]), np.zeros((3, size)), variances)
    proposals, z, scores, log_pooled = [broad], np.empty((0, size)), np.empty(0), np.empty(0)
    for _ in range(MOST_ROUNDS):
        new = proposals[-1].sample(rng, batch)
        log_pooled = np.append(
            np.logaddexp(log_pooled, proposals[-1].log_prob(z)) if len(z) else [],
            logsumexp([proposal.log_prob(new) for proposal in proposals], axis=0),
        )
        z, scores = np.concatenate([z, new]), np.append(scores, score(new))
        if not np.isfinite(scores).any():
            raise InferenceError(
                "The posterior is zero or undefined wherever it was tried. Is a value outside its "
                "support, or a scale not positive?"
            )
        log_start = -(z**2).sum(1) / (2 * BREADTH**2)
        weights = softmax(log_start - log_pooled + _HEATS[:, None] * (scores - log_start), axis=1)
        effective = 1 / (weights**2).sum(1)
        heat = np.flatnonzero(effective >= min(batch / 5, effective.max()))[-1]
        draws = z[rng.choice(len(z), int(np.clip(effective[heat], 100, batch)), p=weights[heat])]
        fit = Mixture.fit(rng, draws)
        proposals.append(_blend((0.85, fit), (0.13, fit.widened(2.5)), (0.02, broad)))
        if effective[-1] >= 1.5 * batch:
            break
    return proposals[-1], draws


def run_chains(
    rng: Generator, score: Score, proposal: Mixture, shape: tuple[int, int], warmup: int
) -> Chains:
    """`shape` is the number of chains and the number of draws that each keeps."""
    chains, steps = shape[0], TRIES * (warmup + shape[1])
    z = proposal.sample(rng, steps * chains)
    log_weights = score(z) - proposal.log_prob(z)
    weights, bars = log_weights.tolist(), (log_weights + rng.exponential(size=len(z))).tolist()
    states = list(range(len(z)))
    for index in range(chains, len(z)):
        if not bars[index] > weights[states[index - chains]]:
            states[index] = states[index - chains]
    kept = np.reshape(states, (steps, chains))[TRIES * warmup + TRIES - 1 :: TRIES]
    return Chains(z[kept.T], log_weights)


def _blend(*parts: tuple[float, Mixture]) -> Mixture:
    shared = [m._replace(log_weights=m.log_weights + np.log(share)) for share, m in parts]
    return Mixture(*map(np.concatenate, zip(*shared, strict=True)))
