"""The posteriordb models in sbi-core."""

import numpy as np

import sbi_core as sc
from benchmarks.recursions import volatility, yearly_log_populations
from benchmarks.runners.job import serve
from sbi_core import infer, nuts, sample


def eight_schools(data):
    return sc.Model(
        mu=sc.Normal(0, 5),
        tau=sc.HalfCauchy(5),
        theta=lambda mu, tau: sc.Normal(mu, tau, shape=8),
        y=lambda theta, sigma: sc.Normal(theta, sigma),
    ).given(y=data["y"], sigma=data["sigma"])


def regression(beta, sigma, x, y):
    model = sc.Model(beta=beta, sigma=sigma, y=lambda beta, sigma, x: sc.Normal(x @ beta, sigma))
    return model.given(x=x, y=y)


def kidiq(data):
    x = np.column_stack([np.ones_like(data["mom_iq"]), data["mom_iq"]])
    return regression(sc.Flat(shape=2), sc.HalfCauchy(2.5), x, data["kid_score"])


def earnings(data):
    height, male = data["height"], data["male"]
    x = np.column_stack([np.ones_like(male), height, male, height * male])
    return regression(sc.Flat(shape=4), sc.Flat(low=0), x, np.log(data["earn"]))


def blr(data):
    return regression(sc.Normal(0, 10, shape=5), sc.HalfNormal(10), data["X"], data["y"])


def garch(data):
    return sc.Model(
        mu=sc.Flat(),
        alpha0=sc.Flat(low=0),
        alpha1=sc.Flat(0, 1),
        beta1=lambda alpha1: sc.Flat(0, 1 - alpha1),
        y=lambda mu, alpha0, alpha1, beta1, past, first: sc.Normal(
            mu, volatility(past, first, mu, alpha0, alpha1, beta1)
        ),
    ).given(y=data["y"], past=data["y"], first=data["sigma1"])


def lotka_volterra(data):
    pelts = np.vstack([data["y_init"], data["y"]])
    return sc.Model(
        theta=sc.TruncatedNormal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], low=0),
        z_init=sc.LogNormal(np.log(10), 1, shape=2),
        sigma=sc.LogNormal(-1, 1, shape=2),
        y=lambda theta, z_init, sigma: sc.LogNormal(
            yearly_log_populations(theta, z_init, len(pelts)), sigma
        ),
    ).given(y=pelts)


MODELS = {f.__name__: f for f in (eight_schools, kidiq, earnings, blr, garch, lotka_volterra)}


def posteriordb(job):
    with job.timed("sample"):
        seed, bound, draws = job["seed"], MODELS[job["model"]](job), job["draws"]
        result = (
            sample(seed, bound, nuts(), draws) if job["nuts"] else infer(seed, bound, draws=draws)
        )
        chains = np.dstack([result.chains[name] for name in job["names"]])
    job.keep(chains, sampler=result.raw.method, problems=result.problems)


if __name__ == "__main__":
    serve(posteriordb)
