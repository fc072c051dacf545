"""Tables on the disk, in files that have no name and so outlive no process."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from sbi_core.simulation.store import files

BLOCK_VALUES = 4_000_000


class Table:
    """Rows of float32, read as they are indexed. A memory map would keep all that it touched."""

    def __init__(self, file: BinaryIO, width: int) -> None:
        self.width, self._file, self._count = width, file, 0

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, np.float32).ravel().data)
        self._file.flush()
        self._count += len(rows)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            start, stop, _ = index.indices(self._count)
            return self._read(np.array([start]), (stop - start, self.width))[0]
        return self._read(np.ravel(index), (self.width,)).reshape(*np.shape(index), self.width)

    def _read(self, starts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        parts, file = np.empty((len(starts), *shape), np.float32), self._file.fileno()
        for part, offset in zip(parts, (4 * self.width * starts).tolist(), strict=True):
            os.preadv(file, [part], offset)
        return parts


@contextmanager
def spilled(batches: Iterable[Any], folder: Path | None) -> Iterator[Any]:
    """Like trees of rows, as one tree of `Table`. They lie in `folder`, if it can be written."""
    if folder is None or not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir())
    with ExitStack() as stack:

        def table(rows: np.ndarray) -> Table:
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            stack.callback(file.raw.close)  # Closing the buffer would retry a write that failed.
            return Table(file, rows.shape[1])

        tables = None
        for batch in batches:
            with files.writing(folder / "(a scratch copy of the runs)"):
                tables = jax.tree.map(table, batch) if tables is None else tables
                jax.tree.map(Table.append, tables, batch)
        yield tables


def blocks(tables: Any) -> Iterator[Any]:
    """A tree of `Table`, a few rows at a time."""
    leaves = jax.tree.leaves(tables)
    size = math.ceil(BLOCK_VALUES / sum(table.width for table in leaves))
    for rows in (slice(start, start + size) for start in range(0, len(leaves[0]), size)):
        yield jax.tree.map(lambda table, rows=rows: table[rows], tables)
