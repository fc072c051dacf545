"""Rounds in a store: resuming, growing, and surviving a real kill."""

import signal
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sbi_core as sc
from sbi_core import sequential
from sbi_core.simulation.campaign import continued
from sbi_core.simulation.offline import Offline, Waiting

MODEL = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 0.3)))
BOUND = MODEL.given(y=1.0)


@dataclass
class Result:
    data: sc.Dataset
    z: np.ndarray = None
    space: object = None
    notes: tuple = ()
    rounds: tuple = ()


@pytest.fixture
def fits(monkeypatch):
    """Rounds with rejection sampling in place of a network, which fails at the fit `fails`."""
    state = SimpleNamespace(count=0, fails=None)

    def fit(rng, bound, data, estimator, observed, examples):
        state.count += 1
        if state.count == state.fails:
            raise sc.InferenceError("The loss is not finite.")
        return Result(data, space=examples.space)

    def sample(rng, fitted, *_, **__):
        near = np.abs(fitted.data["y"] - 1).argsort()[:20]
        return Result(fitted.data, fitted.data.z("t")[near] + rng.normal(0, 0.1, (20, 1)))

    monkeypatch.setattr(sequential, "fit_examples", fit)
    monkeypatch.setattr(sequential, "sample", sample)
    return state


def rounds(store=None, simulations=300, bound=BOUND):
    return sc.run_sequential(0, bound, rounds=3, simulations=simulations, store=store).data


@pytest.mark.parametrize("fails", [1, 2, 3])
def test_a_resume_repeats_one_fit_and_ends_like_an_unbroken_run(fits, tmp_path, fails):
    expected = rounds()
    fits.count, fits.fails = 0, fails
    with pytest.raises(sc.InferenceError):
        rounds(tmp_path)
    for data in (rounds(tmp_path), sc.Dataset.load(tmp_path)):
        np.testing.assert_equal((data.values, data.sources), (expected.values, expected.sources))
    assert fits.count == 4


def test_an_error_without_a_store_carries_the_runs(fits):
    fits.fails = 2
    with pytest.raises(sc.InferenceError, match="200 runs of the finished rounds") as caught:
        rounds()
    assert len(caught.value.data) == 200


def test_a_larger_budget_adds_rounds_and_a_plain_store_becomes_the_first(fits, tmp_path):
    first = sc.simulate(0, MODEL, 120, tmp_path)
    some, more = rounds(tmp_path), rounds(tmp_path, 600)
    assert [count for count, _ in more.sources] == [120, 80, 100, 100, 200]
    assert np.array_equal(more["y"][:300], some["y"])
    assert np.array_equal(more["y"][:120], first["y"])
    assert len(np.unique(more["y"] - more["t"])) == 600
    assert np.array_equal(rounds(tmp_path, 250)["t"], more["t"][:250])
    with pytest.raises(sc.SbiError, match="another observation"):
        rounds(tmp_path, 600, MODEL.given(y=2.0))
    with pytest.raises(sc.SbiError, match="holds the rounds of an inference"):
        sc.simulate(0, MODEL, 120, tmp_path)


def test_ask_and_tell_goes_round_by_round(fits, tmp_path):
    bound = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(Offline("t"))).given(y=1.0)
    for index in range(3):
        with pytest.raises(Waiting, match="100 runs") as caught:
            rounds(tmp_path, bound=bound)
        asked = pd.read_csv(caught.value.ask)
        asked.assign(y=2 * asked["t"]).to_parquet(caught.value.tell / f"{index}.parquet")
    data = rounds(tmp_path, bound=bound)
    np.testing.assert_allclose(data["y"], 2 * data["t"])
    assert (len(data), fits.count) == (300, 3)


sizes = st.lists(st.integers(1, 100), max_size=5)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(sizes, sizes.filter(bool))
def test_a_plan_does_not_depend_on_where_it_was_cut_short(stored, planned):
    plan = continued(stored, planned)
    assert sum(plan) == sum(planned) and min(plan) > 0 and continued([], planned) == planned
    for count in range(len(stored), len(plan) + 1):
        assert continued(plan[:count], planned) == plan


SCRIPT = """
import os, sys, time
import sbi_core as sc

def simulator(rng, t):
    with open("calls", "ab") as calls:
        calls.write(b".")
        count = calls.tell()
    if str(count) == os.environ["CALL"]:
        os.kill(int(os.environ["MAIN"]), int(os.environ["SIGNAL"]))
        time.sleep(600)
    time.sleep(0.01)
    return rng.normal(t, 0.3)

os.environ.update(MAIN=str(os.getpid()), CALL=sys.argv[1], SIGNAL=sys.argv[2])
model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(simulator))
sc.simulate(0, model, 700, "store", int(sys.argv[3]))
"""


def test_kills_and_ctrl_c_lose_little_and_change_nothing(tmp_path):
    def run(call, number, workers):
        command = [sys.executable, "-c", SCRIPT, str(call), str(int(number)), str(workers)]
        # The pipes close only when the workers, one of them asleep, have gone too.
        return subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120).returncode

    saved = [0]
    for call, number, workers in [(150, signal.SIGKILL, 1), (550, signal.SIGKILL, 2), (650, 2, 2)]:
        assert run(call, number, workers) == -number
        saved.append(len(sc.Dataset.load(tmp_path / "store")))
    assert saved == sorted(set(saved))
    assert run(0, 0, 2) == 0
    data = sc.Dataset.load(tmp_path / "store")
    np.testing.assert_equal(data.values, sc.simulate(0, MODEL, 700).values)
