"""Other people's tables of runs: arrays, DataFrames, and CSV, Parquet and `.npz` files."""

import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sbi_core.errors import SbiError, quoted, suggestion
from sbi_core.model.columns import entry_name
from sbi_core.simulation.delimited import Delimited, Names

SUFFIXES = (".csv", ".parquet", ".npz")
_ENTRY = re.compile(r"(.+)\[(\d+(?:, ?\d+)*)\]")


class Sheet:
    """Columns by name. `y[0]` and `y[1]` are the entries of `y`, and so is a column of lists.

    In a CSV file, `names` find the header, and only their columns are read.
    """

    def __init__(self, table: Any, names: Collection[str]) -> None:
        self.title = str(table) if isinstance(table, str | os.PathLike) else "The table"
        if isinstance(table, str | os.PathLike):
            table = _read(Path(table), names)
        if not hasattr(table, "keys"):
            raise SbiError(
                "Give a dict of arrays, a DataFrame or the path of a CSV, Parquet or .npz file, "
                f"but not a {type(table).__name__}."
            )
        self._columns: dict[str, dict[tuple[int, ...], Any]] = {}
        for label in table.keys():  # noqa: SIM118
            match = _ENTRY.fullmatch(name := str(label).strip())
            index = tuple(map(int, match[2].split(","))) if match else ()
            self._columns.setdefault(match[1] if match else name, {})[index] = table[label]

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def arrays(self, names: list[str]) -> dict[str, np.ndarray]:
        """Columns of real numbers, with one row for each run."""
        arrays = {name: self._array(name) for name in names}
        if len({len(array) for array in arrays.values()}) > 1:
            lengths = {name: len(array) for name, array in arrays.items()}
            raise SbiError(f"{self.title} must have one row per run, but has {lengths}.")
        return arrays

    def _array(self, name: str) -> np.ndarray:
        if name not in self:
            raise SbiError(f"{self.title} has no {name!r}. {suggestion(name, self._columns)}")
        entries = self._columns[name]
        shape = tuple(max(axis) + 1 for axis in zip(*entries, strict=False))
        if len(entries) != math.prod(shape) or len(set(map(len, entries))) > 1:
            labels = quoted(entry_name(name, index) for index in entries)
            raise SbiError(f"{self.title} must have each entry of {name!r} from 0, not {labels}.")
        parts = [self._numbers(entry_name(name, i), entries[i]) for i in np.ndindex(shape)]
        return np.stack(parts, 1).reshape(len(parts[0]), *shape) if shape else parts[0]

    def _numbers(self, label: str, column: Any) -> np.ndarray:
        with suppress(TypeError, ValueError):
            array = np.array(column)
            if array.dtype == object:  # Lists, or numbers with gaps.
                array = np.array(array.tolist(), float)
            if array.ndim and array.dtype.kind in "biuf":
                return array
        raise SbiError(
            f"{self.title} must have real numbers of one shape in every row of {label!r}. "
            "Write NaN for a failed run."
        )


def flattened(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One column for each entry, as `Sheet` reads them."""
    return {
        entry_name(name, index): rows[:, *index]
        for name, rows in arrays.items()
        for index in np.ndindex(rows.shape[1:])
    }


def _read(path: Path, names: Collection[str]) -> Any:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise SbiError(f"{path} must end in one of {quoted(SUFFIXES)}.")
    try:
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as file:
                return dict(file)
        if suffix == ".parquet":
            import pandas as pd

            return pd.read_parquet(path)
        text = Delimited.read(path, Names(names))
        return dict.fromkeys(text.ignored) | text.arrays(gaps=True)
    except SbiError as error:
        raise SbiError(f"{path}: {error}") from None
    except Exception as error:
        raise SbiError(f"{path} cannot be read. {type(error).__name__}: {error}") from error
