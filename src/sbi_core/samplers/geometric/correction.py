"""Importance weights, which turn an approximation into the posterior and give the evidence."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sbi_core.posterior.weights import Weights
from sbi_core.samplers.geometric.algebra import Algebra, Gaussian
from sbi_core.samplers.geometric.dense import Images
from sbi_core.samplers.geometric.geometry import assess, culprits, data_size

Transport = Callable[[Gaussian, np.ndarray], Images]

LEAST_PROPOSALS = 4000
MOST_WORK = 2e9
"""Proposals beyond the least number are limited to this many data values in all."""
LEAST_ESS = 400
MOST_LEVEL_WEIGHT = 10
MOST_UNSOLVED = 0.002
EQUAL = 0.01
"""Log weights within this range show that the approximation is the posterior."""


class Proposals(NamedTuple):
    """Weighted rows in antithetic pairs, and the noise that they were made from.

    `impossible` says why some have no weight, if so.
    """

    z: np.ndarray
    noise: np.ndarray
    weights: Weights
    exact: bool = False
    impossible: str | None = None

    @property
    def usable(self) -> bool:
        """Pareto k is blind to scale, so it is overruled if no weight is far above the mean."""
        weights = self.weights
        level = weights.log_weights.max() < weights.log_mean + np.log(MOST_LEVEL_WEIGHT)
        return weights.ess >= LEAST_ESS and (weights.reliable or level)

    @property
    def log_mean_error(self) -> float:
        """From the pairs, since their two halves are not independent."""
        return Weights(np.logaddexp(*self.weights.log_weights.reshape(-1, 2).T)).log_mean_error


def weigh(
    rng: Generator, algebra: Algebra, gaussian: Gaussian, transport: Transport, draws: int
) -> Proposals | None:
    """Weighted draws of the approximation, or None if `transport` folds and so has no density.

    If the weights are poor, the noise takes on the moments that they estimate, for a second try.
    """
    size = len(gaussian.colour)
    count = max(LEAST_PROPOSALS, min(draws, int(MOST_WORK / data_size(algebra.target.space))))
    propose = functools.partial(_propose, rng, algebra, gaussian, transport, count)
    first = propose(np.zeros(size), np.eye(size))
    if first is None or first.weights.ess < size + 10:
        return first
    if first.weights.reliable and first.weights.ess > count / 4:
        return first
    shares, trust = first.weights.smoothed, first.weights.ess / (first.weights.ess + 10 * size)
    mean = shares @ first.noise
    covariance = (first.noise - mean).T * shares @ (first.noise - mean)
    second = propose(mean, np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(size)))
    return second if second and (second.usable or not first.usable) else first


def _propose(
    rng: Generator,
    algebra: Algebra,
    gaussian: Gaussian,
    transport: Transport,
    count: int,
    mean: np.ndarray,
    root: np.ndarray,
) -> Proposals | None:
    """A fitted Gaussian tends to have lighter tails than the posterior, which makes weights wild.
    So some draws come from wider noise, and all are weighed against the mixture (Hesterberg 1995).
    """
    size, pairs = len(mean), -(-count // np.array([2, 8, 16]))
    widths = 1 + np.array([0, 1.5, 4]) / np.sqrt(size)
    white = gaussian.noise(rng, pairs.sum()) * widths.repeat(2 * pairs)[:, None]
    noise, own = mean + white @ root.T, 2 * pairs[0]
    images = transport(gaussian, noise)
    if 1 - images.solved[:own].mean() > MOST_UNSOLVED:
        return None
    z = gaussian.centre + images.offsets
    assessment = assess(algebra.target, z, algebra.block)
    log_volumes = images.log_volumes + np.log(root.diagonal()).sum()
    log_masses = np.where(images.solved, log_volumes - assessment.energy, -np.inf)
    squares = np.einsum("ij,ij->i", white, white) / widths[:, None] ** 2
    log_normals = -squares / 2 - size * np.log(np.sqrt(2 * np.pi) * widths[:, None])
    plain = log_masses - log_normals[0]
    if np.isfinite(plain).all() and np.ptp(plain) < EQUAL:
        equal = Weights(np.full(own, Weights(plain[:own]).log_mean))
        return Proposals(z[:own], noise[:own], equal, exact=True)
    log_mixture = np.logaddexp.reduce(log_normals + np.log(pairs / pairs.sum())[:, None])
    broken = np.isinf(assessment.energy[:own]).any()
    impossible = culprits(algebra.target.space, assessment) if broken else None
    return Proposals(z, noise, Weights(log_masses - log_mixture), impossible=impossible)
