"""The runs of a fit: in memory, after those of an earlier fit, or in a store too large to load."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from sbi_core.errors import ModelError, SimulationError, quoted
from sbi_core.estimators.estimator import Examples
from sbi_core.estimators.fitted import FEWEST_RUNS, Fitted, prepare, tabulate
from sbi_core.joint import Model
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.store import Store
from sbi_core.simulation.store.reading import Reader
from sbi_core.simulation.worker import take

SAMPLE_VALUES = 10_000_000
FEWEST_SAMPLED = 5000
"""A store is loaded whole up to so many values or runs. Beyond that, it is the sample's size."""
BATCH_VALUES = 8_000_000


@dataclass(frozen=True)
class Stream:
    """A store, cut into a random sample that stays in memory, and the rest."""

    reader: Reader
    runs: int
    missing: int
    share: float
    batch_size: int

    def sample(self) -> Dataset:
        return _together(list(self._batches(sampled=True)))

    def behind(self, examples: Examples, outputs: tuple[str, ...]) -> Examples:
        """The sample's examples, with the other runs to follow."""

        def rest() -> Iterator[Examples]:
            for batch in filter(len, self._batches(sampled=False)):
                yield tabulate(examples.space, batch, outputs, examples.encoding)

        # A store's files never change, so their names stand for the runs that are not in memory.
        folder = self.reader.path
        names = sorted(path.name for path in folder.glob("outputs/*/*.parquet"))
        checkpoints = examples.course.checkpoints.of(lambda: names)
        course = replace(examples.course, rest=rest, scratch=folder, checkpoints=checkpoints)
        return replace(examples, course=course, planned=self.runs)

    def note(self, sample: Dataset) -> str:
        missing = f", where {self.missing:,} more gave no result" if self.missing else ""
        return (
            f"Streamed {self.runs:,} runs from the store{missing}. The preprocessing, "
            f"the choices, `data` and the checks rest on a sample of {len(sample):,}."
        )

    def _batches(self, sampled: bool) -> Iterator[Dataset]:
        rng = np.random.default_rng(0)  # Runs at even steps in a Sobol sequence would clump.
        for batch in self.reader.batches(self.batch_size):
            rows, lost = (rng.random(len(runs)) < self.share for runs in (batch, batch.missing))
            missing = tuple(run for run, kept in zip(batch.missing, lost, strict=True) if kept)
            yield replace(_chosen(batch, rows == sampled), missing=missing)


def read(store: Reader | Store | str | os.PathLike[str]) -> tuple[Dataset, Stream | None]:
    """All runs of a small store, or a sample of a large one with its stream."""
    path = store.path if isinstance(store, Reader | Store) else store
    reader = Reader(Path(path).expanduser())
    statuses, columns = reader.status(), reader.manifest["columns"].values()
    runs, missing = sum(s.finished for s in statuses), sum(s.missing for s in statuses)
    if not runs:
        raise SimulationError(f"{path} holds no finished run. Simulate first.")
    width = sum(math.prod(column["shape"]) for column in columns)
    if runs <= (sampled := max(SAMPLE_VALUES // width, FEWEST_SAMPLED)):
        return reader.dataset(), None
    stream = Stream(reader, runs, missing, sampled / runs, max(1, BATCH_VALUES // width))
    return stream.sample(), stream


def continued(
    initial: Fitted, model: Model, data: Dataset, observed: Any, parameters: Any, alone: bool
) -> tuple[Dataset, tuple[str, ...], Examples]:
    """Like `prepare`, with the earlier fit's preprocessing and, unless `alone`, its runs first."""
    names, encoding = initial.space.names, initial.examples.encoding
    given = observed or initial.observed, parameters or names
    outputs, before = prepare(model, initial.data, *given, encoding)
    if (outputs, before.space.names) != (initial.observed, names):
        raise ModelError(f"initial is a fit of {quoted(names)} given {quoted(initial.observed)}.")
    if unlike := [
        n for n in outputs if n in data.values and data[n].shape[1:] != initial.data[n].shape[1:]
    ]:
        raise ModelError(f"{quoted(unlike)} has another shape than in the runs of initial.")
    _, examples = prepare(model, data, *given, encoding)
    course = replace(examples.course, start=initial.surrogate.target)
    if not alone:
        shared = min(len(data), len(initial.data))
        if not np.array_equal(examples.z[:shared], initial.examples.z[:shared]):
            data = initial.data + data
            examples = tabulate(examples.space, data, outputs, encoding)
        if (new := int(examples.succeeded[len(initial.data) :].sum())) < FEWEST_RUNS:
            raise SimulationError(
                f"Only {new} successful runs are new to initial, but training on needs at least "
                f"{FEWEST_RUNS}. Simulate more, or with another seed."
            )
        course = replace(course, new=new)
    return data, outputs, replace(examples, course=course)


def _chosen(data: Dataset, kept: np.ndarray) -> Dataset:
    places, ends = np.cumsum([0, *kept]), np.cumsum([0, *(count for count, _ in data.sources)])
    sources = zip(np.diff(places[ends]).tolist(), (p for _, p in data.sources), strict=True)
    return replace(
        data,
        values=take(dict(data.values), kept),
        latents=take(dict(data.latents), kept),
        sources=tuple(source for source in sources if source[0]),
        exceptions={int(places[row]): e for row, e in data.exceptions.items() if kept[row]},
    )


def _together(batches: list[Dataset]) -> Dataset:
    """Their sum, copied once, and with one source for each round."""
    starts = np.cumsum([0, *map(len, batches)]).tolist()
    sources = (source for batch in batches for source in batch.sources)
    rounds = (list(group) for _, group in groupby(sources, lambda source: id(source[1])))

    def stacked(tables: Iterable[Any]) -> dict[str, np.ndarray]:
        tables = list(tables)
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    return replace(
        batches[0],
        values=stacked(batch.values for batch in batches if len(batch)),
        latents=stacked(batch.latents for batch in batches if len(batch)),
        sources=tuple((sum(count for count, _ in group), group[0][1]) for group in rounds),
        exceptions={
            start + row: exception
            for start, batch in zip(starts, batches, strict=False)
            for row, exception in batch.exceptions.items()
        },
        missing=tuple(run for batch in batches for run in batch.missing),
    )
