"""The evidence by sbi-core's samplers, on default settings."""

import functools

import sbi_core as sc
from benchmarks.integrals import LIKELIHOODS
from benchmarks.runners.job import serve


@functools.cache
def model(name, size):
    prior = sc.Uniform(-0.5, 0.5, shape=size)
    return sc.Model(t=prior, fit=lambda t: sc.Factor(LIKELIHOODS[name](t)))


def evidence(job):
    sampler = {"importance": sc.importance, "smc": sc.smc, "nested": sc.nested}[job["method"]]()
    for seed, name in zip(job["seeds"], job["names"], strict=True):
        with job.timed("sample"):
            posterior = sc.sample(seed, model(name, job["size"]), sampler)
        job.keep(
            posterior["t"][:100],
            log_evidence=posterior.log_evidence,
            bar=posterior.log_evidence_error,
            evaluations=getattr(posterior.details, "evaluations", None),
            flagged=bool(posterior.problems),
        )


if __name__ == "__main__":
    serve(evidence)
