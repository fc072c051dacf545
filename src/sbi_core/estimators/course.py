"""What a fit does besides learning afresh from runs in memory: go on, stream, and checkpoint."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from sbi_core.errors import SbiError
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
