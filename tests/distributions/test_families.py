"""Every family against SciPy. A row holds a batch of easy and extreme parameters.

Laplace and HalfNormal are compared with more general families, whose tails SciPy keeps better.
"""

from functools import cache, partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import sbi_core.distributions as sd

INF = np.inf


def truncnorm(loc, scale, low, high):
    a, b = (low - loc) / scale, (high - loc) / scale
    frozen, mirrored = stats.truncnorm(a, b, loc, scale), stats.truncnorm(-b, -a, -loc, scale)
    frozen.isf = lambda q: -mirrored.ppf(q)  # its own is wrong at z = 8
    return frozen


# name: (ours, SciPy's, one list per parameter). The first entry of each list is an easy case.
CONTINUOUS = {
    "Normal": (sd.Normal, stats.norm, [[1, -3], [2, 1e-3]]),
    "Laplace": (sd.Laplace, partial(stats.gennorm, 1), [[1, -3], [2, 1e-3]]),
    "Cauchy": (sd.Cauchy, stats.cauchy, [[1, -3], [2, 1e-3]]),
    "StudentT": (sd.StudentT, stats.t, [[4, 0.5, 300], [1, 2, 3], [2, 1, 0.1]]),
    "Uniform": (sd.Uniform, lambda a, b: stats.uniform(a, b - a), [[-1, 0], [3, 1e-5]]),
    "LogNormal": (sd.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), [[1, -9], [0.5, 4]]),
    "HalfNormal": (sd.HalfNormal, lambda s: stats.chi(1, 0, s), [[2, 1e-3]]),
    "HalfCauchy": (sd.HalfCauchy, lambda s: stats.halfcauchy(0, s), [[2, 1e-3]]),
    "Exponential": (sd.Exponential, lambda r: stats.expon(0, 1 / r), [[2, 1e-4]]),
    "Gamma": (
        sd.Gamma,
        lambda a, r: stats.gamma(a, 0, 1 / r),
        [[3, 0.1, 1, 2000], [2, 0.01, 1e-4, 5]],
    ),
    "InverseGamma": (sd.InverseGamma, lambda a, s: stats.invgamma(a, 0, s), [[3, 0.2], [2, 0.1]]),
    "Beta": (sd.Beta, stats.beta, [[2, 0.5, 0.1, 400], [3, 4, 30, 900]]),
    "TruncatedNormal": (
        sd.TruncatedNormal,
        truncnorm,
        [[1, 0, 0, 2, 1], [2, 1, 1, 0.5, 1], [-1, 40, -INF, -13, -INF], [4, INF, -9, -12, INF]],
    ),
}
DISCRETE = {
    "Poisson": (sd.Poisson, stats.poisson, [[3.5, 0.01, 900, 3e4]]),
    "Bernoulli": (sd.Bernoulli, stats.bernoulli, [[0.3, 0.999]]),
    "Bernoulli logits": (
        lambda x: sd.Bernoulli(logits=x),
        lambda x: stats.bernoulli(special.expit(x)),
        [[0.4, -6]],
    ),
    "Binomial": (sd.Binomial, stats.binom, [[7, 763], [0.3, 0.99]]),
    "Binomial logits": (
        lambda n, x: sd.Binomial(n, logits=x),
        lambda n, x: stats.binom(n, special.expit(x)),
        [[7, 763], [0.4, -6]],
    ),
    "NegativeBinomial": (sd.NegativeBinomial, stats.nbinom, [[2.5, 0.3], [0.4, 0.01]]),
    "NegativeBinomial mean": (
        lambda n, m: sd.NegativeBinomial(n, mean=m),
        lambda n, m: stats.nbinom(n, n / (n + m)),
        [[2.5, 50], [4, 300]],
    ),
}
ALL = CONTINUOUS | DISCRETE
# The other families draw through the quantile map, as Normal and Bernoulli do.
OWN_SAMPLER = [
    "Normal",
    "Bernoulli",
    "StudentT",
    "Gamma",
    "InverseGamma",
    "Beta",
    "Poisson",
    "Binomial",
    "NegativeBinomial",
]
Z = np.array([-8, -5.5, -2, -0.3, 0, 0.7, 3, 5.5, 8])[:, None]
VALUES = np.array([-INF, -50, -12.5, -1, 0, 1e-6, 0.3, 0.5, 1, 2, 2.5, 7, 8, 41, 760, INF])[:, None]


