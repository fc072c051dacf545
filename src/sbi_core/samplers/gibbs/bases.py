"""Bases in which several fixed precision matrices are diagonal at once.

The matrices are known by their products. They are proved linear, so one random vector shows
whether a basis fits.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.random import Generator

from sbi_core.distributions.waves import BOUNDARIES, Waves

MOST_FACTORED = 5000
MOST_PER_AXIS = 256

Rows = Callable[[np.ndarray], np.ndarray]


class Basis(NamedTuple):
    """A matrix `T`, applied to rows: `synthesise` is `T`, and `analyse` is its transpose."""

    name: str
    analyse: Rows
    synthesise: Rows
    log_determinant: float = 0.0
    dense: bool = False


def _grids(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The grids that values of this shape may lie on. A long vector may be a square image.

    >>> _grids((4096,)), _grids((3, 5))
    ([(4096,), (64, 64)], [(3, 5)])
    """
    side = math.isqrt(math.prod(shape))
    return [shape, (side, side)] if shape == (side**2,) else [shape or (1,)]


def diagonalisations(
    rng: Generator, products: Rows, shape: tuple[int, ...]
) -> Iterator[tuple[Basis, np.ndarray]]:
    """Each basis that fits, cheapest first, with the diagonal of `Tᵀ H T` for each matrix `H`.

    `products` takes rows, and gives a stack of rows for each matrix.
    """
    probes = np.stack([np.ones(math.prod(shape)), rng.standard_normal(math.prod(shape))])
    for basis in _candidates(rng, products, shape):
        images = np.stack([basis.analyse(rows) for rows in products(basis.synthesise(probes))])
        diagonals, largest = images[:, 0], images[:, 0].max(1, keepdims=True)
        misfit = np.abs(images[:, 1] - diagonals * probes[1]).max(1, keepdims=True)
        if (misfit <= 1e-9 * largest).all():
            # Rounded down, a weak direction would seem to fit the data better than perfectly.
            yield basis, diagonals.clip(0) + 2 * misfit + np.finfo(float).eps * largest


def _candidates(rng: Generator, products: Rows, shape: tuple[int, ...]) -> Iterator[Basis]:
    yield Basis("taking its entries one by one", np.asarray, np.asarray)
    for grid in _grids(shape):
        for boundary, name in BOUNDARIES.items():
            waves = Waves(grid, boundary)
            yield _on_grid(f"the {name} transform", grid, waves.analyse, waves.synthesise)
    if len(grid) == 2 and max(grid) <= MOST_PER_AXIS:
        yield _separable(rng, products, grid)
    size = math.prod(shape)
    if size <= MOST_FACTORED and len(products(np.ones((1, size)))) <= 2:
        with suppress(np.linalg.LinAlgError):  # Some direction is flat.
            yield _factored(products(np.eye(size)))


def _on_grid(name: str, grid: tuple[int, ...], analyse: Rows, synthesise: Rows) -> Basis:
    def flat(transform: Rows) -> Rows:
        return lambda rows: transform(rows.reshape(-1, *grid)).reshape(rows.shape)

    return Basis(name, flat(analyse), flat(synthesise))


def _separable(rng: Generator, products: Rows, grid: tuple[int, ...]) -> Basis:
    """Eigenvectors along each axis of an image, which fit an operator such as `R @ x @ C`."""

    def along(axis: int) -> np.ndarray:
        across = rng.standard_normal(grid[1 - axis])
        order = "ij,k->ijk" if axis == 0 else "ik,j->ijk"
        rows = np.einsum(order, np.eye(grid[axis]), across).reshape(grid[axis], -1)
        return np.linalg.eigh(_balanced(products(rows) @ rows.T).sum(0))[1]

    left, right = along(0), along(1)
    name = "an eigendecomposition along each axis"
    return _on_grid(name, grid, lambda x: left.T @ x @ right, lambda c: left @ c @ right.T)


def _factored(matrices: np.ndarray) -> Basis:
    """Any two matrices are diagonal in the eigenvectors of one with respect to their sum."""
    matrices = _balanced(matrices)
    _, vectors = scipy.linalg.eigh(matrices[0], matrices.sum(0))
    transforms = (lambda x: x @ vectors), (lambda c: c @ vectors.T)
    return Basis("one eigendecomposition", *transforms, np.linalg.slogdet(vectors)[1], dense=True)


def _balanced(matrices: np.ndarray) -> np.ndarray:
    """Each matrix in units of its typical diagonal entry, so that none drowns another."""
    diagonals = np.ma.masked_less_equal(matrices.diagonal(0, 1, 2), 0)
    return np.nan_to_num(matrices / np.ma.median(diagonals, axis=1).filled(1)[:, None, None])
