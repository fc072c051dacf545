"""Which store of a folder serves a command. No store is ever moved, or mixed with another."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sbi_core.driver.folder import ledger, stores, unused
from sbi_core.driver.settings import Settings
from sbi_core.joint import Model
from sbi_core.runtime.seeds import generator
from sbi_core.simulation.store import Store, files
from sbi_core.simulation.store.files import StoreError
from sbi_core.simulation.store.fingerprint import fingerprint
from sbi_core.simulation.store.opening import identity_of, resumable


@dataclass(frozen=True)
class Work:
    """What a store must belong to. `steering` identifies the observation of work in rounds."""

    settings: Settings
    identity: Mapping[str, Any]
    steering: str | None

    @staticmethod
    def of(settings: Settings, model: Model, in_rounds: bool) -> "Work":
        store = Store(settings.out, settings.simulator_version)
        observed = {name: model.bound[name] for name in model.roles.observed}
        steering = fingerprint("the observation", observed) if in_rounds else None
        return Work(settings, identity_of(store, generator(settings.seed), model), steering)

    def store(self, path: Path) -> Store:
        return Store(path, self.settings.simulator_version, self.settings.edited)

    def resumes(self, path: Path) -> bool:
        """Whether a store has runs to go on with. One that belongs to other work is refused."""
        return resumable(path, self.store(path), self.identity, self.steering)

    def require_readable(self, path: Path) -> None:
        """Refuse a store whose runs come from another model. Their seed does not matter."""
        theirs = files.read_manifest(path)["identity"] or {}
        replace(self, identity={**self.identity, "seed": theirs.get("seed")}).resumes(path)


def in_use(settings: Settings) -> Path:
    """The store that --runs names, or else that of the last command, or else a new one."""
    name = settings.runs or ledger(settings.out)["settings"].get("runs")
    name = name or next(iter(stores(settings.out)), None)
    return settings.out / name if name else unused(settings.out, "runs", "runs")


def suited(work: Work) -> tuple[Path, list[str]]:
    """The store that belongs to this work, if need be a new one, and what to tell the user."""
    settings, last = work.settings, in_use(work.settings)
    if settings.runs or settings.edited:
        work.resumes(last)
        return last, []
    paths = [settings.out / name for name in stores(settings.out)]
    manifests = {path: files.read_manifest(path) for path in sorted(paths, key=lambda p: p != last)}
    ours: list[Path] = []
    empty: list[Path] = []
    refusals = {}
    for path in manifests:
        try:
            (ours if work.resumes(path) else empty).append(path)
        except StoreError as error:
            refusals[path] = re.split(" Use another folder| Go on with", str(error))[0]
    if ours:  # Rounds that were steered to this observation serve it best.
        return max(ours, key=lambda path: "observation" in manifests[path]["identity"]), []
    new = unused(settings.out, "runs", "runs")
    if not refusals:
        return (*empty, new)[0], []
    for path, reason in refusals.items():
        if size := _share_first_round(work, path, new):
            return new, [f"{reason} Its first {size:,} runs, from the prior, are copied to {new}."]
    nearest = min(refusals, key=lambda path: len(_differences(work, manifests[path])))
    edited = [path for path in refusals if _differences(work, manifests[path]) == {"code"}]
    new = (*empty, new)[0]
    notices = [f"{refusals[(*edited, nearest)[0]]} New runs go to {new}."]
    for path in edited[:1]:
        notices.append(f"If your edit changes no result, stop and add: --runs {path.name} --edited")
    return new, notices


def _differences(work: Work, manifest: Mapping[str, Any]) -> set[str]:
    theirs = manifest["identity"] or {}
    return {name for name, value in work.identity.items() if theirs.get(name) != value}


def _share_first_round(work: Work, source: Path, new: Path) -> int:
    """Begin a store with the round that no observation has steered. Gives its size, or else 0."""
    manifest = files.read_manifest(source)
    if _differences(work, manifest):
        return 0
    first = manifest["rounds"][0]
    if not work.steering and first["seed"] != work.identity["seed"]:
        return 0  # Only a round with the seed itself can grow.
    with files.writing(new), tempfile.TemporaryDirectory(prefix=".", dir=new.parent) as beside:
        draft = Path(beside, "draft")
        for table in [source / "parameters", source / "faults", *source.glob("outputs/*")]:
            for part in (part for part in files.parts(table) if part.last < first["size"]):
                copy = draft / part.path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(part.path, copy)
        fresh = {"identity": dict(work.identity), "rounds": [first], "fixed": []}
        files.write_manifest(draft, manifest | fresh)
        draft.rename(new)
    return first["size"]
