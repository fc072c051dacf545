"""Python simulators, in this process or on workers. The data are the same either way."""

import tempfile
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from sbi_core.errors import SimulationError
from sbi_core.simulation.worker import Chunk, Job, on_worker, take

BATCH = 1000
"""The most rows per call of a batched simulator. It is fixed, because each call has one stream."""
PATIENCE = 50
"""A model that raises in all of its first so many runs is given up."""
CHUNKS_PER_WORKER = 50


def run_python(
    name: str,
    job: Job,
    batched: bool,
    rows: np.ndarray,
    parents: Mapping[str, Any],
    workers: int,
    done: Callable[[int], Any],
) -> Generator[tuple[Any, Any]]:
    """The row or rows of each call, with its output or `Failure`. `parents` go with `rows`."""
    places = np.arange(len(rows))
    if batched:
        groups = [places[np.newaxis, start : start + BATCH] for start in places[::BATCH]]
    else:
        groups = np.array_split(places, min(len(rows), CHUNKS_PER_WORKER * workers))
    chunks = ((rows[group], take(parents, group)) for group in groups)
    if min(workers, len(groups)) == 1:
        results = (job.run(chunk) for chunk in chunks)
    else:
        results = _on_workers(name, job, list(chunks), workers)
    with closing(results):
        for group, outputs in zip(groups, results, strict=True):
            yield from zip(rows[group], outputs, strict=True)
            done(group.size)


def _on_workers(name: str, job: Job, chunks: list[Chunk], workers: int) -> Generator[list[Any]]:
    import loky

    with tempfile.TemporaryDirectory(prefix="sbi-core-") as folder:
        # A simulator that calls JAX computes in float64 there, as it does here.
        pool = loky.get_reusable_executor(workers, timeout=120, env={"JAX_ENABLE_X64": "1"})
        try:
            job.save(path := Path(folder, "job"))
            repeats = pool.submit(on_worker, Job.repeats, path, chunks[0])
            # Not `pool.map`: the futures that it cancels on Ctrl-C make the shutdown fail.
            futures = [pool.submit(on_worker, Job.run, path, chunk) for chunk in chunks]
            if not repeats.result():
                raise SimulationError(
                    f"{name!r} gave two results for one seed, so it has a random generator or a "
                    "state of its own. Copies of that on several workers would repeat each "
                    "other's noise. Draw from the 'rng' argument, or use one worker."
                )
            yield from (future.result() for future in futures)
        except BaseException as error:
            pool.shutdown(kill_workers=True)
            if isinstance(error, SimulationError) or not isinstance(error, Exception):
                raise
            raise SimulationError(
                f"{name!r} could not run on a worker. Try workers=1. "
                f"{type(error).__name__}: {error}"
            ) from error
