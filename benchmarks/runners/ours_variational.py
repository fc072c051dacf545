"""Our side of the SVI race: the defaults, but for the correction, which would hide the guide."""

import time

import sbi_core as sc
from benchmarks.runners.job import serve

sample, svi = sc.sample, sc.svi  # They load on first use, and imports are timed apart.


def fit(job):
    started = time.process_time()
    with job.timed("fit"):
        model = sc.Model(
            w=sc.Normal(0, job["prior_sd"], shape=job["x"].shape[1]),
            y=lambda w, x: sc.Normal(x @ w, 1),
        ).given(x=job["x"], y=job["y"])
        sampler = svi(batch_size=job["batch_size"], correct=False)
        posterior = sample(job["seed"], model, sampler, job["draws"])
        draws = posterior["w"]
    job.keep(draws, steps=len(posterior.details.losses), cpu=time.process_time() - started)


if __name__ == "__main__":
    serve(fit)
