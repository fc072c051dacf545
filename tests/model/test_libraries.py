"""Priors written for other libraries."""

import distrax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from scipy import stats
from tensorflow_probability.substrates.jax import distributions as tfd

import sbi_core as sc


def tfp_prior():
    return tfd.JointDistributionNamed(
        {"mean": lambda scale: tfd.Normal(jnp.zeros(2), scale), "scale": tfd.Uniform(1.0, 2.0)},
        batch_ndims=0,
    )


def distrax_prior():
    return distrax.Joint(
        {
            "mean": distrax.MultivariateNormalDiag(jnp.zeros(2), jnp.ones(2) * (7 / 3) ** 0.5),
            "scale": distrax.Uniform(1.0, 2.0),
        }
    )


def simulator(seed, theta):
    noise = tfd.Normal(jnp.zeros_like(theta["mean"]), 1.0).sample(seed=seed)
    return theta["mean"] + theta["scale"][:, None] * noise


@pytest.mark.parametrize("prior", [tfp_prior, distrax_prior()], ids=["tfp", "distrax"])
def test_from_pair(prior):
    data = sc.simulate(0, sc.Model.from_pair(prior, simulator), 4000)
    noise = (data["y"] - data["mean"]) / data["scale"][:, None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert len(np.unique(noise)) == noise.size
    np.testing.assert_allclose(data["mean"].var(0), 7 / 3, rtol=0.1)


def test_from_pair_keeps_y_for_the_output():
    with pytest.raises(sc.ModelError, match="rename that parameter"):
        sc.Model.from_pair({"y": sc.Normal(0, 1)}, simulator)


@pytest.mark.parametrize("library", [distrax, tfd, numpyro], ids=["distrax", "tfp", "numpyro"])
def test_foreign_distributions_as_nodes_and_from_functions(library):
    model = sc.Model(a=library.Gumbel(0.0, 1.0), b=lambda a: library.Laplace(a, 2.0))
    exact = stats.gumbel_r.logpdf(0.5) + stats.laplace(0.5, 2).logpdf(1)
    assert model.log_prob(a=0.5, b=1) == pytest.approx(exact, rel=1e-6)
    data = sc.simulate(0, model, 2000)
    assert stats.kstest(data["a"], "gumbel_r").pvalue > 1e-3
    assert stats.kstest(data["b"] - data["a"], "laplace", (0, 2)).pvalue > 1e-3


def test_a_function_may_return_a_scipy_distribution():
    model = sc.Model(a=stats.uniform(1, 2), b=lambda a: stats.norm(a, 3))
    assert model.log_prob(a=2, b=0) == pytest.approx(np.log(0.5) + stats.norm(2, 3).logpdf(0))
