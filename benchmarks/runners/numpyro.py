"""The posteriordb models in NumPyro: four chains of NUTS in float64, on a device each."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import random
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

from benchmarks.recursions import volatility, yearly_log_populations
from benchmarks.runners.job import serve

CHAINS = 4


def flat(shape=(), support=dist.constraints.real):
    return dist.ImproperUniform(support, (), shape)


def eight_schools(data):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * sample("offset", dist.Normal().expand([8])))
    sample("y", dist.Normal(theta, data["sigma"]), obs=data["y"])


def regression(beta, sigma, x, y):
    sample("y", dist.Normal(x @ sample("beta", beta), sample("sigma", sigma)), obs=y)


def kidiq(data):
    x = np.column_stack([np.ones_like(data["mom_iq"]), data["mom_iq"]])
    regression(flat((2,)), dist.HalfCauchy(2.5), x, data["kid_score"])


def earnings(data):
    height, male = data["height"], data["male"]
    x = np.column_stack([np.ones_like(male), height, male, height * male])
    regression(flat((4,)), flat((), dist.constraints.positive), x, np.log(data["earn"]))


def blr(data):
    regression(dist.Normal(0, 10).expand([5]), dist.HalfNormal(10), data["X"], data["y"])


def garch(data):
    mu, alpha0 = sample("mu", flat()), sample("alpha0", flat((), dist.constraints.positive))
    alpha1 = sample("alpha1", dist.Uniform())
    beta1 = deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform()))
    factor("jointly_flat", jnp.log1p(-alpha1))
    sd = volatility(data["y"], data["sigma1"], mu, alpha0, alpha1, beta1)
    sample("y", dist.Normal(mu, sd), obs=data["y"])


def lotka_volterra(data):
    pelts = np.vstack([data["y_init"], data["y"]])
    loc, scale = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    theta = sample("theta", dist.TruncatedNormal(loc, scale, low=0))
    start = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
    sample("y", dist.LogNormal(yearly_log_populations(theta, start, len(pelts)), sigma), obs=pelts)


MODELS = {f.__name__: f for f in (eight_schools, kidiq, earnings, blr, garch, lotka_volterra)}
START = numpyro.infer.init_to_median(num_samples=1000)
"""The default start strands chains of Lotka-Volterra in a local mode. Flat priors still get it."""


def posteriordb(job):
    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    with job.timed("sample"):
        model = MODELS[job["model"]]
        kernel = NUTS(lambda: model(job), dense_mass=job["dense"], init_strategy=START)
        sizes = {"num_warmup": 1000, "num_samples": job["draws"] // CHAINS, "num_chains": CHAINS}
        mcmc = MCMC(kernel, progress_bar=False, **sizes)
        mcmc.run(random.key(job["seed"]))
        draws = mcmc.get_samples(group_by_chain=True)
        chains = np.dstack([draws[name] for name in job["names"]])
    job.keep(chains)


if __name__ == "__main__":
    serve(posteriordb)
