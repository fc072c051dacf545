"""What happens at the edges: refusals, failed runs, units and recovery."""

import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import sbi_core as sc
from tests.cases import CASES

QUICK = sc.nle(steps=200)
SHIFT = sc.Model(t=sc.Uniform(-2, 2), y=sc.Simulator(lambda rng, t: rng.normal(t, 0.3, 2)))


@functools.cache
def shift_fit():
    return sc.fit(1, SHIFT, sc.simulate(0, SHIFT, 2000), sc.npe(steps=200))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, np.nan], r"'y\[1\]' is NaN"),
        ([np.inf, 0], r"'y\[0\]' is infinite"),
        ([0, 0, 0], r"'y' has shape \(3,\), but the simulator returns \(2,\)"),
    ],
)
def test_a_bad_observation_is_refused_at_once(y, message):
    with pytest.raises(sc.ObservationError, match=message):
        shift_fit().given(y=y)


def test_misspelt_and_missing_outputs_are_named():
    with pytest.raises(sc.ObservationError, match="Did you mean 'y'"):
        shift_fit().given(yy=[0, 0])
    with pytest.raises(sc.ObservationError, match="'y' has no value"):
        sc.sample(0, shift_fit())


def test_a_far_observation_is_refused_unless_asked_for():
    bound = shift_fit().given(y=[1, 50])
    with pytest.raises(sc.OutOfRangeError, match=r"observed 'y\[1\]' lies far beyond"):
        sc.sample(0, bound)
    assert "'y[1]' is not typical" in sc.sample(0, bound, extrapolate=True).problems[0]


def test_outputs_that_are_possible_only_one_by_one_are_caught():
    with pytest.raises(sc.OutOfRangeError, match="'y"):
        sc.sample(0, shift_fit().given(y=[-2, 2]))


@pytest.mark.slow
def test_infer_reaches_what_it_can_before_it_refuses():
    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 0.3)))
    posterior = sc.infer(0, model.given(y=9.0), simulations=4000)
    assert abs(posterior["t"].mean() - 9 / 1.09) < 0.1
    with pytest.raises(sc.OutOfRangeError):
        sc.sample(0, posterior.rounds[0].fitted)
    with pytest.raises(sc.OutOfRangeError, match="far beyond all 1,000 simulations"):
        sc.infer(0, SHIFT.given(y=[50, 50]), simulations=1000)


def test_a_loss_that_is_not_finite_never_gives_a_network():
    with pytest.raises(sc.InferenceError, match="loss was not finite"):
        sc.fit(0, SHIFT, shift_fit().data, sc.npe(sc.maf(1, (8,)), optimizer=optax.sgd(1e30)))


def test_data_from_another_model_are_refused():
    simulator = sc.Simulator(lambda rng, t, gain=1.0: rng.normal(gain * t, 0.3, 2))
    with pytest.raises(sc.ModelError, match="another prior for 't'"):
        sc.fit(0, sc.Model(t=sc.Uniform(-1, 1), y=simulator), shift_fit().data)
    with pytest.raises(sc.ModelError, match="another value of 'gain'"):
        sc.fit(0, sc.Model(t=sc.Uniform(-2, 2), y=simulator).given(gain=2.0), shift_fit().data)


def test_failed_runs_are_located_and_exceptions_are_a_problem():
    def fragile(rng, t, u):
        if t < 0.05:
            raise ArithmeticError("too stiff")
        return np.nan if t > 0.8 else rng.normal(t + u)

    model = sc.Model(u=sc.Normal(0, 1), t=sc.Uniform(0, 1), y=sc.Simulator(fragile)).given(y=0.5)
    posterior = sc.sample(0, sc.fit(0, model, sc.simulate(0, model, 3000), sc.npe(steps=400)))
    assert any("runs failed, most often" in n and "'t' between 0.8" in n for n in posterior.notes)
    assert len(posterior.problems) == 1 and "ArithmeticError: too stiff" in posterior.problems[0]
    assert np.mean(posterior["t"] > 0.82) < 0.02


@pytest.mark.parametrize("estimator", [QUICK, sc.npe(steps=200)], ids=repr)
def test_a_change_of_units_changes_nothing(estimator):
    def draws(unit, offset):
        def simulator(rng, t):
            rate = np.exp((t - offset) / unit)
            return np.array([rng.poisson(rate), rate * rng.lognormal()]) * unit + offset

        model = sc.Model(t=sc.Uniform(offset, offset + 4 * unit), y=sc.Simulator(simulator))
        bound = model.given(y=np.array([7, 5.0]) * unit + offset)
        fitted = sc.fit(1, bound, sc.simulate(0, bound, 2000), estimator)
        return (sc.sample(2, fitted)["t"] - offset) / unit

    levels = [0.05, 0.5, 0.95]
    plain = np.quantile(draws(1.0, 0.0), levels)
    np.testing.assert_allclose(np.quantile(draws(1e-6, 300.0), levels), plain, atol=0.03)


