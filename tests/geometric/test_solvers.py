import jax
import numpy as np
import pytest

from sbi_core.runtime.execution import float64
from sbi_core.samplers.solvers import biconjugate_gradient, conjugate_gradient

ROOT, SKEW, (RHS, *_) = np.random.default_rng(0).normal(size=(3, 30, 30))
MATRIX = ROOT @ ROOT.T + np.eye(30)


def symmetric(rhs, most_steps):
    limits = {"tolerance": 1e-10, "most_steps": most_steps}
    scaled = {"preconditioner": lambda v: v / MATRIX.diagonal()}
    return conjugate_gradient(lambda v: MATRIX @ v, rhs, rhs + 1, **limits, **scaled)


def general(rhs, most_steps):
    limits = {"tolerance": 1e-10, "most_steps": most_steps}
    return biconjugate_gradient(lambda v: (MATRIX + SKEW) @ v, rhs, **limits)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("solver", "matrix"), [(symmetric, MATRIX), (general, MATRIX + SKEW)])
@float64
def test_a_solver_says_whether_it_converged(solver, matrix, compiled):
    solver = jax.jit(solver) if compiled else solver
    solved, stopped, zero = solver(RHS, 500), solver(RHS, 3), solver(0 * RHS, 500)
    np.testing.assert_allclose(solved.x, np.linalg.solve(matrix, RHS), atol=1e-8)
    assert solved.converged and zero.converged and not zero.x.any()
    assert not stopped.converged and stopped.steps == 3
    assert not solver(RHS * np.nan, 500).converged
