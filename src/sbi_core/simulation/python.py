"""Python simulators, in this process or on workers. The data are the same either way."""

import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sbi_core.errors import SimulationError
from sbi_core.simulation.child import Order, Reply, reply_of
from sbi_core.simulation.executors import Submit, Workers
from sbi_core.simulation.program import Program
from sbi_core.simulation.worker import Chunk, Job, Lost, take

BATCH = 1000
"""The most rows per call of a batched simulator. It is fixed, because each call has one stream."""
PATIENCE = 50
"""A model that raises in all of its first so many runs is given up."""
CHUNK_SECONDS = 0.1
LARGEST_CHUNK = 5000


@dataclass
class PythonRunner:
    """Runs a simulator at rows, and hands each output or `Failure` to `put` with its rows.

    `done` is told of finished rows, and at least once a second while workers are busy.
    """

    name: str
    job: Job
    batched: bool
    workers: Workers | None
    put: Callable[[Any, Any], None]
    done: Callable[[int], Any]
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)
    _checked: bool = False

    def __call__(self, rows: np.ndarray, parents: Mapping[str, Any], pilot: bool) -> None:
        """`parents` go with `rows`. A `pilot` is followed by more rows."""
        calls = _Calls(self, rows, parents)
        if self.workers is None:
            while calls.waiting:
                places, outputs, start = calls.next(1), list[Any](), time.monotonic()
                try:
                    self.job.run(calls.chunk(places), outputs, None)
                finally:  # Ctrl-C keeps the calls that have ended.
                    calls.receive(places, reply_of(outputs, start))
            return
        check = not (pilot or self._checked or isinstance(self.job.function, Program))
        with self.workers.serving(self._token, self._pickled) as submit:
            self._dispatch(self.workers, submit, calls, check)
        self._checked |= check

    def _dispatch(self, workers: Workers, submit: Submit, calls: "_Calls", check: bool) -> None:
        running: dict[Any, np.ndarray | None] = {}
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def start(places: np.ndarray, check: bool = False) -> None:
            future = submit(Order(self._token, calls.chunk(places), workers.timeout, check))
            running[future] = None if check else places
            future.add_done_callback(ended.put)

        if check:
            start(calls.waiting[0][: 1 if self.batched else 30], check=True)
        counted = -np.inf
        while calls.waiting or running:
            if time.monotonic() - counted > 2:
                slots, counted = workers.slots(), time.monotonic()
            while calls.waiting and len(running) < 2 * slots + 2:
                start(calls.next(2 * slots))
            try:
                future = ended.get(timeout=0.5)
            except queue.Empty:
                self.done(0)
                continue
            places, reply = running.pop(future), self._result(future)
            if places is not None:
                calls.receive(places, reply)
            elif reply is False:
                raise SimulationError(
                    f"{self.name!r} gave two results for one seed, so it has a random generator or "
                    "a state of its own. Copies of that on several workers would repeat each "
                    "other's noise. Draw from the 'rng' argument, or use one worker."
                )

    @cached_property
    def _pickled(self) -> bytes:
        try:
            return self.job.dumps()
        except Exception as error:
            raise self._unsendable(error) from error

    def _result(self, future: Any) -> Any:
        try:
            return future.result()
        except Exception as error:
            if type(error).__name__ == "KilledWorker":  # Dask has tried several workers.
                return Lost("its Dask workers were lost", str(error))
            raise self._unsendable(error) from error

    def _unsendable(self, error: Exception) -> SimulationError:
        return SimulationError(
            f"{self.name!r} could not run on a worker. Try workers=1. "
            f"{type(error).__name__}: {error}"
        )


class _Calls:
    """The calls that are still to make, dealt in chunks that take about `CHUNK_SECONDS`.

    A call is known by its place in `rows` or, if the simulator is batched, by a row of places.
    """

    def __init__(self, runner: PythonRunner, rows: np.ndarray, parents: Mapping[str, Any]) -> None:
        self.runner, self.rows, self.parents = runner, rows, parents
        places = np.arange(len(rows))
        batches = [places[np.newaxis, start : start + BATCH] for start in places[::BATCH]]
        self.waiting = deque(batches if runner.batched else [places])
        self.size, self.losses = 1, Counter[int]()

    def next(self, shares: int) -> np.ndarray:
        """The next chunk. The last ones are small, so that `shares` of them end together."""
        places = self.waiting.popleft()
        size = min(self.size, -(-len(places) // shares))
        if len(places) > size:
            self.waiting.appendleft(places[size:])
        return places[:size]

    def chunk(self, places: np.ndarray) -> Chunk:
        return self.rows[places], take(self.parents, places)

    def receive(self, places: np.ndarray, reply: Reply | Lost) -> None:
        if isinstance(reply, Lost):
            self.size = 1
            if len(places) == 1:
                self._lose(places, reply)
            else:  # Which call was at fault is unknown, so each is made alone.
                self.waiting.extendleft(places[::-1, np.newaxis])
            return
        if reply.calls < len(places):
            self.waiting.appendleft(places[reply.calls :])
        rows = self.rows[places[: reply.calls]]
        if isinstance(reply.outputs, list):
            for index, output in enumerate(reply.outputs):
                if isinstance(output, Lost):
                    self._lose(places[index : index + 1], output)
                else:
                    self.runner.put(rows[index], output)
        else:
            self.runner.put(rows, reply.outputs)
        fitting = reply.calls * CHUNK_SECONDS / (reply.seconds + 1e-9)
        self.size = int(np.clip(fitting, 1, min(4 * self.size, LARGEST_CHUNK)))
        self.runner.done(rows.size)

    def _lose(self, call: np.ndarray, why: Lost) -> None:
        self.losses[first := call.item(0)] += 1
        if self.losses[first] <= (self.runner.workers or Workers()).retries:
            self.waiting.appendleft(call)
        else:
            self.runner.put(self.rows[call[0]], why)
            self.runner.done(0)
