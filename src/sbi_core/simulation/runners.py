"""One way to run any node, whether it is compiled or a Python simulator."""

from collections.abc import Callable
from contextlib import closing

import numpy as np
from numpy.random import Generator

from sbi_core.errors import SimulationError
from sbi_core.model.graph import Vertex
from sbi_core.model.impossible import describe_row
from sbi_core.runtime.seeds import key_words
from sbi_core.simulation.compiled import run_compiled
from sbi_core.simulation.python import run_python
from sbi_core.simulation.records import Records
from sbi_core.simulation.worker import Job


def runner(
    rng: Generator,
    vertex: Vertex,
    records: Records,
    workers: int = 1,
    done: Callable[[int], object] = lambda _: None,
) -> Callable[[np.ndarray], None]:
    """A function that runs a node at some rows of `records`. Each row has its own stream."""
    roles, name, simulator = records.roles, vertex.name, vertex.python
    nodes = [parent for parent in vertex.parents if parent in roles.graph.vertices]
    inputs = {n: v for n, v in vertex.arguments(roles.bound).items() if n not in nodes}
    (stream,) = rng.spawn(1)
    entropy = int.from_bytes(stream.bytes(16))
    words = key_words(stream, 0 if simulator else records.count)

    def run(rows: np.ndarray) -> None:
        if len(rows := records.reaching(nodes, rows)) == 0:
            return
        parents = {parent: records.get(parent, rows) for parent in nodes}
        if simulator:
            job = Job(simulator.function, inputs, entropy)
            pieces = run_python(name, job, simulator.batched, rows, parents, workers, done)
        else:
            pieces = run_compiled(vertex, words, rows, parents, inputs, done)
        with closing(pieces):  # An error here stops the workers too.
            for piece in pieces:
                records.put(name, *piece)

    return run


def all_failed(records: Records, name: str, runs: int) -> SimulationError:
    """The error for an output that has not been finite once, with the story of the first run."""
    roles = records.roles
    what, details = "returned NaN or infinity", ""
    if 0 in records.exceptions:
        name, failure = records.exceptions[0]
        what, details = f"raised {failure.cause}", f"\n\n{failure.traceback}"
    where = describe_row(records.columns(n for n in roles.slots if n in records), 0)
    extent = f"all of the first {runs:,} runs" if runs > 1 else "its only run"
    return SimulationError(f"The model failed in {extent}. At {where}, {name!r} {what}.{details}")
