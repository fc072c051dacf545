"""The examples of Gibbs sampling run as a user would run them, and give the known answers."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.deconvolution import exact_moments


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
        found = runpy.run_path(f"{Path(__file__).parents[2]}/examples/{name}.py")
        assert (tmp_path / f"{name}.png").exists()
        return found

    return run


def covered(draws, truth):
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return np.mean((low <= truth) & (truth <= high))


def test_hierarchical(run, capsys):
    example = run("hierarchical")
    posterior = example["posterior"]
    mean, sd = exact_moments("signal", example["A"], example["y"])
    draws = np.column_stack([posterior["d"], posterior["l"]])
    assert (np.abs(draws.mean(0) - mean) < 0.05 * sd).all()
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.05)
    assert posterior.ess()["d"] > 8000 and not posterior.problems
    printed = capsys.readouterr().out
    assert "p(d) p(l) p(x | d) p(y | x, l)" in printed and "Fourier" in printed
    hyperpriors = 2 * np.log(1e-4) - 1e-4 * (100 + 400)
    log_density = float(printed.split("log density:")[1].split()[0])
    assert log_density - hyperpriors == pytest.approx(-5957.06364, abs=1e-5)


@pytest.mark.slow
def test_deconvolution(run):
    example = run("deconvolution")
    posteriors, signal = example["posteriors"].values(), example["signal"]
    smooth, edges = (np.abs(p["x"].mean(0) - signal).mean() for p in posteriors)
    assert edges < smooth
    assert all(covered(p["x"], signal) > 0.85 and not p.problems for p in posteriors)


@pytest.mark.slow
def test_deblurring(run):
    example = run("deblurring")
    posterior, image = example["posterior"], example["image"]
    assert (posterior["precision"] ** -0.5).mean() == pytest.approx(0.02, rel=0.03)
    assert (example["mean"] - image).std() < 0.5 * (example["y"] - image).std()
    assert covered(posterior["x"], image) > 0.9
