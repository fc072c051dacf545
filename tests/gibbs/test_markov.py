"""Markov fields against their precision matrices, and the bases that diagonalise those."""

import jax
import numpy as np
import pytest
from scipy.linalg import circulant, toeplitz

import sbi_core as sc
from sbi_core.distributions.waves import BOUNDARIES
from sbi_core.runtime.execution import float64
from sbi_core.samplers.gibbs.bases import diagonalisations

SHAPE = (3, 4)


def laplacian(boundary, shape=SHAPE):
    def along(n):
        matrix = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
        matrix[[0, -1], [-1, 0]] -= boundary == "periodic"
        matrix[[0, -1], [0, -1]] -= boundary == "reflect"
        return matrix

    rows, columns = shape
    return np.kron(along(rows), np.eye(columns)) + np.kron(np.eye(rows), along(columns))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_smooth_has_the_laplacian_for_its_precision(boundary, order):
    prior = sc.Smooth(2, precision=3, shape=SHAPE, boundary=boundary, order=order)
    precision = 3 * np.linalg.matrix_power(laplacian(boundary), order)
    z = np.eye(12).reshape(12, *SHAPE)

    @float64
    @jax.jit
    def run(z):
        x = prior.from_latent(z)
        return x, prior.to_latent(x), prior.log_prob(x)

    x, back, log_prob = jax.device_get(run(z))
    root, flat = (x - 2).reshape(12, 12), boundary != "zero"
    whitened = root @ precision @ root.T
    np.testing.assert_allclose(whitened, np.diag(np.arange(12) >= flat), atol=1e-12)
    np.testing.assert_allclose(back, z, atol=1e-12)
    normaliser = np.log(np.linalg.eigvalsh(precision)[int(flat) :] / (2 * np.pi)).sum() / 2
    np.testing.assert_allclose(log_prob, normaliser - whitened.diagonal() / 2)


def test_edge_preserving_is_a_laplace_density_of_each_step():
    prior, x = sc.EdgePreserving(scale=0.5, shape=3, boundary="reflect"), np.array([1.0, 3.0, 2.5])
    assert jax.jit(prior.log_prob)(x) == pytest.approx(-(2 + 0.5) / 0.5 - 2 * np.log(2 * 0.5))


@pytest.mark.parametrize(
    "prior, message",
    [
        (sc.Smooth(scale=1), "shape="),
        (sc.Smooth(shape=4), "exactly one of scale and precision"),
        (sc.Smooth(scale=[1, 2]), "one number"),
        (sc.Smooth(scale=1, shape=4, order=3), "order is 1 or 2"),
        (sc.EdgePreserving(rate=1, shape=4, boundary="wrap"), "'periodic', 'reflect', 'zero'"),
    ],
)
def test_impossible_fields_are_refused(prior, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.Model(x=prior)


def gram(matrix):
    return matrix.T @ matrix


@pytest.mark.parametrize(
    "name, prior, data",
    [
        ("one by one", np.eye(12), np.diag(np.arange(12.0))),
        (
            "Fourier",
            laplacian("periodic"),
            gram(np.kron(*map(circulant, ([3, 1, 0], [4, 2, 1, 0])))),
        ),
        ("cosine", laplacian("reflect"), np.eye(12)),
        ("sine", laplacian("zero"), np.eye(12)),
        ("each axis", np.eye(12), gram(np.kron(toeplitz([3, 2, 1]), toeplitz([5, 3, 2, 1])))),
        ("one eigen", laplacian("reflect"), gram(np.random.default_rng(0).normal(size=(5, 12)))),
    ],
)
def test_the_cheapest_basis_that_fits_is_found(name, prior, data):
    matrices = np.stack([prior, data])
    found = diagonalisations(np.random.default_rng(0), lambda rows: rows @ matrices, SHAPE)
    basis, diagonals = next(found)
    assert name in basis.name
    rows = basis.synthesise(np.eye(12))
    np.testing.assert_allclose(rows @ matrices @ rows.T, diagonals[:, None] * np.eye(12), atol=1e-9)
    assert basis.log_determinant == pytest.approx(np.linalg.slogdet(rows)[1], abs=1e-9)
