"""Running again into a folder: no stored run is lost, repeated, or used for another model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbi_core as sc

RUN = "run problem.py --observed data.csv --method npe --check 0 --draws 500"


def test_rounds_resume_grow_and_follow_the_observation(counted, command, new_runs, snapshot):
    run = f"{RUN} --rounds 2 --simulations"
    now = "os.path.exists('stop') and os.path.getsize('marks') == 130"
    counted(first=f"if {now}: raise KeyboardInterrupt")
    Path("stop").touch()
    assert "kept in out. To resume, give the same command" in command(f"{run} 200", status=130)
    assert "round 2, near the posterior: 30 of 100 runs" in command("status")
    Path("stop").unlink()
    assert "Going on from the 130 runs" in command(f"{run} 200")
    assert new_runs() == 200
    command(f"{run} 250")
    assert new_runs() == 50

    kept, draws = snapshot("out/runs"), Path("out/draws.csv").read_bytes()
    Path("other.csv").write_text("y\n-1\n-2\n")
    assert "first 100 runs, from the prior, are copied" in command(
        f"{run} 200 --observed other.csv"
    )
    assert new_runs() == 100
    assert snapshot("out/runs") == kept
    assert pd.read_csv("out/draws.csv").t.mean() == pytest.approx(-1, abs=0.3)

    command(f"{run} 250")
    assert new_runs() == 0
    assert (
        Path("out/draws.csv").read_bytes() == draws == Path("out/earlier-2/draws.csv").read_bytes()
    )
    assert "holds the rounds of an inference" in command("simulate", status=1)
    assert "another observation" in command("fit --observed other.csv", status=1)


def test_another_seed_or_model_gets_a_store_of_its_own(counted, command, new_runs, snapshot):
    run = f"{RUN} --rounds 1 --simulations 200"
    counted()
    command("simulate problem.py --simulations 150")
    command(run)
    assert new_runs() == 200
    assert sc.load("out/runs").proposal is None
    kept = snapshot("out/runs")

    assert "another seed, and is left as it is. New runs go to" in command(f"{run} --seed 1")
    assert new_runs() == 200
    counted(noise="2 - 1.0")
    before = snapshot("out")
    assert "add --edited" in command(f"{run} --runs runs", status=1)
    assert snapshot("out") == before
    assert "add: --runs runs --edited" in command(run)
    assert new_runs() == 200
    assert snapshot("out/runs") == kept

    command(f"{run} --runs runs --edited --sampler importance")
    assert new_runs() == 0
    assert "runs (in use): 200 of 200" in command("status")
    posterior = sc.load("out/posterior.sbi")
    assert posterior.raw.method.startswith("importance")
    saved = pd.read_csv("out/draws.csv", engine="pyarrow")
    np.testing.assert_array_equal(posterior["t"], saved.t)


def test_a_model_that_no_store_can_take_still_runs(problem, command):
    problem(
        "import numpy as np\nown = np.random.default_rng(0)\n"
        "model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: own.normal(t, 1, 2)))"
    )
    Path("data.csv").write_text("y\n1\n2\n")
    assert "cannot be resumed" in command(f"{RUN} --rounds 1 --simulations 200")
    assert len(sc.load("out/fit.sbi").data) == 200
