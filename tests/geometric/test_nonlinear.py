"""Posteriors that are not Gaussian, against quadrature, and models that must be refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import sbi_core as sc

# With a standard normal `t`, the energy is t²/2 + 2 exp(t) - 3t, and the metric 1 + 2 exp(t).
COUNTS = sc.Model(rate=sc.LogNormal(0, 1), y=lambda rate: sc.Poisson(2 * rate)).given(y=3)


def assert_matches(posterior, grids, log_density):
    """The means, sds and evidence are those of a log density on an even grid."""
    masses = np.exp(log_density)
    for name, grid in grids.items():
        mean = np.average(grid, weights=masses)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=masses))
        assert abs(posterior[name].mean() - mean) < 0.1 * sd
        assert posterior[name].std() == pytest.approx(sd, rel=0.1)
    cell = np.prod([np.diff(np.unique(grid))[0] for grid in grids.values()])
    assert posterior.log_evidence == pytest.approx(np.log(masses.sum() * cell), abs=0.05)
    assert not posterior.problems


@pytest.mark.parametrize("curved", [False, True])
def test_the_plain_methods_reach_their_own_fixed_points(curved):
    noise = special.ndtri((np.arange(2000) + 0.5) / 2000)
    steps = np.linspace(-8, 8, 4001)

    def points(centre):
        metric = 1 + 2 * np.exp(centre)
        straight = steps + (metric - 1) * (2 * np.expm1(steps / 2) if curved else steps)
        return centre + np.interp(np.sqrt(metric) * noise, straight, steps)

    t = points(optimize.brentq(lambda c: np.mean(points(c) + 2 * np.exp(points(c)) - 3), -1, 1))
    sampler = (sc.geovi if curved else sc.mgvi)(pairs=3000, tolerance=0.001, correct=False)
    posterior = sc.sample(0, COUNTS, sampler, 40_000)
    assert (posterior.z.mean(), posterior.z.std()) == pytest.approx((t.mean(), t.std()), abs=0.012)
    assert stats.skew(posterior.z) == pytest.approx(stats.skew(t), abs=0.05)
    assert posterior.log_evidence is None and posterior.pareto_k is None


def test_the_mode_is_that_of_the_latents_and_laplace_has_its_curvature():
    peak = optimize.brentq(lambda t: t + 2 * np.exp(t) - 3, -1, 1)
    np.testing.assert_allclose(sc.sample(0, COUNTS, sc.mode(), 2)["rate"], np.exp(peak))
    z = sc.sample(0, COUNTS, sc.laplace(correct=False), 40_000).z
    assert z.std() == pytest.approx((1 + 2 * np.exp(peak)) ** -0.5, rel=0.02)


def test_inferred_noise_and_several_families_at_once():
    y = np.array([0.3, 1.9, 1.1, -0.4, 0.8, 2.6])
    model = sc.Model(
        m=sc.Normal(0, 2),
        s=sc.LogNormal(0, 0.7),
        y=lambda m, s: sc.Normal(m, s, shape=6),
        t=lambda m, s: sc.StudentT(3, m, s),
        k=lambda m: sc.Binomial(5, logits=m),
    ).given(y=y, t=6.0, k=4)
    m, s = np.meshgrid(np.linspace(-5, 7, 241), np.linspace(0.05, 10, 200))
    log_density = stats.norm.logpdf(m, 0, 2) + stats.lognorm.logpdf(s, 0.7)
    log_density += stats.norm.logpdf(y[:, None, None], m, s).sum(0) + stats.t.logpdf(6, 3, m, s)
    log_density += stats.binom.logpmf(4, 5, special.expit(m))
    for sampler in (sc.mgvi(), sc.geovi()):
        assert_matches(sc.sample(0, model, sampler), {"m": m, "s": s}, log_density)


def test_impossible_steps_are_backed_off_and_impossible_draws_named():
    model = sc.Model(a=sc.Normal(0, 1), y=lambda a: sc.Poisson(1 + a)).given(y=1)
    a = np.linspace(-0.999, 6, 3500)
    corrected, plain = (sc.sample(0, model, sc.mgvi(correct=c)) for c in (True, False))
    assert_matches(corrected, {"a": a}, stats.norm.logpdf(a) + stats.poisson.logpmf(1, 1 + a))
    for line in (corrected.notes[-1], plain.problems[-1]):
        assert "impossible" in line and "'y'" in line and "'a'" in line
    with pytest.raises(sc.InferenceError, match=r"No starting point is possible.*'y'"):
        sc.sample(0, model.given(y=-1), sc.mgvi())


def test_bad_weights_and_a_second_mode_are_problems():
    model = sc.Model(t=sc.Normal(0.5, 1, shape=12), y=lambda t, k: sc.Normal(t + k * t**2, 0.3))
    posterior = sc.sample(0, model.given(k=1.0, y=np.full(12, -0.2)), sc.mgvi())
    assert "could not correct" in posterior.problems[0]
    assert posterior.log_evidence is None and posterior.details.weights.ess < 400
    folded = sc.Model(t=sc.Normal(0.5, 1), y=lambda t: sc.Normal(abs(t), 0.15)).given(y=0.8)
    posterior = sc.sample(0, folded, sc.mgvi())
    assert "another mode, near t=-0.77" in posterior.problems[0]
    assert posterior.log_evidence is None


def test_laplace_takes_a_factor_and_a_flat_prior():
    model = sc.Model(t=sc.Flat(), fit=lambda t: sc.Factor(3 * t - jnp.exp(t)))
    posterior = sc.sample(0, model, sc.laplace())
    assert posterior.details.centre == pytest.approx(np.log(3))
    assert posterior["t"].mean() == pytest.approx(special.digamma(3), abs=0.03)
    assert posterior.log_evidence is None


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"fit": lambda t: sc.Factor(-(t**2))}, "'fit' is a factor.*nuts"),
        ({"fit": sc.BlackBox(lambda t: 0.0)}, "'fit' is a BlackBox"),
        ({"y": lambda t: sc.Cauchy(t, 1)}, "'y' is a Cauchy.*Poisson"),
        ({"t": sc.Flat()}, "prior of 't'"),
        ({"t": sc.Poisson(2)}, "'t' is discrete"),
    ],
)
def test_a_model_without_a_metric_is_refused(nodes, message):
    model = sc.Model(**{"t": sc.Normal(0, 1), "y": lambda t: sc.Normal(t, 1)} | nodes)
    with pytest.raises(sc.ModelError, match=message):
        sc.sample(0, model.given(y=1.0), sc.geovi())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": [4, 0]}, "pairs must be"),
        ({"iterations": 0}, "iterations must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"point": "rat"}, "Did you mean 'rate'"),
        ({"point": ["rate"]}, r"Use mode\(\)"),
        ({"initial": 3}, "initial is a posterior"),
        ({"initial": {"rate": [1, 2]}}, "'rate' has shape"),
        ({"initial": {"rate": -1}}, "outside its prior's support"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sc.SbiError, match=message):
        sc.sample(0, COUNTS, sc.mgvi(**options))