def row(name):
    ours, theirs, parameters = ALL[name]
    parameters = [np.array(values, float) for values in parameters]
    return ours(*parameters), theirs(*parameters)


def quantile(reference, z):
    return np.where(z > 0, reference.isf(special.ndtr(-z)), reference.ppf(special.ndtr(z)))


@cache
def round_trip(name):
    """Compiled once per family, for `z` of the shape of `Z`."""
    ours, _ = row(name)
    return jax.jit(lambda z: (x := ours.from_latent(z), ours.to_latent(x), ours.log_prob(x)))


@pytest.mark.parametrize("name", ALL)
def test_log_prob_inside_and_outside_the_support(name):
    ours, reference = row(name)
    ours.check()
    with np.errstate(all="ignore"):
        expected = (reference.logpmf if ours.discrete else reference.logpdf)(VALUES)
    expected[[0, -1]] = -INF
    found = jax.jit(ours.log_prob)(np.vstack([VALUES, [np.nan]]))
    assert_allclose(found[:-1], expected, rtol=1e-9, atol=1e-12)
    assert np.isnan(found[-1]).all()


@pytest.mark.parametrize("name", ALL)
def test_quantile_map_in_both_tails(name):
    ours, reference = row(name)
    x, _, log_prob = round_trip(name)(Z)
    assert np.isfinite(log_prob).all()
    if ours.discrete:  # by the definition, as SciPy's own search loses the upper tail
        assert x.dtype == np.int64
        p, q = special.ndtr(Z), special.ndtr(-Z)
        lower = (reference.cdf(x - 1) < p) & (p <= reference.cdf(x))
        upper = (reference.sf(x - 1) > q) & (q >= reference.sf(x))
        assert np.where(Z > 0, upper, lower).all()
    else:
        assert_allclose(x, quantile(reference, Z), rtol=1e-9)


