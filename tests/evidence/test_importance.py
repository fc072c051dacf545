"""Importance sampling against exact evidence and moments."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbi_core as sc
from benchmarks import integrals

NORMAL = sc.Model(t=sc.Normal(0, 2), y=lambda t, noise: sc.Normal(t, noise))
BOUND = NORMAL.given(y=1.0, noise=0.5)
MEAN, SD, LOG_EVIDENCE = 16 / 17, (4 / 17) ** 0.5, stats.norm.logpdf(1, 0, 4.25**0.5)
PROPOSAL = sc.Model(t=lambda loc, scale: sc.Normal(loc, scale))
TOP_HAT = sc.Model(
    t=sc.Uniform(0, 1), fit=lambda t, width: sc.Factor(jnp.log(abs(t - 0.3) < width / 2))
)


def cube(name, size):
    likelihood = integrals.LIKELIHOODS[name]
    return sc.Model(t=sc.Uniform(-0.5, 0.5, shape=size), fit=lambda t: sc.Factor(likelihood(t)))


def assert_exact(posterior):
    assert abs(posterior.log_evidence - LOG_EVIDENCE) < 3 * posterior.log_evidence_error < 0.06
    assert posterior["t"].mean() == pytest.approx(MEAN, abs=0.06 * SD)
    assert posterior["t"].std() == pytest.approx(SD, rel=0.04)
    assert posterior.problems == []


@pytest.mark.parametrize(
    "proposal",
    [None, BOUND, PROPOSAL.given(loc=0.5, scale=1.0), sc.Model(t=sc.StudentT(3, 1, 0.5))],
    ids=["adapted", "prior", "normal", "another family"],
)
def test_every_kind_of_proposal_gives_the_exact_answer(proposal):
    posterior = sc.sample(0, BOUND, sc.importance(proposal))
    assert_exact(posterior)
    values, weights = posterior.weighted
    assert weights @ values["t"] == pytest.approx(MEAN, abs=0.06 * SD)
    assert posterior.ess()["t"] == posterior.weights.ess == posterior.summary().loc["t", "ess"]
    assert posterior.rhat() == {} and posterior.details.evaluations == 10_000


def test_a_posterior_of_another_model_is_corrected():
    other = sc.Model(t=sc.Uniform(-5, 5), y=lambda t: sc.Normal(t, 0.4)).given(y=0.8)
    assert_exact(sc.sample(1, BOUND, sc.importance(sc.sample(0, other, sc.importance()))))


def test_a_neural_posterior_is_made_exact():
    model = sc.Model(t=sc.Normal(0, 2), y=sc.Simulator(lambda rng, t: rng.normal(t, 0.7)))
    fitted = sc.fit(1, model, sc.simulate(0, model, 500), sc.npe(members=1, steps=100))
    learned = sc.sample(2, fitted.given(y=1.0))
    exact = sc.sample(3, BOUND, sc.importance(learned))
    assert learned["t"].std() > 1.15 * SD and "neural posterior" in exact.notes[0]
    assert_exact(exact)


def test_the_evidence_of_a_curved_valley_within_ten_thousand_evaluations():
    model, exact = cube("banana", 2), integrals.log_evidence("banana", 2)
    assert exact == pytest.approx(-6.46292, abs=1e-5)
    for seed in range(5):
        posterior = sc.sample(seed, model, sc.importance())
        assert posterior.details.evaluations <= 10_000 and posterior.problems == []
        assert abs(posterior.log_evidence - exact) < 3 * posterior.log_evidence_error < 0.1


@pytest.mark.parametrize("name", ["correlated", "two_modes", "heavy_tails"])
def test_the_evidence_in_ten_dimensions(name):
    posterior = sc.sample(0, cube(name, 10), sc.importance())
    error = posterior.log_evidence - integrals.log_evidence(name, 10)
    assert abs(error) < 3 * posterior.log_evidence_error < 0.1 and posterior.problems == []


def test_a_tiny_support_gets_more_draws_or_an_error():
    model = TOP_HAT.given(width=1e-4)
    posterior = sc.sample(0, model, sc.importance(), 400)
    assert posterior.log_evidence == pytest.approx(np.log(1e-4), abs=0.1)
    assert posterior.problems == [] and np.abs(posterior["t"] - 0.3).max() < 5e-5
    with pytest.raises(sc.InferenceError, match="None of 400 draws had support"):
        sc.sample(0, model, sc.importance(model), 400)
    with pytest.raises(sc.InferenceError, match="most_evaluations"):
        sc.sample(0, TOP_HAT.given(width=0.0), sc.importance(most_evaluations=10_000), 400)


def test_a_perfect_proposal_and_tiny_weights():
    model = TOP_HAT.given(width=2.0)
    perfect = sc.sample(0, model, sc.importance(model), 400)
    assert (perfect.log_evidence, perfect.log_evidence_error) == pytest.approx((0, 0), abs=1e-7)
    assert perfect.problems == [] and perfect.ess()["t"] == pytest.approx(400)
    tiny = sc.Model(t=sc.Normal(0, 1), fit=lambda t: sc.Factor(-1500 - t**2 / 2))
    log_evidence = sc.sample(0, tiny, sc.importance()).log_evidence
    assert log_evidence == pytest.approx(-1500 - np.log(2) / 2, abs=0.02)


@pytest.mark.parametrize("share", [0.1, 0.4, 0.6, 0.8])
def test_a_narrow_proposal_is_covered_or_flagged(share):
    sampler = sc.importance(PROPOSAL.given(loc=MEAN, scale=share * SD))
    runs = [sc.sample(seed, BOUND, sampler, 2000) for seed in range(10)]
    covered = [abs(run.log_evidence - LOG_EVIDENCE) < 2 * run.log_evidence_error for run in runs]
    flagged = ["Pareto k" in " ".join(run.problems) for run in runs]
    assert np.logical_or(covered, flagged).sum() >= 9


def test_a_proposal_that_misses_part_of_the_prior_is_a_problem():
    posterior = sc.sample(0, BOUND, sc.importance(sc.Model(t=sc.Uniform(1, 3))), 2000)
    assert "cannot reach" in posterior.problems[0]


def test_a_flat_prior_has_draws_but_no_evidence():
    flat = sc.Model(t=sc.Flat(), y=lambda t: sc.Normal(t, 0.5)).given(y=1.0)
    posterior = sc.sample(0, flat, sc.importance(PROPOSAL.given(loc=0.5, scale=1.0)))
    assert posterior.log_evidence is None and posterior["t"].mean() == pytest.approx(1, abs=0.03)
    with pytest.raises(sc.SbiError, match=r"second posterior.* has no evidence"):
        sc.bayes_factor(sc.sample(0, BOUND, sc.importance()), posterior)


def test_a_bayes_factor():
    models = (NORMAL.given(y=1.0, noise=noise) for noise in (1.0, 9.0))
    sharp, vague = (sc.sample(seed, model, sc.importance()) for seed, model in enumerate(models))
    factor = sc.bayes_factor(sharp, vague)
    exact = stats.norm.logpdf(1, 0, 5**0.5) - stats.norm.logpdf(1, 0, 85**0.5)
    assert abs(factor.log - exact) < 3 * factor.error < 0.05 and "first model" in repr(factor)
    with pytest.raises(sc.ObservationError, match="same data"):
        sc.bayes_factor(sharp, sc.sample(0, BOUND.given(y=2.0), sc.importance()))


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ("prior", "pass the model itself"),
        (sc.Model(u=sc.Normal(0, 1)), "'t' is not a parameter"),
        (sc.Model(t=sc.Normal(0, 1, shape=2)), "have shapes"),
        (sc.Model(t=sc.Bernoulli(0.5)), "discrete in both"),
    ],
)
def test_an_unfit_proposal_is_refused(proposal, message):
    with pytest.raises(sc.SbiError, match=message):
        sc.sample(0, BOUND, sc.importance(proposal))
