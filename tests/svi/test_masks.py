"""Missing entries leave the density as if they had never been part of the model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbi_core as sc

X = np.linspace(-1, 1, 6)
MISSING = np.array([False, True, False, False, True, False])
FAMILIES = {
    "real": (lambda t, x: sc.Normal(t * x, jnp.exp(t)), X),
    "positive": (lambda t, x: sc.LogNormal(t * x, jnp.exp(t)), X + 2),
    "counts": (lambda t, x: sc.Poisson(jnp.exp(t * x)), np.arange(6)),
    "vectors": (
        lambda t, x: sc.Dirichlet(jnp.exp(t * jnp.outer(x, jnp.arange(2)))),
        np.tile([0.3, 0.7], (6, 1)),
    ),
}


def with_gaps(y):
    return np.where(MISSING, np.nan, y.T).T


@pytest.mark.parametrize("family", FAMILIES)
def test_density_and_gradient_are_those_of_the_other_entries(family):
    node, y = FAMILIES[family]
    model = sc.Model(t=sc.Normal(0, 1), y=node)
    masked = model.given(x=X, y=sc.masked(with_gaps(y), MISSING))
    dropped = model.given(x=X[~MISSING], y=y[~MISSING])
    with jax.enable_x64(True):
        ours, exact = (
            np.hstack(jax.jit(jax.value_and_grad(m.target().log_density))(np.array([0.4])))
            for m in (masked, dropped)
        )
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(ours, exact, rtol=1e-12)


def test_inspection_honours_the_mask():
    model = sc.Model(t=sc.Normal(0, 1), y=FAMILIES["real"][0])
    masked = model.given(x=X, y=sc.masked(with_gaps(X)))
    dropped = model.given(x=X[~MISSING], y=X[~MISSING])
    assert masked.log_prob(t=0.4) == pytest.approx(dropped.log_prob(t=0.4))
    np.testing.assert_array_equal(masked.trace(0)["y"].value, with_gaps(X))
    assert "given 4 entries of an array of shape (6,)" in repr(masked)


def test_a_numpy_mask_is_taken_over():
    assert sc.masked(np.ma.array(X, mask=MISSING)).present.tolist() == (~MISSING).tolist()


@pytest.mark.parametrize(
    ("nodes", "name", "mask", "message"),
    [
        ({}, "y", ~MISSING, r"'y\[1\]' is NaN, and the mask does not hide it"),
        ({}, "y", MISSING[:5], r"value's shape \(6,\)"),
        ({}, "y", np.arange(6), "holds True for each missing entry"),
        ({}, "x", MISSING, "is an input"),
        ({"w": lambda y: sc.Normal(y, 1)}, "y", MISSING, "'w' would need its missing entries"),
        ({"w": sc.Simulator(lambda rng, t: rng.normal(t, 1, 6))}, "w", MISSING, "no density"),
        ({"w": lambda t: sc.MultivariateNormal(t * X, np.eye(6))}, "w", MISSING, "all of a vector"),
    ],
)
def test_a_mask_that_cannot_be_honoured_is_refused(nodes, name, mask, message):
    model = sc.Model(t=sc.Normal(0, 1), y=FAMILIES["real"][0], **nodes).given(x=X)
    with pytest.raises(sc.ObservationError, match=message):
        model.given(**{name: sc.masked(with_gaps(X), mask)})


def test_the_verdict_passes_over_masked_entries():
    model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t * X, 1))
    posterior = sc.sample(0, model.given(y=sc.masked(with_gaps(X))), draws=2000)
    report = sc.check(1, posterior, simulations=150)
    assert report.ok
    assert "posterior predictive" not in report.verdict
