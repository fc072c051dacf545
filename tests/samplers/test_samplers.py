"""Samplers on analytic targets with exact answers."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbi_core as sc


def test_the_default_sampler_weighs_narrow_unequal_modes():
    model = sc.Model(t=sc.Normal(0.5, 1, shape=3), y=lambda t: sc.Normal(jnp.abs(t), 0.01))
    posterior = sc.sample(0, model.given(y=[1.5, 1.0, 2.0]))
    exact = 1 / (1 + np.exp(-np.array([1.5, 1.0, 2.0])))
    np.testing.assert_allclose((posterior["t"] > 0).mean(0), exact, atol=0.02)
    assert posterior.problems == [] and posterior.pareto_k < 0.7


@pytest.mark.parametrize("sampler", [sc.smc(), sc.nuts()], ids=["smc", "nuts"])
def test_a_tiny_and_strongly_correlated_posterior(sampler):
    mixing = np.array([[1e4, 1e4], [30.0, -30.0]])
    model = sc.Model(t=sc.Normal(0, 1, shape=2), y=lambda t: sc.Normal(mixing @ t, 1.0))
    posterior = sc.sample(0, model.given(y=mixing @ [0.5, 0.5]), sampler)
    residuals = (posterior["t"] - 0.5) @ mixing.T
    np.testing.assert_allclose(residuals.mean(0), 0, atol=0.06)
    np.testing.assert_allclose(residuals.std(0), 1, atol=0.05)


@pytest.mark.parametrize("size", [40, 300])
def test_nuts_in_many_dimensions(size):
    noise = np.geomspace(0.01, 3, size)
    model = sc.Model(t=sc.Normal(0, 1, shape=size), y=lambda t: sc.Normal(t, noise))
    posterior = sc.sample(0, model.given(y=np.ones(size)), sc.nuts())
    sd = noise / np.sqrt(1 + noise**2)
    assert posterior.divergences == 0
    np.testing.assert_allclose((posterior["t"].mean(0) - 1 / (1 + noise**2)) / sd, 0, atol=0.06)
    np.testing.assert_allclose(posterior["t"].std(0), sd, rtol=0.06)


def test_a_flat_prior():
    model = sc.Model(rate=sc.Flat(low=0), y=lambda rate: sc.Poisson(rate, shape=3)).given(
        y=[2, 5, 4]
    )
    assert (
        stats.kstest(sc.sample(0, model)["rate"], stats.gamma(12, scale=1 / 3).cdf).statistic
        < 0.025
    )
    with pytest.raises(sc.ModelError, match="'rate' has a flat prior"):
        sc.sample(0, model, sc.smc())


def test_a_discrete_parameter():
    model = sc.Model(k=sc.Categorical([0.5, 0.3, 0.2]), y=lambda k: sc.Normal(k, 1)).given(y=1.7)
    exact = np.array([0.5, 0.3, 0.2]) * stats.norm.pdf(1.7, np.arange(3))
    np.testing.assert_allclose(
        np.bincount(sc.sample(0, model)["k"]) / 1e4, exact / exact.sum(), atol=0.02
    )
    with pytest.raises(sc.ModelError, match="'k' is discrete"):
        sc.sample(0, model, sc.nuts())


def test_a_likelihood_that_is_zero_almost_everywhere():
    model = sc.Model(t=sc.Uniform(0, 1), fit=lambda t: sc.Factor(jnp.log(abs(t - 0.3) < 0.01)))
    posterior = sc.sample(0, model)
    assert stats.kstest(posterior["t"], stats.uniform(0.29, 0.02).cdf).statistic < 0.025
    assert posterior.log_evidence == pytest.approx(np.log(0.02), abs=0.35)


def test_the_same_seed_gives_the_same_draws():
    model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t, 1)).given(y=1.0)
    for sampler in (sc.smc(), sc.nuts(warmup=100)):
        first, second, other = (sc.sample(seed, model, sampler, 501)["t"] for seed in (3, 3, 4))
        assert first.shape == (501,) and (first == second).all() and (first != other).all()


def test_chains_start_from_initial_values():
    model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(abs(t), 0.01)).given(y=1.0)
    for side in (-1.0, 1.0):
        sampler = sc.nuts(warmup=50, jumps=False, initial={"t": side})
        assert np.median(sc.sample(0, model, sampler, 400)["t"]) == pytest.approx(side, abs=0.01)
    with pytest.raises(sc.ModelError, match="free variables have shapes"):
        sc.sample(0, model, sc.nuts(initial={"t": [1.0, 2.0]}))


@pytest.mark.parametrize(
    ("node", "y", "sampler", "message"),
    [
        (lambda t: sc.Poisson(jnp.exp(t)), -1, None, "'y'"),
        (sc.Simulator(lambda rng, t: t), 0.0, None, "'y' comes from a simulator"),
        (lambda t: sc.Normal(t, 1), 0.0, sc.direct(), r"needs a fit by npe\(\)"),
        (lambda t: sc.Normal(t, 1), 0.0, "nuts", "A sampler is a value"),
    ],
)
def test_what_cannot_work_is_refused(node, y, sampler, message):
    with pytest.raises(sc.SbiError, match=message):
        sc.sample(0, sc.Model(t=sc.Normal(0, 1), y=node).given(y=y), sampler)
