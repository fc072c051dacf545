"""Hangs and crashes are retried, and never learned as failures of their parameters."""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sbi_core as sc
from sbi_core.diagnostics.failures import missing_results
from sbi_core.estimators.fitted import prepare
from sbi_core.simulation.executors import Workers
from sbi_core.simulation.forward import run_at
from sbi_core.simulation.worker import Killed


def model_of(function, **nodes):
    return sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(function), **nodes)


def test_a_hang_and_a_crash_cost_only_their_own_runs(tmp_path):
    def fragile(rng, t):
        if t > 31 / 32 and not (tmp_path / "mended").exists():
            time.sleep(60)
        if t < 1 / 32 and not (tmp_path / "mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return rng.normal(t)

    model, store = model_of(fragile, twice=lambda y: 2 * y), tmp_path / "store"
    data = sc.simulate(0, model, 32, store, Workers(2, timeout=1, retries=0))
    assert (len(data), data.failed.sum(), data.exceptions) == (30, 0, {})
    crash, hang = sorted(data.missing, key=lambda run: run.values["t"])
    assert "signal 9" in crash.failure.cause and crash.values["t"] < 1 / 32
    assert "timeout of 1 s" in hang.failure.cause and "in fragile" in hang.failure.traceback
    assert [run.failure for run in sc.Dataset.load(store).missing] == [
        run.failure for run in data.missing
    ]

    (tmp_path / "mended").touch()
    mended = sc.simulate(0, model, 32, store)
    assert not mended.missing and not sc.Dataset.load(store).missing
    np.testing.assert_equal(mended.values, sc.simulate(0, model, 32).values)


def test_a_passing_crash_inside_a_large_chunk_changes_nothing(tmp_path):
    def once(rng, t):
        if 0.5 < t < 0.501 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return rng.normal(t)

    data = sc.simulate(0, model_of(once), 2048, workers=Workers(1))
    assert (tmp_path / "crashed").exists() and not data.missing
    np.testing.assert_equal(data.values, sc.simulate(0, model_of(once), 2048).values)


def test_a_model_that_is_always_lost_stops_early():
    def starved(rng, t):
        raise MemoryError("no room")

    with pytest.raises(sc.SimulationError, match=r"first 10 runs. At t=.*'y' was lost: Memory"):
        sc.simulate(0, model_of(starved), 10_000, workers=Workers(1))


def test_missing_runs_stay_out_of_a_fit_and_are_judged_by_where_the_posterior_is():
    def slow_above(rng, t):
        if t > 0.75:
            raise Killed
        return rng.normal(t, 0.1)

    model = model_of(slow_above)
    data = sc.simulate(0, model, 1024)
    _, examples = prepare(model, data)
    assert len(examples.z) == 768 and examples.succeeded.all() and len(data.missing) == 256

    fitted, z = SimpleNamespace(data=data, space=examples.space), examples.z
    assert missing_results(fitted, z[np.abs(data["t"] - 0.3) < 0.1]).status == "note"
    # A posterior that has piled up against the gap, without entering it.
    assert missing_results(fitted, z[data["t"] > 0.7]).status == "failed"

    aligned = run_at(np.random.default_rng(0), model, examples.space, np.array([[0.0], [3], [0]]))
    assert aligned.failed.tolist() == [False, True, False]


@pytest.mark.parametrize("options", [{"pool": 0}, {"pool": "4"}, {"timeout": 0}, {"retries": -1}])
def test_workers_are_checked(options):
    with pytest.raises(sc.SbiError, match=r"must be an int|positive number"):
        Workers(**options)


def test_a_program_gets_exact_arguments_files_and_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.sh").write_text('test -e out && exit 9; pwd > where; echo "$@" $(cat in) > out')
    folders = []

    def read(folder):
        folders.append(folder)
        *numbers, label, seed = (folder / "out").read_text().split()
        assert label == "{$HOME;}"
        return {"echo": np.array(numbers, float), "seed": int(seed)}

    program = sc.Program(["sh", "model.sh", "{t}", "{days}"], read, {"in": "{{$HOME;}} {seed}"})
    data = sc.simulate(0, model_of(program).given(days=[1, 2]), 8)
    assert np.array_equal(data["echo"], [[t, 1, 2] for t in data["t"]])
    assert len(set(data["seed"])) == len(set(folders)) == 8
    assert not any(folder.exists() for folder in folders)


def test_a_programs_status_is_an_exception_and_a_signal_is_a_missing_result():
    script = "case $0 in 0.[01]*) echo diverged >&2; exit 3;; 0.9*) kill -9 $$;; *) echo $0;; esac"
    data = sc.simulate(0, model_of(sc.Program(["sh", "-c", script, "{t:.9f}"])), 16, workers=2)
    assert np.array_equal(data.failed, data["t"] < 0.2) and data["t"].max() < 0.9
    assert {f.cause for _, f in data.exceptions.values()} == {
        "RuntimeError: sh exited with status 3. diverged"
    }
    assert len(data) + len(data.missing) == 16 and "signal 9" in data.missing[0].failure.cause
    np.testing.assert_allclose(data["y"][~data.failed], data["t"][~data.failed], atol=1e-9)


def test_a_timeout_ends_the_program_and_removes_its_folder(tmp_path):
    import psutil

    program = sc.Program(["sh", "-c", 'echo $$ "$PWD" > "$0"; exec sleep 60', tmp_path / "note"])
    with pytest.raises(sc.SimulationError, match=r"timeout of 0\.5 s"):
        sc.simulate(0, model_of(program), 1, workers=Workers(timeout=0.5, retries=0))
    pid, folder = (tmp_path / "note").read_text().split()
    assert not Path(folder).exists()
    for _ in range(100):
        if not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie":
            return
        time.sleep(0.05)
    pytest.fail("The program outlived its timeout.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(f"{sys.executable} model.py", "list of arguments"), (["./absent"], "not found")],
)
def test_a_program_is_checked_when_it_is_made(arguments, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.Program(arguments)
