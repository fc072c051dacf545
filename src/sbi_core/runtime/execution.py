"""Running compiled functions: in float64, in blocks of one size, and on all cores."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

BLOCK = 500

_task = threading.local()


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with JAX in double precision, and leave the global setting alone."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped


def concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over threads, in float64. Compiled code releases the GIL, so this uses every core.

    An error or Ctrl-C stops the other tasks at their next `checkpoint()`.
    """
    items = list(items)
    if len(items) == 1 or in_task():
        return [float64(function)(item) for item in items]
    stop = threading.Event()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores, initializer=setattr, initargs=(_task, "stop", stop)) as pool:
        try:
            return list(pool.map(float64(function), items))
        finally:
            stop.set()


def in_task() -> bool:
    """Whether this thread is one of those of `concurrently`."""
    return hasattr(_task, "stop")


def checkpoint() -> None:
    """End this task if its caller has given up. Long loops call this between chunks."""
    if in_task() and _task.stop.is_set():
        raise CancelledError


@float64
def in_blocks(
    function: Callable[[Any], Any], rows: Any, done: Callable[[int], Any] = lambda _: None
) -> Any:
    """Apply a batched function to a tree of arrays, `BLOCK` rows at a time.

    The last block is padded, so that any number of rows needs one compilation. `done` is told
    how many rows each block finished.
    """
    count = len(jax.tree.leaves(rows)[0])

    def apply(start: int) -> Any:
        index = np.minimum(np.arange(start, start + BLOCK), count - 1)
        result = function(jax.tree.map(lambda array: array[index], rows))
        result = jax.tree.map(lambda array: np.asarray(array)[: count - start], result)
        done(min(BLOCK, count - start))
        return result

    blocks = [apply(0), *concurrently(apply, range(BLOCK, count, BLOCK))]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
