"""Each Fisher map against the variance of the score, and the priors that go with the methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbi_core as sc
from sbi_core.distributions.fisher import fisher_map, misfit
from sbi_core.runtime.execution import float64

STEPS = np.linspace(-12, 12, 2001)
LINE, WIDTHS = np.sinh(STEPS), np.cosh(STEPS) * (STEPS[1] - STEPS[0])
PLANE = np.stack(np.meshgrid(*[np.arange(-12, 12, 0.25)] * 2), -1).reshape(-1, 2)


def correlated(p):
    return sc.MultivariateNormal(p[:2], jnp.array([[p[2], p[0]], [p[0], 1 + p[1]]]))


# A family of three parameters, and the nodes and weights of a quadrature over its values.
FAMILIES = {
    "normal": (lambda p: sc.Normal(p[0], p[1]), LINE, WIDTHS),
    "student": (lambda p: sc.StudentT(3 * p[2], p[0], p[1]), LINE, WIDTHS),
    "multivariate": (correlated, PLANE, 1 / 16),
    "poisson": (lambda p: sc.Poisson(p[2]), np.arange(40), 1),
    "bernoulli": (lambda p: sc.Bernoulli(logits=p[2]), np.arange(2), 1),
    "binomial": (lambda p: sc.Binomial(7, p[0]), np.arange(8), 1),
    "categorical": (lambda p: sc.Categorical(logits=p), np.arange(3), 1),
}


@pytest.mark.parametrize("name", FAMILIES)
@float64
def test_the_jacobian_is_a_root_of_the_information(name):
    family, values, widths = FAMILIES[name]

    @jax.jit
    def figures(p):
        masses = jnp.exp(family(p).log_prob(values)) * widths
        scores = jax.jacfwd(lambda q: family(q).log_prob(values))(p)
        parts = jax.jacfwd(lambda q: fisher_map(family(q), family(p)))(p)
        root = jnp.concatenate([part.reshape(-1, 3) for part in parts])
        return root.T @ root, scores.T * masses @ scores, masses @ misfit(family(p), values)

    mapped, information, mean_misfit = figures(np.array([0.3, 0.8, 1.4]))
    np.testing.assert_allclose(mapped, information, atol=1e-7)
    assert float(mean_misfit) == pytest.approx(1)


def test_priors_by_their_moments():
    log_normal, gamma, inverse = (
        family.from_moments(4, 3) for family in (sc.LogNormal, sc.Gamma, sc.InverseGamma)
    )
    for frozen in (
        stats.lognorm(log_normal.scale, scale=np.exp(log_normal.loc)),
        stats.gamma(gamma.concentration, scale=1 / gamma.rate),
        stats.invgamma(inverse.concentration, scale=inverse.scale),
    ):
        assert (frozen.mean(), frozen.std()) == pytest.approx((4, 3))
    with pytest.raises(sc.ModelError, match="from_moments: mean must be positive"):
        sc.LogNormal.from_moments(-1, 3)
