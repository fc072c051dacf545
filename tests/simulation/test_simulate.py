"""Simulating and predicting, against exact distributions."""

import functools
import random
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sbi_core as sc
from sbi_core.simulation.forward import predict

SIMULATORS = {
    "python": sc.Simulator(lambda rng, a, b: a + b * rng.normal()),
    "python batched": sc.Simulator(lambda rng, a, b: rng.normal(a, b), batched=True),
    "jax": sc.Simulator(lambda key, a, b: a + b * jax.random.normal(key)),
    "jax batched": sc.Simulator(
        lambda key, a, b: a + b * jax.random.normal(key, a.shape), batched=True
    ),
    "distribution": lambda a, b: sc.Normal(a, b),
}
MODELS = {
    kind: sc.Model(a=sc.Uniform(1e9, 1e9 + 1), b=sc.Uniform(0.01, 0.02), y=node)
    for kind, node in SIMULATORS.items()
}
every_kind = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def is_normal(values):
    return stats.kstest(np.ravel(values), "norm").pvalue > 1e-3


def noise(data):
    return (data["y"] - data["a"]) / data["b"]


@every_kind
def test_noise_is_exact_and_independent_beside_a_large_offset(model):
    data = sc.simulate(0, model, 2600)
    assert data["y"].dtype == np.float64
    assert stats.kstest(data["a"] - 1e9, "uniform").pvalue > 1e-3
    errors = noise(data)
    assert is_normal(errors)
    lags = [np.corrcoef(errors[:-lag], errors[lag:])[0, 1] for lag in (1, 50, 500, 1000)]
    assert np.abs(lags).max() < 0.1


@every_kind
def test_two_parameters_and_two_runs_do_not_mix(model):
    data = sc.simulate(0, model, 2)
    assert data["y"].shape == (2,)
    assert np.abs(noise(data)).max() < 5


@every_kind
def test_no_global_state_changes(model):
    def state():
        numpy = np.random.get_state()  # noqa: NPY002
        return jax.config.values, np.geterr(), numpy[1].tolist(), numpy[2:], random.getstate()

    before = state()
    sc.simulate(0, model, 60)
    model.trace(0)
    assert state() == before
    assert jnp.ones(1).dtype == np.float32


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31 - 1), st.integers(1, 1100), st.sampled_from(["python", "jax"]))
def test_a_seed_decides_the_data_and_more_runs_extend_them(seed, n, kind):
    few = sc.simulate(seed, MODELS[kind], n)["y"]
    more = sc.simulate(jax.random.key(seed), MODELS[kind], n + 7)["y"]
    assert np.array_equal(few, more[:n])
    assert not np.array_equal(few, sc.simulate(seed + 1, MODELS[kind], n)["y"])


def test_dependent_priors_and_derived_nodes_around_chained_simulators():
    model = sc.Model(
        scale=sc.LogNormal(0, 0.5),
        t=lambda scale: sc.Normal(0, scale),
        twice=lambda t: 2 * t,
        first=sc.Simulator(lambda rng, twice: {"u": rng.normal(twice, 1, 4), "k": 3}),
        mean=lambda first: first["u"].mean() + first["k"],
        second=sc.Simulator(lambda key, mean: mean + jax.random.normal(key)),
        third=sc.Simulator(lambda rng, second, first: second + rng.normal(size=first["k"])),
        y=lambda third: sc.Normal(third, 2),
    )
    data = sc.simulate(0, model, 1500)
    assert list(data) == ["scale", "t", "twice", "u", "k", "mean", "second", "third", "y"]
    assert data["k"].dtype == int
    assert is_normal(data["t"] / data["scale"])
    assert is_normal(2 * (data["mean"] - 3 - 2 * data["t"]))
    assert is_normal(data["second"] - data["mean"])
    assert is_normal(data["third"] - data["second"][:, None])
    assert is_normal((data["y"] - data["third"]) / 2)
    assert model.shapes == {name: data[name].shape[1:] for name in data}


@pytest.mark.parametrize("kind", ["python", "jax batched"])
def test_bound_parameters_stay_and_observations_are_redrawn(kind):
    data = sc.simulate(0, MODELS[kind].given(b=3, y=0.0), 600)
    assert data["b"].dtype == float and (data["b"] == 3).all()
    assert is_normal(noise(data))
    assert is_normal(sc.simulate(0, MODELS[kind].given(a=0, b=1), 600)["y"])


def test_each_may_bind_observations_but_not_what_a_run_needs():
    model, rows = MODELS["python"], sc.each([1.0, 2.0])
    assert np.array_equal(
        sc.simulate(0, model.given(y=rows), 5)["y"], sc.simulate(0, model, 5)["y"]
    )
    with pytest.raises(sc.ObservationError, match="needs one value of 'b'"):
        sc.simulate(0, model.given(b=rows), 5)


def from_python(rng, t, x, n, settings, shift=1.0):
    return t * x[:n] * settings.gain + shift


def from_jax(key, t, x, n, settings, shift=1.0):
    return t * x[:n] * settings.gain + shift


