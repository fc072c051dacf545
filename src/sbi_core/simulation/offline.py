"""Ask and tell: a simulator that is run by other means, between two calls."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sbi_core.errors import ModelError, SimulationError
from sbi_core.model.graph import Graph
from sbi_core.simulation.program import signature
from sbi_core.simulation.records import Records
from sbi_core.simulation.sheets import SUFFIXES, Sheet, flattened
from sbi_core.simulation.store.files import folder_name, write
from sbi_core.simulation.worker import Lost, take

if TYPE_CHECKING:
    from sbi_core.simulation.store.writing import Journal


class Offline:
    """A function for `Simulator` that stands for one which the user runs elsewhere.

    `parents` names what it needs. `outputs` names its results, if it has several. With a store, a
    call writes the parameters to run to a file and raises `Waiting`. The same call goes on once
    the results are in.

    >>> Offline("beta", "gamma")
    Offline('beta', 'gamma')
    """

    def __init__(self, *parents: str, outputs: Iterable[str] = ()) -> None:
        self.parents = parents
        self.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        for name in parents + self.outputs:
            if not isinstance(name, str) or not name.isidentifier():
                raise ModelError(f"Offline takes the names of variables, but got {name!r}.")

    @property
    def __signature__(self) -> inspect.Signature:
        return signature(self.parents)

    def __call__(self, rng: Any, /, **values: Any) -> Any:
        raise SimulationError("An offline simulator cannot be called.")

    def __repr__(self) -> str:
        outputs = [f"outputs={list(self.outputs)}"] if self.outputs else []
        return f"Offline({', '.join([*map(repr, self.parents), *outputs])})"


def offline_outputs(graph: Graph) -> dict[str, tuple[str, ...]]:
    """The offline simulators of a model, with the outputs that they name."""
    simulators = ((name, vertex.python) for name, vertex in graph.vertices.items())
    return {n: s.function.outputs for n, s in simulators if s and isinstance(s.function, Offline)}


class Waiting(SimulationError):
    """The runs in the file `ask` are to be made, and their results put into the folder `tell`."""

    ask: Path
    tell: Path


def exchange(
    name: str,
    offline: Offline,
    records: Records,
    rows: np.ndarray,
    entropy: int,
    journal: "Journal | None",
) -> None:
    """Record the results that have come for `rows`. If some have not, ask for them."""
    import pandas as pd

    if journal is None:
        raise SimulationError(
            f"{name!r} is run offline, so it works only with a store, in sc.simulate, "
            "sc.run_sequential and sc.infer."
        )
    ask = journal.writer.path / "ask" / f"{folder_name(name)}.csv"
    tell = journal.writer.path / "tell" / folder_name(name)
    parents = [parent for parent in offline.parents if parent in records.names]
    keys = list(offline.outputs or [name])
    if clash := {"run", "seed", "missing"} & {*records.columns(parents, rows[:0]), *keys}:
        raise ModelError(f"{clash.pop()!r} is a column of ask and tell: rename that variable.")
    waiting = np.isin(np.arange(records.count), rows)
    for file in sorted(tell.glob("[!.]*")):
        if file.suffix.lower() in SUFFIXES:
            sheet = Sheet(file, ["run", "missing", *keys])
            told, lost, results = _results(sheet, keys, journal)
            new = (told >= 0) & (told < records.count)
            new[new] = waiting[told[new]]
            records.put(name, told[new & lost], Lost("it was reported as missing", str(file)))
            if (good := new & ~lost).any():
                records.put(
                    name, told[good], take(results if offline.outputs else results[name], good)
                )
                waiting[told[good]] = False
    rows = np.array([row for row in np.flatnonzero(waiting) if row not in records.lost], int)
    if len(rows) == 0:
        ask.unlink(missing_ok=True)
        return
    columns = {"run": journal.start + rows, "seed": (entropy % 2**31 + rows) % (2**31 - 1) + 1}
    table = pd.DataFrame(columns | flattened(records.columns(parents, rows)))
    write(ask, table.to_csv(index=False).encode())
    tell.mkdir(parents=True, exist_ok=True)
    error = Waiting(
        f"Waiting for {len(rows):,} runs of {name!r}, listed in {ask}. Put their results into "
        f"{tell}, as CSV, Parquet or .npz files with the columns {['run', *keys]}, and call again."
    )
    error.ask, error.tell = ask, tell
    raise error


def _results(
    sheet: Sheet, keys: list[str], journal: "Journal"
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """A file's rows within this round, which of them are given up, and their outputs."""
    marks = sheet.arrays(["run", "missing"] if "missing" in sheet else ["run"])
    runs, known = marks["run"], sum(journal.writer.sizes)
    if runs.ndim > 1 or not np.all((runs % 1 == 0) & (runs >= 0) & (runs < known)):
        raise SimulationError(f"{sheet.title} has a 'run' that was not asked for.")
    if len(np.unique(runs)) < len(runs):
        raise SimulationError(f"{sheet.title} has the same 'run' twice.")
    lost = marks.get("missing", np.zeros(len(runs))) > 0
    results = {} if lost.all() else sheet.arrays(["run", *keys])
    return runs.astype(int) - journal.start, lost, {k: v for k, v in results.items() if k != "run"}
