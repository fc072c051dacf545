"""Opening a store for writing: it must be this work's, and no other process's."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.errors import quoted
from sbi_core.model.graph import Vertex
from sbi_core.model.nodes import Simulator
from sbi_core.simulation.store import Store, files
from sbi_core.simulation.store.files import StoreError
from sbi_core.simulation.store.fingerprint import fingerprint
from sbi_core.simulation.store.writing import Writer, seed_of

if TYPE_CHECKING:
    from sbi_core.joint import Model

LOCK = ".lock"
PHRASES = {
    "graph": "another graph",
    "parameters": "other parameters",
    "priors": "another prior for {}",
    "inputs": "another value of {}",
    "seed": "another seed",
    "version": "another version",
    "code": "other code, or other values used by the code, in {}",
    "observation": "rounds for another observation",
}


@contextmanager
def locked(store: Store, rng: Generator, model: "Model", in_rounds: bool) -> Iterator[Writer]:
    """The store's writer. The system frees the lock when this process ends, however it does."""
    path, ours = Path(store.path).expanduser().absolute(), identity_of(store, rng, model)
    observed = {name: model.bound[name] for name in model.roles.observed}
    steering = fingerprint("the observation", observed) if in_rounds else None
    resumable(path, store, ours, steering)  # Before the lock, so that a refusal changes nothing.
    with files.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(path / LOCK).acquire(timeout=0)
        except Timeout:
            raise StoreError(
                f"Another process is writing to {path}. Wait for it, or use another folder."
            ) from None
    with held:
        with files.writing(path):
            if not resumable(path, store, ours, steering):
                for table in ("parameters", "faults"):
                    shutil.rmtree(path / table, ignore_errors=True)
                Writer.create(path, ours)
            for draft in path.rglob(".*.draft"):
                draft.unlink()
        writer = Writer(path, steering)
        writer.update(identity=writer.manifest["identity"] | ours)
        writer.fix(model.unobserved().bound)
        yield writer


def identity_of(store: Store, rng: Generator, model: "Model") -> dict[str, Any]:
    vertices = model.graph.vertices
    digests = {name: fingerprint(repr(name), vertex.rule) for name, vertex in vertices.items()}
    priors = [name for name, vertex in vertices.items() if isinstance(vertex.rule, Distribution)]
    return {
        "graph": [[name, _kind(vertex), *vertex.parents] for name, vertex in vertices.items()],
        "parameters": list(model.roles.upstream().names),
        "priors": {name: digests.pop(name) for name in priors},
        "inputs": {n: fingerprint(repr(n), v) for n, v in model.unobserved().bound.items()},
        "seed": seed_of(rng),
        "version": None if store.version is None else str(store.version),
        "code": digests,
    }


def _kind(vertex: Vertex) -> str:
    if not isinstance(vertex.rule, Simulator):
        return "distribution" if isinstance(vertex.rule, Distribution) else "function"
    return "batched " * vertex.rule.batched + ("python" if vertex.python else "jax")


def resumable(path: Path, store: Store, ours: Mapping[str, Any], steering: str | None) -> bool:
    """Whether there is work of ours to go on with. Other work is refused, unless it has no runs."""
    if path.exists() and not path.is_dir():
        raise StoreError(f"A store is a folder, but {path} is a file.")
    if not (names := [entry.name for entry in path.glob("[!.]*")]):
        return False
    if files.MANIFEST not in names and files.COPIES not in names:
        raise StoreError(f"{path} holds {quoted(names, 3)}, and is no store. Use a new folder.")
    manifest = files.read_manifest(path)
    if (theirs := manifest["identity"]) is None:
        raise StoreError(f"{path} is a saved data set, not a store to add to. Use a new folder.")
    expected = {**ours, "observation": steering} if steering and "observation" in theirs else ours
    differing = [n for n in expected if theirs.get(n) != expected[n]]
    differing = [n for n in differing if not (n == "code" and store.edited)]
    seeds = [entry["seed"] for entry in manifest["rounds"]]
    if not differing and (steering or seeds in ([], [ours["seed"]])):
        return True
    if not any(path.glob("outputs/*/*.parquet")) and not any(path.glob("ask/*")):
        return False
    if not differing:
        raise StoreError(
            f"{path} holds the rounds of an inference. Go on with sc.infer or sc.run_sequential, "
            "or read them with sc.Dataset.load."
        )
    if "graph" in differing:
        differing = ["graph"]
    phrases = [PHRASES[n].format(_unlike(theirs.get(n), expected[n])) for n in differing]
    advice = " If the results cannot have changed, pass sc.Store(path, edited=True)."
    raise StoreError(
        f"{path} was begun with {' and '.join(phrases)}, and is left as it is. Use another "
        f"folder.{advice if differing == ['code'] else ''}"
    )


def _unlike(theirs: Any, ours: Any) -> str:
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ""
    return quoted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
