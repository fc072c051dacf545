"""Fits against closed forms and quadrature."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import sbi_core as sc
from sbi_core.samplers import guides

LINEAR = sc.Model(w=sc.Flat(shape=3), y=lambda w, design, noise: sc.Normal(design @ w, noise))
CURVED = sc.Model(
    a=sc.LogNormal(1.16, 0.67), b=sc.Normal(0, 3), d=lambda a, b, x: sc.Normal(a * x + b, 10)
)


def linear(seed, noise=1.0, offset=0.0):
    """A regression on correlated columns, and its exact mean and covariance."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(30, 3)) + 5 * rng.normal(size=(30, 1))
    y = design @ (rng.normal(size=3) + offset) + rng.normal(0, noise, 30)
    covariance = noise**2 * np.linalg.inv(design.T @ design)
    return LINEAR.given(design=design, noise=noise, y=y), np.linalg.lstsq(design, y)[0], covariance


def assert_moments(draws, mean, sd, tolerance=0.05):
    assert (np.abs(draws.mean(0) - mean) < tolerance * sd).all()
    np.testing.assert_allclose(draws.std(0), sd, rtol=tolerance)


@pytest.mark.parametrize("noise", [1e-5, 1.0, 1e4])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_the_default_is_exact_for_a_linear_model_in_any_units(noise, offset):
    bound, mean, covariance = linear(0, noise, offset)
    posterior = sc.sample(0, bound, sc.svi(correct=False))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (posterior["w"] - mean).T)
    assert_moments(whitened.T, 0, 1)
    assert posterior.weights.ess > 0.99 * posterior.draws
    assert not posterior.problems and not posterior.rhat()


def test_a_low_rank_guide_has_the_correlations():
    bound, mean, covariance = linear(1)
    posterior = sc.sample(0, bound, sc.svi(guides.low_rank(2), correct=False))
    assert_moments(posterior["w"], mean, np.sqrt(covariance.diagonal()))
    assert posterior.weights.ess > 0.9 * posterior.draws


def test_a_diagonal_guide_has_the_conditional_spread_and_is_reported():
    bound, mean, covariance = linear(1)
    posterior = sc.sample(0, bound, sc.svi(guides.diagonal()))
    assert_moments(posterior["w"], mean, np.linalg.inv(covariance).diagonal() ** -0.5, 0.1)
    assert "Pareto k" in posterior.problems[0] and posterior.log_evidence is None


