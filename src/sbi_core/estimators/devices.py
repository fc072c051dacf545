"""Sharing each batch among the devices. JAX then sums the gradients across them."""

import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sbi_core.runtime.descent import Descent, Steps

_TURN = threading.Lock()
"""Programs that wait for each other's devices could otherwise begin in different orders."""

Chunk = Callable[[Descent, Steps], tuple[Descent, Any]]


def sharded(chunk: Chunk, batch_size: int, most: int | None) -> Chunk:
    """`chunk`, on as many devices as can take equal parts of a batch. Each holds all weights."""
    devices = jax.local_devices()[:most]
    count = max(count for count in range(1, len(devices) + 1) if batch_size % count == 0)
    if count == 1:
        return chunk
    mesh = Mesh(devices[:count], ("rows",))
    whole, by_row = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), (None, "rows")))

    def run(state: Descent, steps: Steps) -> tuple[Descent, Any]:
        placed = jax.device_put((state, steps), (whole, Steps(by_row, whole, whole)))
        with _TURN:
            return jax.block_until_ready(chunk(*placed))

    return run
