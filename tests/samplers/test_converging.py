"""The default for known likelihoods, on posteriors that defeat one method or another."""

import jax.numpy as jnp
import numpy as np
import pytest

import sbi_core as sc
from sbi_core.samplers.converging import converging


def assert_moments(draws, mean, sd):
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.08)


def hierarchy(noise):
    """Groups with this noise each, and the exact mean and sd of their spread, by quadrature."""
    y = np.random.default_rng(0).normal(0, np.hypot(2, noise))
    model = sc.Model(
        spread=sc.HalfCauchy(5),
        groups=lambda spread: sc.Normal(0, spread, shape=len(y)),
        y=lambda groups: sc.Normal(groups, noise),
    )
    grid = np.linspace(0.001, 100, 20_000)
    variance = grid[:, None] ** 2 + noise**2
    weights = np.exp(-(np.log(variance) + y**2 / variance).sum(1) / 2) / (25 + grid**2)
    mean, square = (np.average(grid**power, weights=weights) for power in (1, 2))
    return model.given(y=y), mean, np.sqrt(square - mean**2)


def test_nuts_centres_the_groups_that_have_strong_data():
    model, mean, sd = hierarchy(np.tile([0.001, 10], 15))
    posterior = sc.sample(0, model, sc.nuts(), 4000)
    assert_moments(posterior["spread"], mean, sd)
    assert posterior.ess()["spread"] > 1500 and posterior.divergences == 0


@pytest.mark.slow
def test_a_small_hierarchy_in_which_smc_is_too_narrow():
    model, mean, sd = hierarchy(np.full(6, 0.01))
    posterior = sc.infer(0, model)
    assert_moments(posterior["spread"], mean, sd)
    assert posterior.problems == [] and "from SMC's particles" in posterior.notes[0]


def test_flat_priors_with_bad_scales_and_strong_correlations():
    mixing = np.array([[1e5, 1e-2, 0], [1e3, -1e-4, 0], [0, 1e-5, 1e-6]])
    truth = np.array([300.0, -2e5, 1e7])
    model = sc.Model(
        t=sc.Flat(shape=3), fit=lambda t: sc.Factor(-((mixing @ (t - truth)) ** 2) / 2)
    )
    posterior = sc.infer(0, model, draws=1001)
    assert_moments((posterior["t"] - truth) @ mixing.T, 0, 1)
    assert posterior.problems == [] and posterior.notes[0].startswith("Chose NUTS")
    assert posterior["t"].shape == (1001, 3) and posterior.chains["t"].shape == (8, 126, 3)


def test_chains_in_separate_modes_learn_to_jump_or_say_that_they_are_apart():
    model = sc.Model(t=sc.Normal(0.5, 1, shape=31), y=lambda t: sc.Normal(jnp.abs(t[0]), 0.05))
    posterior = sc.infer(0, model.given(y=0.7), draws=4000)
    assert (posterior["t"][:, 0] > 0).mean() == pytest.approx(1 / (1 + np.exp(-0.7)), abs=0.04)
    assert posterior.problems == [] and "set aside: NUTS" in posterior.notes[1]
    stopped = sc.sample(0, model.given(y=0.7), converging(most_evaluations=1), 4000)
    assert "The chains stay apart" in stopped.problems[0]


def test_exact_steps_are_used_in_many_dimensions():
    model = sc.Model(t=sc.Normal(0, 1, shape=40), y=lambda t: sc.Normal(t, 1))
    posterior = sc.infer(0, model.given(y=np.ones(40)))
    assert_moments(posterior["t"], 0.5, 0.5**0.5)
    assert posterior.notes[0].startswith("Chose Gibbs")
