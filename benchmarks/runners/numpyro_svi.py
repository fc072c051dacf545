"""NumPyro's SVI with its full-rank guide, in float32, as one compiled loop.

Minibatches are slices of the rows, which are in random order. That is far faster than the
subsampling of `numpyro.plate`, and visits each row once in an epoch.
"""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import SVI, Trace_ELBO, autoguide

from benchmarks.runners.job import serve
from benchmarks.variational import shortfall

STEPS = [500 * 2**power for power in range(11)]
RATES = [(0.1, 1e-3), (0.1, 1e-5), (0.01, 1e-7)]  # the first and the last of a geometric decay


def trainer(job):
    """A function from the number of steps and the rates to draws of the fitted guide."""
    x, y = jnp.asarray(job["x"]), jnp.asarray(job["y"])
    size = job["batch_size"] or len(y)

    def model(x, y):
        prior = distributions.Normal(0, job["prior_sd"]).expand(x.shape[1:]).to_event(1)
        w = numpyro.sample("w", prior)
        with numpyro.handlers.scale(scale=len(job["y"]) / size):
            numpyro.sample("y", distributions.Normal(x @ w, 1).to_event(1), obs=y)

    guide = autoguide.AutoMultivariateNormal(model)
    fit_key, draw_key = jax.random.split(jax.random.key(job["seed"]))
    rate = [lambda _: 0.0]
    svi = SVI(model, guide, numpyro.optim.Adam(lambda step: rate[0](step)), Trace_ELBO())
    start = svi.init(fit_key, x[:size], y[:size])

    @jax.jit
    def train(x, y, steps, first, last):
        rate[0] = lambda step: first * (last / first) ** (step / steps)

        def update(step, state):
            row = step % (len(y) // size) * size
            return svi.update(state, *(jax.lax.dynamic_slice_in_dim(a, row, size) for a in (x, y)))[
                0
            ]

        params = svi.get_params(jax.lax.fori_loop(0, steps, update, start))
        return guide.sample_posterior(draw_key, params, sample_shape=(job["draws"],))["w"]

    return lambda steps, rates: np.asarray(train(x, y, steps, *rates))


def search(job):
    """The cheapest settings that reach the gap or, failing that, the closest."""
    train, tried = trainer(job), []
    for steps, rates in itertools.product(STEPS, RATES):
        gap = shortfall(train(steps, rates), job["mean"], job["precision"])
        tried.append((np.nan_to_num(gap, nan=np.inf), steps, rates))
        if gap <= job["gap"]:
            break
    _, steps, rates = min(tried)
    job.report["settings"] = {"steps": steps, "rates": rates}


def fit(job):
    started = time.process_time()
    with job.timed("fit"):
        draws = trainer(job)(job["steps"], job["rates"])
    job.keep(draws, cpu=time.process_time() - started)


if __name__ == "__main__":
    serve(search, fit)
