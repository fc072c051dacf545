"""The state of long loops, saved as they go, so that the same call resumes to the same result."""

import io
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sbi_core.model.target import Target
from sbi_core.simulation.store import Location, Store, files
from sbi_core.simulation.store.fingerprint import fingerprint

FOLDER, VERSION = "checkpoints", 1
SAVE_SECONDS = 5.0


@dataclass(frozen=True)
class Checkpoints:
    """A folder of checkpoints, each named by a hash of all that decides its loop's result.

    So other work never finds it. Work that ends within `SAVE_SECONDS` writes and hashes nothing.

    Attributes:
        folder: `None` turns them off.
        identity: functions that give what is hashed.
    """

    folder: Path | None = None
    identity: tuple[Callable[[], Any], ...] = ()
    began: float = field(default_factory=time.monotonic)

    @staticmethod
    def within(store: Location) -> "Checkpoints":
        """Those of a store or of any other folder, which is refused now if it cannot be made."""
        if store is None:
            return Checkpoints()
        store = store if isinstance(store, Store) else Store(store)
        with files.writing(path := Path(store.path).expanduser().absolute()):
            path.mkdir(parents=True, exist_ok=True)
        return Checkpoints(path / FOLDER, (lambda: store.version,))

    def of(self, identity: Callable[[], Any]) -> "Checkpoints":
        """The checkpoints of a part of the work."""
        digest = cache(lambda: fingerprint("The model", identity()))
        return replace(self, identity=(*self.identity, digest))

    def of_target(self, target: Target) -> "Checkpoints":
        """The checkpoints of a sampler's work on this target."""
        space = target.space
        rules = [space.graph.vertices[name].rule for name in space.nodes]
        learned = [(term.func, term.args) for term in target.terms]
        given = space.bound.merged(), space.present, space.slots, target.prior
        return self.of(lambda: (space.nodes, rules, learned, given))


class Checkpoint:
    """The file of one loop: a tree of arrays, and facts that JSON can hold."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._folder, self._identity = checkpoints.folder, checkpoints.identity
        self._began, self._saved = checkpoints.began, time.monotonic()

    def load(self, like: Any) -> tuple[Any, Any] | None:
        """The arrays, in the structure of `like`, and the facts; or `None` if there is no file."""
        if self._folder is None or not self._folder.exists() or not self._path.exists():
            return None
        with files.reading(self._path, "Delete it: only the steps that it held are taken again."):
            arrays = dict(np.load(io.BytesIO(self._path.read_bytes()), allow_pickle=False))
            facts = json.loads(arrays.pop("facts").tobytes())
            return jax.tree.unflatten(jax.tree.structure(like), arrays.values()), facts

    def is_due(self, finished: bool = False) -> bool:
        """Whether there is enough new work to save."""
        since = self._began if finished else self._saved
        return self._folder is not None and time.monotonic() - since >= SAVE_SECONDS

    def save(self, arrays: Any, facts: Any) -> None:
        text = json.dumps(facts, default=lambda value: value.tolist()).encode()
        with files.replacing(self._path) as file:
            np.savez(file, *jax.tree.leaves(arrays), facts=np.frombuffer(text, np.uint8))
        self._saved = time.monotonic()

    @cached_property
    def _path(self) -> Path:
        assert self._folder is not None
        identity = VERSION, [part() for part in self._identity]
        return self._folder / f"{fingerprint('', identity)}.npz"