class Instrument:
    def __call__(self, rng, t, x, n, settings, shift=1.0):
        return from_python(rng, t, x, n, settings, shift)


@pytest.mark.parametrize(
    ("function", "shift"),
    [(from_python, 1), (from_jax, 1), (Instrument(), 1), (functools.partial(from_jax, shift=5), 5)],
)
def test_inputs_of_every_kind(function, shift):
    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(function))
    data = sc.simulate(0, model.given(x=[1, 2, 3], n=2, settings=SimpleNamespace(gain=10)), 5)
    np.testing.assert_allclose(data["y"], data["t"][:, None] * [10, 20] + shift)


def test_a_jitted_simulator_runs_in_float64():
    model = sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(jax.jit(lambda key, t: 1e9 + t)))
    data = sc.simulate(0, model, 5)
    np.testing.assert_allclose(data["y"] - 1e9, data["t"], atol=1e-6)


def test_new_sizes_and_bound_values_compile_nothing(compilations):
    traces = []

    def simulator(key, t, c, x, gain, shape):
        traces.append(1)
        return gain * t * x + c * jax.random.normal(key, shape)

    def run(n, c, x, gain):
        return sc.simulate(0, model.given(c=c, x=x, gain=gain, y=x, shape=np.shape(x)), n)

    model = sc.Model(t=sc.Normal(0, 1), c=sc.Flat(), y=sc.Simulator(simulator))
    run(10, 1, np.ones(3), 2.0)
    first = len(compilations)
    data = run(1700, 0.0, np.arange(3.0), np.float64(3))
    assert len(traces) == 1 and len(compilations) == first > 0
    np.testing.assert_allclose(data["y"], 3 * data["t"][:, None] * np.arange(3))


def test_a_simulator_may_write_into_its_arguments_and_reuse_its_buffer():
    buffer = np.zeros(2)

    def careless(rng, t, c, start, nested, frame):
        t += 1
        c += 1
        start += 1
        nested["a"][0] += 1
        frame.iloc[0, 0] += 1
        buffer[:] = t + c + start + nested["a"][0] + frame.iloc[0, 0]
        return buffer

    zeros, frame = np.zeros(2), pd.DataFrame({"a": [0.0]})
    model = sc.Model(
        t=sc.Normal(0, 1, shape=2), c=sc.Normal(0, 1, shape=2), y=sc.Simulator(careless)
    )
    data = sc.simulate(
        0, model.given(c=zeros, start=zeros, nested={"a": [zeros]}, frame=frame), 120
    )
    np.testing.assert_allclose(data["y"], data["t"] + 5)
    assert not zeros.any() and not frame.to_numpy().any()


def test_a_large_input_is_read_only():
    model = sc.Model(y=sc.Simulator(lambda rng, field: field.fill(1)))
    with pytest.raises(sc.SimulationError, match="read-only"):
        sc.simulate(0, model.given(field=np.zeros(200_000)), 3)


def test_data_sets_join_only_if_they_match():
    one, other = (sc.simulate(seed, MODELS["python"], 3) for seed in (0, 1))
    assert (one + other)["y"].tolist() == [*one["y"], *other["y"]]
    with pytest.raises(sc.SbiError, match="different models"):
        one + sc.simulate(0, sc.Model(a=sc.Normal(0, 1)), 3)
    with pytest.raises(KeyError, match="no 'z'"):
        one["z"]


@pytest.mark.parametrize("rows", [4, 7])
def test_prediction_keeps_weights_and_redraws_what_belongs_to_a_row(rows):
    model = sc.Model(
        w=lambda x: sc.Normal(0, 1, shape=x.shape[1]),
        effect=lambda x: sc.Normal(0, 1, shape=len(x)),
        level=lambda x: sc.Normal(x.mean(), 1),
        line=lambda w, x: x @ w,
        y=lambda line, effect, level: sc.Normal(line + effect + level, 1),
    ).given(x=np.ones((4, 2)), y=np.zeros(4))
    rng, x = np.random.default_rng(0), np.arange(2.0 * rows).reshape(rows, 2)
    latents = {"w": rng.normal(size=(500, 2)), "effect": np.ones((500, 4)), "level": np.ones(500)}
    data = predict(rng, model, latents, {"x": x})
    np.testing.assert_allclose(data["line"], latents["w"] @ x.T, atol=1e-12)
    assert data["effect"].shape == (500, rows) and is_normal(data["effect"])
    assert is_normal(data["level"] - x.mean())
    assert is_normal(data["y"] - data["line"] - data["effect"] - data["level"][:, None])
    np.testing.assert_allclose(predict(rng, model, latents, {})["effect"], 1)


def test_prediction_through_a_simulator():
    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t, days: t * days))
    model, z = model.given(days=[1, 2], y=[0, 0]), {"t": np.array([1.0, 2.0])}
    data = predict(np.random.default_rng(0), model, z, {"days": [1, 2, 3]})
    assert data["y"].tolist() == [[1, 2, 3], [2, 4, 6]]
    with pytest.raises(sc.ObservationError, match="Did you mean 'days'"):
        predict(np.random.default_rng(0), model, z, {"day": [1]})
