"""Taking a fit or a posterior apart, into JSON and arrays."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sbi_core.archive import container
from sbi_core.archive.absent import Absent, LoadedModel, Outline, absent_nodes
from sbi_core.archive.catalogue import name_of
from sbi_core.archive.matching import digest, probe
from sbi_core.distributions import Distribution
from sbi_core.distributions.affine import Affine
from sbi_core.errors import SbiError
from sbi_core.estimators.density import Density, Learner
from sbi_core.estimators.fitted import Fitted
from sbi_core.estimators.summaries import AtSummary
from sbi_core.estimators.training import Training
from sbi_core.joint import Model
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph, Vertex
from sbi_core.model.latent import LatentSpace
from sbi_core.model.nodes import Each, Masked, Simulator
from sbi_core.posterior.posterior import Posterior
from sbi_core.runtime.execution import float64

STORED_AS = {LoadedModel: Model, Outline: LatentSpace}


@float64
def save(result: Fitted | Posterior, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write one file that `load` reads."""
    path = as_path(path)
    if isinstance(result, Fitted):
        _require_own_estimator(result)
    packer = _Packer(result.model)
    if isinstance(result, Posterior):
        for name, chains in result.chains.items():
            packer.array(chains, f"chains/{name}")
    contents = {"root": packer.pack(result), "graph": packer.pack(result.model.graph)}
    container.write(path, contents | {"objects": packer.objects}, packer.arrays, overwrite)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SbiError(f"Expected a path, but got {path!r:.60}.")
    return Path(path).expanduser().absolute()


class _Packer:
    """Turns values into JSON. An array or an object that occurs twice is stored once."""

    def __init__(self, model: Model) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: dict[str, np.ndarray] = {}
        self.known: dict[int, tuple[Any, Any]] = {}  # Holding a value keeps its id unique.
        for name, value in model.bound.items():
            if not _is_plain(value):
                stand_in = Absent(f"the input {name!r}", "input", digest(value), (name,))
                self.known[id(value)] = value, self.pack(stand_in)

    def pack(self, value: Any) -> Any:
        if id(value) in self.known:
            return self.known[id(value)][1]
        if isinstance(value, np.ndarray | np.generic | jax.Array) and _is_plain(value):
            return self.array(value, f"arrays/{len(self.arrays)}")
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if type(value) in (tuple, list):
            items = [self.pack(item) for item in value]
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if name := name_of(value):
            return {"name": name}
        return self._object(value)

    def array(self, value: Any, name: str) -> Any:
        self.arrays[name] = np.asarray(value)
        kind = {"device": True} if isinstance(value, jax.Array) else {}
        kind = {"scalar": True} if isinstance(value, np.generic) else kind
        self.known[id(value)] = value, {"array": name, **kind}
        return self.known[id(value)][1]

    def _object(self, value: Any) -> Any:
        """An object comes after all that it refers to."""
        name = (
            "Absent"
            if isinstance(value, Absent)
            else name_of(STORED_AS.get(type(value), type(value)))
        )
        if name is None:
            return self.pack(Absent(_title(value)))
        fields = {field: self.pack(part) for field, part in _fields(value).items()}
        self.objects.append({"type": name, "fields": fields})
        self.known[id(value)] = value, {"object": len(self.objects) - 1}
        return self.known[id(value)][1]


def _fields(value: Any) -> dict[str, Any]:
    match value:
        case Graph():
            absent = absent_nodes(value)
            return {"nodes": {n: _node(v, absent.get(n)) for n, v in value.vertices.items()}}
        case Model():
            roles = value.roles
            kinds = {"slots": tuple(roles.slots.values()), "factors": tuple(roles.factors)}
            return {"graph": value.graph, "bound": value.bound, **kinds}
        case Arguments():
            return {"values": value.merged()}
        case functools.partial():
            return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        case tuple():
            return value._asdict()  # type: ignore[attr-defined]
    fields = {
        field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init
    }
    match value:
        case Fitted():  # Its tables follow from the data.
            examples = fields.pop("examples")
            fields |= {name: getattr(examples, name) for name in ("space", "encoding", "planned")}
        case Posterior():
            weighted = value.weights is not None and value.raw.weighted_z is not None
            fields |= {"chains": value.chains, "weighted": value.weighted if weighted else None}
        case Density():
            module = fields.pop("objective").module
            own = not isinstance(module, Absent) and not name_of(type(module))
            fields["module"] = Absent(_network(module), "network", probe(value)) if own else module
        case Training() if value.optimizer is not None:
            fields["optimizer"] = Absent("your optimiser", "optimizer")
        case Learner() if not isinstance(value.network, Absent):
            if not name_of(getattr(value.network, "func", None)):
                fields["network"] = Absent("your network", "network")
        case _ if hasattr(value, "apply") and not isinstance(value, Absent):  # A flax module.
            del fields["parent"], fields["name"]
    fields.pop("store", None)  # A sampler's checkpoints.
    if isinstance(fields.get("initial"), Posterior):
        fields["initial"] = None  # Or a run that was continued would hold all before it.
    return fields


def _node(vertex: Vertex, stand_in: Absent | None) -> dict[str, Any]:
    rule: Any = vertex.rule
    simulator = isinstance(rule, Simulator)
    if not _is_built_in(rule):
        title = "this simulator" if simulator else "this node's definition"
        # The first argument of a simulator says that it is compiled, and so fails at once.
        arguments = ("key",) * simulator + vertex.parents
        rule = stand_in or Absent(title, "node", digest(rule), arguments, vertex.optional)
    coords = {axis: np.asarray(labels) for axis, labels in vertex.node.coords.items()}
    coords = {axis: a.astype(str) if a.dtype.hasobject else a for axis, a in coords.items()}
    return {"rule": rule, "simulator": simulator, "unit": vertex.node.unit, "coords": coords}


def _is_built_in(rule: Any) -> bool:
    if isinstance(rule, Affine):
        return _is_built_in(rule.inner)
    return isinstance(rule, Distribution) and name_of(type(rule)) is not None


def _is_plain(value: Any) -> bool:
    """Whether a bound value can be stored as it is."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return isinstance(value.dtype, np.dtype) and value.dtype.kind in "biufcSUMm"
    return isinstance(value, bool | int | float | str | Each | Masked | Absent | None)


def _title(value: Any) -> str:
    return f"your {getattr(value, '__name__', type(value).__name__)}"


def _network(module: Any) -> str:
    return f"your network {type(module).__name__}"


def _require_own_estimator(fitted: Fitted) -> None:
    target: Any = fitted.surrogate.target
    parts = (target.target, target.summary) if isinstance(target, AtSummary) else (target,)
    if not all(name_of(type(part)) for part in parts):
        raise SbiError(
            f"What {fitted.estimator!r:.60} learned is code, which a file cannot hold. Save its "
            "posteriors and data, or give your own network to npe() or nle()."
        )
