"""Named arrays as the columns of one table."""

from collections.abc import Iterable, Mapping

import numpy as np


def entry_name(name: str, index: tuple[int, ...]) -> str:
    """The column of one entry.

    >>> entry_name("rate", ()), entry_name("field", (2, 0))
    ('rate', 'field[2,0]')
    """
    return f"{name}[{','.join(map(str, index))}]" if index else name


def column_names(rows: Mapping[str, np.ndarray], names: Iterable[str]) -> list[str]:
    """The name of each column of `table(rows, names)`."""
    return [entry_name(name, index) for name in names for index in np.ndindex(rows[name].shape[1:])]


def table(rows: Mapping[str, np.ndarray], names: Iterable[str]) -> np.ndarray:
    """Arrays that share their leading axis, flattened side by side, in float64."""
    return np.concatenate([rows[n].reshape(len(rows[n]), -1) for n in names], axis=1, dtype=float)
