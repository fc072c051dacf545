"""The example runs as a user would run it, and gives the known answers."""

import runpy
import sys
from pathlib import Path

import pytest

from benchmarks import integrals


@pytest.mark.slow
def test_the_evidence_example(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples/evidence.py"))
    assert found["EXACT"] == pytest.approx(integrals.log_evidence("banana", 2), abs=1e-5)
    prior, normal, adapted = found["posteriors"].values()
    assert prior.weights.ess < 30 < normal.weights.ess < 200 < adapted.weights.ess
    assert prior.problems and normal.problems and not adapted.problems
    assert abs(adapted.log_evidence - found["EXACT"]) < 3 * adapted.log_evidence_error < 0.15
    for posterior in found["by_dimension"].values():
        assert abs(posterior.log_evidence) < 3 * posterior.log_evidence_error < 0.15
    assert (tmp_path / "evidence.png").exists()
