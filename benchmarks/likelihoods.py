"""Each task's exact log likelihood of (theta, x), up to terms in x alone. Only `verify` looks."""

import jax.numpy as jnp
import numpy as np
from jax.nn import softplus
from jax.scipy.stats import binom, multivariate_normal, norm

from benchmarks import tasks
from benchmarks.dynamics import infected_share


def gaussian_linear(theta, x):
    return norm.logpdf(x, theta, 0.1**0.5).sum()


def gaussian_mixture(theta, x):
    return jnp.logaddexp(norm.logpdf(x, theta, 1.0).sum(), norm.logpdf(x, theta, 0.1).sum())


def two_moons(theta, x):
    offset = x - tasks.moon_centre(theta)
    radius = jnp.hypot(*offset)
    return jnp.where(offset[0] > 0, norm.logpdf(radius, 0.1, 0.01) - jnp.log(radius), -jnp.inf)


def slcp(theta, x):
    return multivariate_normal.logpdf(
        x.reshape(4, 2), theta[:2], tasks.slcp_covariance(theta)
    ).sum()


def bernoulli_glm(theta, x):
    return theta @ x - softplus(tasks.DESIGN @ theta).sum()


def sir(theta, x):
    return binom.logpmf(x, 1000, infected_share(theta)).sum()


def lotka_volterra(theta, x):
    return norm.logpdf(jnp.log(x), tasks.lotka_volterra_log_median(theta), 0.1).sum()


LIKELIHOODS = {
    "gaussian_linear": gaussian_linear,
    "gaussian_linear_uniform": gaussian_linear,
    "gaussian_mixture": gaussian_mixture,
    "two_moons": two_moons,
    "slcp": slcp,
    "slcp_distractors": lambda theta, x: slcp(theta, x[np.argsort(tasks.PERMUTATION)[:8]]),
    "bernoulli_glm": bernoulli_glm,
    "bernoulli_glm_raw": lambda theta, x: bernoulli_glm(theta, x @ tasks.DESIGN),
    "sir": sir,
    "lotka_volterra": lotka_volterra,
}
