"""The benchmark problems as sbi-core models."""

import jax.numpy as jnp
import numpy as np
from jax import random

import sbi_core as sc
from benchmarks.dynamics import log_populations
from benchmarks.tasks import TASKS


def sbibm(name):
    task = TASKS[name]
    family = {"uniform": sc.Uniform, "normal": sc.MultivariateNormal, "lognormal": sc.LogNormal}
    return sc.Model(theta=family[task.family](*task.prior), x=sc.Simulator(task.simulator))


def funnel():
    def measure(key, mean, scale):
        return mean + scale * random.normal(key, (2,))

    return sc.Model(
        mean=sc.Normal(np.zeros(2), 1.0), scale=sc.HalfNormal(1.0), y=sc.Simulator(measure)
    )


def lynx_hare():
    """Hare and lynx pelts in 21 successive years, with the likelihood hidden in a simulator."""

    def pelts(key, theta, z_init, sigma):
        path = log_populations(theta, z_init, interval=1.0, points=21)
        return jnp.exp(path + sigma * random.normal(key, path.shape))

    return sc.Model(
        theta=sc.TruncatedNormal(np.tile([1, 0.05], 2), np.tile([0.5, 0.05], 2), low=0.0),
        z_init=sc.LogNormal(np.full(2, np.log(10)), 1.0),
        sigma=sc.LogNormal(np.full(2, -1.0), 1.0),
        y=sc.Simulator(pelts),
    )
