"""Our runner end to end, in its own process, on small problems that need no reference data."""

import numpy as np
import pytest

from benchmarks import workflow
from benchmarks.methods import METHODS
from benchmarks.metrics import moment_errors
from benchmarks.process import launch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["infer", "npe"])
def test_a_method_recovers_the_conjugate_posterior(method, tmp_path):
    action = "amortised" if METHODS[method].amortised else "sequential"
    x = np.full(10, 0.3)
    inputs = {"observations": x[None], "draws": 2_000, "cases": 20}
    report, (draws,) = METHODS[method].launch(
        action, "gaussian_linear", 2_000, 0, tmp_path, **inputs
    )
    assert ("coverage" in report) == METHODS[method].amortised
    errors = moment_errors(draws, x / 2, 0.05**0.5)
    assert np.abs([*errors.values()]).max() < 0.5


def test_the_workflow_returns_its_chains(tmp_path):
    sizes = {"simulations": 500, "chains": 2, "draws": 100, "warmup": 100}
    inputs = {"seed": 0, "network": "maf", "observation": workflow.OBSERVATION, **sizes}
    report, (chains,) = launch("ours", "workflow", tmp_path, **inputs)
    assert chains.shape == (2, 100, 3)
    assert sum(report["seconds"].values()) < report["wall"]
