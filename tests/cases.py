"""One-dimensional problems that break common toolkits, each with its posterior by quadrature."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import sbi_core as sc


class Case(NamedTuple):
    prior: Any
    simulator: Callable
    observed: Any
    grid: np.ndarray
    density: Callable

    @property
    def model(self):
        return sc.Model(t=self.prior, y=sc.Simulator(self.simulator))

    def gap(self, posterior):
        """The largest distance between a marginal CDF and the exact one."""
        density = self.density(self.grid)
        exact = (np.cumsum(density, axis=0) - density / 2) / density.sum(0)
        draws = posterior["t"].reshape(posterior.draws, -1)
        grids, exact = self.grid.reshape(len(exact), -1), exact.reshape(len(exact), -1)
        return max(
            np.abs(np.searchsorted(np.sort(column), grid) / len(column) - cdf).max()
            for column, grid, cdf in zip(draws.T, grids.T, exact.T, strict=True)
        )


def span(low, high):
    return np.linspace(low, high, 4001)


normal, RANGES = stats.norm.pdf, np.array([1e-3, 1e3])

CASES = {
    "mass at the prior's edge": Case(
        sc.Uniform(0, 1),
        lambda rng, t: rng.normal(t, 0.1),
        -0.1,
        span(0, 1),
        lambda t: normal(-0.1, t, 0.1),
    ),
    "failures that depend on the parameter": Case(
        sc.Uniform(0, 1),
        lambda rng, t: np.nan if rng.random() < t else rng.normal(),
        0.0,
        span(0, 1),
        lambda t: 1 - t,
    ),
    "heavy-tailed counts": Case(
        sc.Uniform(-2, 12),
        lambda rng, t: rng.poisson(np.exp(t)),
        3,
        span(-2, 12),
        lambda t: stats.poisson.pmf(3, np.exp(t)),
    ),
    "unlike units": Case(
        sc.Uniform(0, RANGES),
        lambda rng, t: rng.normal(t, 0.05 * RANGES),
        RANGES / 2,
        span(0, RANGES),
        lambda t: normal(RANGES / 2, t, 0.05 * RANGES),
    ),
    "two modes in one dimension": Case(
        sc.Uniform(-2, 2),
        lambda rng, t: rng.normal(t**2, 0.1),
        1.0,
        span(-2, 2),
        lambda t: normal(1, t**2, 0.1),
    ),
    "a constant output": Case(
        sc.Uniform(0.5, 2),
        lambda rng, t: [1, rng.normal(np.exp(-t), 0.01)],
        [1, 0.37],
        span(0.5, 2),
        lambda t: normal(0.37, np.exp(-t), 0.01),
    ),
    "a large offset": Case(
        sc.Uniform(1e9, 1e9 + 1),
        lambda rng, t: rng.normal(t, 0.01),
        1e9 + 0.5,
        span(1e9, 1e9 + 1),
        lambda t: normal(1e9 + 0.5, t, 0.01),
    ),
    "unequal modes": Case(
        sc.Normal(0.5, 1),
        lambda rng, t: rng.normal(abs(t), 0.15),
        1.5,
        span(-4, 4),
        lambda t: normal(t, 0.5, 1) * normal(1.5, abs(t), 0.15),
    ),
    "binary outputs": Case(
        sc.Uniform(0, 1),
        lambda rng, t: rng.random(6) < t,
        [1, 1, 0, 1, 1, 1],
        span(0, 1),
        lambda t: t**5 * (1 - t),
    ),
    "censored beside continuous": Case(
        sc.Normal(0, 1),
        lambda rng, t: [min(rng.normal(t, 0.5), 0.7), rng.normal(t, 1)],
        [0.7, 0.2],
        span(-4, 4),
        lambda t: normal(t) * stats.norm.sf(0.7, t, 0.5) * normal(0.2, t),
    ),
    "a spike within a continuum": Case(
        sc.Uniform(0, 1),
        lambda rng, t: rng.normal(4 * t - 2, 1, 2) * (rng.random(2) > t),
        [0.0, -0.5],
        span(0, 1),
        lambda t: t * (1 - t) * normal(-0.5, 4 * t - 2),
    ),
    "heavy tails on both sides": Case(
        sc.Cauchy(0, 1),
        lambda rng, t: t + rng.standard_cauchy(),
        3.0,
        np.linspace(-200, 200, 40_001),
        lambda t: stats.cauchy.pdf(t) * stats.cauchy.pdf(3, t),
    ),
}
