"""Bases in which several fixed precision matrices are diagonal at once.

The matrices are known by their products. They are proved linear, so one random vector shows
whether a basis fits.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.random import Generator

from sbi_core.distributions.waves import BOUNDARIES, Waves

MOST_FACTORED = 5000
MOST_PER_AXIS = 256
ROUNDING = 4e-15
"""Diagonals are at least their own error: at 0, they would let the data be fitted for free."""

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
    size = math.prod(shape)
    probes = np.stack([np.ones(size), rng.standard_normal(size)])
    for basis in _orthonormal(rng, products, shape):
        images = np.stack([basis.analyse(rows) for rows in products(basis.synthesise(probes))])
        diagonals = images[:, 0]
        misfit = np.abs(images[:, 1] - diagonals * probes[1]).max(1)
        if (misfit <= 1e-9 * diagonals.max(1)).all():
            yield basis, diagonals.clip((misfit + ROUNDING * diagonals.max(1))[:, None])
    if size <= MOST_FACTORED and len(images) <= 2:
        yield from _factored(products(np.eye(size)))


def _orthonormal(rng: Generator, products: Rows, shape: tuple[int, ...]) -> Iterator[Basis]:
    yield Basis("taking its entries one by one", np.asarray, np.asarray)
    for grid in _grids(shape):
        for boundary, name in BOUNDARIES.items():
            waves = Waves(grid, boundary)
            yield _on_grid(f"the {name} transform", grid, waves.analyse, waves.synthesise)
    if len(grid) == 2 and max(grid) <= MOST_PER_AXIS:
        yield _separable(rng, products, grid)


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
        matrices, _ = _balanced(np.nan_to_num(products(rows) @ rows.T))
        return np.linalg.eigh(matrices.sum(0))[1]

    left, right = along(0), along(1)
    name = "an eigendecomposition along each axis"
    return _on_grid(name, grid, lambda x: left.T @ x @ right, lambda c: left @ c @ right.T)


def _factored(matrices: np.ndarray) -> Iterator[tuple[Basis, np.ndarray]]:
    """Any two matrices are diagonal in the eigenvectors of one with respect to their sum."""
    matrices, units = _balanced(matrices)
    try:
        shares, vectors = scipy.linalg.eigh(matrices[0], matrices.sum(0))
    except (np.linalg.LinAlgError, ValueError):
        return
    diagonals = units[:, None] * np.stack([shares, 1 - shares][: len(units)]).clip(ROUNDING)
    transforms = (lambda x: x @ vectors), (lambda c: c @ vectors.T)
    log_determinant = np.linalg.slogdet(vectors)[1]
    yield Basis("one eigendecomposition", *transforms, log_determinant, dense=True), diagonals


def _balanced(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each matrix in units of its typical diagonal entry, so none drowns another; and the units."""
    diagonals = np.ma.masked_less_equal(matrices.diagonal(0, 1, 2), 0)
    units = np.ma.filled(np.ma.median(diagonals, axis=1), 1.0)
    return matrices / units[:, None, None], units
