"""The ten tasks of Lueckmann et al., "Benchmarking Simulation-Based Inference" (2021).

Priors are plain data and simulators plain JAX, so that every toolkit can use them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

from benchmarks.dynamics import infected_share, log_populations


@dataclass(frozen=True)
class Task:
    """A prior and `simulator(key, theta)`.

    `prior` is (low, high) for the family "uniform", (loc, covariance) for "normal", and
    (loc, scale) for "lognormal".
    """

    simulator: Callable
    family: str
    prior: tuple[np.ndarray, np.ndarray]

    def simulate(self, seed, theta):
        """One run for each row of `theta`, in float64."""
        with jax.enable_x64(True):
            keys = random.split(random.key(seed), len(theta))
            return np.asarray(jax.jit(jax.vmap(self.simulator))(keys, theta.astype(float)))


def gaussian_linear(key, theta):
    return theta + 0.1**0.5 * random.normal(key, theta.shape)


def gaussian_mixture(key, theta):
    coin, noise = random.split(key)
    return theta + jnp.where(random.bernoulli(coin), 1.0, 0.1) * random.normal(noise, theta.shape)


def moon_centre(theta):
    return jnp.stack([0.25 - abs(theta[0] + theta[1]) / 2**0.5, (theta[1] - theta[0]) / 2**0.5])


def two_moons(key, theta):
    along, across = random.split(key)
    angle = random.uniform(along, minval=-jnp.pi / 2, maxval=jnp.pi / 2)
    radius = 0.1 + 0.01 * random.normal(across)
    return moon_centre(theta) + radius * jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def slcp_covariance(theta):
    sd, correlation = theta[2:4] ** 2, jnp.tanh(theta[4])
    return jnp.outer(sd, sd) * jnp.where(jnp.eye(2), 1, correlation) + 1e-6 * jnp.eye(2)


def slcp(key, theta):
    return random.multivariate_normal(key, theta[:2], slcp_covariance(theta), (4,)).ravel()


def _distractor_constants():
    rng = np.random.RandomState(42)
    locations = 15 * rng.randn(20, 92)
    factors = [np.tril(rng.randn(92, 92)) + np.diag(np.exp(rng.randn(92))) for _ in range(20)]
    return locations, 3 * np.array(factors), rng.permutation(100)


LOCATIONS, FACTORS, PERMUTATION = _distractor_constants()


def slcp_distractors(key, theta):
    signal, choice, direction, tail = random.split(key, 4)
    component = random.randint(choice, (), 0, 20)
    # Choosing after the product keeps a batch from holding one 92 x 92 matrix per run.
    gaussian = (FACTORS @ random.normal(direction, (92,)))[component]
    student = gaussian / jnp.sqrt(random.exponential(tail))  # chi-squared(2) / 2 is exponential
    noise = jnp.asarray(LOCATIONS)[component] + student
    return jnp.concatenate([slcp(signal, theta), noise])[PERMUTATION]


def _glm_constants():
    stimulus = np.random.RandomState(42).randn(100)
    delayed = [np.eye(100, k=-delay) @ stimulus for delay in range(9)]
    difference = np.eye(9) - np.eye(9, k=-1)
    smoothness = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    covariance = np.diag(np.full(10, 2.0))
    covariance[1:, 1:] = np.linalg.inv(smoothness.T @ smoothness)
    return np.column_stack([np.ones(100), *delayed]), (covariance + covariance.T) / 2


DESIGN, GLM_COVARIANCE = _glm_constants()


def bernoulli_glm_raw(key, theta):
    return random.bernoulli(key, jax.nn.sigmoid(DESIGN @ theta)).astype(theta.dtype)


def bernoulli_glm(key, theta):
    return bernoulli_glm_raw(key, theta) @ DESIGN


def sir(key, theta):
    return random.binomial(key, 1000, jnp.clip(infected_share(theta), 0, 1))


def lotka_volterra_log_median(theta):
    path = log_populations(theta, jnp.array([30.0, 1.0]), interval=2.1, points=10)
    return jnp.clip(path.T.ravel(), np.log(1e-10), np.log(1e4))


def lotka_volterra(key, theta):
    return jnp.exp(lotka_volterra_log_median(theta) + 0.1 * random.normal(key, (20,)))


def _box(bound, dimension):
    return "uniform", (np.full(dimension, -bound), np.full(dimension, bound))


TASKS = {
    "gaussian_linear": Task(gaussian_linear, "normal", (np.zeros(10), 0.1 * np.eye(10))),
    "gaussian_linear_uniform": Task(gaussian_linear, *_box(1.0, 10)),
    "gaussian_mixture": Task(gaussian_mixture, *_box(10.0, 2)),
    "two_moons": Task(two_moons, *_box(1.0, 2)),
    "slcp": Task(slcp, *_box(3.0, 5)),
    "slcp_distractors": Task(slcp_distractors, *_box(3.0, 5)),
    "bernoulli_glm": Task(bernoulli_glm, "normal", (np.zeros(10), GLM_COVARIANCE)),
    "bernoulli_glm_raw": Task(bernoulli_glm_raw, "normal", (np.zeros(10), GLM_COVARIANCE)),
    "sir": Task(sir, "lognormal", (np.log([0.4, 0.125]), np.array([0.5, 0.2]))),
    "lotka_volterra": Task(
        lotka_volterra, "lognormal", (np.array([-0.125, -3, -0.125, -3]), np.full(4, 0.5))
    ),
}
