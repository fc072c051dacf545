"""sbijax with its affine MAF and default training, given standardised data and the prior."""

import jax
import jax.numpy as jnp
import sbijax
from sbijax.mcmc import make_sampler, nuts
from sbijax.nn import make_maf
from tensorflow_probability.substrates import jax as tfp

from benchmarks.runners.job import serve

tfd, tfb = tfp.distributions, tfp.bijectors
PRIORS = {
    "uniform": lambda low, high: tfd.Independent(tfd.Uniform(low, high), 1),
    "normal": lambda loc, cov: tfd.MultivariateNormalTriL(loc, jnp.linalg.cholesky(cov)),
    "lognormal": lambda loc, scale: tfd.Independent(tfd.LogNormal(loc, scale), 1),
}


def standardiser(rows):
    rows = jnp.asarray(rows)
    spread = jnp.where(rows.std(0) > 0, rows.std(0), 1.0)
    return tfb.Chain([tfb.Scale(1 / spread), tfb.Shift(-rows.mean(0))])


def train(job, estimator, data):
    with job.timed("fit"):
        weights, _ = sbijax.train(jax.random.key(job["seed"] + 1), estimator, data)
        return jax.block_until_ready(weights)


def amortised(job):
    theta, x = jnp.asarray(job["theta"]), jnp.asarray(job["x"])
    scale_theta, scale_x = standardiser(theta), standardiser(x)
    prior = PRIORS[job["family"]](*map(jnp.asarray, job["prior"]))
    prior = tfd.JointDistributionNamed({"theta": scale_theta(prior)}, batch_ndims=0)
    is_npe = job["estimator"] == "npe"
    if is_npe:
        estimator = sbijax.npe(make_maf(theta.shape[1]))
        options = {"prior": prior, "n_samples": job["draws"]}
    else:
        estimator = sbijax.nle(make_maf(x.shape[1]))
        options = {"sampler": make_sampler(nuts, prior=prior), "n_samples": job["draws"] // 4}
    weights = train(job, estimator, {"theta": {"theta": scale_theta(theta)}, "y": scale_x(x)})

    def sample(seed, observation):
        y = scale_x(jnp.asarray(observation))
        found, _ = sbijax.sample(jax.random.key(seed), estimator, weights, y, **options)
        return scale_theta.inverse(found["theta"][0] if is_npe else found["theta"])

    job.sample_each(sample)


def workflow(job):
    def simulator(seed, theta):
        return theta["mean"] + theta["scale"] * jax.random.normal(seed, theta["mean"].shape)

    with job.timed("simulate"):
        nodes = {"mean": tfd.Normal(jnp.zeros(2), 1.0), "scale": tfd.HalfNormal(jnp.ones(1))}
        prior = tfd.JointDistributionNamed(nodes, batch_ndims=0)
        data = sbijax.simulate(jax.random.key(job["seed"]), prior, simulator, n=job["simulations"])
        scale_y = standardiser(data["y"])
    estimator = sbijax.nle(make_maf(2, n_layers=5, hidden_sizes=(64, 64)))
    weights = train(job, estimator, {**data, "y": scale_y(data["y"])})
    with job.timed("sample"):  # `sample` computes ESS and R-hat too
        found, diagnostics = sbijax.sample(
            jax.random.key(job["seed"] + 2),
            estimator,
            weights,
            scale_y(jnp.asarray(job["observation"])),
            sampler=make_sampler(nuts, prior=prior),
            n_chains=job["chains"],
            n_samples=job["draws"],
            n_warmup=job["warmup"],
        )
        jax.block_until_ready((diagnostics.ess, diagnostics.rhat))
    job.keep(jnp.concatenate([found["mean"], found["scale"]], axis=-1))


if __name__ == "__main__":
    serve(amortised, workflow)
