"""Python simulators, in this process or on workers. The data are the same either way."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from sbi_core.errors import SimulationError
from sbi_core.model.latent import describe_row
from sbi_core.model.nodes import Simulator
from sbi_core.simulation.worker import Failure, Job

BATCH = 1000
"""Rows per call of a batched simulator. It is fixed, because each call has one stream."""
PATIENCE = 50
"""A simulator that raises in this many runs before its first success is given up."""


def run_python(
    name: str,
    simulator: Simulator,
    job: Job,
    parents: Mapping[str, Any],
    count: int,
    workers: int,
    inspect: Callable[[Any], None],
    done: Callable[[int], Any],
) -> tuple[Any, dict[int, Failure]]:
    """All runs of one node, with NaN for those that raised, and the exceptions by row.

    `inspect` sees the first output, so that a mistake shows before the budget is spent.
    """
    step = BATCH if simulator.batched else 1
    starts = range(0, count, step)

    def calls(some: range) -> list[tuple[int, Any]]:
        rows = (slice(i, i + step) if simulator.batched else i for i in some)
        return [(i, take(parents, row)) for i, row in zip(some, rows, strict=True)]

    outputs: list[Any] = []
    for index in range(len(starts)):
        began = time.perf_counter()
        outputs += job.run(calls(starts[index : index + 1]))
        seconds = time.perf_counter() - began
        done(step)
        if not _is_blank(outputs[-1]):
            break
        if len(outputs) == PATIENCE and all(isinstance(output, Failure) for output in outputs):
            break
    template = outputs[-1]
    if _is_blank(template):
        raise all_failed(name, len(outputs), describe_row(parents, 0), outputs[0])
    if simulator.batched:
        require_batch(name, template, min(step, count - starts[index]))
        template = take(template, 0)
    inspect(template)

    if workers > 1:
        _require_repeatable(name, outputs[-1], *job.run(calls(starts[index : index + 1])))
    rest = starts[len(outputs) :]
    size = int(np.clip(0.1 / seconds, 1, 1 + len(rest) / (4 * workers)))
    chunks = (calls(rest[i : i + size]) for i in range(0, len(rest), size))
    for results in _map(name, job, chunks, workers):
        outputs += results
        done(len(results) * step)

    failures = {
        row: output
        for start, output in zip(starts, outputs, strict=True)
        if isinstance(output, Failure)
        for row in range(start, min(start + step, count))
    }
    sizes = [(min(step, count - start),) if simulator.batched else () for start in starts]
    filled = [_like(name, template, *pair) for pair in zip(outputs, sizes, strict=True)]
    join = np.concatenate if simulator.batched else np.stack
    if isinstance(template, dict):
        return {key: join([output[key] for output in filled]) for key in template}, failures
    return join(filled), failures


def all_failed(name: str, runs: int, where: str, first: Any) -> SimulationError:
    """The error for a simulator that has not worked once."""
    what, details = "returned NaN or infinity", ""
    if isinstance(first, Failure):
        what, details = f"raised {first.cause}", f"\n\n{first.traceback}"
    return SimulationError(
        f"{name!r} failed in all of its first {runs:,} runs. At {where} it {what}{details}"
    )


def take(rows: Any, index: Any) -> Any:
    """Index an array, or every array in nested dicts."""
    if isinstance(rows, Mapping):
        return {name: take(value, index) for name, value in rows.items()}
    return rows[index]


def _is_blank(output: Any) -> bool:
    """Whether a run failed without showing its shape: it raised, or returned a lone NaN."""
    if isinstance(output, np.ndarray):
        return output.ndim == 0 and not np.isfinite(output)
    return isinstance(output, Failure)


def require_batch(name: str, batch: Any, rows: int) -> None:
    """Refuse the output of a batched simulator unless it has one row per run."""
    if any(leaf.shape[:1] != (rows,) for leaf in jax.tree.leaves(batch)):
        raise SimulationError(
            f"{name!r} is declared batched, but returned shape {_shapes(batch)} for {rows} runs. "
            "The leading axis must count the runs."
        )


def _shapes(output: Any) -> Any:
    return {k: v.shape for k, v in output.items()} if isinstance(output, dict) else output.shape


def _like(name: str, template: Any, output: Any, batch: tuple[int, ...]) -> Any:
    """An output in the shape of the first one, filled with NaN where the run failed."""
    if isinstance(template, dict):
        if _is_blank(output):
            output = dict.fromkeys(template, output)
        if isinstance(output, dict) and output.keys() == template.keys():
            return {key: _like(key, template[key], output[key], batch) for key in template}
    elif _is_blank(output):
        return np.full(batch + template.shape, np.nan)
    elif _shapes(output) == batch + template.shape:
        return output
    raise SimulationError(
        f"{name!r} has shape {_shapes(template)} in one run and {_shapes(output)} in another. "
        "Every run must have the same shape: pad the output, or return NaN for a failure."
    )


def _require_repeatable(name: str, first: Any, second: Any) -> None:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=False)
    if _is_blank(second) or not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        raise SimulationError(
            f"{name!r} gave two results for one seed, so it has a random generator of its own. "
            "Copies of that on several workers would repeat each other's noise. Draw from the "
            "'rng' argument, or use one worker."
        )


def _map(name: str, job: Job, chunks: Iterator[Any], workers: int) -> Iterator[list[Any]]:
    if workers == 1:
        yield from map(job.run, chunks)
        return
    import pickle

    import loky

    pool = loky.get_reusable_executor(workers, timeout=120)
    try:
        yield from pool.map(job.run, chunks)
    except BaseException as error:
        pool.shutdown(wait=False, kill_workers=True)
        if isinstance(error, loky.BrokenProcessPool | pickle.PicklingError):
            raise SimulationError(f"{name!r} could not run on a worker: {error}") from error
        raise
