"""The values of runs as they arrive, checked against each other and against what is bound."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sbi_core.errors import ModelError, ObservationError, SimulationError, suggestion
from sbi_core.model.bindings import require_shape
from sbi_core.model.roles import Roles
from sbi_core.simulation.worker import Failure

MOST_BYTES = 4_000_000_000
"""The largest data set that one call simulates."""


class Records:
    """A table of `count` runs, which starts with complete `values` and fills node by node.

    A missing value reads as NaN but is not stored, so integers stay integers in the other runs.

    Attributes:
        keys: the names under which each node that has run reports its output.
        exceptions: by row, the first node that raised and what it raised.
    """

    def __init__(self, roles: Roles, count: int, values: Mapping[str, np.ndarray]) -> None:
        self.roles, self.count = roles, count
        self.keys: dict[str, tuple[str, ...]] = {}
        self.exceptions: dict[int, tuple[str, Failure]] = {}
        self._dicts: set[str] = set()
        self._arrays = dict(values)
        self._filled = {name: np.ones(count, bool) for name in values}

    def __contains__(self, name: str) -> bool:
        """Whether a node has given any value."""
        return name in self._arrays or name in self._dicts

    def put(self, name: str, rows: Any, output: Any) -> None:
        """Record a node's output or `Failure`, for one row or for an array of rows."""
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

    def get(self, name: str, rows: np.ndarray) -> Any:
        """A node's values at `rows`, as its children receive them."""
        if name in self._dicts:
            return {key: self.column(key, rows) for key in self.keys[name]}
        return self.column(name, rows)

    def column(self, key: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values reported under one name."""
        if key not in self._arrays:
            return np.full(self.count, np.nan)[rows]
        values, filled = self._arrays[key][rows], self._filled[key][rows]
        if filled.all():
            return values
        return np.where(filled.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)

    def columns(self, names: Iterable[str], rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """The columns of `names`, where a simulator that returns a dict stands for its keys."""
        return {k: self.column(k, rows) for name in names for k in self.keys.get(name, (name,))}

    def reaching(self, parents: Iterable[str], rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that go on: each simulated parent gave something other than NaN."""
        for name in self.roles.simulated.intersection(parents):
            alive = np.zeros(len(rows), bool)
            for values in self.columns([name], rows).values():
                alive |= np.isfinite(values).any(axis=tuple(range(1, values.ndim)))
            rows = rows[alive]
        return rows

    def _declare(self, name: str, output: Any) -> None:
        """Check the names in a node's first output."""
        graph, bound, keys = self.roles.graph, self.roles.bound, tuple(by_name(name, output))
        taken = [*graph.vertices, *graph.inputs, *(k for ks in self.keys.values() for k in ks)]
        if not keys or not all(isinstance(key, str) for key in keys):
            raise ModelError(f"{name!r} returns a dict, whose keys must be names: {list(keys)}.")
        if name in bound and name not in keys:
            raise ObservationError(f"{name!r} returns a dict, so bind its keys: {list(keys)}.")
        if clashes := [key for key in keys if key != name and key in taken]:
            raise ModelError(
                f"{name!r} returns {clashes[0]!r}, which is also the name of a node, an input or "
                "another output. Rename one of them."
            )
        self.keys[name] = keys
        if isinstance(output, dict):
            self._dicts.add(name)
        known = list(dict.fromkeys([*keys, *taken]))
        if self.keys.keys() >= set(graph.simulators):
            for key in bound.keys() - set(known):
                raise ObservationError(f"The model has no {key!r}. {suggestion(key, known)}")

    def _store(self, key: str, rows: Any, value: np.ndarray) -> None:
        if rows.ndim:
            require_batch(key, value, len(rows))
        shape = value.shape[rows.ndim :]
        if key not in self._arrays:
            self._allocate(key, shape, value.dtype)
        array = self._arrays[key]
        if shape != array.shape[1:]:
            raise _unlike(key, f"shape {array.shape[1:]}", shape)
        if value.dtype != array.dtype:
            array = self._arrays[key] = array.astype(np.result_type(array, value), copy=False)
        array[rows], self._filled[key][rows] = value, True

    def _allocate(self, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if key in self.roles.bound:
            require_shape(key, self.roles.bound[key], shape, "the simulator returns")
        others = sum(array[0].nbytes for array in self._arrays.values())
        require_room(repr(key), self.count, others + math.prod(shape) * dtype.itemsize)
        self._arrays[key] = np.zeros((self.count, *shape), dtype)
        self._filled[key] = np.zeros(self.count, bool)


def by_name(name: str, output: Any) -> dict[str, Any]:
    """A node's output under the names by which it is bound and reported."""
    return output if isinstance(output, dict) else {name: output}


def require_room(what: str, runs: int, bytes_per_run: int) -> None:
    """Refuse a data set above `MOST_BYTES`."""
    if runs * bytes_per_run > MOST_BYTES:
        raise SimulationError(
            f"With {what} a run takes {bytes_per_run:,} bytes, and {runs:,} runs take "
            f"{runs * bytes_per_run / 1e9:,.1f} GB. The limit is {MOST_BYTES / 1e9:g} GB, or "
            f"{MOST_BYTES // bytes_per_run:,} runs. Simulate fewer, or return summaries."
        )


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
