"""Every step of `gibbs()` against closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import sbi_core as sc
from sbi_core.samplers.gibbs.independence import fit_proposal, run_chains

RNG = np.random.default_rng(0)
A = RNG.normal(size=(20, 6))
Y = A @ np.linspace(1, 2, 6) + RNG.normal(0, 0.5, 20)
MISSING = np.arange(20) % 5 == 0
LAPLACIAN = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)


def assert_matches(draws, mean, sd):
    assert (np.abs(draws.mean(0) - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.07)


def moments(values, log_density, variances=0):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2 + variances, axis=0, weights=weights))


@pytest.fixture(scope="module")
def hierarchy():
    """A smooth field with masked data, and by quadrature its moments and its evidence."""
    model = sc.Model(
        d=sc.Gamma(3, rate=2),
        variance=sc.InverseGamma(4, 1),
        x=lambda d: sc.Smooth(1, precision=d, shape=6),
        y=lambda x, variance: sc.Normal(A @ x, jnp.sqrt(variance)),
    )
    logs = np.mgrid[-5:4:91j, -5:4:91j].reshape(2, -1).T
    (d, variance), a, y = np.exp(logs).T[..., None, None], A[~MISSING], Y[~MISSING]
    covariance = a @ np.linalg.inv(LAPLACIAN) @ a.T / d + variance * np.eye(len(y))
    misfit = y - a.sum(1)
    energy = np.linalg.solve(covariance, misfit) @ misfit
    log_density = logs.sum(1) - (energy + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    log_density += (
        stats.gamma.logpdf(d, 3, scale=0.5) + stats.invgamma.logpdf(variance, 4)
    ).ravel()
    given = np.linalg.inv(d * LAPLACIAN + a.T @ a / variance)
    exact = {
        "d": moments(d.ravel(), log_density),
        "variance": moments(variance.ravel(), log_density),
        "x": moments(1 + given / variance @ (a.T @ misfit), log_density, given.diagonal(0, 1, 2)),
    }
    bound = model.given(y=sc.masked(np.where(MISSING, np.nan, Y), MISSING))
    return bound, exact, logsumexp(log_density) + 2 * np.log(0.1)


def test_a_field_is_integrated_out_with_its_evidence(hierarchy):
    bound, exact, log_evidence = hierarchy
    posterior = sc.sample(0, bound, sc.gibbs())
    for name, (mean, sd) in exact.items():
        assert_matches(posterior[name], mean, sd)
    assert abs(posterior.log_evidence - log_evidence) < 4 * posterior.log_evidence_error < 0.05
    assert "'x' integrated out" in posterior.details["d"] and not posterior.problems


def test_matrix_free_sweeps_agree(hierarchy):
    bound, exact, _ = hierarchy
    posterior = sc.sample(0, bound, sc.gibbs(x=sc.steps.gaussian(dense=False)))
    for name, (mean, sd) in exact.items():
        assert_matches(posterior[name], mean, sd)
    assert "conjugate gradients" in posterior.details["x"] and not posterior.problems
    assert posterior.details["variance"] == "an exact conjugate draw"
    assert "rescales both" in posterior.notes[-1]


def test_edges_grouped_precisions_and_nuts_in_one_sweep():
    """The model has three independent parts, so that one compilation tests three steps."""
    groups = np.arange(20) % 2
    model = sc.Model(
        x=sc.EdgePreserving(rate=2, shape=2),
        u=lambda x: sc.Normal(x, 0.7),
        d=sc.Gamma(2, rate=1, shape=2),
        v=lambda d: sc.Normal(0, d[groups] ** -0.5),
        t=sc.Normal(0, 1, shape=2),
        w=lambda t: sc.Poisson(jnp.exp(t)),
    )
    posterior = sc.sample(0, model.given(u=[0.5, 3], v=Y, w=[0, 400]), sc.gibbs())
    assert posterior.details["t"] == "NUTS" and "mixtures of normals" in posterior.details["x"]
    x = np.mgrid[-4:6:501j, -4:6:501j].reshape(2, -1).T
    edges = np.abs(np.diff(x, prepend=0, append=0)).sum(1)
    assert_matches(posterior["x"], *moments(x, ((x - [0.5, 3]) ** 2).sum(1) / -0.98 - 2 * edges))
    rates = 1 + np.bincount(groups, Y**2) / 2
    assert_matches(posterior["d"], 7 / rates, np.sqrt(7) / rates)
    t = np.linspace(-8, 8, 8001)
    for draws, count in zip(posterior["t"].T, [0, 400], strict=True):
        assert_matches(draws, *moments(t, count * t - np.exp(t) - t**2 / 2))
    assert not posterior.problems


def test_elliptical_slice_keeps_the_prior_mean_under_a_flat_likelihood():
    model = sc.Model(t=sc.Normal(5, 1), fit=lambda t, slope: sc.Factor(slope * t))
    sampler = sc.gibbs()
    for slope in (0.0, 2.0):
        posterior = sc.sample(0, model.given(slope=slope), sampler)
        assert posterior.details == {"t": "elliptical slice sampling"}
        assert_matches(posterior["t"], 5 + slope, 1)


def test_a_scalar_mean_on_an_image_gives_the_draws_of_an_array_of_zeros():
    def draws(mean):
        model = sc.Model(x=sc.Smooth(mean, 1, shape=(4, 5)), y=lambda x: sc.Normal(x, 0.5))
        return sc.sample(0, model.given(y=Y.reshape(4, 5)), sc.gibbs(), draws=100)["x"]

    scalar = draws(0)
    assert scalar.shape == (100, 4, 5) and scalar.std(0).min() > 0.2
    np.testing.assert_allclose(scalar, draws(np.zeros((4, 5))), atol=1e-12)


def test_a_solve_that_does_not_converge_is_never_passed_off_as_exact():
    model = sc.Model(x=sc.Normal(shape=6), y=lambda x: sc.Normal(A @ x, 0.5)).given(y=Y)
    sampler = sc.gibbs(x=sc.steps.gaussian(dense=False, most_steps=2))
    with pytest.raises(sc.InferenceError, match="solve for 'x' did not converge"):
        sc.sample(0, model, sampler)
    assert "not exact" in sc.sample(0, model, sampler, draws=40).problems[0]


def test_a_regression_with_flat_priors_unlike_units_and_a_large_offset():
    covariate = 1e6 * A[:, 0]
    model = sc.Model(
        level=sc.Flat(),
        slope=sc.Flat(),
        noise=sc.Flat(low=0),
        y=lambda level, slope, noise: sc.Normal(level + slope * covariate, noise),
    )
    posterior = sc.sample(0, model.given(y=1e9 + Y), sc.gibbs())
    assert "integrated out" in posterior.details["noise"] and posterior.log_evidence is None
    design = np.column_stack([np.ones(20), A[:, 0]])
    mean, (misfit,), *_ = np.linalg.lstsq(design, Y)
    sd = np.sqrt(misfit / (20 - 5) * np.linalg.inv(design.T @ design).diagonal())
    assert_matches(np.column_stack([posterior["level"] - 1e9, 1e6 * posterior["slope"]]), mean, sd)


def test_a_precision_beyond_the_reach_of_its_prior_is_refused():
    model = sc.Model(d=sc.Exponential(1), y=lambda d: sc.Normal(0, d**-0.5, shape=4000))
    bound = model.given(y=np.zeros(4000))  # d is near 2,000, where the prior's tail is exp(-2000)
    with pytest.raises(sc.InferenceError, match="far into the tail of its prior"):
        sc.sample(0, bound, sc.gibbs(), draws=20)


@pytest.mark.parametrize("seed", range(3))
def test_the_hyperparameter_chains_weigh_narrow_distant_modes(seed):
    def score(u):
        modes = [stats.norm.logpdf(u, at, 0.05).sum(1) for at in ([-4, 9], [3, 2])]
        return np.logaddexp(np.log(0.3) + modes[0], np.log(0.7) + modes[1])

    rng = np.random.default_rng(seed)
    u, _ = run_chains(rng, score, fit_proposal(rng, score, 2)[0], (4, 1000), 50)
    assert (u[..., 0] < 0).mean() == pytest.approx(0.3, abs=0.03)
