"""The simulations of all rounds of an inference, with or without a store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.forward import simulate_round
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.store import Location, opened

if TYPE_CHECKING:
    from sbi_core.joint import Model
    from sbi_core.simulation.store.writing import Writer


@dataclass
class Campaign:
    """Rounds in progress. `data` holds the runs of the `rounds` that have finished."""

    model: "Model"
    workers: Any
    writer: "Writer | None"
    data: Dataset | None = None
    rounds: int = 0

    def sizes(self, planned: Sequence[int]) -> list[int]:
        """The stored rounds, then further ones up to the planned total."""
        return continued(self.writer.sizes if self.writer else [], planned)

    @property
    def next_is_stored(self) -> bool:
        return self.writer is not None and self.rounds < len(self.writer.sizes)

    def add(
        self, rng: Generator, size: int, proposal: Proposal | None
    ) -> tuple[Dataset, Proposal | None]:
        """Simulate a round. Gives all runs so far and the proposal, which a stored one replaces."""
        if self.writer and self.next_is_stored:
            proposal = self.writer.proposal(self.rounds)
        runs = simulate_round(
            rng, self.model, size, self.workers, proposal, self.writer, self.rounds
        )
        self.data, self.rounds = runs if self.data is None else self.data + runs, self.rounds + 1
        return self.data, proposal


@contextmanager
def campaign(store: Location, rng: Generator, model: "Model", workers: Any) -> Iterator[Campaign]:
    """Hold the store, if there is one. An error leaves with the finished rounds as its `data`."""
    with opened(store, rng, model, in_rounds=True) as writer:
        runs = Campaign(model, workers, writer)
        try:
            yield runs
        except BaseException as error:
            error.data = runs.data  # type: ignore[attr-defined]
            if runs.data is not None and writer is None:
                error.add_note(
                    f"The {len(runs.data):,} runs of the finished rounds are in this error's "
                    "`data`. With store=, a second call would resume."
                )
            raise


def continued(stored: Sequence[int], planned: Sequence[int]) -> list[int]:
    """Rounds that end where the stored ones do, and after those where the planned ones do.

    Storing any number of the rounds that this gives does not change what it gives next time.

    >>> continued([20, 20, 20, 40], [60, 60, 60, 120]), continued([50, 50], [40, 40])
    ([20, 20, 20, 40, 80, 120], [50, 30])
    """
    total = sum(planned)
    ends = [0, *(end for end in accumulate(stored) if end < total)]
    if sum(stored) < total:
        for end in accumulate(planned[:-1]):
            if end - ends[-1] >= min(planned) / 2:  # A sliver of a round is not worth its fit.
                ends.append(end)
    return np.diff([*ends, total]).tolist()
