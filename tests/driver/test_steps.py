"""One step at a time, over one folder."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbi_core as sc
from sbi_core.driver.status import outcomes
from sbi_core.report.page import render
from sbi_core.simulation.store.reading import Reader

OFFLINE = "model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(sc.Offline('t', 'x')))"


def mean():
    return pd.read_csv("out/draws.csv").t.mean()


def results(t):
    y = np.random.default_rng(0).normal(np.c_[t, t])
    return pd.DataFrame({"t": t, "y[0]": y[:, 0], "y[1]": y[:, 1]})


def test_the_steps_give_what_run_gives(counted, command, new_runs, snapshot):
    counted()
    assert "no problem file yet" in command("fit", status=1)
    assert "holds no runs" in command("fit problem.py", status=1)
    assert "holds no fit" in command("sample problem.py --observed data.csv", status=1)
    assert "holds no posterior" in command("check", status=1)
    assert not Path("out").exists()

    command("simulate problem.py --simulations 200 --seed 3")
    assert command("status").endswith("Next: sbi-core fit --out out\n")
    command("fit --method npe")
    assert "has no data" in command("sample", status=1)
    command("sample --observed data.csv --draws 500")
    assert mean() == pytest.approx(1, abs=0.3)
    assert new_runs() == 200
    verdict = command("check --simulations 90").splitlines()[0]
    assert new_runs() == 90
    assert f"report.html: {verdict}" in command("status")

    before = snapshot("out")
    assert "another seed" in command("simulate --seed 4", status=1)
    counted(noise="2")
    for step in ("simulate", "fit", "sample", "check"):
        assert "other code" in command(step, status=1)
    assert snapshot("out") == before

    counted()
    options = "--simulations 290 --seed 3 --method npe --rounds 1 --draws 500 --check 90"
    for runs in (90, 0):  # Not even the checks are made twice.
        assert verdict in command(f"run problem.py --observed data.csv {options}")
        assert new_runs() == runs
        assert Path("out/draws.csv").read_bytes() == before[Path("out/draws.csv")]
        assert f"report.html: {verdict}" in command("status")


def test_a_table_of_ones_own_serves_any_observation_at_its_inputs(problem, command):
    problem(OFFLINE)
    Path("data.csv").write_text("x,y\n5,1\n6,2\n")
    t = np.random.default_rng(1).normal(size=200)
    results(np.abs(t)).to_csv("half.csv")
    assert "--any-design" in command(
        "fit problem.py --observed data.csv --table half.csv", status=1
    )
    assert "use nle" in command("fit problem.py --table half.csv --any-design --method npe", 1)
    results(t)[:100].to_csv("a.csv", sep=";", decimal=",")
    results(t)[100:].to_parquet("b.parquet")
    options = "--observed data.csv --table a.csv --table b.parquet --method npe"
    assert "200 simulations" in command(f"fit problem.py {options}")

    Path("data.csv").write_text("x,y\n5,-1\n6,-2\n")
    command("sample --draws 500")
    assert mean() == pytest.approx(-1, abs=0.3)
    Path("data.csv").write_text("x,y\n5,-1\n7,-2\n")
    assert "another value of 'x'" in command("sample", status=1)


def test_ask_and_tell_through_two_rounds(problem, command):
    problem(OFFLINE)
    Path("data.csv").write_text("x,y\n5,1\n6,2\n")
    run = "run problem.py --observed data.csv --method npe --rounds 2 --simulations 200 --draws 500"
    for number in range(2):
        message = command(run, status=3).splitlines()[-1]
        assert "Waiting for 100 runs" in message and "give the same command again" in message
        assert "waiting for the runs in out/runs/ask/y.csv" in command("status")
        asked = pd.read_csv("out/runs/ask/y.csv")
        results(asked.t).assign(run=asked.run).to_csv(f"out/runs/tell/y/{number}.csv")
    assert "Undecided" in command(run)
    assert mean() == pytest.approx(1, abs=0.3)


def test_a_known_likelihood_needs_no_runs_and_shows_its_evidence(problem, command):
    problem("model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t, 1))")
    Path("data.csv").write_text("y\n2\n")
    printed = command("sample problem.py --observed data.csv --sampler importance")
    exact, found = stats.norm(0, 2**0.5).logpdf(2), pd.read_csv("out/evidence.csv").iloc[0]
    assert abs(found.log_evidence - exact) < 4 * found.log_evidence_error < 0.1
    page = render(sc.Report((), 0, None, sc.load("out/posterior.sbi"), None, None), {}, {})
    for text in (printed, command("status"), page):
        assert f"Log evidence {found.log_evidence:.3f} ± " in text
    assert not list(Path("out").glob("runs*"))


def test_status_counts_faults_and_timeouts_without_jax(counted, command):
    counted(first="1 / int(t > -1); time.sleep(60 * (t > 1.87))")
    command("simulate problem.py --simulations 32 --timeout 1 --retries 0")
    (expected,) = Reader("out/runs").status()
    assert outcomes(Path("out/runs")).sum(1).tolist() == list(expected[1:4])
    assert expected.raised and expected.missing

    code = "import sbi_core.cli; sbi_core.cli.main(['status', 'out'])"
    line = [sys.executable, "-X", "importtime", "-c", code]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert f"{expected.raised} raised an exception, 1 gave no result" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "pyarrow" in imported and "jax" not in imported


def test_a_dask_scheduler_gives_the_same_runs(counted, command, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    counted(first="assert os.getpid() != int(open('driver').read())")
    Path("driver").write_text(str(os.getpid()))
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        command(f"simulate problem.py --simulations 20 --scheduler {cluster.scheduler_address}")
    Path("driver").write_text("0")
    command("simulate --simulations 20 --runs runs-here")
    assert not sc.load("out/runs").failed.any()
    np.testing.assert_equal(sc.load("out/runs").values, sc.load("out/runs-here").values)

    monkeypatch.setattr(distributed, "Client", Mock(side_effect=OSError("Timed out")))
    assert "No Dask scheduler answers at gone" in command("simulate --scheduler gone", status=1)