@pytest.mark.parametrize("name", ALL)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.lists(st.integers(-400, 400), min_size=len(Z), max_size=len(Z), unique=True))
def test_quantile_map_increases_and_inverts(name, hundredths):
    z = np.sort(hundredths)[:, None] / 100
    x, back, _ = map(np.asarray, round_trip(name)(z))
    if name in DISCRETE:
        reference = row(name)[1]
        assert (np.diff(x, axis=0) >= 0).all()
        assert_allclose(special.ndtr(back), reference.cdf(x) - reference.pmf(x) / 2, atol=1e-9)
    else:
        assert (np.diff(x, axis=0) > 0).all()
        assert_allclose(back, np.broadcast_to(z, x.shape), atol=1e-7)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_gradients_in_z_and_parameters(name):
    make, theirs, parameters = CONTINUOUS[name]
    z = np.array([-4.0, 0.0, 1.0, 4.0])
    point = [z, *(np.full(4, float(values[0])) for values in parameters)]
    found = jax.jit(jax.grad(lambda p: make(*p[1:]).from_latent(p[0]).sum()))(point)
    for i, gradient in enumerate(found):
        above, below = (
            [x + step * (i == j) for j, x in enumerate(point)] for step in (1e-5, -1e-5)
        )
        rise = quantile(theirs(*above[1:]), above[0]) - quantile(theirs(*below[1:]), below[0])
        assert_allclose(gradient, rise / 2e-5, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", ALL)
def test_log_prob_has_finite_gradients_even_beside_masked_values(name):
    make, _, parameters = ALL[name]
    values = np.stack([row(name)[1].median(), np.full(len(parameters[0]), -1e3)])

    def total(values, parameters):
        log_prob = make(*parameters).log_prob(values)
        return log_prob.sum(where=log_prob > -INF)

    gradients = jax.jit(jax.grad(total, (0, 1)))(values, list(np.array(parameters, float)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("name", OWN_SAMPLER)
def test_samples_follow_the_distribution(name):
    ours, reference = row(name)
    x = np.asarray(jax.jit(ours.expand((4000, *ours.shape)).sample)(jax.random.key(0)))
    assert x.shape == (4000, *ours.shape)
    assert x.dtype == (np.int64 if ours.discrete else np.float64)
    u = reference.cdf(x)
    if ours.discrete:
        u -= np.random.default_rng(0).random(x.shape) * reference.pmf(x)
    assert stats.kstest(u, "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", ["Gamma", "Beta", "TruncatedNormal", "Poisson"])
def test_float32_outside_the_scope(name):
    ours, reference = row(name)
    z = np.array([[-2.0], [0.3], [2.0]])
    with jax.enable_x64(False):
        x, log_prob = jax.jit(lambda z: (x := ours.from_latent(z), ours.log_prob(x)))(z)
    assert log_prob.dtype == np.float32
    assert np.isfinite(log_prob).all()
    assert_allclose(x, quantile(reference, z), rtol=1e-3)


@pytest.mark.parametrize(
    ("ours", "low", "high"),
    [
        (sd.Gamma(0.01, rate=0.01), 0, INF),
        (sd.InverseGamma(0.01, 0.01), 0, INF),
        (sd.Beta([0.1, 1], [0.1, 0.01]), 0, 1),
        (sd.Uniform(1e9, 1e9 + 1), 1e9, 1e9 + 1),
    ],
    ids=str,
)
def test_extreme_priors_land_strictly_inside(ours, low, high):
    def evaluate(z):
        x = ours.from_latent(z)
        return x.sum(), (x, ours.log_prob(x))

    z = np.linspace(-8, 8, 33)[:, None]
    slope, (x, log_prob) = jax.jit(jax.grad(evaluate, has_aux=True))(z)
    assert ((low < x) & (x < high)).all()
    assert (np.diff(x, axis=0) >= 0).all()
    assert np.isfinite(log_prob).all()
    assert np.isfinite(slope).all()


def test_truncation_at_zero_keeps_relative_accuracy_and_gradients():
    def value(loc, scale):
        return sd.TruncatedNormal(loc, scale, low=0).from_latent(Z[:, 0])

    x, (_, by_scale) = jax.jit(lambda *p: (value(*p), jax.jacrev(value, (0, 1))(*p)))(0.0, 2.0)
    assert_allclose(x, quantile(stats.chi(1, 0, 2), Z[:, 0]), rtol=1e-9)
    assert_allclose(by_scale, x / 2, rtol=1e-8)


def test_a_discrete_child_does_not_block_gradients():
    gradient = jax.grad(lambda rate: rate * sd.Poisson(rate).from_latent(0.0))
    assert jax.jit(gradient)(3.5) == stats.poisson(3.5).median()


def test_degenerate_counts():
    z = np.array([[-8.0], [8.0]])
    for ours, expected in [
        (sd.Poisson([0]), [0]),
        (sd.Binomial([4, 4, 0], [0, 1, 0.5]), [0, 4, 0]),
    ]:
        x = jax.jit(ours.from_latent)(z)
        assert_array_equal(x, [expected] * 2)
        assert_allclose(jax.jit(ours.log_prob)(x), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("make", "slope"),
    [
        (sd.Poisson, -1),
        (partial(sd.Binomial, 3), -3),
        (lambda mean: sd.NegativeBinomial(3, mean=mean), -1),
    ],
)
def test_a_count_of_zero_has_a_gradient_where_its_mean_is_zero(make, slope):
    assert jax.jit(jax.grad(lambda x: make(x).log_prob(0)))(0.0) == pytest.approx(slope)
