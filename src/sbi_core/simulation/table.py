"""Runs as they arrive, node by node and in any order. This needs no model."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sbi_core.errors import SimulationError
from sbi_core.simulation.dataset import Dataset, Missing
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.worker import Failure, Lost, take


class Table:
    """`count` runs of the nodes `names`, of which those in `values` are complete from the start.

    An absent value reads as NaN but is not stored, so integers stay integers in the other runs.

    Attributes:
        begun: the rows whose `values` are known. In a store that was cut short, some are not.
        settled: for each other node, the rows at which its outcome is known.
        keys: the names under which each node that has run reports its output.
        filled: for each of `arrays`, the rows that hold a value.
        exceptions: by row, the first node that raised and what it raised.
        lost: by row, the last node that gave no result, and why. It is not settled there.
    """

    def __init__(self, count: int, names: list[str], values: Mapping[str, np.ndarray]) -> None:
        self.count, self.names, self.arrays = count, names, dict(values)
        self.filled = {name: np.ones(count, bool) for name in values}
        self.begun = np.ones(count, bool)
        self.settled = {name: np.zeros(count, bool) for name in names if name not in values}
        self.keys: dict[str, tuple[str, ...]] = {}
        self.exceptions: dict[int, tuple[str, Failure]] = {}
        self.lost: dict[int, tuple[str, Failure]] = {}

    def put(self, name: str, rows: Any, output: Any) -> None:
        """Record a node's output or `Failure`, for one row or for an array of rows."""
        if isinstance(output, Lost):
            self.lost |= dict.fromkeys(np.ravel(rows).tolist(), (name, output))
            return
        if isinstance(output, Failure):
            for row in np.ravel(rows).tolist():
                self.exceptions.setdefault(row, (name, output))
        elif not _is_lone_nan(output):
            named = by_name(name, output)
            if name not in self.keys:
                self._declare(name, output)
            if len(named) != len(self.keys[name]) or any(k not in named for k in self.keys[name]):
                raise _unlike(name, f"outputs {list(self.keys[name])}", list(named))
            for key, value in named.items():
                if not _is_lone_nan(value):
                    self._store(key, rows, value)
        self.settled[name][rows] = True

    def column(self, key: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values reported under one name."""
        if key not in self.arrays:
            return np.full(self.count, np.nan)[rows]
        values, filled = self.arrays[key][rows], self.filled[key][rows]
        if filled.all():
            return values
        return np.where(filled.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)

    def columns(self, names: Iterable[str], rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """The columns of `names`, where a simulator that returns a dict stands for its keys."""
        return {k: self.column(k, rows) for name in names for k in self.keys.get(name, (name,))}

    def finished(self, names: Iterable[str]) -> np.ndarray:
        """The rows at which all of these nodes are settled."""
        rows = self.begun.copy()
        for name in self.settled.keys() & names:
            rows &= self.settled[name]
        return rows

    def dataset(
        self,
        latents: dict[str, np.ndarray],
        sources: Iterable[tuple[int, Proposal | None]],
        fixed: Mapping[str, Any],
        every_row: bool = False,
    ) -> Dataset:
        """The finished runs. One that was lost is no failure of its parameters, and has no row."""
        finished = self.finished(self.names)
        given = [name for name in self.names if name not in self.settled]
        missing = tuple(
            Missing(*self.lost[row], {n: self.arrays[n][row] for n in given}, take(latents, row))
            for row in sorted(self.lost)
            if self.begun[row] and not finished[row]
        )
        kept = finished | every_row
        rows, places = slice(None) if kept.all() else kept, np.cumsum(np.append(0, kept))
        counts, start = [], 0
        for size, proposal in sources:
            counts.append((int(places[start + size] - places[start]), proposal))
            start += size
        return Dataset(
            self.columns(self.names, rows),
            take(latents, rows),
            tuple(source for source in counts if source[0]),
            {name: self.keys.get(name, (name,)) for name in self.settled},
            {
                int(places[row]): self.exceptions[row]
                for row in sorted(self.exceptions)
                if kept[row]
            },
            fixed,
            missing,
        )

    def _declare(self, name: str, output: Any) -> None:
        self.keys[name] = tuple(by_name(name, output))

    def _store(self, key: str, rows: Any, value: np.ndarray) -> None:
        if rows.ndim:
            require_batch(key, value, len(rows))
        shape = value.shape[rows.ndim :]
        if key not in self.arrays:
            self._allocate(key, shape, value.dtype)
        array = self.arrays[key]
        if shape != array.shape[1:]:
            raise _unlike(key, f"shape {array.shape[1:]}", shape)
        if value.dtype != array.dtype:
            array = self.arrays[key] = array.astype(np.result_type(array, value), copy=False)
        array[rows], self.filled[key][rows] = value, True

    def _allocate(self, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.arrays[key] = np.zeros((self.count, *shape), dtype)
        self.filled[key] = np.zeros(self.count, bool)


def by_name(name: str, output: Any) -> dict[str, Any]:
    """A node's output under the names by which it is bound and reported."""
    return output if isinstance(output, dict) else {name: output}


def require_batch(name: str, batch: Any, rows: int) -> None:
    """Refuse the output of a batched simulator unless it has one row per run."""
    for key, value in by_name(name, batch).items():
        if value.shape[:1] != (rows,):
            raise SimulationError(
                f"{key!r} is declared batched, but returned shape {value.shape} for {rows} runs. "
                "The leading axis must count the runs."
            )


def _is_lone_nan(output: Any) -> bool:
    """Whether this is the NaN or infinity with which a run of any shape may declare failure."""
    return isinstance(output, np.ndarray) and output.ndim == 0 and not math.isfinite(output)


def _unlike(name: str, first: str, other: object) -> SimulationError:
    return SimulationError(
        f"{name!r} has {first} in one run and {other} in another. Every run must return the same "
        "names and shapes: pad the output, or return NaN for a failure."
    )
