"""Worker processes give the same data as this one."""

import os
import random
import threading

import jax.numpy as jnp
import loky
import numpy as np
import pytest

import sbi_core as sc


@pytest.fixture(autouse=True, scope="module")
def stop_workers():
    yield
    loky.get_reusable_executor().shutdown()


def model_of(function, **nodes):
    return sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(function), **nodes)


def test_the_data_do_not_depend_on_the_workers_and_no_stream_is_shared():
    # Like a frozen SciPy distribution, these two hold a global generator.
    uniform, gauss = np.random.uniform, random.gauss

    def every_source(rng, t):
        if t > 0.9:
            raise ValueError("too large")
        child = rng.spawn(1)[0]
        return [rng.random(), child.random(), np.random.rand(), uniform(), gauss()]  # noqa: NPY002

    batched = sc.Simulator(lambda rng, t: rng.random(len(t)), batched=True)
    model = model_of(every_source, z=batched)
    one, *others = (sc.simulate(0, model, 2200, workers=workers) for workers in (1, 4, 2))
    for other in others:
        np.testing.assert_equal(other.values, one.values)
        assert other.exceptions.keys() == one.exceptions.keys()
    noise = np.column_stack([one["y"], one["z"]])[~one.failed]
    assert len(np.unique(noise)) == noise.size
    pairs = np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T)
    assert np.abs(pairs - np.eye(12)).max() < 0.1


def test_a_python_simulator_that_calls_jax_is_in_float64_everywhere():
    model = model_of(lambda rng, t: 1e9 + jnp.asarray(t))
    data = sc.simulate(0, model, 10, workers=2)
    np.testing.assert_allclose(data["y"] - 1e9, data["t"], atol=1e-6)


def test_a_simulator_and_its_inputs_are_pickled_once():
    pickled = []

    class Large:
        def __reduce__(self):
            pickled.append(1)
            return float, (2,)

        def __float__(self):
            return 2.0

    model = model_of(lambda rng, t, gain: t * float(gain)).given(gain=Large())
    data = sc.simulate(0, model, 500, workers=2)
    assert np.array_equal(data["y"], 2 * data["t"])
    assert len(pickled) == 1


def test_a_generator_of_its_own_is_independent_here_and_refused_on_workers():
    own = np.random.default_rng(0)
    assert len(set(sc.simulate(0, model_of(lambda rng, t: own.random()), 40)["y"])) == 40
    with pytest.raises(sc.SimulationError, match=r"'y' gave two results.*'rng'"):
        sc.simulate(0, model_of(lambda rng, t: own.random() < t), 40, workers=2)


def test_a_crash_or_an_unpicklable_simulator_is_named_and_the_next_call_works():
    here, lock = os.getpid(), threading.Lock()
    for function in (
        lambda rng, t: t if os.getpid() == here else os._exit(1),
        lambda rng, t: lock.locked(),
    ):
        with pytest.raises(sc.SimulationError, match="'y' could not run on a worker"):
            sc.simulate(0, model_of(function), 40, workers=2)
    assert here not in sc.simulate(0, model_of(lambda rng, t: os.getpid()), 40, workers=2)["y"][1:]
