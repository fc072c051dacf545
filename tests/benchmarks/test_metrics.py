import numpy as np
import pytest
from scipy.stats import norm

from benchmarks.metrics import c2st, moment_errors


@pytest.mark.parametrize("shift", [0.0, 2.0])
def test_c2st_reaches_the_best_possible_accuracy_in_any_units(shift):
    reference, draws = np.random.default_rng(0).normal(size=(2, 1_500, 2))
    score = c2st(1e3 * reference + 1e6, 1e3 * (draws + np.array([shift, 0])) + 1e6, folds=2)
    assert score == pytest.approx(norm.cdf(shift / 2), abs=0.04)


def test_c2st_refuses_unequal_samples():
    with pytest.raises(ValueError, match="equal shapes"):
        c2st(np.ones((10, 2)), np.ones((5, 2)))


def test_moment_errors_are_relative_to_the_true_sd():
    errors = moment_errors(np.array([[0.0], [6.0]]), mean=2.0, sd=2.0)
    assert errors == {"mean_error": [0.5], "sd_error": [0.5]}
