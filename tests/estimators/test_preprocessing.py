"""Scaling, cells and the linear baseline, as properties."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbi_core.estimators.baseline import Baseline
from sbi_core.estimators.chaining import with_best_chaining
from sbi_core.estimators.density import Learner
from sbi_core.estimators.encoding import Cells, Encoding
from sbi_core.estimators.scaling import Scaling

RNG = np.random.default_rng(0)
COLUMNS = np.column_stack(
    [
        RNG.normal(size=2000),
        RNG.lognormal(0, 3, 2000),
        -RNG.exponential(size=2000),
        RNG.standard_cauchy(2000),
        RNG.poisson(np.exp(RNG.uniform(-2, 12, 2000))),
        RNG.random(2000) < 0.3,
        RNG.normal(size=2000) * (RNG.random(2000) < 0.5),
    ]
)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-30, 30), st.floats(-1e3, 1e3))
def test_units_change_nothing(exponent, offset):
    """Skewed data of one sign are logged about their natural zero, so those are only rescaled."""
    moved = (COLUMNS + offset * np.array([1, 0, 0, 1, 0, 0, 1])) * 10.0**exponent
    for ours, theirs in zip(
        Encoding.fit(moved)(moved), Encoding.fit(COLUMNS)(COLUMNS), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_tails_are_tamed_in_order():
    x = np.column_stack([COLUMNS, np.append(RNG.normal(size=1999), 1e300)])
    scaled = Scaling.fit(x)(x)
    assert np.abs(scaled[:, :-1]).max() < 8 and np.isfinite(scaled).all()
    assert (np.diff(np.take_along_axis(scaled, x.argsort(0), 0), axis=0) >= 0).all()


@pytest.mark.parametrize("column", [4, 5, 6])
def test_cells_hold_repeated_values_and_never_overlap(column):
    x = COLUMNS[:, [column]]
    values, counts = np.unique(x, return_counts=True)
    position, below, above = (part[:, 0] for part in Encoding.fit(x)(values[:, None]))
    np.testing.assert_array_equal(below + above > 0, counts > 1)
    assert ((position + above)[:-1] <= (position - below)[1:] + 1e-8).all()


def test_redundant_columns_are_left_out():
    a, b = COLUMNS[:, 0], COLUMNS[:, 4]
    x = np.column_stack([a, np.full(2000, 7.0), b, 763 - a - 2 * b, a + 1e-4 * COLUMNS[:, 2]])
    assert list(Encoding.fit(x).informative) == [0, 2, 4]
    assert Encoding.fit(x[:, :2])(x[:, :2]).below is None


def test_the_baseline_whitens_and_inverts():
    context = RNG.normal(size=(5000, 3))
    x = context @ RNG.normal(size=(3, 2)) + RNG.normal(size=(5000, 2)) @ [[0.1, 0.2], [0, 0.05]] + 4
    baseline, _ = Baseline.fit(x, context)
    residual = baseline.residual(x, context)
    np.testing.assert_allclose(np.cov(np.hstack([residual, context]).T), np.eye(5), atol=0.06)
    np.testing.assert_allclose(baseline.restore(residual, context), x)


@pytest.mark.parametrize(("shared_noise", "chained"), [(3.0, True), (0.0, False)])
def test_outputs_are_chained_only_for_correlated_noise(shared_noise, chained):
    rng = np.random.default_rng(0)
    t, shared, own = rng.normal(size=(1000, 1)), rng.normal(size=(1000, 1)), (1000, 4)
    x = t + shared_noise * shared + rng.normal(0, 0.1, own)
    learner = Learner.configured(None, None, {}).sized(1000)
    assert with_best_chaining(learner, Cells(x), t).chained == chained
