"""What a fit does besides learning afresh from runs in memory: go on, stream, and checkpoint."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from sbi_core.errors import SbiError
from sbi_core.simulation.store import files
from sbi_core.simulation.store.checkpoints import Checkpoints

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Course:
    """The circumstances of a fit.

    Attributes:
        start: the `Surrogate.target` of an earlier fit to go on from.
        new: how many of the last rows that fit has not seen. Only these are held out.
        rest: if the examples are a sample of a store, its other runs, a batch at a time.
        scratch: a folder on a disk with room for those.
    """

    start: Any = None
    new: int | None = None
    rest: Callable[[], Iterable[Any]] | None = None
    scratch: Path | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    def earlier(self, kind: type[T]) -> T | None:
        """`start`, which must be what this estimator learns."""
        if self.start is not None and not isinstance(self.start, kind):
            raise SbiError("initial was fitted by another estimator. Leave out one of the two.")
        return self.start

    def through(self, view: Callable[[Any], Any]) -> "Course":
        """This course with a function applied to each batch of `rest`."""
        rest = self.rest
        return self if rest is None else replace(self, rest=lambda: map(view, rest()))


@contextmanager
def joined(first: Any, course: Course) -> Iterator[Any]:
    """A tree of tables, followed by the like trees of `course.rest`. Those go to the disk."""
    if course.rest is None:
        yield first
        return
    with ExitStack() as stack:
        tables = jax.tree.map(lambda rows: _Table(stack, course.scratch, rows), first)
        for batch in course.rest():
            jax.tree.map(_Table.append, tables, batch)
        yield tables


class _Table:
    """Rows in a file that has no name, and so outlives no process.

    They are read as they are indexed. A memory map would grow the process by all that it touched.
    """

    def __init__(self, stack: ExitStack, folder: Path | None, rows: np.ndarray) -> None:
        if folder is None or not os.access(folder, os.W_OK):
            folder = Path(tempfile.gettempdir())
        self._name = folder / "(a scratch copy of the runs)"
        with files.writing(self._name):
            file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._file = stack.enter_context(file)
        self._shape, self._dtype, self._count = rows.shape[1:], rows.dtype, 0
        self.append(rows)

    def append(self, rows: np.ndarray) -> None:
        left = np.ascontiguousarray(rows, self._dtype).ravel().view(np.uint8)
        with files.writing(self._name):
            while len(left):
                left = left[self._file.write(left.data) :]
        self._count += len(rows)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, file = np.empty((np.size(index), *self._shape), self._dtype), self._file.fileno()
        for row, offset in zip(rows, (np.ravel(index) * rows[0].nbytes).tolist(), strict=True):
            os.preadv(file, [row], offset)
        return rows.reshape(np.shape(index) + self._shape)
