"""The families with a vector among their parameters, and the flat prior."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sbi_core.distributions as sd
from sbi_core.errors import ModelError

COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "spread", [{"covariance": COVARIANCE}, {"scale_tril": np.linalg.cholesky(COVARIANCE)}]
)
def test_multivariate_normal(spread):
    ours = sd.MultivariateNormal([1, -1], shape=(20_000, 2), **spread)
    ours.check()

    @jax.jit
    def run(key):
        x = ours.sample(key)
        return x, ours.log_prob(x), ours.from_latent(ours.to_latent(x))

    x, log_prob, back = run(KEY)
    assert_allclose(np.cov(x.T), COVARIANCE, atol=0.06)
    assert_allclose(log_prob, stats.multivariate_normal([1, -1], COVARIANCE).logpdf(x))
    assert_allclose(back, x, atol=1e-12)


def test_a_batch_of_traced_covariances_is_invalid_one_by_one():
    matrices = np.stack([COVARIANCE, -COVARIANCE, np.triu(COVARIANCE)])
    found = jax.jit(lambda c: sd.MultivariateNormal(0, c).log_prob(np.ones(2)))(matrices)
    assert_allclose(
        found, [stats.multivariate_normal(cov=COVARIANCE).logpdf([1, 1]), np.nan, np.nan]
    )


def test_dirichlet_density():
    ours = sd.Dirichlet([0.5, 2, 3])
    found = jax.jit(ours.log_prob)(np.array([[0.2, 0.3, 0.5], [0.2, 0.3, 0.6], [-0.1, 0.6, 0.5]]))
    assert_allclose(found, [stats.dirichlet([0.5, 2, 3]).logpdf([0.2, 0.3, 0.5]), -np.inf, -np.inf])


def test_dirichlet_quantile_map_carries_the_normal_density():
    ours = sd.Dirichlet([0.5, 2, 3])
    assert ours.latent_shape == (2,)

    def run(z):
        x, jacobian = ours.from_latent(z), jax.jacfwd(ours.from_latent)(z)
        return x, ours.to_latent(x), ours.log_prob(x), jacobian[:-1], ours.latent_log_prob(z)

    z = np.array([[-6, 0.3], [0, 0], [1, -2], [3, 3]])
    x, back, log_prob, jacobian, latent = jax.jit(jax.vmap(run))(z)
    assert_allclose(x.sum(-1), 1)
    assert_allclose(back, z, atol=1e-9)
    assert_allclose(log_prob + np.linalg.slogdet(jacobian)[1], latent)


def test_dirichlet_samples():
    x = jax.jit(sd.Dirichlet([0.5, 2, 3], shape=(2000, 3)).sample)(KEY)
    assert stats.kstest(x[:, 0], stats.beta(0.5, 5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "given", [{"probs": [0.2, 0, 0.8]}, {"logits": [1, -np.inf, 1 + np.log(4)]}]
)
def test_categorical(given):
    ours = sd.Categorical(**given)
    ours.check()
    log_prob = jax.jit(ours.log_prob)(np.array([-1, 0, 0.5, 1, 2, 3]))
    assert_allclose(np.exp(log_prob), [0, 0.2, 0, 0, 0.8, 0])
    edge = stats.norm.ppf(0.2)
    z = np.array([-8, edge - 1e-9, edge + 1e-9, 8])
    assert_array_equal(jax.jit(ours.from_latent)(z), [0, 0, 2, 2])
    assert_allclose(jax.jit(ours.to_latent)(np.array([0, 2])), stats.norm.ppf([0.1, 0.6]))


def test_flat_prior_has_the_jacobian_as_its_latent_density():
    ours = sd.Flat([-np.inf, 1, -np.inf, 1], [np.inf, np.inf, 3, 3])
    assert not ours.proper and not ours.standard

    @jax.jit
    def run(z):
        x = ours.from_latent(z)
        slope = jax.grad(lambda z: ours.from_latent(z).sum())(z)
        return (
            ours.to_latent(x),
            slope,
            ours.latent_log_prob(z),
            ours.log_prob(np.array([[0], [4]])),
        )

    z = np.array([-2, 0.5, 1.5, 0.7])
    back, slope, latent, log_prob = run(z)
    assert_allclose(back, z)
    assert_allclose(latent, np.log(slope).sum())
    assert_array_equal(np.exp(log_prob), [[1, 0, 1, 0], [1, 1, 0, 0]])


@pytest.mark.parametrize("method", ["sample", "sample_latent"])
def test_flat_prior_cannot_be_sampled(method):
    with pytest.raises(ModelError, match="improper"):
        getattr(sd.Flat(), method)(KEY)
