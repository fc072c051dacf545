"""Reading a store with no model: its status, all its runs, or a batch of them at a time."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sbi_core.errors import require_count
from sbi_core.model.mixture import Mixture
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.store import files
from sbi_core.simulation.store.files import RUN, Part
from sbi_core.simulation.table import Table
from sbi_core.simulation.worker import Failure, Lost, take

LATENT = "_z."
NAN = np.array(np.nan)
Piece = tuple[np.ndarray, dict[str, np.ndarray]]


class RoundStatus(NamedTuple):
    """A round's runs. Those that `raised` are `finished`; the `missing` are not."""

    planned: int
    finished: int
    raised: int
    missing: int
    from_prior: bool


class Reader:
    """A store's contents. It takes no lock and writes nothing, so a writer may be at work.

    Runs are numbered from 0 through all rounds.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = files.read_manifest(self.path)
        self._listings: dict[Path, list[Part]] = {}
        # For each table, the file in which the last batch ended. The next one begins there.
        self._unspent: dict[tuple[Part, bool], dict[str, np.ndarray]] = {}

    @property
    def sizes(self) -> list[int]:
        """The planned number of runs in each round."""
        return [entry["size"] for entry in self.manifest["rounds"]]

    def proposal(self, index: int) -> Proposal | None:
        """Where a round drew its parameters; `None` is the prior."""
        if not self.manifest["rounds"][index]["proposal"]:
            return None
        arrays = files.read_arrays(self.path, f"proposal-{index}.npz")
        mixture = Mixture(*(arrays.pop(f"mixture.{name}") for name in Mixture._fields))
        fields: dict[str, Any] = {n: a if a.ndim else a.item() for n, a in arrays.items()}
        return Proposal(mixture, **fields)

    def status(self) -> list[RoundStatus]:
        """How far each round has come. This reads the numbers of the runs, and no values."""
        count = sum(self.sizes)
        table = Table(count, list(self.manifest["nodes"]), {})
        table.begun = self.holds(self.path / "parameters", 0, count)
        table.settled = {node: self.holds(self.outputs(node), 0, count) for node in table.names}
        self._replay_faults(table, 0)
        finished, numbers = table.finished(table.names), np.arange(count)
        raised, lost = (np.isin(numbers, list(rows)) for rows in (table.exceptions, table.lost))
        marks, statuses, start = (finished, raised & finished, lost & ~finished), [], 0
        for entry in self.manifest["rounds"]:
            done, failing, absent = [
                int(mark[start : start + entry["size"]].sum()) for mark in marks
            ]
            statuses.append(
                RoundStatus(entry["size"], done, failing, absent, not entry["proposal"])
            )
            start += entry["size"]
        return statuses

    def batches(self, size: int) -> Iterator[Dataset]:
        """The finished runs among each `size` consecutive ones, with one batch in memory."""
        require_count("The size of a batch", size)
        for start in range(0, sum(self.sizes), size):
            if len(batch := self.dataset(start, start + size)) or batch.missing:
                yield batch

    def dataset(self, start: int = 0, stop: int | None = None) -> Dataset:
        """The finished runs from `start` up to `stop`. Only the files that hold them are read."""
        ends = np.cumsum([0, *self.sizes])
        stop = int(ends[-1] if stop is None else min(stop, ends[-1]))
        require_count("start", start, least=0, most=stop)
        known, columns = self.parameters(start, stop)
        names = self.manifest["variables"]
        table = Table(stop - start, names, {n: columns.pop(n) for n in names if n in columns})
        self.replay(table, start)
        table.begun = known
        latents = {name.removeprefix(LATENT): z for name, z in columns.items()}
        sizes = np.diff(np.clip(ends, start, stop)).tolist()
        return table.dataset(latents, zip(sizes, self._proposals, strict=True), self._fixed)

    def parameters(self, start: int, stop: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Which of these runs have their parameters stored, and the values and latents."""
        nodes = self.manifest["nodes"]
        keys = {key for node in nodes.values() for key in node["keys"]}
        known = np.zeros(stop - start, bool)
        columns = {n: self._blank(n, len(known)) for n in self.manifest["columns"] if n not in keys}
        for rows, found in self._arrays(self.path / "parameters", start, stop):
            known[rows] = True
            for name, values in found.items():
                columns[name][rows] = values
        return known, columns

    def replay(self, table: Table, start: int) -> None:
        """Put the stored outcomes into a table whose first row is the run `start`."""
        for name, node in self.manifest["nodes"].items():
            if keys := node["keys"]:
                shapes = (
                    np.arange(0),
                    {k: self._blank(k, 0) for k in keys if k in self.manifest["columns"]},
                )
                stored = self._arrays(self.outputs(name), start, start + table.count)
                for rows, columns in chain([shapes], stored):
                    output = {key: columns.get(key, NAN) for key in keys}
                    table.put(name, rows, output if node["dict"] else output[name])
        self._replay_faults(table, start)

    def outputs(self, node: str) -> Path:
        return self.path / "outputs" / files.folder_name(node)

    def holds(self, folder: Path, start: int, stop: int) -> np.ndarray:
        """Which of these runs are in a table."""
        found = np.zeros(stop - start, bool)
        for rows, _ in self._raw(folder, start, stop, [RUN]):
            found[rows] = True
        return found

    def _arrays(self, folder: Path, start: int, stop: int) -> Iterator[Piece]:
        # The manifest may be older than a file, if a writer is at work.
        shapes = {name: column["shape"] for name, column in self.manifest["columns"].items()}
        for rows, flat in self._raw(folder, start, stop):
            yield rows, {n: flat[n].reshape(len(rows), *shapes[n]) for n in flat if n in shapes}

    def _raw(
        self, folder: Path, start: int, stop: int, names: list[str] | None = None
    ) -> Iterator[Piece]:
        """For each file of a table, its runs from `start` up to `stop`, counted from `start`."""
        for part in self._parts(folder):
            if part.first < stop and part.last >= start:
                columns = self._unspent.pop((part, bool(names)), None) or part.read(names)
                if part.last >= stop:
                    kept = {
                        key: c for key, c in self._unspent.items() if key[0].path.parent != folder
                    }
                    self._unspent = kept | {(part, bool(names)): columns}
                if part.first < start or part.last >= stop:
                    columns = take(columns, (columns[RUN] >= start) & (columns[RUN] < stop))
                yield columns.pop(RUN) - start, columns

    def _parts(self, folder: Path) -> list[Part]:
        if folder not in self._listings:
            self._listings[folder] = files.parts(folder)
        return self._listings[folder]

    def _replay_faults(self, table: Table, start: int) -> None:
        for rows, columns in self._raw(self.path / "faults", start, start + table.count):
            fields = (columns[name] for name in ("node", "kind", "cause", "traceback"))
            for row, node, kind, *story in zip(rows, *fields, strict=True):
                if node in table.settled and not table.settled[node][row]:
                    fault = {"exception": Failure, "missing": Lost}.get(kind)
                    table.put(node, row, fault(*story) if fault else NAN)

    def _blank(self, name: str, count: int) -> np.ndarray:
        column = self.manifest["columns"][name]
        return np.zeros((count, *column["shape"]), column["dtype"])

    @cached_property
    def _proposals(self) -> list[Proposal | None]:
        return [self.proposal(index) for index in range(len(self.sizes))]

    @cached_property
    def _fixed(self) -> dict[str, Any]:
        names = self.manifest["fixed"]
        arrays = files.read_arrays(self.path, "fixed.npz") if names else {}
        return {name: arrays[f"value_{index}"] for index, name in enumerate(names)}
