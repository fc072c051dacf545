"""Other libraries' distributions keep their densities when they become ours."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as npd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from tensorflow_probability.substrates.jax import distributions as tfd

import sbi_core.distributions as sd
from sbi_core.errors import ModelError

KEY = jax.random.key(0)
V = np.array([0.25, 0.75])
COV = np.array([[2.0, 0.5], [0.5, 1.0]])
TRIL = np.linalg.cholesky(COV)

# (a function that builds theirs, the same distribution written by hand)
BY_FAMILY = [
    (lambda: distrax.Independent(distrax.Uniform(V, 2.0), 1), sd.Uniform(V, 2)),
    (lambda: distrax.Beta(2.0, 3.0), sd.Beta(2, 3)),
    (lambda: distrax.Gamma(2.0, 3.0), sd.Gamma(2, rate=3)),
    (lambda: distrax.Bernoulli(logits=0.5), sd.Bernoulli(logits=0.5)),
    (lambda: distrax.Categorical(probs=V), sd.Categorical(logits=np.log(V))),
    (lambda: distrax.MultivariateNormalDiag(V, V), sd.Normal(V, V)),
    (lambda: distrax.MultivariateNormalTri(V, TRIL), sd.MultivariateNormal(V, COV)),
    (lambda: distrax.MultivariateNormalFullCovariance(V, COV), sd.MultivariateNormal(V, COV)),
    (lambda: tfd.Sample(tfd.HalfNormal(2.0), 3), sd.HalfNormal(2, shape=3)),
    (lambda: tfd.Independent(tfd.LogNormal(V, 2.0), 1), sd.LogNormal(V, 2)),
    (lambda: tfd.Beta(2.0, 3.0), sd.Beta(2, 3)),
    (lambda: tfd.Gamma(2.0, log_rate=0.0), sd.Gamma(2, rate=1)),
    (lambda: tfd.InverseGamma(2.0, 3.0), sd.InverseGamma(2, 3)),
    (lambda: tfd.HalfCauchy(0.0, 3.0), sd.HalfCauchy(3)),
    (lambda: tfd.TruncatedNormal(0.0, 1.0, 2.0, 3.0), sd.TruncatedNormal(0, 1, 2, 3)),
    (lambda: tfd.Poisson(2.0), sd.Poisson(2)),
    (lambda: tfd.Binomial(4.0, probs=0.25), sd.Binomial(4, 0.25)),
    (lambda: tfd.NegativeBinomial(4.0, probs=0.75), sd.NegativeBinomial(4, mean=12)),
    (lambda: tfd.MultivariateNormalDiag(V, V), sd.Normal(V, V)),
    (lambda: tfd.MultivariateNormalTriL(V, TRIL), sd.MultivariateNormal(V, COV)),
    (lambda: npd.StudentT(3, 1, 2).expand([4]).to_event(1), sd.StudentT(3, 1, 2, shape=4)),
    (lambda: npd.InverseGamma(2.0, 3.0), sd.InverseGamma(2, 3)),
    (lambda: npd.TruncatedNormal(0.0, 1.0, low=2.0), sd.TruncatedNormal(0, 1, low=2)),
    (lambda: npd.NegativeBinomial2(12.0, 4.0), sd.NegativeBinomial(4, mean=12)),
    (lambda: npd.Binomial(4, logits=0.5), sd.Binomial(4, logits=0.5)),
    (lambda: npd.Dirichlet(V), sd.Dirichlet(V)),
    (lambda: npd.MultivariateNormal(V, COV), sd.MultivariateNormal(V, scale_tril=TRIL)),
    (lambda: npd.ImproperUniform(npd.constraints.positive, (), (2,)), sd.Flat(0, shape=2)),
    (lambda: stats.multivariate_normal(V, COV), sd.MultivariateNormal(V, COV)),
    (lambda: stats.dirichlet(V), sd.Dirichlet(V)),
    (lambda: stats.gamma(a=2, scale=4), sd.Gamma(2, rate=0.25)),
    (lambda: stats.t(3, 1, scale=2), sd.StudentT(3, 1, 2)),
    (lambda: stats.expon(scale=4), sd.Exponential(0.25)),
    (lambda: stats.chi2(3), sd.Gamma(1.5, rate=0.5)),
    (lambda: stats.invgamma(2, scale=3), sd.InverseGamma(2, 3)),
    (lambda: stats.nbinom(2, 0.25), sd.NegativeBinomial(2, 0.25)),
]


@pytest.mark.parametrize(("build", "expected"), BY_FAMILY, ids=[str(row[1]) for row in BY_FAMILY])
def test_conversion_by_family(build, expected):
    ours = sd.as_distribution(build())
    assert (type(ours), ours.shape) == (type(expected), expected.shape)
    for name, value in vars(expected).items():
        if isinstance(value, np.ndarray):
            assert_allclose(getattr(ours, name), value, rtol=1e-6)


@pytest.mark.parametrize(
    "frozen",
    [
        stats.beta(2, 3, loc=-1, scale=4),
        stats.lognorm(0.5, loc=-1, scale=2),
        stats.loguniform(0.1, 10),
        stats.truncnorm(-1, np.inf, loc=1, scale=2),
        stats.randint(-1, 5),
        stats.geom(0.3),
        stats.weibull_min([1.5, 3], scale=2),
        stats.triang(0.3, -1, 4),
        stats.hypergeom(20, 7, 12),
    ],
    ids=lambda frozen: frozen.dist.name,
)
def test_scipy_densities_and_quantiles(frozen):
    ours = sd.as_distribution(frozen)
    ours.check()
    values, z = np.array([[-2, -0.5, 0.25, 1, 4, 20]]).T, np.array([[-5, -0.4, 0.3, 4]]).T

    def run(value, z):
        x = ours.from_latent(z)
        return ours.log_prob(value), x, ours.to_latent(x)

    log_prob, x, back = jax.jit(run)(values, z)
    expected = (frozen.logpmf if ours.discrete else frozen.logpdf)(values)
    assert_allclose(log_prob, expected, rtol=1e-10)
    assert_allclose(x, frozen.ppf(special.ndtr(z)), rtol=1e-10)
    half_step = frozen.pmf(x) / 2 if ours.discrete else 0
    assert_allclose(special.ndtr(back), frozen.cdf(x) - half_step, rtol=1e-9)


def test_scipy_on_the_host_under_vmap_and_grad():
    def run(z, scale):
        ours = sd.as_distribution(stats.weibull_min(1.5, scale=scale))
        x, slopes = jax.value_and_grad(ours.from_latent)(z)
        return x, slopes, jax.grad(ours.log_prob)(x)

    z = np.array([-3.0, 0.0, 2.0])
    x, slope, density_slope = jax.jit(jax.vmap(run, (0, None)))(z, 2.0)
    assert_allclose(slope, stats.norm.pdf(z) / stats.weibull_min(1.5, scale=2).pdf(x), rtol=1e-10)
    assert_allclose(density_slope, (0.5 - 1.5 * (x / 2) ** 1.5) / x, rtol=1e-7)


@pytest.mark.parametrize("normal", [distrax.Normal, tfd.Normal, npd.Normal, stats.norm])
def test_traced_parameters(normal):
    slope = jax.grad(lambda loc: sd.as_distribution(normal(loc, 2.0)).log_prob(3.0))
    assert jax.jit(slope)(1.0) == pytest.approx(0.5)


def mixture(library):
    return library.MixtureSameFamily(library.Categorical(probs=V), library.Gamma(V + 1, V))


@pytest.mark.parametrize(
    ("build", "outside"),
    [
        (lambda: distrax.Gumbel(V, 2.0), np.inf),
        (lambda: distrax.Transformed(distrax.Normal(V, 1.0), distrax.Sigmoid()), 2),
        (lambda: mixture(distrax), -1),
        (lambda: tfd.Weibull(V + 1, 2.0), -1),
        (lambda: tfd.Sample(tfd.Exponential(V), 3), -1),
        (lambda: npd.Pareto(V, 3.0), 0.1),
    ],
)
def test_other_families_get_a_mask_and_a_bijection(build, outside):
    theirs = build()
    ours = sd.as_distribution(theirs)
    assert not ours.standard

    @jax.jit
    def run(z):
        x, slope = ours.from_latent(z), jax.grad(lambda z: ours.from_latent(z).sum())(z)
        expected = theirs.log_prob(x).sum() + jnp.log(slope).sum()
        return ours.to_latent(x), ours.latent_log_prob(z), expected, ours.log_prob(outside)

    z = np.random.default_rng(0).normal(size=ours.latent_shape)
    back, latent, expected, masked = run(z)
    assert_allclose(back, z)
    assert_allclose(latent, expected)
    assert np.isneginf(masked).all()


def test_a_float32_family_expands_to_independent_draws():
    ours = sd.as_distribution(tfd.Gumbel(np.float32([[0], [100]]), 1.0)).expand((3, 2, 500))
    x, log_prob = jax.jit(lambda key: (x := ours.sample(key), ours.log_prob(x)))(KEY)
    centred = np.asarray(x) - [[0], [100]]
    assert stats.kstest(centred.ravel(), stats.gumbel_r.cdf).pvalue > 1e-3
    assert_allclose(log_prob, stats.gumbel_r.logpdf(centred), rtol=1e-5)


@pytest.mark.parametrize("lkj", [npd.LKJCholesky, tfd.CholeskyLKJ])
def test_a_matrix_family_has_a_smaller_latent_and_a_mask(lkj):
    ours = sd.as_distribution(lkj(3, np.float64(2)))
    log_prob = jax.jit(ours.log_prob)(np.stack([np.eye(3), 2 * np.eye(3)]))
    assert np.isfinite(log_prob[0]) and log_prob[1] == -np.inf
    assert (ours.shape, ours.event_ndim, ours.latent_shape) == ((3, 3), 2, (3,))


@pytest.mark.parametrize("geometric", [tfd.Geometric, npd.Geometric])
def test_other_discrete_families_can_be_observed_but_not_inferred(geometric):
    ours = sd.as_distribution(geometric(probs=0.25))
    assert ours.discrete
    assert_allclose(
        np.exp(jax.jit(ours.log_prob)(np.array([-1, 0, 0.5, 1]))), [0, 0.25, 0, 0.1875], rtol=1e-6
    )
    with pytest.raises(ModelError, match=r"Geometric.*not a parameter"):
        ours.from_latent(0.0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stats.wishart(3, COV), "scipy.stats.wishart"),
        (lambda: stats.weibull_min(-1), r"weibull_min\(-1\)"),
        (lambda: stats.beta(2, 3, scale=-1), "scale = -1"),
        (lambda: distrax.Uniform(1.0, 0.0), "low < high"),
        (lambda: distrax.Joint({"a": distrax.Normal(0.0, 1.0)}), "from_pair"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ModelError, match=message):
        sd.as_distribution(build()).check()


@pytest.mark.parametrize("obj", [V, 1.0, None, distrax.Sigmoid(), distrax.Normal, stats.norm, len])
def test_anything_else_is_not_a_distribution(obj):
    assert sd.as_distribution(obj) is None


@pytest.mark.parametrize(
    "joint",
    [
        dict,
        tfd.JointDistributionNamed,
        tfd.JointDistributionNamedAutoBatched,
        lambda nodes: tfd.JointDistributionNamed(nodes, batch_ndims=0),
    ],
)
def test_joint_nodes(joint):
    nodes = {"a": tfd.Normal(0.0, 1.0), "b": lambda a: tfd.Normal(a, 1.0)}
    assert sd.joint_nodes(joint(nodes)) == nodes


def test_joint_nodes_need_names():
    normal = distrax.Normal(0.0, 1.0)
    assert sd.joint_nodes(distrax.Joint({"a": normal})) == {"a": normal}
    for prior in (normal, distrax.Joint([normal])):
        with pytest.raises(ModelError, match="must name its variables"):
            sd.joint_nodes(prior)
