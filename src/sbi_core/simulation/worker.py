"""Runs of a Python simulator. Worker processes import this module, so it leaves JAX alone."""

import copy
import random
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np


class Failure(NamedTuple):
    """An exception that a simulator raised."""

    cause: str
    traceback: str


class Job(NamedTuple):
    """A simulator with its inputs, and the entropy from which each run's stream is derived."""

    function: Callable[..., Any]
    inputs: Mapping[str, Any]
    entropy: int

    def run(self, calls: list[tuple[int, Mapping[str, Any]]]) -> list[Any]:
        """The output, or the `Failure`, of each call: an index and the parents' values."""
        with _global_streams_restored():
            return [self._call(index, parents) for index, parents in calls]

    def _call(self, index: int, parents: Mapping[str, Any]) -> Any:
        stream = np.random.SeedSequence(self.entropy, spawn_key=(index,))
        # A simulator that draws from the global streams gets independent, repeatable noise too.
        words = stream.generate_state(12)[8:]
        np.random.seed(words)  # noqa: NPY002
        random.seed(words.tobytes())
        try:
            # Copies, because simulators write into their arguments and reuse their buffers.
            output = self.function(
                np.random.default_rng(stream), **copy.deepcopy(parents), **self.inputs
            )
            if isinstance(output, Mapping):
                return {key: _numbers(value) for key, value in output.items()}
            return _numbers(output)
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def _numbers(output: Any) -> np.ndarray:
    array = np.array(output)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it returned {output!r:.60}, but outputs must be real numbers")
    return array


@contextmanager
def _global_streams_restored() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