def test_too_few_steps_are_reported_and_a_start_is_used():
    bound, mean, _ = linear(0, offset=1e4)
    posterior = sc.sample(0, bound, sc.svi(steps=70))
    assert len(posterior.details.losses) == 70
    assert "still changing" in posterior.problems[0]
    started = sc.sample(0, bound, sc.svi(steps=70, initial={"w": mean}))
    np.testing.assert_allclose(started["w"].mean(0), mean, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_regression_matches_quadrature(seed):
    x = np.arange(20) / 2
    d = x - 4 + np.random.default_rng(seed).normal(0, 10, 20)
    a, b = np.meshgrid(np.linspace(0.005, 6, 300), np.linspace(-15, 15, 150))
    grid = np.c_[a.ravel(), b.ravel()]
    log_density = stats.norm.logpdf(d, grid @ [x, x * 0 + 1], 10).sum(1)
    log_density += stats.lognorm.logpdf(grid[:, 0], 0.67, scale=np.exp(1.16))
    log_density += stats.norm.logpdf(grid[:, 1], 0, 3)
    mean = special.softmax(log_density) @ grid
    sd = np.sqrt(special.softmax(log_density) @ (grid - mean) ** 2)
    evidence = special.logsumexp(log_density) + np.log((a[0, 1] - a[0, 0]) * (b[1, 0] - b[0, 0]))
    for correct, tolerance in ((False, 0.25), (True, 0.05)):
        posterior = sc.sample(seed, CURVED.given(x=x, d=d), sc.svi(correct=correct))
        assert_moments(np.c_[posterior["a"], posterior["b"]], mean, sd, tolerance)
    assert abs(posterior.log_evidence - evidence) < 4 * posterior.log_evidence_error < 0.05
    assert not posterior.problems
    density = np.exp(posterior.details.log_prob(a=a, b=b))
    assert np.trapezoid(np.trapezoid(density, a[0]), b[:, 0]) == pytest.approx(1, abs=0.01)
    assert posterior.details.log_prob(a=-1, b=0) == -np.inf


def test_a_flow_follows_a_banana():
    model = sc.Model(
        t=sc.Flat(shape=2),
        fit=lambda t: sc.Factor(-(t[0] ** 2) / 2 - 2 * (t[1] - t[0] ** 2 / 2) ** 2),
    )
    posterior = sc.sample(0, model, sc.svi(guides.flow(), correct=False))
    assert_moments(posterior["t"], [0, 0.5], np.sqrt([1, 0.75]), 0.15)
    elbo = posterior.weights.log_weights.mean()
    assert np.log(np.pi) - 0.05 < elbo < np.log(np.pi) + 0.01


def test_draws_stay_where_the_model_is_defined():
    model = sc.Model(a=sc.Normal(-1.5, 1), y=lambda a: sc.Poisson(1 + a)).given(y=1)
    a = np.linspace(-1, 5, 2000)
    weights = stats.norm.pdf(a, -1.5) * stats.poisson.pmf(1, 1 + a)
    mean = np.average(a, weights=weights)
    sd = np.sqrt(np.average((a - mean) ** 2, weights=weights))
    assert_moments(sc.sample(0, model, sc.svi())["a"], mean, sd)
    assert sc.sample(0, model, sc.svi(correct=False))["a"].min() > -1


def test_masked_minibatches_of_a_node_with_a_fixed_shape():
    y = np.random.default_rng(0).normal(3, 1, 203)
    y[::3] = np.nan
    model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t, 1, shape=203))
    posterior = sc.sample(0, model.given(y=sc.masked(y)), sc.svi(batch_size=20, correct=False))
    precision = 1 + np.isfinite(y).sum()
    assert_moments(posterior["t"], np.nansum(y) / precision, precision**-0.5, 0.1)


def test_a_learned_input_maximises_the_evidence():
    y = np.random.default_rng(0).normal(0, 3, (8, 4)).mean(1)
    model = sc.Model(
        t=lambda log_sd: sc.Normal(0, jnp.exp(log_sd), shape=8), y=lambda t: sc.Normal(t, 0.5)
    )
    posterior = sc.sample(0, model.given(y=y, log_sd=2), sc.svi(learn="log_sd"))
    variance = np.mean(y**2) - 0.25
    assert np.exp(2 * posterior.details.learned["log_sd"]) == pytest.approx(variance, rel=0.03)
    shrink = variance / (variance + 0.25)
    for draws in (posterior, posterior.details.sample(0, 10_000)):
        assert_moments(draws["t"], shrink * y, 0.5 * shrink**0.5)


def test_a_flax_network_is_learned_in_minibatches():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (1000, 1))
    y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, 1000)
    network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(1)])
    model = sc.Model(
        noise=sc.HalfNormal(1),
        y=lambda weights, x, noise: sc.Normal(network.apply(weights, x)[:, 0], noise),
    ).given(x=x, y=y, weights=jax.jit(network.init)(jax.random.key(0), x))
    posterior = sc.sample(0, model, sc.svi(learn="weights", batch_size=100))
    curve = jax.jit(network.apply)(posterior.details.learned["weights"], x)
    assert np.sqrt(np.mean((curve - np.sin(2 * x)) ** 2)) < 0.05
    assert posterior["noise"].mean() == pytest.approx(0.2, rel=0.08)
    assert np.abs(posterior.predict(0, 500, x=x[:5])["y"].mean(0) - curve[:5, 0]).max() < 0.05


@pytest.mark.slow
def test_a_learned_likelihood():
    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 1)))
    fitted = sc.fit(0, model, sc.simulate(0, model, 4000), sc.nle(members=1, steps=200))
    posterior = sc.sample(0, fitted.given(y=1.0), sc.svi())
    assert_moments(posterior["t"], 0.5, 0.5**0.5, 0.1)
    with pytest.raises(sc.ModelError, match="known likelihood of data in rows"):
        sc.sample(0, fitted.given(y=1.0), sc.svi(batch_size=10))
