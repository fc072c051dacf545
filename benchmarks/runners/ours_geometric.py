"""sbi-core on the problems of `benchmarks/geometric.py`."""

import jax.numpy as jnp
import numpy as np

import sbi_core as sc
from benchmarks.runners.job import serve

METHODS = {"mgvi": sc.mgvi, "geovi": sc.geovi}


def line(job):
    """The default settings, whose draws are corrected by importance weights."""
    model = sc.Model(
        a=sc.LogNormal.from_moments(4, 3),
        b=sc.Normal(0, 3),
        d=lambda a, b, x: sc.Normal(a * x + b, 10),
    )
    for index, stage in enumerate(("first", "warm")):
        with job.timed(stage):
            bound = model.given(x=job["x"], d=job["d"])
            posterior = sc.sample(
                job["seed"] + index, bound, METHODS[job["method"]](), job["draws"]
            )
            draws = np.stack([posterior["a"], posterior["b"]], axis=1)
        job.keep(draws, problems=posterior.problems)


def field(job):
    """NIFTy's schedule: six iterations of four pairs, of two in the first two."""
    shape, noise = job["d"].shape, job["noise"]
    with job.timed("first"):
        model = sc.Model(
            fluctuations=sc.LogNormal.from_moments(0.5, 0.25),
            slope=sc.Normal(-3, 0.5),
            flexibility=sc.LogNormal.from_moments(0.5, 0.2),
            bends=lambda flexibility: sc.Normal(0, flexibility, shape=24),
            log_sky=lambda fluctuations, slope, bends: sc.CorrelatedField(
                fluctuations, slope, bends=bends, shape=shape
            ),
            d=lambda log_sky: sc.Normal(jnp.exp(log_sky), noise),
        )
        sampler = METHODS[job["method"]](iterations=6, pairs=[2, 2, 4])
        posterior = sc.sample(job["seed"], model.given(d=job["d"]), sampler, job["draws"])
        draws = posterior["log_sky"]
    job.keep(draws, problems=posterior.problems)


if __name__ == "__main__":
    serve(line, field)
