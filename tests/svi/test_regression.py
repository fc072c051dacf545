"""The regression example: minibatches, guides and prediction, against conjugate posteriors."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import sbi_core as sc

EXAMPLE = Path(__file__).parents[2] / "examples" / "variational_regression.py"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["example", str(folder)])
        example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    assert list(folder.glob("*.png"))
    # Both models give each row a variance of 1 about the line.
    example.design = np.c_[example.x, np.ones(len(example.x))]
    example.covariance = np.linalg.inv(example.design.T @ example.design + np.eye(2) / 25)
    example.mean = example.covariance @ example.design.T @ example.y
    example.sd = np.sqrt(example.covariance.diagonal())
    return example


def coefficients(draws):
    return np.c_[draws["slope"], draws["intercept"]]


def assert_conjugate(example, draws, spread=True):
    draws = coefficients(draws)
    assert (np.abs(draws.mean(0) - example.mean) < 0.15 * example.sd).all()
    np.testing.assert_allclose(draws.std(0), example.sd * spread, rtol=0.1, atol=1e-12)


def test_every_guide_finds_the_posterior_of_all_rows(example):
    for title, posterior in example.posteriors.items():
        assert_conjugate(example, posterior, spread="point" not in title)
        assert not posterior.problems, title


def test_amortised_guides_find_each_row(example):
    line_variance = ((example.design @ example.covariance) * example.design).sum(1)
    mean = 0.64 * example.y + 0.36 * example.design @ example.mean
    sd = np.sqrt(0.64 * 0.36 + 0.36**2 * line_variance)
    for title in ("amortised", "amortised point"):
        assert (np.abs(example.posteriors[title]["truth"].mean(0) - mean) < 0.15 * sd).all()
    np.testing.assert_allclose(example.posteriors["amortised"]["truth"].std(0), sd, rtol=0.1)


@pytest.mark.parametrize("title", ["normal", "hand-written", "amortised"])
def test_the_evidence_is_that_of_all_rows(example, title):
    covariance = 25 * example.design @ example.design.T + np.eye(len(example.y))
    exact = stats.multivariate_normal(cov=covariance).logpdf(example.y)
    assert example.posteriors[title].log_evidence == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("title", ["normal", "hand-written"])
def test_a_fitted_guide_has_draws_and_a_density_in_the_users_units(example, title):
    guide = example.posteriors[title].details
    draws = guide.sample(0, 2000)
    assert_conjugate(example, draws)
    exact = stats.multivariate_normal(example.mean, example.covariance).logpdf(coefficients(draws))
    ours = guide.log_prob(slope=draws["slope"], intercept=draws["intercept"])
    assert np.abs(ours - exact).mean() < 0.1


def test_a_point_has_no_density(example):
    with pytest.raises(sc.ModelError, match="no density"):
        example.posteriors["point"].details.log_prob(slope=1, intercept=0)


@pytest.mark.parametrize("length", [40, 500])
def test_prediction_draws_afresh_at_new_inputs(example, length):
    design = np.c_[np.linspace(10, 20, length), np.ones(length)]
    sd = np.sqrt(1 + ((design @ example.covariance) * design).sum(1))
    for title, node in (("normal", "line"), ("amortised", "truth")):
        predicted = example.posteriors[title].predict(0, x=design[:, 0])
        assert predicted[node].shape == (2000, length)
        assert (np.abs(predicted["y"].mean(0) - design @ example.mean) < 0.15 * sd).all()
        np.testing.assert_allclose(predicted["y"].std(0), sd, rtol=0.1)


def test_the_prior_predicts_at_new_inputs(example):
    y = sc.simulate(0, example.bound.unobserved().given(x=example.grid), 2000)["y"]
    np.testing.assert_allclose(y.std(0), np.sqrt(25 * example.grid**2 + 26), rtol=0.05)


def test_prediction_and_nuts_see_all_rows_after_a_minibatch_fit(example):
    fit = example.posteriors["normal"]
    assert fit.predict(0, 10)["y"].shape == (10, 500)
    assert_conjugate(example, sc.sample(0, fit.model, sc.nuts(), draws=4000))


def test_new_data_compile_nothing(example, compilations):
    bound = example.bound.given(y=example.y + 1)
    posterior = sc.sample(0, bound, sc.svi(batch_size=50), draws=2000)
    assert not compilations
    assert posterior["intercept"].mean() == pytest.approx(example.mean[1] + 1, abs=0.02)
