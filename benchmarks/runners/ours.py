"""sbi-core, through its public interface and with its defaults."""

import numpy as np

import sbi_core as sc
from benchmarks import models
from benchmarks.runners.job import CASE_DRAWS, serve


def fit(job, model, estimator):
    with job.timed("simulate"):  # the peers are handed the result of this same call
        data = sc.simulate(job["seed"], model, job["simulations"])
    with job.timed("fit"):
        return sc.fit(job["seed"] + 1, model, data, estimator)


def fit_task(job):
    estimator = getattr(sc, job["estimator"])() if job["estimator"] else None
    return fit(job, models.sbibm(job["task"]), estimator)


def keep(job, posterior, draws):
    ess = [float(np.min(values)) for values in posterior.ess().values()]
    notes, problems = list(posterior.notes), [str(problem) for problem in posterior.problems]
    job.keep(draws, ess=min(ess, default=None), notes=notes, problems=problems)


def infer(job, bound, names):
    with job.timed("fit"):
        posterior = sc.infer(job["seed"], bound, simulations=job["simulations"], draws=job["draws"])
    keep(job, posterior, np.hstack([posterior[name] for name in names]))


def coverage(job, fitted):
    calibrated = sc.calibrate(job["seed"] + 100, fitted, cases=job["cases"], draws=CASE_DRAWS)
    return float(calibrated.coverage(0.9))


def amortised(job):
    fitted = fit_task(job)
    for index, x in enumerate(job["observations"]):
        with job.timed("sample"):
            posterior = sc.sample(job["seed"] + 2 + index, fitted.given(x=x), draws=job["draws"])
            draws = posterior["theta"]
        keep(job, posterior, draws)
    if job["cases"]:
        job.report |= {"coverage": coverage(job, fitted), "cases": job["cases"]}


def sequential(job):
    model = models.sbibm(job["task"])
    for x in job["observations"]:
        infer(job, model.given(x=x), ["theta"])


def lynx_hare(job):
    infer(job, models.lynx_hare().given(y=job["observation"]), ["theta", "z_init", "sigma"])


def calibration(job):
    fitted = fit_task(job)
    with job.timed("calibrate"):
        calibrated = sc.calibrate(job["seed"] + 100, fitted, job["cases"], CASE_DRAWS)
        job.report["mean_rank"] = float(calibrated.ranks.mean())  # ranks are all that sbi computes
    with job.timed("coverage"):
        job.report["coverage"] = calibrated.coverage(0.9)


def workflow(job):
    estimator = sc.nle(network=sc.maf(layers=5, hidden=(64, 64))) if job["network"] else sc.nle()
    bound = fit(job, models.funnel(), estimator).given(y=job["observation"])
    with job.timed("sample"):
        sampler = sc.nuts(chains=job["chains"], warmup=job["warmup"])
        posterior = sc.sample(job["seed"] + 2, bound, sampler, draws=job["chains"] * job["draws"])
        posterior.ess(), posterior.rhat()
    keep(job, posterior, np.dstack([posterior.chains["mean"], posterior.chains["scale"]]))


if __name__ == "__main__":
    serve(amortised, sequential, lynx_hare, calibration, workflow)
