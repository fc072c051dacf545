"""The examples run as a user would run them, and give the known answers."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.workflow import exact_moments
from sbi_core.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


def test_neural_likelihood(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    mean, sd = exact_moments()
    for title, posterior in runpy.run_path(f"{EXAMPLES}/neural_likelihood.py")[
        "posteriors"
    ].items():
        summary = posterior.summary()
        assert (np.abs(summary["mean"] - mean) < 0.1 * sd).all(), title
        np.testing.assert_allclose(summary["sd"], sd, rtol=0.1, err_msg=title)
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_influenza_is_covered_by_its_posterior_predictive(tmp_path):
    problem, observed = EXAMPLES / "influenza/problem.py", EXAMPLES / "influenza/in_bed.csv"
    options = ["--observed", observed, "--simulations", 10_000, "--out", tmp_path]
    assert not main(list(map(str, ["run", problem, *options])))
    outbreak, rng = runpy.run_path(problem)["outbreak"], np.random.default_rng(0)
    draws = pd.read_csv(tmp_path / "draws.csv").sample(2000, random_state=0)
    runs = [outbreak(rng, row.beta, row.gamma, row.noise) for row in draws.itertuples()]
    low, high = np.quantile(runs, [0.025, 0.975], axis=0)
    in_bed = pd.read_csv(observed)["in_bed"]
    assert ((low <= in_bed) & (in_bed <= high)).all()
