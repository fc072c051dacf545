"""Every estimator with every sampler recovers one conjugate posterior."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import sbi_core as sc

MIXING, NOISE, Y = np.array([[1.0, 0.8], [0.0, 0.6]]), 0.5, np.array([1.0, -0.3])
COVARIANCE = np.linalg.inv(np.eye(2) + MIXING.T @ MIXING / NOISE**2)
MEAN, SD = COVARIANCE @ MIXING.T @ Y / NOISE**2, np.sqrt(COVARIANCE.diagonal())
PRIOR = sc.Normal(0, 1, shape=2)
SIMULATED = sc.Model(t=PRIOR, y=sc.Simulator(lambda rng, t: rng.normal(MIXING @ t, NOISE)))
ANALYTIC = sc.Model(t=PRIOR, y=lambda t: sc.Normal(MIXING @ t, NOISE)).given(y=Y)


class OwnNetwork(nn.Module):
    size: int

    @nn.compact
    def __call__(self, context):
        mean, log_sd = jnp.split(
            nn.Dense(2 * self.size, kernel_init=nn.initializers.zeros)(context), 2
        )
        return mean, jnp.exp(log_sd)

    def log_prob(self, x, context):
        return jax.scipy.stats.norm.logpdf(x, *self(context)).sum()

    def sample(self, key, context):
        mean, sd = self(context)
        return mean + sd * jax.random.normal(key, mean.shape, mean.dtype)


ESTIMATORS = {
    "nle": sc.nle(steps=300),
    "npe": sc.npe(steps=300),
    "npe, maf": sc.npe(sc.maf(2, (32,)), steps=300),
    "npe, spline": sc.npe(sc.spline_flow(1, (32,)), steps=300),
    "npe, own network and optimiser": sc.npe(OwnNetwork, optimizer=optax.adam(0.02), steps=500),
}
SAMPLERS = {"default": None, "nuts": sc.nuts(), "slice": sc.slice_sampler(), "smc": sc.smc()}


@functools.cache
def fitted(name):
    return sc.fit(1, SIMULATED, sc.simulate(0, SIMULATED, 5000), ESTIMATORS[name])


def assert_exact(posterior):
    assert (np.abs(posterior["t"].mean(0) - MEAN) < 0.1 * SD).all()
    np.testing.assert_allclose(posterior["t"].std(0), SD, rtol=0.1)
    assert abs(np.corrcoef(posterior["t"].T)[0, 1] - COVARIANCE[0, 1] / SD.prod()) < 0.06
    assert posterior.problems == []


@pytest.mark.parametrize(
    ("estimator", "sampler"),
    [
        *((name, "default") for name in ESTIMATORS),
        *((name, sampler) for name in ("nle", None) for sampler in ("nuts", "slice")),
        *((name, "smc") for name in ("npe", None)),
        pytest.param("npe", "nuts", marks=pytest.mark.slow),
        pytest.param("npe", "slice", marks=pytest.mark.slow),
    ],
)
def test_recovers_the_posterior(estimator, sampler):
    bound = fitted(estimator).given(y=Y) if estimator else ANALYTIC
    assert_exact(sc.sample(2, bound, SAMPLERS[sampler]))


@pytest.mark.parametrize("proposal", [sc.widened(), sc.truncated()], ids=["widened", "truncated"])
@pytest.mark.parametrize("estimator", ["nle", "npe"])
def test_rounds_give_the_posterior_under_the_prior(estimator, proposal):
    """Uncorrected, a posterior learned from these proposals would be about 15% too narrow."""
    bound = SIMULATED.given(y=Y)
    posterior = sc.run_sequential(0, bound, ESTIMATORS[estimator], rounds=3, proposal=proposal)
    assert_exact(posterior)
    assert [record.simulations for record in posterior.rounds] == [3333, 3333, 3334]
    assert (posterior.rounds[-1].cut_mass is None) == (proposal.cut is None)
    assert any("truncation" in note for note in posterior.notes) == (proposal.cut is not None)


def test_more_rounds_compile_nothing(compilations):
    bound, estimator = SIMULATED.given(y=Y), ESTIMATORS["nle"]
    sc.run_sequential(0, bound, estimator, rounds=2, simulations=1000)
    compilations.clear()
    sc.run_sequential(1, bound.given(y=-Y), estimator, rounds=4, simulations=1300)
    assert compilations == []


@pytest.mark.parametrize("estimator", ["nle", "npe"])
def test_separate_observations_equal_separate_calls(estimator, compilations):
    rows = np.array([[0.0, 0.0], [1.0, 1.0]])
    first = sc.sample(5, fitted(estimator).given(y=rows[0]), draws=1000)["t"]
    compilations.clear()
    second = sc.sample(5, fitted(estimator).given(y=rows[1]), draws=1000)["t"]
    both = sc.sample(5, fitted(estimator).given(y=sc.each(rows)), draws=1000)
    np.testing.assert_array_equal([posterior["t"] for posterior in both], [first, second])
    assert compilations == [] and (first.mean(0) < second.mean(0)).all()


@pytest.mark.parametrize("estimator", ["nle", "npe"])
def test_the_log_density_is_normalised(estimator):
    points = MEAN + SD * np.array([[0, 0], [1, -1], [-1, 0.5]])
    found = sc.sample(0, fitted(estimator).given(y=Y)).log_prob(t=points)
    np.testing.assert_allclose(
        found, stats.multivariate_normal(MEAN, COVARIANCE).logpdf(points), atol=0.15
    )


def test_a_fit_in_rounds_refuses_another_observation():
    posterior = sc.run_sequential(0, SIMULATED.given(y=Y), ESTIMATORS["nle"], None, 2, 600)
    with pytest.raises(sc.ObservationError, match="made in rounds for another value of 'y'"):
        sc.sample(0, posterior.fitted.given(y=-Y))


@pytest.mark.parametrize("estimator", ["nle", "npe"])
def test_a_factor_counts_beside_a_learned_likelihood(estimator):
    nodes = {name: vertex.node for name, vertex in SIMULATED.graph.vertices.items()}
    model = sc.Model(**nodes, pull=lambda t: sc.Factor(t[0])).given(y=Y)
    posterior = sc.sample(2, sc.fit(1, model, sc.simulate(0, model, 5000), ESTIMATORS[estimator]))
    assert (np.abs(posterior["t"].mean(0) - MEAN - COVARIANCE[0]) < 0.15 * SD).all()


def test_infer_samples_a_known_likelihood_without_simulating():
    posterior = sc.infer(0, ANALYTIC)
    assert_exact(posterior)
    evidence = stats.multivariate_normal(cov=MIXING @ MIXING.T + NOISE**2 * np.eye(2)).logpdf(Y)
    assert posterior.fitted is None and abs(posterior.log_evidence - evidence) < 0.1
