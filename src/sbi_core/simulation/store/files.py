"""A store's files: written whole or not at all, and read without running any code."""

import io
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import numpy as np

from sbi_core.errors import SbiError

FORMAT, VERSION = "sbi-core runs", 1
MANIFEST, COPIES, RUN = "store.json", "copies", "_run"
PART_BYTES = 32_000_000
_PART = re.compile(r"(\d+)-(\d+)-[0-9a-f]+\.parquet")


class StoreError(SbiError):
    """A store belongs to other work, is in use, is damaged, or cannot be written."""


class Part(NamedTuple):
    """One Parquet file of a table. It holds some of the runs from `first` to `last`."""

    path: Path
    first: int
    last: int

    def read(self, columns: list[str] | None = None) -> dict[str, np.ndarray]:
        """The columns, with each row's entries flat."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        advice = "Delete it: its runs are then made again, and all others are kept."
        with reading(self.path, advice):
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                table = file.read(columns, use_threads=False)
            arrays = {}
            for name in table.column_names:
                column = table[name].combine_chunks()
                if pa.types.is_nested(column.type):
                    flat = column.flatten().to_numpy(zero_copy_only=False)
                    arrays[name] = flat.reshape(len(table), len(flat) // len(table))
                else:
                    arrays[name] = column.to_numpy(zero_copy_only=False)
            return arrays


def parts(folder: Path) -> list[Part]:
    """The files of a table, oldest first."""
    matches = ((path, _PART.fullmatch(path.name)) for path in folder.glob("*.parquet"))
    found = [Part(path, int(match[1]), int(match[2])) for path, match in matches if match]
    return sorted(found, key=lambda part: part.path.name.rpartition("-")[2])


def append(folder: Path, runs: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
    """Add a file to a table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if RUN in columns:
        raise StoreError(f"A store keeps the name {RUN!r} for itself: rename that variable.")
    arrays = {RUN: pa.array(runs)}
    for name, rows in columns.items():
        arrays[name] = flat = pa.array(np.ravel(rows))
        if rows.size == 0:  # Parquet has no fixed lists of length 0.
            arrays[name] = pa.array([[]] * len(rows), pa.list_(flat.type))
        elif rows.ndim > 1:
            arrays[name] = pa.FixedSizeListArray.from_arrays(flat, rows[0].size)
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays), file, use_dictionary=False, write_page_checksum=True)
    name = f"{runs.min():09}-{runs.max():09}-{time.time_ns():016x}.parquet"
    write(folder / name, file.getvalue())


def write(path: Path, data: Any) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, once its bytes are on the disk."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an error of the disk into one that says what to do."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"{path} could not be written: {error.strerror or error}. What was saved before is "
            "intact. Make room or use another place, and call again."
        ) from error


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, indent=1)
    _write_twice(folder, MANIFEST, text.encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.exists() and not (folder / COPIES / MANIFEST).exists():
        raise StoreError(f"{folder} is not a store: it has no {MANIFEST}.")
    with reading(path, _restore(folder, MANIFEST)):
        manifest = json.loads(path.read_bytes())
        kind, version = manifest["format"], int(manifest["version"])
    if kind != FORMAT:
        raise StoreError(f"{folder} is not a store of runs: its format is {kind!r}.")
    if version > VERSION:
        raise StoreError(
            f"{folder} has format version {version}, from a newer sbi-core. This one reads up to "
            f"version {VERSION}: upgrade it. The store is untouched."
        )
    with reading(path, _restore(folder, MANIFEST)):
        fields = ("identity", "rounds", "variables", "nodes", "columns", "fixed")
        return {field: manifest[field] for field in fields}


def write_arrays(folder: Path, name: str, arrays: Mapping[str, Any]) -> None:
    np.savez(file := io.BytesIO(), **arrays)
    _write_twice(folder, name, file.getvalue())


def read_arrays(folder: Path, name: str) -> dict[str, np.ndarray]:
    with reading(folder / name, _restore(folder, name)):
        return dict(np.load(io.BytesIO((folder / name).read_bytes()), allow_pickle=False))


def folder_name(node: str) -> str:
    """A name that is safe on any file system, including those that ignore case.

    >>> folder_name("in_bed"), folder_name("../R0")
    ('in_bed', '%2E%2E%2F^R0')
    """
    safe = quote(node, safe="").replace(".", "%2E")
    return re.sub(r"%..|([A-Z])", lambda match: "^" * bool(match[1]) + match[0], safe)


def _write_twice(folder: Path, name: str, data: bytes) -> None:
    """Unlike runs, these small files could not be made again."""
    write(folder / name, data)
    write(folder / COPIES / name, data)


def _restore(folder: Path, name: str) -> str:
    return f"Replace it with {folder / COPIES / name}. No run is lost."


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Turn any failure to make sense of a file into an error that names it."""
    try:
        yield
    except PermissionError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from error
    except (MemoryError, SbiError):
        raise
    except Exception as error:
        raise StoreError(f"{path} is truncated or damaged ({error}). {advice}") from error
