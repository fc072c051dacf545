"""Likelihoods of known evidence, in NumPy or JAX, under a uniform prior on (-0.5, 0.5)ᵈ.

Each takes points along the last axis.
"""

import numpy as np
from scipy import integrate, stats


def banana(t):
    """Rosenbrock's valley, in two dimensions."""
    a, b = 10 * t[..., 0], 10 * t[..., 1]
    return -2 * (100 * (b - a**2) ** 2 + (1 - a) ** 2)


def correlated(t):
    """A normal density with sds from 0.005 to 0.05, and a correlation of 0.8 between neighbours."""
    index = np.arange(t.shape[-1])
    sd = np.geomspace(0.005, 0.05, len(index))
    root = np.linalg.cholesky(sd[:, None] * 0.8 ** abs(index[:, None] - index) * sd)
    return _log_normal((t - 0.1) @ np.linalg.inv(root).T, 1.0) - np.log(root.diagonal()).sum()


def two_modes(t):
    """Two round normal densities, of weights 0.3 and 0.7."""
    modes = np.log(0.3) + _log_normal(t + 0.15, 0.04), np.log(0.7) + _log_normal(t - 0.15, 0.04)
    return t.__array_namespace__().logaddexp(*modes)


def heavy_tails(t):
    """Independent Student densities, with 4 degrees of freedom and a scale of 0.02."""
    peak = stats.t.logpdf(0, 4, scale=0.02)
    return (peak - 2.5 * t.__array_namespace__().log1p((t / 0.02) ** 2 / 4)).sum(-1)


LIKELIHOODS = {f.__name__: f for f in (banana, correlated, two_modes, heavy_tails)}


def log_evidence(name, size):
    """By quadrature. The normal densities have less than 1e-14 of their mass outside the prior."""
    if name == "heavy_tails":
        return size * np.log(1 - 2 * stats.t.sf(0.5, 4, scale=0.02))
    if name != "banana":
        return 0.0

    def slab(a):
        inside = np.diff(stats.norm.cdf([-5, 5], a**2, 0.05))[0]
        return np.exp(-2 * (1 - a) ** 2) * 0.05 * np.sqrt(2 * np.pi) * inside

    return np.log(integrate.quad(slab, -5, 5, points=[-(5**0.5), 1, 5**0.5])[0] / 100)


def _log_normal(x, sd):
    return -((x / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi))).sum(-1)