def test_the_log_density_integrates_to_one_in_the_users_units():
    posterior, t = sc.sample(0, shift_fit().given(y=[1.8, 2])), np.linspace(-2.5, 2.5, 20_001)
    density = np.exp(posterior.log_prob(t=t))
    assert np.trapezoid(density, t) == pytest.approx(1, abs=0.01)
    assert not density[np.abs(t) > 2].any()


def _only_positive(space, z):
    return -1e3 * jax.nn.relu(-z[0]) - 1e3 * (z[0] < 0)


def test_rounds_recover_from_an_overconfident_first_fit():
    def misled_once(rng, examples):
        surrogate = sc.nle(steps=1000)(rng, examples)
        if len(examples.z) > 2000:
            return surrogate

        def target(x):
            honest = surrogate.target(x)
            return dataclasses.replace(honest, terms=(*honest.terms, Partial(_only_positive)))

        return surrogate._replace(target=target)

    bound = CASES["two modes in one dimension"].model.given(y=1.0)
    posterior = sc.run_sequential(0, bound, misled_once, rounds=3, simulations=6000)
    assert (posterior.rounds[0].posterior["t"] > 0).all()
    assert np.mean(posterior["t"] > 0) == pytest.approx(0.5, abs=0.05)


def test_counts_work_with_a_network_that_has_only_a_density():
    model = sc.Model(t=sc.Gamma(4, rate=1), y=sc.Simulator(lambda rng, t: rng.poisson(t))).given(
        y=6
    )
    estimator = sc.nle(sc.spline_flow(1, (32,)), steps=500)
    t = sc.sample(2, sc.fit(1, model, sc.simulate(0, model, 10_000), estimator), draws=4000)["t"]
    assert t.mean() == pytest.approx(5, abs=0.2) and t.std() == pytest.approx(10**0.5 / 2, rel=0.1)


def test_dict_outputs_dependent_priors_and_derived_nodes_go_through():
    model = sc.Model(
        centre=sc.Normal(0, 1),
        t=lambda centre: sc.Normal(centre, 1),
        double=lambda t: 2 * t,
        run=sc.Simulator(lambda rng, t: {"a": rng.normal(t, 1), "b": rng.normal(t, 1, 2)}),
    )
    fitted = sc.fit(1, model, sc.simulate(0, model, 5000), QUICK)
    posterior = sc.sample(2, fitted.given(a=1.0, b=[2.0, 0.5]))
    assert fitted.observed == ("a", "b") and list(posterior) == ["centre", "t", "double"]
    np.testing.assert_allclose(posterior.summary()["mean"], [0.5, 1, 2], atol=0.1)


def test_an_array_that_the_user_has_run_in_float32_still_works():
    weights = np.array([1.0, 2.0, 3.0])

    def simulator(key, t):
        return t * weights + jax.random.normal(key, (3,))

    compiled = jax.jit(simulator)
    y = compiled(jax.random.key(0), 0.5)
    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(simulator)).given(y=y)
    data = sc.simulate(0, model, 1000)
    np.testing.assert_allclose((data["y"] - data["t"][:, None] * weights).std(0), 1, atol=0.1)
    assert compiled(jax.random.key(0), np.float32(0.5)).dtype == np.float32


def test_infer_fits_once_for_separate_observations():
    low, high = sc.infer(0, SHIFT.given(y=sc.each([[-1, -1], [1, 1]])), simulations=1000)
    assert low.fitted.surrogate is high.fitted.surrogate
    np.testing.assert_allclose([low["t"].mean(), high["t"].mean()], [-1, 1], atol=0.06)


@pytest.mark.slow
def test_a_simulator_without_noise_is_inverted():
    def exact(rng, a, b):
        return [a * b, np.exp(-a) + b, np.sin(a + b), a**2]

    model = sc.Model(a=sc.Uniform(0, 2), b=sc.Uniform(0, 2), y=sc.Simulator(exact))
    posterior = sc.infer(0, model.given(y=exact(None, 0.7, 1.3)), simulations=4000)
    np.testing.assert_allclose(posterior.summary()["50%"], [0.7, 1.3], atol=0.02)
