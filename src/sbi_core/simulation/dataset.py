"""Simulations as named arrays, with where they came from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sbi_core.errors import SbiError, quoted, suggestion
from sbi_core.model.columns import table
from sbi_core.model.impossible import finite_rows
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.worker import Failure

if TYPE_CHECKING:
    from sbi_core.joint import Model


class Missing(NamedTuple):
    """A run that gave no result: the node that was lost and why, and the run's parameters."""

    node: str
    failure: Failure
    values: Mapping[str, np.ndarray]
    latents: Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Runs of a model. `data[name]` has one row per run, and `len(data)` counts the runs.

    Attributes:
        values: every variable; the outputs of a simulator that returns a dict have its keys.
        latents: each parameter's part of `z`, kept because it cannot always be recovered.
        sources: for consecutive rows, their count and proposal, which is `None` for the prior.
        outputs: the names in `values` that each simulated node gave.
        exceptions: by row, the node that raised and what it raised. Its outputs are NaN.
        fixed: the inputs and the bound parameters that all runs share.
        missing: the runs that timed out or crashed on every attempt. They have no row.
    """

    values: Mapping[str, np.ndarray]
    latents: Mapping[str, np.ndarray]
    sources: tuple[tuple[int, Proposal | None], ...]
    outputs: Mapping[str, tuple[str, ...]]
    exceptions: Mapping[int, tuple[str, Failure]]
    fixed: Mapping[str, Any]
    missing: tuple[Missing, ...] = ()

    @staticmethod
    def of(
        model: "Model", table: Any, *, outputs: Iterable[str] = (), from_prior: bool = True
    ) -> "Dataset":
        """Simulations of `model` that were made elsewhere, with parameters drawn from its prior.

        `table` is a dict of arrays, a DataFrame, or a CSV, Parquet or `.npz` file. `outputs` names
        the keys of a simulator that returns a dict, unless they are bound. With
        `from_prior=False` any design is accepted, which is right for `nle()` only.

        >>> import sbi_core as sc
        >>> model = sc.Model(t=sc.Uniform(0, 1), y=lambda t: sc.Normal(t, 1, shape=2))
        >>> Dataset.of(model, {"t": [0.2, 0.7], "y[0]": [0.1, 0.9], "y[1]": [0.4, np.nan]})
        Dataset(2 runs, 1 failed; t: (), y: (2,))
        """
        from sbi_core.simulation.imported import imported

        return imported(model, table, tuple(outputs), from_prior)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Dataset":
        """The finished runs of a store, or of a folder that `save` wrote. It needs no model."""
        from sbi_core.simulation.store.reading import Reader

        return Reader(path).dataset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new folder in the format of a store."""
        from sbi_core.simulation.store.saving import save

        save(self, path)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise KeyError(f"The data have no {name!r}. {suggestion(name, self.values)}")
        return self.values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def __len__(self) -> int:
        return sum(count for count, _ in self.sources)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {rows.shape[1:]}" for name, rows in self.values.items())
        missing = f", {len(self.missing):,} missing" if self.missing else ""
        return f"Dataset({len(self):,} runs, {self.failed.sum():,} failed{missing}; {shapes})"

    def __add__(self, other: "Dataset") -> "Dataset":
        """The runs of both."""
        mine, theirs = ({(n, v.shape[1:]) for n, v in d.values.items()} for d in (self, other))
        if unlike := sorted({name for name, _ in mine ^ theirs}):
            raise SbiError(f"These data come from different models: see {quoted(unlike)}.")
        return Dataset(
            {name: np.concatenate([rows, other[name]]) for name, rows in self.values.items()},
            {name: np.concatenate([z, other.latents[name]]) for name, z in self.latents.items()},
            self.sources + other.sources,
            self.outputs,
            {**self.exceptions, **{len(self) + row: e for row, e in other.exceptions.items()}},
            self.fixed,
            self.missing + other.missing,
        )

    def expand(self, names: Iterable[str]) -> tuple[str, ...]:
        """`names`, with each simulator that returns a dict replaced by its keys."""
        return tuple(
            dict.fromkeys(key for name in names for key in self.outputs.get(name, (name,)))
        )

    def failed_in(self, names: Iterable[str]) -> np.ndarray:
        """Which runs have a NaN or an infinity among `names`."""
        return ~finite_rows([self[name] for name in names], len(self))

    @property
    def failed(self) -> np.ndarray:
        """Which runs have a NaN or an infinity in any output."""
        return self.failed_in(self.expand(self.outputs))

    @property
    def proposal(self) -> Proposal | None:
        """The last proposal, or `None` if every run came from the prior."""
        return next((p for _, p in reversed(self.sources) if p is not None), None)

    def log_ratio(self, z: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        """The log density of all rounds' proposals together at rows of `z`, less the prior's."""
        parts = [
            np.log(count / len(self)) + (p.log_ratio(z, log_prior) if p else np.zeros(len(z)))
            for count, p in self.sources
        ]
        return np.logaddexp.reduce(parts, axis=0)

    def z(self, names: Iterable[str]) -> np.ndarray:
        """The latents of the parameters `names`, one row per run."""
        return table(self.latents, names)
