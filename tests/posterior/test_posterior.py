"""Convergence statistics against ArviZ, and the result type."""

import tracemalloc

import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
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


def test_intervals_and_regions_hold_their_mass():
    model = sc.Model(t=sc.Exponential(1.0, shape=2), fit=lambda t: sc.Factor(-t.sum()))
    posterior = sc.sample(0, model, sc.importance(), 40_000)
    low, high = posterior.interval("t", 0.9)
    np.testing.assert_allclose([low, high], [[0, 0], [np.log(10) / 2] * 2], atol=0.03)
    edge = stats.gamma(2, scale=0.5).ppf(0.9)  # The density depends on the sum alone.
    points = np.outer([0.97, 1.03, -0.1], [0.2 * edge, 0.8 * edge])
    assert list(posterior.region(0.9).contains(t=points)) == [True, False, False]
    with pytest.raises(sc.SbiError, match="between 0 and 1"):
        posterior.region(90)


def test_one_bad_entry_of_a_large_field_is_found_in_little_memory():
    def nearly_independent(rng, target, draws):
        z = rng.standard_normal((2, draws // 2, target.space.size))
        z[0, :, 31_234] += 3
        return Draws(z, "noise")

    model = sc.Model(
        field=sc.Normal(0, 2, shape=(200, 200)), y=lambda field: sc.Normal(field[0, 0], 1)
    )
    posterior = sc.sample(0, model.given(y=0.0), nearly_independent, 100)
    tracemalloc.start()
    text, peak = repr(posterior), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "not converged for 'field'" in text and "all 40,000 entries" in text
    assert len(text.splitlines()) < 50 and peak < 3 * posterior.raw.z.nbytes
    np.testing.assert_allclose(posterior["field"].reshape(100, -1), 2 * posterior.z)


def test_the_screen_of_many_entries_finds_the_worst():
    chains = np.random.default_rng(0).standard_normal((4, 500, 2000))
    chains[..., 1234] += np.linspace(0, 1, 500)
    assert convergence.worst(chains)[0] == convergence.rhat(chains[..., 1234]) > 1.02
