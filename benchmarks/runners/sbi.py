"""sbi with its default training and its default sampler, vectorised slice sampling."""

import time

import numpy as np
import torch
from sbi.diagnostics import run_sbc
from sbi.inference import NLE, NPE, simulate_for_sbi
from sbi.inference.posteriors.posterior_parameters import MCMCPosteriorParameters
from sbi.utils import BoxUniform
from torch.distributions import Independent, LogNormal, MultivariateNormal

from benchmarks.runners.job import CASE_DRAWS, serve

PRIORS = {
    "uniform": BoxUniform,
    "normal": MultivariateNormal,
    "lognormal": lambda loc, scale: Independent(LogNormal(loc, scale), 1),
}


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def start(job):
    """The prior and an untrained estimator."""
    torch.manual_seed(job["seed"])
    prior = PRIORS[job["family"]](*map(tensor, job["prior"]))
    trainer = {"npe": NPE, "nle": NLE}[job["estimator"]]
    return prior, trainer(prior, density_estimator=job["network"], show_progress_bars=False)


def train(trainer, theta, x, **options):
    trainer.append_simulations(tensor(theta), tensor(x)).train()
    return trainer.build_posterior(**options)


def draw(posterior, count, observation):
    return posterior.sample((count,), x=tensor(observation), show_progress_bars=False).numpy()


def sample_each(job, posterior):
    def sample(_, observation):
        draws = draw(posterior, job["draws"], observation)
        if job["estimator"] == "npe":
            return draws
        return draws.reshape(posterior.num_chains, -1, draws.shape[-1])  # they come chain by chain

    job.sample_each(sample)


def amortised(job):
    _, trainer = start(job)
    with job.timed("fit"):
        posterior = train(trainer, job["theta"], job["x"])
    sample_each(job, posterior)


def sequential(job):
    from benchmarks.tasks import TASKS  # only rounds need the simulator, and so JAX

    prior, trainer = start(job)
    posterior, (observation,) = None, job["observations"]
    count = job["simulations"] // job["rounds"]
    with job.timed("fit"):
        for index in range(job["rounds"]):
            theta = draw(posterior, count, observation) if index else prior.sample((count,)).numpy()
            x = TASKS[job["task"]].simulate(job["seed"] * job["rounds"] + index, theta)
            posterior = train(trainer, theta, x)
    sample_each(job, posterior)


def calibration(job):
    _, trainer = start(job)
    chains = MCMCPosteriorParameters(num_chains=job["chains"])
    options = {"posterior_parameters": chains} if job["estimator"] == "nle" else {}
    with job.timed("fit"):
        posterior = train(trainer, job["theta"], job["x"], **options)
    with job.timed("calibrate"):
        run_sbc(
            tensor(job["case_theta"]),
            tensor(job["case_x"]),
            posterior,
            num_posterior_samples=CASE_DRAWS,
            use_batched_sampling=True,
            show_progress_bar=False,
        )


def throughput(job):
    """One run per call. Without a seed this is faster, and cannot be repeated."""
    seconds = job["cost"]

    def simulator(t):
        if seconds:
            time.sleep(seconds)
        return t + 0.1 * torch.randn_like(t)

    prior = BoxUniform(torch.zeros(2), torch.ones(2))
    options = {"num_workers": job["workers"], "seed": job["seed"], "show_progress_bar": False}
    for stage in ("first", "again"):
        with job.timed(stage):
            _, outputs = simulate_for_sbi(simulator, prior, job["runs"], **options)
    job.keep(outputs)


if __name__ == "__main__":
    serve(amortised, sequential, calibration, throughput)
