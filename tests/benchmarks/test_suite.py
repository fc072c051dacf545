"""The commands, with a stand-in for the runners and for the reference data."""

import numpy as np
import pytest

from benchmarks import methods, records, reference, scoring
from benchmarks.__main__ import main
from benchmarks.process import RunFailed, RunStopped


@pytest.fixture
def launches(monkeypatch):
    """Records (task, action, number of observations) of each launch. Those on `sir` fail."""
    calls = []

    def launch(toolkit, action, cache, task, observations, **_):
        calls.append((task, action, len(observations)))
        if task == "sir":
            raise RunFailed("out of memory")
        if task == "lotka_volterra":
            raise RunStopped("too slow")
        posteriors = [{"seconds": {"fit": 2.0, "sample": 0.5}, "ess": None} for _ in observations]
        report = {"wall": 3.0, "peak_mb": 400.0, "versions": {"jax": "1"}, "posteriors": posteriors}
        return report, np.zeros((len(observations), 10, 2))

    monkeypatch.setattr(methods, "launch", launch)
    monkeypatch.setattr(reference, "observation", lambda *_: np.zeros(2))
    monkeypatch.setattr(reference, "draws", lambda *_: np.zeros((10, 2)))
    monkeypatch.setattr(records, "cores", lambda: 1)
    monkeypatch.setattr(scoring, "c2st", lambda expected, draws, folds: 0.5 + folds / 100)
    return calls


@pytest.fixture
def run(tmp_path, launches):
    return lambda line: main([*line.split(), "--results", str(tmp_path)])


def test_a_rerun_does_only_what_is_missing(run, launches, tmp_path):
    run("accuracy --tasks slcp --methods npe infer --observations 1 2")
    assert launches == [("slcp", "amortised", 2), ("slcp", "sequential", 2)]
    launches.clear()
    run("accuracy --tasks slcp --methods npe infer --observations 1 2 3")
    assert launches == [("slcp", "amortised", 1), ("slcp", "sequential", 1)]
    assert len(records.read(tmp_path / "scores.jsonl")) == 6


def test_a_failed_run_is_reported_and_spares_the_others(run, tmp_path):
    with pytest.raises(SystemExit, match="1 failed"):
        run("accuracy --tasks sir slcp --observations 1")
    assert [row["task"] for row in records.read(tmp_path / "accuracy.jsonl")] == ["slcp"]


def test_a_stopped_run_is_tabled_and_repeated_only_with_more_time(run, launches, tmp_path):
    for seconds in (5, 5, 9):
        run(f"accuracy --tasks lotka_volterra --timeout {seconds}")
    run("tables")
    assert len(launches) == 2
    assert "| lotka_volterra | 9 |" in (tmp_path / "tables.md").read_text()


def test_scoring_is_repeated_only_for_more_folds(run, tmp_path):
    run("accuracy --tasks slcp --observations 1 --folds 0")
    for folds in (1, 1, 5, 2):
        run(f"score --folds {folds}")
    assert [row["folds"] for row in records.read(tmp_path / "scores.jsonl")] == [1, 5]


def test_tables_compare_on_the_same_observations_and_give_no_mean_over_gaps(run, tmp_path):
    published = tmp_path / "published.csv"
    published.write_text(
        "task,simulations,algorithm,observation,c2st\n"
        "slcp,10000,NPE,1,0.9\nslcp,10000,SNLE,1,0.7\nslcp,10000,SNLE,2,0.5\n"
        "two_moons,10000,NPE,1,0.6\n"
    )
    run("accuracy --tasks slcp two_moons --observations 1 --folds 1")
    run("accuracy --tasks slcp --methods npe --observations 1")
    run(f"tables --published {published}")
    page = (tmp_path / "tables.md").read_text()
    assert "| task | infer | npe | best published | best published, one round |" in page
    assert "| slcp | 0.550 | 0.550 | 0.700 | 0.900 |" in page
    assert "| mean | 0.550 |  | 0.650 | 0.750 |" in page
    assert (tmp_path / "accuracy.png").exists()
