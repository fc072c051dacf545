"""Runs of a Python simulator. Worker processes import this module, so it leaves JAX alone."""

import errno
import io
import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from sbi_core.simulation import streams

LARGEST_COPY = 1_000_000
"""Each run gets its own copy of an input of up to this many bytes. A larger one is read-only."""
LONGEST_CHUNK = 0.5
"""After so many seconds a chunk reports what it has, and leaves its other calls undone."""
WATCHED_CALLS = 50

Chunk = tuple[np.ndarray, Mapping[str, Any]]
"""For some calls, the row or rows of each, and the parents' values along the same axes."""


class Failure(NamedTuple):
    """An exception that a simulator raised."""

    cause: str
    traceback: str


class Lost(Failure):
    """Why a call gave no result: a timeout, a crash, or a lack of memory or of disk."""


class Killed(Exception):
    """Raised in a simulator, this marks the call as lost, and not as failed."""


@dataclass
class Job:
    """A simulator with its inputs, and the entropy from which each call's seed is derived.

    A simulator that draws from the global streams gets independent, repeatable noise too. Seeding
    them takes longer than a trivial simulator does, so it is skipped in large chunks once the
    first calls have left them alone. If such a chunk does use them, it is done again.
    """

    function: Callable[..., Any]
    inputs: Mapping[str, Any]
    entropy: int
    watched: int = 0
    uses_globals: bool = False

    def run(self, chunk: Chunk, outputs: list[Any], before_call: Callable[[], Any] | None) -> None:
        """Append the output, or `Failure`, of each call. An interrupt leaves those that ended."""
        with streams.globals_restored():
            if self.watched >= WATCHED_CALLS <= len(chunk[0]) and not self.uses_globals:
                state = streams.global_state()
                try:
                    self._run(chunk, outputs, before_call, self._call)
                finally:
                    if streams.global_state() != state:
                        self.uses_globals = True
                        outputs.clear()
            if not outputs:
                self._run(chunk, outputs, before_call, self._seeded_call)

    def repeats(self, chunk: Chunk, before_call: Callable[[], Any] | None) -> bool:
        """Whether a seed decides the output. Several calls are tried, as counts agree by chance."""
        deadline = time.monotonic() + LONGEST_CHUNK
        for index in range(30):
            call, pair = [index % len(chunk[0])], list[list[Any]](([], []))
            for outputs in pair:
                self.run((chunk[0][call], take(chunk[1], call)), outputs, before_call)
            faulty = any(isinstance(output, Failure) for (output,) in pair)
            if not faulty and pickle.dumps(pair[0]) != pickle.dumps(pair[1]):
                return False
            if time.monotonic() > deadline:
                break
        return True

    def dumps(self) -> bytes:
        _Pickler(file := io.BytesIO()).dump(self)
        return file.getvalue()

    @staticmethod
    def loads(data: bytes) -> "Job":
        return _Unpickler(io.BytesIO(data)).load()

    def _run(self, chunk: Chunk, outputs: list[Any], before_call: Any, call: Any) -> None:
        rows, deadline = chunk[0], time.monotonic() + LONGEST_CHUNK
        seeds = [
            (self.entropy + row) % 2**128 for row in rows.reshape(len(rows), -1)[:, 0].tolist()
        ]
        parents = _each(take(chunk[1], np.arange(len(rows))), len(rows))  # A copy, to write into.
        for seed, rng, arguments in zip(seeds, streams.generators(seeds), parents, strict=True):
            if before_call:
                before_call()
            outputs.append(call(seed, rng, arguments))
            if time.monotonic() > deadline:
                break

    def _seeded_call(self, seed: int, rng: np.random.Generator, arguments: dict[str, Any]) -> Any:
        streams.seed_globals(seed)
        if self.watched >= WATCHED_CALLS:
            return self._call(seed, rng, arguments)
        state, output = streams.global_state(), self._call(seed, rng, arguments)
        self.watched += 1
        self.uses_globals |= streams.global_state() != state
        return output

    def _call(self, _: int, rng: np.random.Generator, arguments: dict[str, Any]) -> Any:
        try:
            if self.inputs:
                arguments |= _private(self.inputs)
            output = self.function(rng, **arguments)
            if type(output) is not np.ndarray and isinstance(output, Mapping):
                return {key: _numbers(value) for key, value in output.items()}
            return _numbers(output)
        except (Exception, SystemExit) as error:
            below = error.__traceback__ and error.__traceback__.tb_next  # The user's frames.
            lines = traceback.format_exception(type(error), error, below)
            full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            kind = Lost if full or isinstance(error, Killed | MemoryError) else Failure
            return kind(f"{type(error).__name__}: {error}", "".join(lines))


def stacked(outputs: list[Any]) -> Any:
    """Outputs along a new axis, or `None` if some differ in kind or may declare a failure."""
    kinds = set(map(type, outputs))
    if kinds == {dict} and len(set(map(tuple, outputs))) == 1:
        columns = {key: stacked([output[key] for output in outputs]) for key in outputs[0]}
        return None if any(column is None for column in columns.values()) else columns
    if kinds != {np.ndarray} or len({output.shape for output in outputs}) > 1:
        return None
    array = np.array(outputs)
    return array if array.ndim > 1 or np.isfinite(array).all() else None


def take(rows: Any, index: Any) -> Any:
    """Index an array, or every array in nested dicts."""
    if isinstance(rows, dict):
        return {name: take(value, index) for name, value in rows.items()}
    return rows[index]


def _each(rows: Any, count: int) -> Iterator[Any]:
    """`take` at every index in turn."""
    if not isinstance(rows, dict):
        return iter(rows)
    entries: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, values in rows.items():
        for entry, value in zip(entries, _each(values, count), strict=True):
            entry[name] = value
    return iter(entries)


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


class _Pickler(cloudpickle.Pickler):
    """Sends the global streams by reference: a copy would escape the seeding of each call."""

    def persistent_id(self, value: Any) -> int | None:
        return next((i for i, stream in enumerate(streams.GLOBAL_STREAMS) if value is stream), None)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, index: int) -> Any:
        return streams.GLOBAL_STREAMS[index]
