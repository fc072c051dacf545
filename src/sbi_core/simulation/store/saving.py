"""Writing a `Dataset` as a store that belongs to no model."""

import os
import tempfile
from pathlib import Path

import numpy as np

from sbi_core.simulation.dataset import Dataset, Missing
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.store import files
from sbi_core.simulation.store.writing import Writer
from sbi_core.simulation.table import Table
from sbi_core.simulation.worker import Lost, take


def save(data: Dataset, path: str | os.PathLike[str]) -> None:
    """Build the folder beside its place, and move it there when it is complete."""
    path = Path(path).absolute()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise files.StoreError(f"{path} exists. Delete it first, or save under another name.")
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as beside:
            Writer.create(draft := Path(beside, "draft"), None)
            _write(Writer(draft), data)
            draft.replace(path)


def _write(writer: Writer, data: Dataset) -> None:
    writer.fix(data.fixed)
    owners = {key: node for node, keys in data.outputs.items() for key in keys}
    names = list(dict.fromkeys(owners.get(name, name) for name in data.values))
    given = {name: values for name, values in data.values.items() if name not in owners}
    dicts = [node for node, keys in data.outputs.items() if keys != (node,)]

    def add(table: Table, latents: dict[str, np.ndarray], proposal: Proposal | None) -> None:
        journal = writer.round(len(writer.sizes), None, table.count, proposal)
        journal.begin(table, latents, dicts)
        journal.flush()

    start = 0
    for count, proposal in data.sources:
        rows = slice(start, start + count)
        table = Table(count, names, take(given, rows))
        table.exceptions = {
            r - start: e for r, e in data.exceptions.items() if 0 <= r - start < count
        }
        for node, keys in data.outputs.items():
            raised = [row for row, (name, _) in table.exceptions.items() if name == node]
            table.keys[node], table.settled[node][:] = keys, True
            table.arrays |= {key: data[key][rows] for key in keys}
            table.filled |= dict.fromkeys(keys, ~np.isin(np.arange(count), raised))
        add(table, take(dict(data.latents), rows), proposal)
        start += count
    if data.missing:
        add(*_unfinished(data.missing, names), None)


def _unfinished(runs: tuple[Missing, ...], names: list[str]) -> tuple[Table, dict[str, np.ndarray]]:
    """Missing runs, as a round in which none has finished."""
    values = {name: np.stack([run.values[name] for run in runs]) for name in runs[0].values}
    table = Table(len(runs), names, values)
    table.lost = {row: (run.node, Lost(*run.failure)) for row, run in enumerate(runs)}
    return table, {name: np.stack([run.latents[name] for run in runs]) for name in runs[0].latents}
