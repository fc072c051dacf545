"""Each check passes an exact posterior, and fails on input that must fail it."""

import functools

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import sbi_core as sc
from benchmarks import verdict
from sbi_core.diagnostics import uniformity
from sbi_core.estimators.estimator import Surrogate
from sbi_core.model.target import Target


@functools.cache
def model(unit=1.0):
    """N(1000, 10²)³ seen with noise 1, in any unit."""
    simulator = sc.Simulator(lambda rng, t: rng.normal(t, unit))
    return sc.Model(t=sc.Normal(1000 * unit, 10 * unit, shape=3), y=simulator)


def _log_ratio(mean, sd, space, z):
    return jax.scipy.stats.norm.logpdf(z, mean, sd).sum() - space.log_prior(z)


def _draw(mean, sd, key):
    return mean + sd * jax.random.normal(key, (1000, 3))


def gaussian(unit=1.0, shift=lambda mean: 0.0, prior=False):
    """The exact posterior over z, shifted by some sds; or the prior."""

    def target(space, y):
        mean, sd = (y / unit - 1000) / 10.1, 101**-0.5
        mean, sd = (0 * mean, 1.0) if prior else (mean + shift(mean) * sd, sd)
        return Target(space, (Partial(_log_ratio, mean, sd),), Partial(_draw, mean, sd), True)

    return lambda rng, examples: Surrogate(functools.partial(target, examples.space), [])


def fit(estimator, unit=1.0, y=(1003, 998, 1001)):
    fitted = sc.fit(0, model(unit), sc.simulate(0, model(unit), 2000), estimator)
    return fitted if y is None else fitted.given(y=np.array(y) * unit)


def having(status, report):
    return {finding.check for finding in report.findings if finding.status == status}


@pytest.mark.parametrize("unit", [1.0, 1e-7])
def test_exact_passes_and_shifted_fails_in_any_units(unit):
    exact = sc.check(1, fit(gaussian(unit), unit))
    assert exact.ok and not having("not checked", exact), exact
    shifted = sc.check(1, fit(gaussian(unit, lambda _: 2.0), unit))
    assert {"ranks", "coverage", "local C2ST"} <= having("failed", shifted) and not shifted.ok
    assert "'t[0]' is too high" in " ".join(f.message for f in shifted.findings)
    assert "Do not trust" in repr(shifted) and "Do not trust" in shifted._repr_html_()


@pytest.mark.parametrize("y", [None, (1003, 998, 1001)])
def test_an_estimator_that_returns_the_prior_has_learned_nothing(y):
    report = sc.check(1, fit(gaussian(prior=True), y=y))
    assert "ranks" in having("passed", report) and "contraction" in having("failed", report)
    assert "Nothing was learned" in repr(report)


def test_an_error_that_cancels_over_the_prior_shows_locally():
    estimator = gaussian(shift=lambda mean: 0.4 * np.sign(mean[0]) * np.array([0, 1, 0]))
    report = sc.check(1, fit(estimator, y=(1015, 1000, 1000)), simulations=1500)
    assert "local C2ST" in having("failed", report) and "ranks" in having("passed", report)


@pytest.mark.parametrize("fault", list(verdict.FAULTS)[1:])
def test_known_faults_are_caught(fault):
    estimator = verdict.closed_form(**verdict.FAULTS[fault])
    assert sum(bool(verdict.trial(seed, estimator)) for seed in range(4)) >= 3


def test_a_check_without_a_budget_is_not_passed():
    report = sc.check(1, fit(gaussian()), simulations=0)
    assert {"ranks", "TARP", "posterior predictive"} <= having("not checked", report)
    assert not report.ok and report.verdict.startswith("Undecided")


def test_the_budget_is_kept():
    calls = []
    simulator = sc.Simulator(lambda rng, t: calls.append(1) or rng.normal(t, 1))
    counted = sc.Model(t=sc.Normal(1000, 10, shape=3), y=simulator).given(y=[1000, 1000, 1000])
    fitted = sc.fit(0, counted, sc.simulate(0, counted, 500), gaussian())
    sc.check(0, fitted, simulations=150)
    assert len(calls) == 650


def test_the_predictive_check_names_the_output_that_the_model_misses():
    analytic = sc.Model(t=sc.Normal(0, 10), y=lambda t: sc.Normal(t, 1, shape=20))
    y = np.append(np.linspace(-1, 1, 19), 9)
    report = sc.check(0, sc.sample(0, analytic.given(y=y)), simulations=150)
    assert having("failed", report) == {"posterior predictive"} and "'y[19]'." in repr(report)
    assert report.calibration.ranks.shape == (100, 1)


def test_a_second_run_finds_the_mode_that_all_chains_missed():
    bound = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t**2, 0.05)).given(y=1.0)
    posterior = sc.sample(0, bound, sc.nuts(chains=1, jumps=False), draws=4000)
    assert posterior.problems == []
    assert having("failed", sc.check(0, posterior, simulations=0)) == {"second run"}


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "failed"), [("none", False), ("dropped-mode", True)])
def test_a_fit_in_rounds_is_checked_for_the_mass_that_it_missed(fault, failed):
    estimator = verdict.closed_form(**verdict.FAULTS[fault])
    bound = verdict.model().given(y=[1.5, 0.0, 0.5])
    report = sc.check(1, sc.run_sequential(0, bound, estimator, rounds=2, simulations=4000))
    assert ("missed mass" in having("failed", report)) == failed != report.ok
    # The cases came from the last proposal, which is far narrower than the prior.
    assert report.calibration.z[:, 0, 1].std() < 0.6


@pytest.mark.parametrize("count", [30, 200])
def test_the_band_has_its_stated_rate_of_false_alarms(count):
    low, high = uniformity.band(count, 0.05)
    curves = uniformity.ecdf(np.random.default_rng(0).random((count, 4000)))
    assert np.mean(((curves < low) | (curves > high)).any(1)) == pytest.approx(0.05, abs=0.012)
