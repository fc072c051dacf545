"""sbi-core on a store larger than its memory: filling it, and training from it."""

import numpy as np

import sbi_core as sc
from benchmarks.runners.job import serve
from sbi_core.simulation.forward import simulate_into


def model_of(slopes):
    slopes = slopes.astype(np.float32)

    def simulator(rng, t):
        return t.astype(np.float32) @ slopes + rng.standard_normal((len(t), slopes.shape[1]), "f")

    return sc.Model(t=sc.Normal(0, 1, shape=len(slopes)), y=sc.Simulator(simulator, batched=True))


def fill(job):
    with job.timed("simulate"):
        simulate_into(0, model_of(job["slopes"]), job["runs"], job["store"])


def train(job):
    estimator = sc.npe(steps=job["steps"]) if job["case"] == "all outputs" else None
    with job.timed("fit"):
        fitted = sc.fit(1, model_of(job["slopes"]), job["store"], estimator)
    job.report |= {"notes": fitted.notes, "steps": int(fitted.losses.steps[-1])}
    job.sample_each(lambda seed, y: sc.sample(seed, fitted.given(y=y))["t"])


if __name__ == "__main__":
    serve(fill, train)
