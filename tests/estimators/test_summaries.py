"""Many outputs: what is kept of them, and whether the posterior is still the exact one."""

import numpy as np
import pytest

import sbi_core as sc
from sbi_core.automatic.estimator import choose
from sbi_core.estimators.baseline import Baseline
from sbi_core.estimators.fitted import prepare
from sbi_core.estimators.summaries import Linear, Responsive

SLOPES = np.random.default_rng(0).normal(0, 0.4, (60, 2))


def examples_of(simulator, count):
    model = sc.Model(t=sc.Normal(0, 1, shape=2), y=sc.Simulator(simulator))
    return prepare(model, sc.simulate(0, model, count))[1]


def test_outputs_whose_level_or_spread_responds_are_kept():
    def simulator(rng, t):
        y = rng.standard_cauchy(60)
        y[[3, 17, 40, 59]] = rng.normal([t[0], t[1] ** 2, 0, 0], [1, 1, np.exp(t[0]), abs(t[1])])
        return y

    assert list(Responsive()(examples_of(simulator, 600)).of.columns) == [3, 17, 40, 59]


@pytest.mark.parametrize("correlated", [False, True])
def test_a_linear_summary_of_pure_noise_says_nothing_of_its_own_runs(correlated):
    examples = examples_of(lambda rng, t: rng.normal(size=200), 400)
    summary = Linear(correlated)(examples)
    assert abs(np.corrcoef(summary.rows[:, 0], examples.z[:, 0])[0, 1]) < 0.2
    assert np.corrcoef(summary.of(examples.outputs)[:, 0], examples.z[:, 0])[0, 1] > 0.4


def test_a_wide_baseline_has_the_scale_of_its_errors_on_new_rows():
    rng = np.random.default_rng(0)
    context = rng.normal(size=(5300, 100))
    x = context @ rng.normal(size=(100, 8)) + rng.normal(size=(5300, 8))
    baseline, inflation = Baseline.fit(x[:300], context[:300])
    residuals = baseline.residual(x, context)
    assert (residuals[:300] * inflation).std() == pytest.approx(1)
    assert residuals[300:].std() == pytest.approx(1, abs=0.06)


def test_fit_summarises_a_long_linear_output_and_stays_exact():
    model = sc.Model(
        t=sc.Normal(0, 1, shape=2), y=sc.Simulator(lambda rng, t: rng.normal(SLOPES @ t))
    )
    y = np.random.default_rng(1).normal(SLOPES @ [0.5, -1])
    covariance = np.linalg.inv(np.eye(2) + SLOPES.T @ SLOPES)
    mean, sd = covariance @ SLOPES.T @ y, np.sqrt(covariance.diagonal())
    posterior = sc.sample(2, sc.fit(1, model, sc.simulate(0, model, 4000)).given(y=y))
    assert posterior.notes[0].startswith("Chose nle() on linear summaries")
    assert (abs(posterior["t"].mean(0) - mean) < 0.2 * sd).all()
    np.testing.assert_allclose(posterior["t"].std(0), sd, rtol=0.1)


def test_outputs_that_no_summary_captures_go_whole_to_npe():
    """Only the outputs' common spread tells, and each of them responds to it."""
    estimator, notes = choose(examples_of(lambda rng, t: rng.normal(0, np.exp(t[0]), 60), 4000))
    assert repr(estimator) == "npe()"
    assert "from all 60 outputs" in notes[1]
