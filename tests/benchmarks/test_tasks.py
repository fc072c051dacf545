from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from benchmarks import reference, tasks, verification
from benchmarks.dynamics import infected_share, log_populations
from benchmarks.tasks import TASKS
from benchmarks.workflow import exact_moments

SHAPES = {
    "gaussian_linear": (10, 10),
    "gaussian_linear_uniform": (10, 10),
    "gaussian_mixture": (2, 2),
    "two_moons": (2, 2),
    "slcp": (5, 8),
    "slcp_distractors": (5, 100),
    "bernoulli_glm": (10, 10),
    "bernoulli_glm_raw": (10, 100),
    "sir": (2, 10),
    "lotka_volterra": (4, 20),
}


def solution(slope, start, times):
    return solve_ivp(slope, times[[0, -1]], start, "DOP853", times, rtol=1e-10, atol=1e-30).y.T


@pytest.mark.parametrize("name", TASKS)
def test_task_has_the_published_shapes(name):
    parameters, outputs = SHAPES[name]
    assert TASKS[name].prior[0].shape == (parameters,)
    with jax.enable_x64(True):
        x = jax.eval_shape(TASKS[name].simulator, jax.random.key(0), np.ones(parameters))
    assert (x.shape, x.dtype) == ((outputs,), np.float64)


def test_fixed_steps_are_accurate_three_prior_sds_out():
    contact, recovery = theta = np.exp(np.log([0.4, 0.125]) + np.array([1.5, -0.6]))
    expected = solution(
        lambda _, y: y * [-contact * y[1], contact * y[0] - recovery],
        [1 - 1e-6, 1e-6],
        17.0 * np.arange(10),
    )
    with jax.enable_x64(True):
        np.testing.assert_allclose(infected_share(theta), expected[:, 1], rtol=2e-3)

    a, b, c, d = theta = np.exp([1.375, -3, -0.125, -3])
    start = np.array([30.0, 1.0])
    expected = solution(lambda _, y: y * [a - b * y[1], d * y[0] - c], start, 2.1 * np.arange(10))
    with jax.enable_x64(True):
        found = log_populations(theta, start, 2.1, 10)
    np.testing.assert_allclose(found, np.log(expected), atol=2e-3)


def test_verification_passes_the_true_task_and_fails_wrong_ones(monkeypatch):
    name, task, x = "gaussian_linear", TASKS["gaussian_linear"], np.full(10, 0.8)
    exact = np.random.default_rng(0).normal(x / 2, 0.05**0.5, (4_000, 10))
    assert verification.passes(verification.findings(name, x, exact))

    def noisier(key, theta):
        return theta + 1.2 * tasks.gaussian_linear(key, 0 * theta)

    wider = (np.zeros(10), 0.12 * np.eye(10))
    for wrong in (replace(task, simulator=noisier), replace(task, prior=wider)):
        monkeypatch.setitem(TASKS, name, wrong)
        assert not verification.passes(verification.findings(name, x, exact))


def test_held_out_observations_are_refused(tmp_path):
    with pytest.raises(ValueError, match="held out"):
        reference.observation("slcp", 6, tmp_path)


def test_the_workflows_exact_answer():
    expected = [[-0.708, 0.708, 0.672], [0.592, 0.592, 0.511]]
    np.testing.assert_allclose(exact_moments(), expected, atol=1e-3)
