"""Runs of a Python simulator. Worker processes import this module, so it leaves JAX alone."""

# ruff: noqa: NPY002

import functools
import pickle
import random
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

LARGEST_COPY = 1_000_000
"""Each run gets its own copy of an input of up to this many bytes. A larger one is read-only."""

Chunk = tuple[np.ndarray, Mapping[str, Any]]
"""For some calls, the row or rows of each, and the parents' values along the same axes."""

# The generators behind `np.random.normal` and `random.gauss`. SciPy's distributions hold one.
_GLOBAL_STREAMS = (np.random.normal.__self__, random.gauss.__self__)  # type: ignore[attr-defined]


class Failure(NamedTuple):
    """An exception that a simulator raised."""

    cause: str
    traceback: str


class Job(NamedTuple):
    """A simulator with its inputs, and the entropy from which each call's seed is derived."""

    function: Callable[..., Any]
    inputs: Mapping[str, Any]
    entropy: int

    def run(self, chunk: Chunk) -> list[Any]:
        """The output, or the `Failure`, of each call. The simulator may write into the chunk."""
        rows, parents = chunk
        firsts = rows.reshape(len(rows), -1)[:, 0].tolist()
        with _global_streams_restored():
            return [self._call(self.entropy + r, take(parents, i)) for i, r in enumerate(firsts)]

    def repeats(self, chunk: Chunk) -> bool:
        """Whether a seed decides the output. Several calls are tried, as counts agree by chance."""
        deadline = time.monotonic() + 0.5
        for index in range(30):
            call = [index % len(chunk[0])]
            first, second = (self.run((chunk[0][call], take(chunk[1], call))) for _ in range(2))
            if pickle.dumps(first) != pickle.dumps(second):
                return False
            if time.monotonic() > deadline:
                break
        return True

    def save(self, path: Path) -> None:
        """Write this job once, for `on_worker`."""
        with path.open("wb") as file:
            _Pickler(file).dump(self)

    def _call(self, seed: int, parents: Mapping[str, Any]) -> Any:
        # A simulator that draws from the global streams gets independent, repeatable noise too.
        np.random.seed(seed % 2**32)
        random.seed(seed)
        rng = np.random.Generator(np.random.PCG64(seed))
        try:
            output = self.function(rng, **parents, **_private(self.inputs))
            if isinstance(output, Mapping):
                return {key: _numbers(value) for key, value in output.items()}
            return _numbers(output)
        except Exception as error:
            below = error.__traceback__ and error.__traceback__.tb_next  # The user's frames.
            lines = traceback.format_exception(type(error), error, below)
            return Failure(f"{type(error).__name__}: {error}", "".join(lines))


def on_worker(method: Callable[[Job, Chunk], Any], path: Path, chunk: Chunk) -> Any:
    """Call a method of the job saved at `path`, which each process reads once."""
    return method(_load(path), chunk)


def take(rows: Any, index: Any) -> Any:
    """Index an array, or every array in nested dicts."""
    if isinstance(rows, dict):
        return {name: take(value, index) for name, value in rows.items()}
    return rows[index]


def _private(value: Any) -> Any:
    """An input, such that one run cannot change its arrays and tables for the next."""
    if type(value) is dict:
        return {key: _private(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_private, value))
    if isinstance(value, np.ndarray) and value.nbytes > LARGEST_COPY:
        return np.broadcast_to(value, value.shape, subok=True)
    return value.copy() if hasattr(value, "__array__") and hasattr(value, "copy") else value


def _numbers(output: Any) -> np.ndarray:
    if isinstance(output, np.ma.MaskedArray):
        output = np.where(output.mask, np.nan, output.data)
    array = np.array(output)  # A copy, because simulators reuse their buffers.
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it returned {output!r:.60}, but outputs must be real numbers")
    return array


@contextmanager
def _global_streams_restored() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class _Pickler(cloudpickle.Pickler):
    """Sends the global streams by reference: a copy would escape the seeding of each call."""

    def persistent_id(self, value: Any) -> int | None:
        return next((i for i, stream in enumerate(_GLOBAL_STREAMS) if value is stream), None)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, index: int) -> Any:
        return _GLOBAL_STREAMS[index]


@functools.lru_cache(maxsize=1)
def _load(path: Path) -> Job:
    with path.open("rb") as file:
        return _Unpickler(file).load()
