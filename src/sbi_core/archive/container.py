"""The file: a zip of one JSON document and of NumPy arrays, written whole or not at all."""

import itertools
import json
import os
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sbi_core.simulation.store import files
from sbi_core.simulation.store.files import StoreError

FORMAT, VERSION = "sbi-core archive", 1
CONTENTS = "contents.json"
ADVICE = "It must be a file that Fitted.save or Posterior.save wrote: copy or save it again."


def write(
    path: Path, contents: Mapping[str, Any], arrays: Mapping[str, np.ndarray], overwrite: bool
) -> None:
    """Only an earlier save is ever replaced, and it stays as `NAME.1` unless `overwrite`."""
    if path.exists() and not _is_archive(path):
        raise StoreError(f"{path} exists, and is no saved fit or posterior. Use another name.")
    text = json.dumps({"format": FORMAT, "version": VERSION, **contents}, allow_nan=False)
    with files.replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(CONTENTS), text, zipfile.ZIP_DEFLATED)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())  # A save that fails leaves no second name behind.
        if path.exists() and not overwrite:
            _keep(path)


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document and the arrays, with every checksum verified."""
    with files.reading(path, ADVICE), zipfile.ZipFile(path) as archive:
        contents = json.loads(archive.read(CONTENTS))
        if contents["format"] != FORMAT:
            raise StoreError(f"{path} has the format {contents['format']!r}. {ADVICE}")
        if contents["version"] > VERSION:
            raise StoreError(
                f"{path} has format version {contents['version']}, from a newer sbi-core. This one "
                f"reads up to version {VERSION}: upgrade it. The file is untouched."
            )
        arrays = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    arrays[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False)
        return contents, arrays


def _is_archive(path: Path) -> bool:
    """By its first entry, which even a truncated file has."""
    if not path.is_file():
        return False
    with files.writing(path), path.open("rb") as file:
        start = file.read(30 + len(CONTENTS))
    return not start or (start.startswith(b"PK") and start.endswith(CONTENTS.encode()))


def _keep(path: Path) -> None:
    if path.stat().st_size:
        names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
        kept = next(name for name in names if not os.path.lexists(name))
        try:
            os.link(path, kept)
        except OSError:  # Not every file system has links.
            with files.replacing(kept) as copy, path.open("rb") as original:
                shutil.copyfileobj(original, copy)
