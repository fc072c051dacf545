"""Outputs as a network sees them: scaled, free of redundant columns, with cells for point masses.

A density cannot describe a value that has a probability of its own, such as a count, a category
or a censoring limit. Each value that repeats is given a cell, and the network learns its mass.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sbi_core.estimators.scaling import Scaling

UNBOUNDED = 50.0
"""The outer side of a cell at either end of its column."""


class Cells(NamedTuple):
    """Positions, and how far each one's cell reaches either way. `None` if all are points."""

    x: Any
    below: Any = None
    above: Any = None

    def select(self, columns: np.ndarray) -> "Cells":
        return Cells(*(None if part is None else part[..., columns] for part in self))


class Atoms(NamedTuple):
    """The repeated values of one scaled column.

    A cell reaches halfway to the neighbouring values. Where that is too narrow for its mass, as
    for a spike within a continuum, a gap is opened in the axis and all that lies above moves up.
    """

    values: np.ndarray
    gaps: np.ndarray
    below: np.ndarray
    above: np.ndarray

    @staticmethod
    def find(column: np.ndarray) -> "Atoms | None":
        values, counts = np.unique(column.round(9), return_counts=True)
        if len(values) == 1 or counts.max() < max(5, len(column) / 2000):
            return None  # Ties this rare come from rounding.
        halves = np.diff(values) / 2
        below, above = np.append(halves[0], halves), np.append(halves, halves[-1])
        gaps = np.maximum(counts / len(column) - below - above, 0)
        below, above = below + gaps / 2, above + gaps / 2
        below[0] = above[-1] = UNBOUNDED
        return Atoms(*(part[counts > 1] for part in (values, gaps, below, above)))

    def cells(self, column: np.ndarray) -> Cells:
        nearest = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, column)
        offset = column - self.values[nearest]
        hit = np.abs(offset) < 1e-6
        passed = np.where(hit, 0.5, offset > 0)
        shift = np.cumsum(self.gaps)[nearest] - (1 - passed) * self.gaps[nearest]
        return Cells(
            column + shift - self.gaps.sum() / 2,
            hit * self.below[nearest],
            hit * self.above[nearest],
        )


@dataclass(frozen=True, eq=False)
class Encoding:
    """The fitted preprocessing of outputs.

    Attributes:
        informative: the columns that are neither constant nor a linear function of earlier ones.
            The others would have an infinite density, and say nothing more.
    """

    scaling: Scaling
    atoms: dict[int, Atoms]
    informative: np.ndarray

    @staticmethod
    def fit(x: np.ndarray, typical: np.ndarray | None = None) -> "Encoding":
        scaling = Scaling.fit(x, typical)
        found = {index: Atoms.find(column) for index, column in enumerate(scaling(x).T)}
        return Encoding(scaling, {i: a for i, a in found.items() if a is not None}, _informative(x))

    def __call__(self, x: np.ndarray) -> Cells:
        """The cells of the informative columns, for rows of outputs."""
        cells = Cells(self.scaling(x))
        if self.atoms:
            cells = Cells(cells.x, np.zeros(x.shape), np.zeros(x.shape))
            for index, atoms in self.atoms.items():
                for part, column in zip(cells, atoms.cells(cells.x[:, index]), strict=True):
                    part[:, index] = column
        return cells.select(self.informative)


def _informative(x: np.ndarray) -> np.ndarray:
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    if not 1 < len(varying) <= min(500, len(x) // 4):
        return varying
    # Rows are normalised too, or a few huge ones would make any columns look proportional.
    centred = x[:, varying] - x[0, varying]
    centred = np.column_stack([np.ones(len(x)), centred / _typical_size(centred)])
    centred /= np.abs(centred).max(1, keepdims=True)
    basis, kept = np.empty((centred.shape[1], 0)), []
    for index, column in enumerate(np.transpose(np.linalg.qr(centred, mode="r"))):
        residual = column - basis @ (basis.T @ column)
        residual -= basis @ (basis.T @ residual)
        if np.linalg.norm(residual) > 1e-10 * np.linalg.norm(column):
            basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
            kept.append(index - 1)
    return varying[kept[1:]]


def _typical_size(x: np.ndarray) -> np.ndarray:
    return np.array([np.median(np.abs(column[column != 0])) for column in x.T])
