"""The folder of results. It never loses earlier results, nor mixes them with new ones."""

import itertools
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sbi_core.errors import SbiError
from sbi_core.simulation.store import files

FIT, POSTERIOR, DRAWS, REPORT = "fit.sbi", "posterior.sbi", "draws.csv", "report.html"
SAMPLED = (DRAWS, "summary.csv", "evidence.csv", POSTERIOR)
CHECKED = ("pairs.png", "losses.png", REPORT)
RESULTS = (FIT, *SAMPLED, *CHECKED)
"""Each may follow from those before it, and never from one after it."""
LEDGER = ".sbi-core"


def ledger(path: Path) -> dict[str, Any]:
    """A folder's own record: its `results`, each with a remark, and its last `settings`."""
    file = path / LEDGER
    with files.reading(file, "Delete it, and move the results away. No run is lost."):
        text = file.read_text(encoding="utf-8") if file.is_file() else ""
        if not text.startswith("{"):  # A bare list of names is the older form.
            return {"results": dict.fromkeys(text.split(), ""), "settings": {}}
        record = json.loads(text)
        return {"results": dict(record["results"]), "settings": dict(record["settings"])}


def results(path: Path) -> dict[str, str]:
    """The driver's own files that are in a folder, with their remarks."""
    listed = ledger(path)["results"]
    return {name: listed[name] for name in RESULTS if name in listed and (path / name).exists()}


def stores(path: Path) -> list[str]:
    """The names of the stores in a folder, even one that has only a copy of its manifest."""
    manifests = [*path.glob(f"runs*/{files.MANIFEST}"), *path.glob(f"runs*/*/{files.MANIFEST}")]
    return sorted({file.relative_to(path).parts[0] for file in manifests})


def unused(path: Path, stem: str, first: str) -> Path:
    """`first` within a folder or, if that is taken, the next of `stem-2`, `stem-3` and so on."""
    names = itertools.chain([first], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path / name for name in names if not os.path.lexists(path / name))


class Folder:
    """Where one command writes. It replaces all earlier results but those that it builds on.

    Attributes:
        written: the files of this command.
        earlier: the subfolder to which the replaced files were moved, if there were any.
    """

    def __init__(self, path: Path, builds_on: Collection[str] = ()) -> None:
        self.path, self._builds_on = path, builds_on
        self.written: list[str] = []
        self.earlier: Path | None = None
        self._replaced()

    def remember(self, **settings: Any) -> None:
        """Keep settings for later commands."""
        record = ledger(self.path)
        self._record(record["results"], record["settings"] | settings)

    def write(self, name: str, content: bytes | Callable[[Path], None], remark: str = "") -> None:
        """Add one whole file. Earlier results make way only once the first is on disk."""
        partial = self.path / f"{LEDGER}.partial"
        partial.unlink(missing_ok=True)
        try:
            if callable(content):
                content(partial)
            else:
                files.write(partial, content)
            if not self.written:
                self._put_away(self._replaced())
            self._record(results(self.path) | {name: remark}, ledger(self.path)["settings"])
            partial.replace(self.path / name)
            self.written.append(name)
        finally:
            partial.unlink(missing_ok=True)

    def _record(self, results: dict[str, str], settings: dict[str, Any]) -> None:
        text = json.dumps({"results": results, "settings": settings}, indent=1)
        files.write(self.path / LEDGER, text.encode())

    def _replaced(self) -> list[str]:
        """The results that must make way. Anyone else's file of such a name is refused."""
        present = [name for name in RESULTS if os.path.lexists(self.path / name)]
        if foreign := sorted(set(present) - results(self.path).keys()):
            raise SbiError(
                f"{self.path / foreign[0]} was not written by sbi-core, and would be overwritten. "
                "Move it, or choose another --out."
            )
        return [name for name in present if name not in self._builds_on]

    def _put_away(self, names: list[str]) -> None:
        if names:
            self.earlier = unused(self.path, "earlier", "earlier-1")
            self.earlier.mkdir()
            for name in reversed(names):
                (self.path / name).rename(self.earlier / name)


@contextmanager
def held(path: Path, builds_on: Collection[str] = ()) -> Iterator[Folder]:
    """The folder, for this command alone. A place that cannot take the results is refused."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise SbiError(f"--out {path} cannot serve as a folder: {error.strerror}.") from None
    Folder(path)  # Before the lock, so that a refusal changes nothing.
    try:
        lock = FileLock(path / f"{LEDGER}.lock").acquire(timeout=0)
    except Timeout:
        raise SbiError(
            f"Another sbi-core is at work in {path}. Wait for it, or choose another --out."
        ) from None
    with lock:
        yield Folder(path, builds_on)
