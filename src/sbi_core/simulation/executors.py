"""Where Python simulators run: in this process, on local processes or on a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sbi_core.errors import SbiError, require_count
from sbi_core.simulation import child

Submit = Callable[[child.Order], Any]


@dataclass(frozen=True)
class Workers:
    """A value for `workers=` that also says how to treat calls that give no result.

    Attributes:
        pool: a number of local processes, or a `dask.distributed.Client`.
        timeout: the seconds after which one call of a simulator is stopped.
        retries: how often a call that timed out or crashed is repeated, with the same seed.

    Unlike `workers=1`, `Workers(1)` runs the simulator in a process of its own.

    >>> Workers(4, timeout=60)
    Workers(pool=4, timeout=60, retries=2)
    """

    pool: Any = 1
    timeout: float | None = None
    retries: int = 2

    def __post_init__(self) -> None:
        if not self.on_dask:
            require_count("workers, unless it is a Dask client,", self.pool, most=1024)
        require_count("retries", self.retries, least=0, most=100)
        seconds: Any = self.timeout
        if seconds is not None and not (isinstance(seconds, Real) and 1e-3 <= float(seconds) < 1e8):
            raise SbiError(f"timeout is a positive number of seconds, but got {seconds!r}.")

    @staticmethod
    def of(workers: Any) -> "Workers | None":
        """What a `workers=` argument asks for. `None` is this process."""
        if workers is None or isinstance(workers, Workers):
            return workers
        found = Workers(workers)
        return found if found.on_dask or workers > 1 else None

    @property
    def on_dask(self) -> bool:
        return hasattr(self.pool, "submit") and hasattr(self.pool, "nthreads")

    def slots(self) -> int:
        """How many calls can run at once just now. A cluster may grow and shrink."""
        if not self.on_dask:
            return self.pool
        return max(1, sum(self.pool.nthreads().values()))

    def warm(self) -> None:
        """Let local processes start while this one prepares their work, or check the client."""
        if not self.on_dask:
            child.warm(self.pool)
        elif self.pool.status != "running":
            raise SbiError(f"The Dask client is {self.pool.status}. Connect a new one.")

    def serving(self, token: str, job: bytes) -> AbstractContextManager[Submit]:
        """A function from an order to its future. An error stops whatever still runs."""
        return (self._on_cluster if self.on_dask else self._on_threads)(token, job)

    @contextmanager
    def _on_threads(self, token: str, job: bytes) -> Iterator[Submit]:
        threads = ThreadPoolExecutor(self.pool)
        try:
            yield lambda order: threads.submit(child.attempt, job, order)
        except BaseException:
            child.stop(token)
            raise
        finally:
            threads.shutdown(wait=False)

    @contextmanager
    def _on_cluster(self, token: str, job: bytes) -> Iterator[Submit]:
        # A task, unlike scattered data, is rebuilt when the worker that held it is lost.
        shared, waiting = self.pool.submit(bytes, job, pure=False), set()

        def submit(order: child.Order) -> Any:
            # In a closure, since Dask would search the tuple for its own keys.
            future = self.pool.submit(lambda job: child.attempt(job, order), shared, pure=False)
            waiting.add(future)
            future.add_done_callback(waiting.discard)
            return future

        try:
            yield submit
        except BaseException:
            with suppress(Exception):  # The cluster may be what failed.
                self.pool.cancel(list(waiting))
                self.pool.run(child.stop, token, on_error="ignore")
            raise
