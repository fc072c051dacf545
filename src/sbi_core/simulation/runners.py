"""Filling a table of runs: one way to run any node, be it compiled, in Python or offline."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from sbi_core.errors import SimulationError
from sbi_core.model.graph import Vertex
from sbi_core.model.impossible import describe_row, finite_rows
from sbi_core.runtime.execution import BLOCK
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import key_words
from sbi_core.simulation.compiled import run_compiled
from sbi_core.simulation.executors import Workers
from sbi_core.simulation.offline import Offline, exchange
from sbi_core.simulation.python import PATIENCE, PythonRunner
from sbi_core.simulation.records import Records
from sbi_core.simulation.worker import Job

if TYPE_CHECKING:
    from sbi_core.simulation.store.writing import Journal

PILOT = 1000
"""A model that fails in all of its first so many runs is given up."""
MOST_LOST = 10
"""So is one that gives no result at all in its first so many runs."""


def fill(
    rng: Generator, records: Records, workers: Workers | None, journal: "Journal | None"
) -> None:
    """Run every node wherever it is not settled.

    The first rows go through the whole model ahead of the rest, until one of them succeeds. So a
    mistake in any node shows before the budget is spent.
    """
    vertices, count = [records.roles.graph.vertices[n] for n in records.settled], records.count
    with progress("Simulating", sum(np.sum(~rows) for rows in records.settled.values())) as bar:

        def done(rows: int) -> None:
            bar.update(rows)
            if journal:
                journal.tick()

        def advance(start: int, stop: int) -> int:
            for run in runners:
                run(np.arange(start, stop), start == 0 and stop < count)
                if journal:
                    journal.flush()
            return stop

        runners = [runner(rng, vertex, records, workers, done, journal) for vertex in vertices]
        finished = 0
        for stop in [] if records.first else _stops(vertices, workers, count):
            finished = advance(finished, min(stop, count))
            if finite_rows(records.columns(records.roles.outputs, slice(finished)), finished).any():
                break
            if _hopeless(records, finished):
                if journal:  # The cause may lie outside the model, so the next call tries again.
                    journal.forget_faults()
                raise all_failed(records, _first_to_fail(records), finished)
        advance(finished, count)


def runner(
    rng: Generator,
    vertex: Vertex,
    records: Records,
    workers: Workers | None = None,
    done: Callable[[int], object] = lambda _: None,
    journal: "Journal | None" = None,
) -> Callable[[np.ndarray, bool], None]:
    """A function that runs a node at some rows, which may be a pilot. Each has its own stream."""
    roles, name, simulator = records.roles, vertex.name, vertex.python
    nodes = [parent for parent in vertex.parents if parent in roles.graph.vertices]
    inputs = {n: v for n, v in vertex.arguments(roles.bound).items() if n not in nodes}
    (stream,) = rng.spawn(1)
    entropy = int.from_bytes(stream.bytes(16)) + records.first
    words = key_words(stream, 0 if simulator else records.first + records.count)[records.first :]
    if simulator:
        job, put = Job(simulator.function, inputs, entropy), partial(records.put, name)
        run_python = PythonRunner(name, job, simulator.batched, workers, put, done)

    def run(rows: np.ndarray, pilot: bool) -> None:
        if len(rows := records.due(name, nodes, rows)) == 0:
            return
        parents = {parent: records.get(parent, rows) for parent in nodes}
        if simulator is None:
            for some, output in run_compiled(vertex, words, rows, parents, inputs):
                records.put(name, some, output)
                done(len(some))
        elif isinstance(simulator.function, Offline):
            exchange(name, simulator.function, records, rows, entropy, journal)
        else:
            run_python(rows, parents, pilot)

    return run


def all_failed(records: Records, name: str, runs: int) -> SimulationError:
    """The error for an output that has not been finite once, with the story of the first run."""
    what, details = "returned NaN or infinity", ""
    for faults, verb in ((records.lost, "was lost:"), (records.exceptions, "raised")):
        if 0 in faults:
            name, failure = faults[0]
            what, details = f"{verb} {failure.cause}", f"\n\n{failure.traceback}"
    where = describe_row(records.columns(n for n in records.roles.slots if n in records), 0)
    extent = f"all of the first {runs:,} runs" if runs > 1 else "its only run"
    return SimulationError(f"The model failed in {extent}. At {where}, {name!r} {what}.{details}")


def _stops(vertices: list[Vertex], workers: Workers | None, count: int) -> list[int]:
    """The ends of the pilots. They cut batches, so with those the workers must not move them."""
    python = [vertex.python for vertex in vertices if vertex.python]
    if any(isinstance(simulator.function, Offline) for simulator in python):
        return [count]
    if all(simulator.batched for simulator in python):
        return [BLOCK, PILOT]
    if workers is None or any(getattr(vertex.rule, "batched", False) for vertex in vertices):
        return [1, PATIENCE, PILOT]
    first = workers.slots()
    return [first, *(stop for stop in (MOST_LOST, PATIENCE, PILOT) if stop > first)]


def _hopeless(records: Records, runs: int) -> bool:
    """Whether to give up, when none of the first `runs` has given finite outputs."""
    lost = sum(row in records.lost for row in range(runs))
    faulty = sum(row in records.lost or row in records.exceptions for row in range(runs))
    return (
        runs >= min(PILOT, records.count) or PATIENCE <= runs == faulty or MOST_LOST <= runs == lost
    )


def _first_to_fail(records: Records) -> str:
    first = records.columns(records.names, [0])
    return next(name for name in first if not finite_rows(first[name], 1))
