"""Convergence statistics against ArviZ, and the result type."""

import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import sbi_core as sc
from sbi_core.posterior import convergence
from sbi_core.posterior.posterior import Draws

MODEL = sc.Model(
    rate=sc.Node(sc.LogNormal(0, 1), unit="1/<day>"),
    level=sc.Node(sc.Normal(0, 1, shape=2), coords={"site": ["north", "south"]}),
    half_life=lambda rate: 0.693 / rate,
    y=lambda rate, level, x: sc.Normal(level[0] + rate * x, 0.1),
).given(x=[0.0, 1.0], y=[0.0, 1.0])


@pytest.fixture(scope="module")
def posterior():
    return sc.sample(0, MODEL, sc.nuts(), draws=4000)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(2, 5), st.integers(100, 600), st.floats(-0.5, 0.9), st.booleans())
def test_statistics_agree_with_arviz(chains, length, memory, tied):
    rng = np.random.default_rng(length)
    draws = lfilter([1], [1, -memory], rng.standard_t(3, (chains, length)))
    draws = draws.round() if tied else draws
    assert convergence.rhat(draws) == pytest.approx(arviz.rhat(draws), rel=1e-6)
    assert convergence.ess_bulk(draws) == pytest.approx(arviz.ess(draws, method="bulk"), rel=0.01)
    tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    assert convergence.ess_tail(draws) == pytest.approx(tail, rel=0.01)


def test_chains_that_share_a_drift_are_a_problem():
    def drifting(rng, target, draws):
        drift = np.linspace(0, 3, draws // 4)[:, None]
        return Draws(rng.standard_normal((4, draws // 4, 3)) + drift, "drift")

    posterior = sc.sample(0, MODEL, drifting)
    assert posterior.rhat()["rate"] > 1.1 and "not converged for 'rate'" in posterior.problems[0]
    assert not sc.check(0, posterior, simulations=0).ok


def test_the_summary_has_names_units_and_convergence(posterior):
    summary = posterior.summary()
    assert list(summary.index) == ["rate", "level[0]", "level[1]", "half_life"]
    assert summary.loc["rate", "unit"] == "1/<day>" and (summary["r_hat"] < 1.01).all()
    assert summary.loc["level[1]", "sd"] == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(posterior["half_life"], 0.693 / posterior["rate"])
    assert "1/&lt;day&gt;" in posterior._repr_html_() and "4,000 draws by NUTS" in repr(posterior)
    with pytest.raises(KeyError, match="Did you mean 'rate'"):
        posterior["rates"]


def test_arviz_accepts_the_export(posterior):
    exported = posterior.to_arviz()
    theirs = arviz.summary(exported, round_to=6)
    assert theirs.loc["level[south]", "mean"] == pytest.approx(
        posterior["level"][:, 1].mean(), abs=1e-5
    )
    assert exported["sample_stats"]["diverging"].shape == (4, 1000)
    assert arviz.plot_trace(exported, var_names=["rate"]) is not None


def test_prediction_at_new_inputs(posterior):
    predicted = posterior.predict(0, x=[0.0, 1.0, 2.0])
    mean = posterior["level"][:, 0].mean() + posterior["rate"].mean() * np.arange(3)
    np.testing.assert_allclose(predicted["y"].mean(0), mean, atol=0.01)
