"""The folder of results. It never loses earlier results, nor mixes them with new ones."""

import itertools
import os
import tempfile
import uuid
from pathlib import Path

from sbi_core.errors import SbiError

RESULTS = ("draws.csv", "summary.csv", "pairs.png", "losses.png", "report.html")
LEDGER = ".sbi-core"
"""A file with the identity of the last run, and then the name of each file that it wrote."""


class Folder:
    """Where one run writes. Creating it refuses a place that cannot take the results.

    Attributes:
        written: the files of this run.
        earlier: the subfolder to which the previous run's files were moved, if there were any.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._run = path, uuid.uuid4().hex
        self.written: list[str] = []
        self.earlier: Path | None = None
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise SbiError(f"--out {path} cannot serve as a folder: {error.strerror}.") from None
        self._ours()

    def write(self, name: str, content: bytes) -> None:
        """Add one whole file. Earlier results make way only once the first is on disk."""
        partial = self.path / f".{self._run}.partial"
        try:
            partial.write_bytes(content)
            if not self.written:
                self._put_away(self._ours())
            elif self._ledger()[:1] != [self._run]:
                raise SbiError(f"Another run has taken {self.path}, and moved this one's files.")
            entries = [self._run, *self.written, name]
            (self.path / LEDGER).write_text("\n".join(entries), encoding="utf-8")
            partial.replace(self.path / name)
            self.written.append(name)
        finally:
            partial.unlink(missing_ok=True)

    def _ledger(self) -> list[str]:
        ledger = self.path / LEDGER
        return ledger.read_text(encoding="utf-8").split() if ledger.exists() else []

    def _ours(self) -> list[str]:
        """The results that are here already. Anyone else's file of such a name is refused."""
        present = [name for name in RESULTS if os.path.lexists(self.path / name)]
        if foreign := [name for name in present if name not in self._ledger()]:
            raise SbiError(
                f"{self.path / foreign[0]} was not written by sbi-core, and would be overwritten. "
                "Move it, or choose another --out."
            )
        return present

    def _put_away(self, names: list[str]) -> None:
        if names:
            places = (self.path / f"earlier-{number}" for number in itertools.count(1))
            self.earlier = next(place for place in places if not os.path.lexists(place))
            self.earlier.mkdir()
            for name in names:
                (self.path / name).rename(self.earlier / name)
