"""Importance weights against ArviZ and against exact tails."""

import arviz
import numpy as np
import pytest

import sbi_core as sc
from sbi_core.posterior.weights import Weights


def normal_ratio(scale, count, seed=0):
    """Log weights of N(0, 1) over N(0, scale²)."""
    z = np.random.default_rng(seed).standard_normal(count)
    return np.log(scale) + z**2 * (1 - scale**2) / 2


@pytest.mark.parametrize("scale", [0.3, 0.9])
def test_pareto_k_of_a_narrow_proposal(scale):
    weights = Weights(normal_ratio(scale, 100_000))
    assert weights.k == pytest.approx(1 - scale**2, abs=0.2)
    assert weights.reliable == (scale == 0.9)


@pytest.mark.parametrize("scale", [0.2, 0.7, 1.5])
def test_smoothing_agrees_with_arviz(scale):
    log_weights = normal_ratio(scale, 2500)
    smoothed, k = arviz.psislw(log_weights.copy())
    assert Weights(log_weights).k == pytest.approx(k, abs=1e-6)
    np.testing.assert_allclose(Weights(log_weights).smoothed, np.exp(smoothed), rtol=1e-6)


def test_an_offset_causes_no_underflow():
    plain, low = (Weights(normal_ratio(0.9, 1000) + offset) for offset in (0, -1500))
    assert low.log_mean == pytest.approx(plain.log_mean - 1500, abs=1e-9)
    assert (low.k, low.ess) == pytest.approx((plain.k, plain.ess))


@pytest.mark.parametrize("noise", [0, 1e-13])
def test_a_perfect_proposal_is_no_error(noise):
    rng = np.random.default_rng(0)
    weights = Weights(3 + noise * rng.standard_cauchy(400))
    assert weights.reliable and weights.ess == pytest.approx(400)
    assert weights.log_mean_error == pytest.approx(0, abs=1e-7)
    assert sorted(weights.resample(rng, 400)) == list(range(400))


@pytest.mark.parametrize("supported", [0, 1, 3, 12])
def test_few_draws_with_support_are_unreliable(supported):
    weights = Weights(np.where(np.arange(400) < supported, 0, np.nan))
    assert not weights.reliable and weights.ess == pytest.approx(supported)
    if supported:
        assert weights.resample(np.random.default_rng(0), 100).max() == supported - 1
    else:
        with pytest.raises(sc.InferenceError, match="None of 400 draws"):
            weights.resample(np.random.default_rng(0), 100)
