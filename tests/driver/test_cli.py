import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbi_core as sc
from sbi_core.cli import main
from sbi_core.driver.problem import load

INFLUENZA = Path(__file__).parents[2] / "examples" / "influenza"
COUNTED = """
import influenza

runs = []

def outbreak(rng, beta, gamma):
    runs.append(beta)
    return influenza.outbreak(rng, beta, gamma, 0.2)

nodes = {name: influenza.model.graph.vertices[name].node for name in ("beta", "gamma", "R0")}
model = sc.Model(**nodes, in_bed=sc.Simulator(outbreak))
"""
RUN = ["run", "problem.py", "--observed", "data.csv", "--out", "results"]


def model_with(body):
    return f"def f(rng, t):\n    {body}\nmodel = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(f))"


def test_help_imports_nothing_heavy():
    code = "import sbi_core.cli; sbi_core.cli.main(['run', '--help'])"
    command = [sys.executable, "-X", "importtime", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--simulations" in result.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "jax", "matplotlib", "pandas"}


def test_the_influenza_example_runs_within_its_budget(problem, capsys):
    shutil.copy(INFLUENZA / "problem.py", "influenza.py")
    shutil.copy(INFLUENZA / "in_bed.csv", "data.csv")
    problem(COUNTED)
    options = "--simulations 400 --check 90 --method npe --rounds 1 --draws 500"
    assert main([*RUN, *options.split()]) == 0

    printed = capsys.readouterr().out
    assert "Ignored 'day'" in printed
    assert "310 for the fit, 90 for the checks" in printed
    assert len(sys.modules["problem"].runs) == 400
    draws = pd.read_csv("results/draws.csv")
    assert list(draws) == ["beta", "gamma", "R0"]
    assert len(draws) == 500
    np.testing.assert_allclose(draws.R0, draws.beta / draws.gamma, rtol=1e-12)
    assert 1.3 < draws.beta.median() < 2.8
    summary = pd.read_csv("results/summary.csv", index_col="name")
    np.testing.assert_allclose(summary["mean"], draws.mean(), rtol=1e-12)
    for name in ("pairs.png", "losses.png"):
        assert Path("results", name).read_bytes().startswith(b"\x89PNG")
    assert 'id="calibration"' in Path("results/report.html").read_text(encoding="utf-8")


def test_the_draws_outlive_an_interrupted_check(problem, capsys, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    problem("model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t, 1))")
    Path("data.csv").write_text("y\n2\n")
    monkeypatch.setattr(sc, "check", interrupt)
    assert main([*RUN, "--draws", "2000"]) == 130
    printed = capsys.readouterr()
    assert printed.err.startswith("sbi-core: Interrupted.")
    assert "Wrote draws.csv, summary.csv, evidence.csv, posterior.sbi to results." in printed.out
    assert pd.read_csv("results/draws.csv").t.mean() == pytest.approx(1, abs=0.1)


def test_a_simulator_that_uses_a_neighbour_runs_on_workers(problem):
    Path("neighbour.py").write_text("def noisy(rng, t):\n    return rng.normal(t)\n")
    source = "import neighbour\n" + model_with("return neighbour.noisy(rng, t)")
    model = load(problem(source, "my problem.v2.py"))
    here, there = (sc.simulate(0, model, 40, workers=workers)["y"] for workers in (1, 2))
    assert np.isfinite(here).all()
    np.testing.assert_array_equal(here, there)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("x = 1", [], "problem.py defines no `model`"),
        ("model = 1", [], "is a int, not an sc.Model"),
        ("model = lost", [], "problem.py, line 2: NameError: name 'lost' is not defined"),
        ("model = (", [], "SyntaxError"),
        ("raise SystemExit(0)", [], "problem.py, line 2: SystemExit"),
        (model_with("return t"), ["--observed", "lost.csv"], "lost.csv: No such file"),
        (model_with("return t"), ["--simulations", "50", "--check", "40"], "leaves 10 for the fit"),
        (model_with("return t"), ["--sampler", "mgvi"], "needs a known likelihood"),
        (model_with("return [t, t, t]"), [], "'y' has shape (2,)"),
        (model_with("raise SystemExit"), ["--out", "data.csv/x"], "cannot serve as a folder"),
    ],
)
def test_a_users_mistake_is_one_line(problem, capsys, source, options, message):
    problem(source)
    Path("data.csv").write_text("y\n1\n2\n")
    assert main([*RUN, *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "option",
    ["--workers=0", "--seed=-1", "--draws=many", "--method=abc", "--timeout=0", "--runs=."],
)
def test_a_bad_option_is_named(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main([*RUN, option])
    assert f"argument {option.split('=')[0]}" in capsys.readouterr().err
