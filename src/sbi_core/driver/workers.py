"""Where a command's Python simulators run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sbi_core.driver.settings import Settings
from sbi_core.errors import SbiError
from sbi_core.simulation.executors import Workers


@contextmanager
def workers_of(settings: Settings) -> Iterator[Workers | None]:
    """Local processes or a connection to a Dask scheduler, or `None` for this process."""
    if settings.scheduler:
        with _client(settings.scheduler) as client:
            yield Workers(client, settings.timeout, settings.retries)
    elif settings.workers > 1 or settings.timeout:
        yield Workers(settings.workers, settings.timeout, settings.retries)
    else:
        yield None


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SbiError("--scheduler needs Dask: pip install 'sbi-core[dask]'.") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SbiError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    if not client.nthreads():
        print(f"The scheduler at {address} has no workers yet. Runs will wait.", flush=True)
    return client
