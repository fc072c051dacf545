"""The examples run as a user would run them, and give the known answers."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.geometric import line_posterior

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path), *arguments])
        results = runpy.run_path(f"{EXAMPLES}/{name}.py")
        assert (tmp_path / f"{name}.png").exists()
        return results

    return run


def test_straight_line(run):
    results = run("straight_line")
    mean, sd, log_evidence = line_posterior(results["x"], results["d"])
    for title in ("MGVI", "geoVI"):
        posterior = results["posteriors"][title]
        summary = posterior.summary().loc[["a", "b"]]
        assert (abs(summary["mean"] - mean) < 0.1 * sd).all()
        np.testing.assert_allclose(summary["sd"], sd, rtol=0.1)
        assert abs(posterior.log_evidence - log_evidence) < 4 * posterior.log_evidence_error < 0.05
        assert not posterior.problems and not posterior.rhat()


def test_imaging_is_calibrated_and_unsure_where_the_detector_is_dead(run):
    results = run("imaging", "64")
    posterior, truth, dead = results["posterior"], results["truth"], results["dead"]
    mean, sd = posterior["log_sky"].mean(0), posterior["log_sky"].std(0)
    assert not posterior.problems
    assert np.std((mean - truth) / sd) == pytest.approx(1, abs=0.2)
    assert sd[dead].mean() > 1.3 * sd[~dead].mean()
    for name, true, prior_sd in (("slope", -3, 0.7), ("fluctuations", 0.6, 0.3)):
        assert abs(posterior[name].mean() - true) < 3 * posterior[name].std() < 3 * prior_sd
    assert posterior.details.iterations[-1].data_chi2["counts"] == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_simulation_agrees_with_mgvi(run):
    learned, analytic = (p.summary() for p in run("simulation_and_mgvi")["posteriors"].values())
    assert (abs(learned["mean"] - analytic["mean"]) < 0.2 * analytic["sd"]).all()
    np.testing.assert_allclose(learned["sd"], analytic["sd"], rtol=0.15)
