"""Worker processes give the same data as this one."""

import importlib
import os
import pickle
import random
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import sbi_core as sc
from sbi_core.simulation.streams import generators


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


def test_an_unpicklable_simulator_is_named_and_the_next_call_works():
    lock = threading.Lock()
    with pytest.raises(sc.SimulationError, match="'y' could not run on a worker"):
        sc.simulate(0, model_of(lambda rng, t: lock.locked()), 40, workers=2)
    assert sc.simulate(0, model_of(lambda rng, t: os.getppid()), 40, workers=2)["y"].tolist() == (
        40 * [os.getpid()]
    )


def test_workers_do_not_keep_a_module_that_was_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        (tmp_path / "edited_model.py").write_text(f"def run(rng, t): return {value}")
        module = importlib.reload(importlib.import_module("edited_model"))
        assert (sc.simulate(0, model_of(module.run), 8, workers=2)["y"] == value).all()


def test_a_rare_use_of_the_global_stream_is_seeded_like_any_other():
    def rare(rng, t):
        return np.random.rand() if 0.7 < t < 0.701 else 0.0  # noqa: NPY002

    def always(rng, t):
        return np.random.rand() * (0.7 < t < 0.701)  # noqa: NPY002

    seldom, expected = (sc.simulate(0, model_of(f), 4096)["y"] for f in (rare, always))
    assert not expected[:100].any() and expected.any()
    assert np.array_equal(seldom, expected)


def test_fast_generators_are_numpys():
    seeds = [0, 2**32, 2**128 - 1, *(random.Random(i).getrandbits(128) for i in range(50))]
    for seed, ours in zip(seeds, generators(seeds), strict=True):
        theirs = np.random.default_rng(seed)
        assert ours.bit_generator.state == theirs.bit_generator.state
        assert [ours.spawn(1)[0].random() for _ in "ab"] == [g.random() for g in theirs.spawn(2)]
    assert pickle.loads(pickle.dumps(ours)).random() == theirs.random()
