"""Adding rounds and runs to a store. Files of runs are only ever added, never changed."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence

from sbi_core.model.columns import table as side_by_side
from sbi_core.model.latent import LatentSpace
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.records import Records
from sbi_core.simulation.store import files
from sbi_core.simulation.store.files import Part
from sbi_core.simulation.store.reading import LATENT, Reader
from sbi_core.simulation.table import Table

SAVE_SECONDS = 1.0


class Writer(Reader):
    """A store that this process alone writes. `steering` identifies the observation, if any."""

    def __init__(self, path: Path, steering: str | None = None) -> None:
        super().__init__(path)
        self.steering = steering

    @staticmethod
    def create(path: Path, identity: Mapping[str, Any] | None) -> None:
        """Begin a store with no rounds."""
        empty: dict[str, Any] = {"variables": [], "nodes": {}, "columns": {}, "fixed": []}
        files.write_manifest(path, {"identity": identity, "rounds": [], **empty})

    def update(self, **fields: Any) -> None:
        """Change the manifest."""
        if (manifest := self.manifest | fields) != self.manifest:
            files.write_manifest(self.path, manifest)
            self.manifest = manifest

    def fix(self, values: Mapping[str, Any]) -> None:
        """Keep those of the inputs that are numbers."""
        numeric = {
            name: value
            for name, value in values.items()
            if isinstance(value, np.ndarray | np.generic | float | int)
            and np.asarray(value).dtype.kind in "biuf"
        }
        if numeric and not self.manifest["fixed"]:
            arrays = {f"value_{index}": value for index, value in enumerate(numeric.values())}
            files.write_arrays(self.path, "fixed.npz", arrays)
            self.update(fixed=list(numeric))

    def round(
        self, index: int, rng: Generator | None, size: int, proposal: Proposal | None
    ) -> "Journal":
        """Begin a round, or go on with it. A stored one keeps its seed, and may grow."""
        rounds, identity = list(self.manifest["rounds"]), self.manifest["identity"]
        if index == len(rounds):
            if proposal:
                fields = {n: value for n, value in proposal._asdict().items() if value is not None}
                fields |= {f"mixture.{n}": a for n, a in fields.pop("mixture")._asdict().items()}
                files.write_arrays(self.path, f"proposal-{index}.npz", fields)
                identity = identity and identity | {"observation": self.steering}
            rounds.append({"size": size, "seed": rng and seed_of(rng), "proposal": bool(proposal)})
        rounds[index] = rounds[index] | {"size": max(int(size), rounds[index]["size"])}
        self.update(rounds=rounds, identity=identity)
        return Journal(self, index, rng)

    def _parts(self, folder: Path) -> list[Part]:
        return files.parts(folder)


class Journal:
    """One round of a store, which follows a table as it fills. Its row 0 is the run `start`."""

    def __init__(self, writer: Writer, index: int, like: Generator | None) -> None:
        self.writer, self._like = writer, like
        self._round_start, self.size = sum(writer.sizes[:index]), writer.sizes[index]
        self.start = self._round_start
        self._seed = writer.manifest["rounds"][index]["seed"]

    def rng(self) -> Generator:
        """The generator with which the round was begun."""
        assert self._like is not None
        return Generator(type(self._like.bit_generator)(SeedSequence(**self._seed)))

    def latents(self, space: LatentSpace, z: np.ndarray) -> np.ndarray:
        """`z`, with the stored rows in their places: another machine might draw others."""
        known, columns = self.writer.parameters(self._round_start, self._round_start + len(z))
        if not (known.any() and space.names):
            return z
        return np.where(known[:, None], side_by_side(columns, [LATENT + n for n in space.names]), z)

    @contextmanager
    def following(self, table: Records, latents: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Give the table what is stored, and save what it gains, however the block ends."""
        self.start = self._round_start + table.first
        self.begin(table, latents, table.dicts)
        self.writer.replay(table, self.start)
        table.lost.clear()  # They get another chance.
        self._saved = {name: rows.copy() for name, rows in table.settled.items()}
        try:
            yield
        finally:
            self.flush()

    def begin(
        self, table: Table, latents: Mapping[str, np.ndarray], dicts: Collection[str]
    ) -> None:
        """Save the parameters that are new. `dicts` are the nodes that return a dict."""
        self._table, self._dicts, self._flushed = table, dicts, time.monotonic()
        self._saved = {name: np.zeros(table.count, bool) for name in table.settled}
        self._lost: set[int] = set()
        columns = {name: table.arrays[name] for name in table.names if name not in table.settled}
        columns |= {LATENT + name: z for name, z in latents.items()}
        self._describe(columns)
        folder = self.writer.path / "parameters"
        new = ~self.writer.holds(folder, self.start, self.start + table.count)
        for rows in _spans(np.flatnonzero(new), columns):
            files.append(folder, self.start + rows, {n: c[rows] for n, c in columns.items()})

    def tick(self) -> None:
        """Save, unless that was done a moment ago."""
        if time.monotonic() - self._flushed > SAVE_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Save every outcome that is new."""
        table, self._flushed = self._table, time.monotonic()
        self._describe(table.arrays)
        for name, saved in self._saved.items():
            new = np.flatnonzero(table.settled[name] & ~saved)
            arrays = {k: table.arrays[k] for k in table.keys.get(name, ()) if k in table.arrays}
            gave = np.any([np.zeros(len(new), bool), *(table.filled[k][new] for k in arrays)], 0)
            for rows in _spans(new[gave], arrays):
                columns = {k: table.column(k, rows) for k in arrays if table.filled[k][rows].any()}
                files.append(self.writer.outputs(name), self.start + rows, columns)
                saved[rows] = True
            self._append_faults({row: self._fault(name, row) for row in new[~gave].tolist()})
            saved[new] = True
        lost = {row: table.lost[row] for row in table.lost.keys() - self._lost}
        self._append_faults({row: (node, "missing", *why) for row, (node, why) in lost.items()})
        self._lost |= lost.keys()

    def forget_faults(self) -> None:
        """Delete this round's faults, so that the next call makes those runs again."""
        self.flush()
        for part in files.parts(self.writer.path / "faults"):
            if self.start <= part.first < self.start + self._table.count:
                part.path.unlink()

    def _fault(self, name: str, row: int) -> tuple[str, ...]:
        node, failure = self._table.exceptions.get(row, (None, ()))
        return (name, "exception", *failure) if node == name else (name, "nan", "", "")

    def _append_faults(self, faults: Mapping[int, tuple[str, ...]]) -> None:
        if faults:
            # A message may hold bytes that are not text, such as a program's output.
            texts = [[t.encode(errors="replace").decode() for t in f] for f in faults.values()]
            fields = zip(
                ("node", "kind", "cause", "traceback"), np.array(texts, object).T, strict=True
            )
            files.append(
                self.writer.path / "faults", self.start + np.array([*faults]), dict(fields)
            )

    def _describe(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Put new names and shapes into the manifest, ahead of the files that need them."""
        table, manifest = self._table, self.writer.manifest
        nodes = {name: {"keys": [], "dict": False} for name in table.settled} | manifest["nodes"]
        nodes |= {
            n: {"keys": list(keys), "dict": n in self._dicts} for n, keys in table.keys.items()
        }
        columns = manifest["columns"] | {
            name: {"shape": list(rows.shape[1:]), "dtype": rows.dtype.name}
            for name, rows in arrays.items()
            if name not in manifest["columns"]
        }
        self.writer.update(variables=table.names, nodes=nodes, columns=columns)


def seed_of(rng: Generator) -> dict[str, Any]:
    """What decides the streams that a generator will spawn, as arguments of `SeedSequence`."""
    state = rng.bit_generator.seed_seq.state  # type: ignore[attr-defined]
    return {name: np.array(value, object).tolist() for name, value in state.items()}


def _spans(rows: np.ndarray, arrays: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """`rows`, cut so that each file is small enough to read at once."""
    size = max(1, files.PART_BYTES // (8 + sum(array[:1].nbytes for array in arrays.values())))
    return (rows[start : start + size] for start in range(0, len(rows), size))
