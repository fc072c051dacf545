"""The `status` command. It loads no model and no JAX, takes no lock and writes nothing."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np

from sbi_core.driver.folder import ledger, results, stores
from sbi_core.errors import SbiError
from sbi_core.simulation.store import files


def status(path: Path) -> str:
    """What a folder of results holds, and what comes next."""
    settings, found, names = ledger(path)["settings"], results(path), stores(path)
    if not (settings or found or names):
        raise SbiError(f"{path} holds no runs and no results of sbi-core.")
    lines = [f"{name}: {settings[name]}" for name in ("problem", "observed") if settings.get(name)]
    for name in names:
        lines += progress(path / name, in_use=len(names) > 1 and name == settings.get("runs"))
    lines += [f"{name}: {remark}" if remark else name for name, remark in found.items()]
    return "\n".join([*lines, _next_step(path, settings)])


def progress(store: Path, in_use: bool = False) -> Iterator[str]:
    """A line for a store, one for each of its rounds, and one for each request that is open."""
    try:
        rounds, marks = files.read_manifest(store)["rounds"], outcomes(store)
    except files.StoreError as error:
        yield f"{store.name}: {error}"
        return
    yield f"{store.name}{' (in use)' * in_use}: {_counts(marks)}"
    ends = np.cumsum([entry["size"] for entry in rounds], dtype=int)
    for number, part in enumerate(np.split(marks, ends[:-1], axis=1) if len(ends) > 1 else []):
        source = "near the posterior" if rounds[number]["proposal"] else "from the prior"
        yield f"  round {number + 1}, {source}: {_counts(part)}"
    for ask in sorted(store.glob("ask/*.csv")):
        yield f"  waiting for the runs in {ask}; their results go into {store / 'tell' / ask.stem}"


def outcomes(store: Path) -> np.ndarray:
    """Three rows, which mark the runs that are finished, that raised, and that are missing."""
    manifest = files.read_manifest(store)
    runs = np.arange(sum(entry["size"] for entry in manifest["rounds"]))
    faults = [part.read([files.RUN, "node", "kind"]) for part in files.parts(store / "faults")]

    def among(numbers: Iterable[np.ndarray]) -> np.ndarray:
        return np.isin(runs, np.concatenate([runs[:0], *numbers]))

    def stored(table: Path) -> np.ndarray:
        return among(part.read([files.RUN])[files.RUN] for part in files.parts(table))

    def faulty(node: str, kind: str) -> np.ndarray:
        return among(f[files.RUN][(f["node"] == node) & (f["kind"] == kind)] for f in faults)

    finished, raised, lost = stored(store / "parameters"), among([]), among([])
    for node in manifest["nodes"]:
        gave = stored(store / "outputs" / files.folder_name(node))
        raised |= faulty(node, "exception")
        finished &= gave | faulty(node, "exception") | faulty(node, "nan")
        lost |= faulty(node, "missing")
    return np.array([finished, raised & finished, lost & ~finished])


def _counts(marks: np.ndarray) -> str:
    finished, raised, missing = marks.sum(1)
    faults = {"raised an exception": raised, "gave no result": missing}
    remarks = "".join(f", {count:,} {what}" for what, count in faults.items() if count)
    return f"{finished:,} of {marks.shape[1]:,} runs finished{remarks}"


def _next_step(path: Path, settings: dict[str, Any]) -> str:
    command = settings.get("command", "run")
    if not settings.get("finished", True):
        return f"`sbi-core {command}` has not finished. If it has stopped, give it again."
    step = {"simulate": "fit", "fit": "sample", "sample": "check"}.get(command)
    return f"Next: sbi-core {step} --out {quote(str(path))}" if step else "No step is left."
