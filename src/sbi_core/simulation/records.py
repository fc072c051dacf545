"""The values of runs as they arrive, checked against each other and against what is bound."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sbi_core.errors import ModelError, ObservationError, SimulationError, suggestion
from sbi_core.model.bindings import require_shape
from sbi_core.model.roles import Roles
from sbi_core.simulation.table import Table, by_name

MOST_BYTES = 4_000_000_000
"""The largest data set that one call simulates."""


class Records(Table):
    """The table of a model's runs, which starts with complete `values` and fills node by node.

    Attributes:
        first: the place of row 0 in its round, which decides each row's random stream.
        dicts: the nodes that return a dict.
    """

    def __init__(
        self, roles: Roles, count: int, values: Mapping[str, np.ndarray], first: int = 0
    ) -> None:
        super().__init__(count, [n for n in roles.graph.vertices if n not in roles.factors], values)
        self.roles, self.first = roles, first
        self.dicts: set[str] = set()

    def __contains__(self, name: str) -> bool:
        """Whether a node has given any value."""
        return name in self.arrays or name in self.dicts

    def get(self, name: str, rows: np.ndarray) -> Any:
        """A node's values at `rows`, as its children receive them."""
        if name in self.dicts:
            return {key: self.column(key, rows) for key in self.keys[name]}
        return self.column(name, rows)

    def due(self, name: str, parents: Iterable[str], rows: np.ndarray) -> np.ndarray:
        """Those of `rows` at which a node is still to run, and can.

        Where a simulated parent gave nothing but NaN, the node is settled as NaN too.
        """
        rows = rows[~self.settled[name][rows] & self.finished(parents)[rows]]
        for parent in self.roles.simulated.intersection(parents):
            alive = np.zeros(len(rows), bool)
            for values in self.columns([parent], rows).values():
                alive |= np.isfinite(values).any(axis=tuple(range(1, values.ndim)))
            self.put(name, rows[~alive], np.array(np.nan))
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
            self.dicts.add(name)
        known = list(dict.fromkeys([*keys, *taken]))
        if self.keys.keys() >= set(graph.simulators):
            for key in bound.keys() - set(known):
                raise ObservationError(f"The model has no {key!r}. {suggestion(key, known)}")

    def _allocate(self, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if key in self.roles.bound:
            require_shape(key, self.roles.bound[key], shape, "the simulator returns")
        others = sum(array[0].nbytes for array in self.arrays.values())
        require_room(repr(key), self.count, others + math.prod(shape) * dtype.itemsize)
        super()._allocate(key, shape, dtype)


def require_room(what: str, runs: int, bytes_per_run: int) -> None:
    """Refuse a data set above `MOST_BYTES`."""
    if runs * bytes_per_run > MOST_BYTES:
        raise SimulationError(
            f"With {what} a run takes {bytes_per_run:,} bytes, and {runs:,} runs take "
            f"{runs * bytes_per_run / 1e9:,.1f} GB. The limit is {MOST_BYTES / 1e9:g} GB, or "
            f"{MOST_BYTES // bytes_per_run:,} runs. Simulate fewer, or return summaries."
        )
