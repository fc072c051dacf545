"""Folders that keep runs as they finish. The format is described in docs/formats.md."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.random import Generator

from sbi_core.errors import SbiError

if TYPE_CHECKING:
    from sbi_core.joint import Model
    from sbi_core.simulation.store.writing import Writer


@dataclass(frozen=True)
class Store:
    """A value for `store=` that says more than the folder's path.

    Attributes:
        version: a label for what the code does not show, such as a data file that it reads. A
            store that was begun under another label is refused.
        edited: accept that the code has changed, on your word that its results have not.
    """

    path: str | os.PathLike[str]
    version: str | int | None = None
    edited: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise SbiError(f"A store is the path of a folder, but got {self.path!r:.60}.")


Location = Store | str | os.PathLike[str] | None


@contextmanager
def opened(
    store: Location, rng: Generator, model: "Model", in_rounds: bool
) -> Iterator["Writer | None"]:
    """The store, if there is one, checked against the model and seed, and locked."""
    if store is None:
        yield None
        return
    from sbi_core.simulation.store.opening import locked

    with locked(store if isinstance(store, Store) else Store(store), rng, model, in_rounds) as held:
        yield held
