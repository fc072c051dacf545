"""Putting a fit or a posterior together again, from the types in the catalogue alone."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from sbi_core.archive import container, matching
from sbi_core.archive.absent import (
    WITH_MODEL,
    Absent,
    CodeNeeded,
    LoadedModel,
    Outline,
    absent_nodes,
    usable,
)
from sbi_core.archive.catalogue import CATALOGUE
from sbi_core.archive.saving import as_path
from sbi_core.errors import SbiError, quoted
from sbi_core.estimators.density import Density, NegativeLogDensity, Network
from sbi_core.estimators.fitted import Fitted, tabulate
from sbi_core.joint import Model
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph
from sbi_core.model.latent import LatentSpace
from sbi_core.model.nodes import Node, Simulator
from sbi_core.posterior.posterior import Posterior
from sbi_core.runtime.execution import float64
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.store import Store, files
from sbi_core.simulation.store.files import StoreError


@float64
def load(
    path: str | os.PathLike[str] | Store,
    model: Model | None = None,
    *,
    network: Network | None = None,
    edited: bool = False,
) -> Any:
    """The `Fitted`, `Posterior` or `Dataset` that was saved, or the runs of a store.

    No file holds code, and loading runs none. A posterior needs no model. A fit needs it only if a
    prior is not built in; either needs it to simulate or predict.

    Args:
        model: the model that was used. It is refused if it differs from the saved one.
        network: your own network, if the fit had one. It must give the same densities.
        edited: accept that the model's code has changed, on your word that its results have not.
    """
    path = as_path(path.path if isinstance(path, Store) else path)
    if not isinstance(model, Model | None):
        raise SbiError(f"model is the Model that was used, but got a {type(model).__name__}.")
    if not path.exists():
        raise StoreError(f"There is nothing at {path}.")
    if path.is_dir():
        return Dataset.load(path)
    contents, arrays = container.read(path)
    with files.reading(path, container.ADVICE):
        builder = _Builder(arrays, model, network, edited)
        result = builder.build(contents)
    if isinstance(result, Fitted):
        _require_code(result, builder)
    if model is not None:
        _require_same_results(result, model, edited)
    return result


@dataclass
class _Builder:
    """Makes the objects of a file in order. The user's code takes the place of its stand-ins."""

    arrays: Mapping[str, np.ndarray]
    model: Model | None
    network: Network | None
    edited: bool
    objects: list[Any] = field(default_factory=list)

    def build(self, contents: Mapping[str, Any]) -> Fitted | Posterior:
        for index, entry in enumerate(contents["objects"]):
            fields = {name: self._unpack(part) for name, part in entry["fields"].items()}
            made = self._object(entry["type"], fields)
            if self.model is not None and index == contents["graph"]["object"]:
                matching.require_same_graph(made, self.model.graph, self.edited)
                made = self.model.graph
            self.objects.append(made)
        if not isinstance(root := self._unpack(contents["root"]), Fitted | Posterior):
            raise TypeError("it holds no fit and no posterior")
        return root

    def _unpack(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self._unpack, value))
            case {"list": items}:
                return list(map(self._unpack, items))
            case {"dict": pairs}:
                return dict(map(self._unpack, pairs))
            case {"array": name, "device": True}:
                return jax.device_put(self.arrays[name])
            case {"array": name}:
                return self.arrays[name][()] if value.get("scalar") else self.arrays[name]
            case {"object": index}:
                return self.objects[index]
            case {"float": text}:
                return float(text)
            case dict():
                return _entry(value["name"])
        return value

    def _object(self, name: str, fields: dict[str, Any]) -> Any:
        match name:
            case "Absent":
                return self._supplied(Absent(**fields))
            case "Graph":
                return Graph({name: _node(**node) for name, node in fields["nodes"].items()})
            case "Model":
                return LoadedModel(**fields)
            case "Arguments":
                return Arguments.of(**fields)
            case "LatentSpace":
                return usable(LatentSpace(**fields))
            case "partial" | "Partial":
                return _entry(name)(fields["function"], *fields["arguments"], **fields["keywords"])
            case "Density":
                return self._density(**fields)
            case "Fitted":
                return _fitted(**fields)
            case "Posterior":
                return _posterior(**fields)
        if not isinstance(kind := _entry(name), type):
            raise TypeError(f"{name} is no type")
        fields.pop("store", None)  # No file may say where a sampler writes.
        return kind(**fields)

    def _supplied(self, absent: Absent) -> Any:
        if absent.role == "input" and self.model is not None:
            return matching.given_input(absent, self.model, self.edited)
        if absent.role == "network" and absent.check is None:
            return self.network or absent
        return absent

    def _density(self, module: Any, weights: Any, baseline: Any) -> Density:
        density = functools.partial(Density, weights=weights, baseline=baseline)
        if not isinstance(module, Absent) or self.network is None:
            return density(NegativeLogDensity(module))
        if not callable(self.network):
            raise SbiError(f"network is what npe() or nle() was given, not {self.network!r:.60}.")
        given = density(NegativeLogDensity(self.network(len(baseline.scale))))
        matching.require_same_network(module, given)
        return given


def _entry(name: str) -> Any:
    if name not in CATALOGUE:
        raise StoreError(
            f"The file names {name!r:.60}, which is not among the things that this sbi-core loads. "
            "If a newer one saved it, upgrade."
        )
    return CATALOGUE[name]


def _node(rule: Any, simulator: bool, unit: Any = "", coords: Any = None) -> Node:
    return Node(Simulator(rule) if simulator else rule, unit, coords or {})


def _fitted(space: LatentSpace, encoding: Any, planned: int, **fields: Any) -> Fitted:
    examples = tabulate(space, fields["data"], fields["observed"], encoding)
    if isinstance(space, Outline):
        prior = Absent(f"the definition of {quoted(_lacking(space))}", "node")
        fields["surrogate"] = fields["surrogate"]._replace(target=prior)
    return Fitted(examples=replace(examples, planned=planned), **fields)


def _posterior(chains: Any, weighted: Any = None, **fields: Any) -> Posterior:
    """The draws by name would otherwise be computed, which takes the model's code."""
    posterior = Posterior(**fields)
    vars(posterior).update(chains=chains, **({"weighted": weighted} if weighted else {}))
    return posterior


def _lacking(space: LatentSpace) -> list[str]:
    return [name for name in absent_nodes(space.graph) if name in space.nodes]


def _require_code(fitted: Fitted, builder: _Builder) -> None:
    """A fit that could not be sampled is refused now."""
    if names := _lacking(fitted.space):
        raise CodeNeeded(f"This fit needs {quoted(names)}, which is your code. {WITH_MODEL}")
    for made in builder.objects:
        if isinstance(made, Density) and isinstance(made.objective.module, Absent):
            made.objective.module()


def _require_same_results(result: Fitted | Posterior, model: Model, edited: bool) -> None:
    learned = getattr(getattr(result, "details", None), "learned", ())
    matching.require_same_values(result.model, model, but=learned)
    if edited and isinstance(result, Fitted):
        matching.require_same_map(result.space, result.examples.z, result.data.values)
    elif edited and isinstance(result, Posterior):
        matching.require_same_map(result.target.space, result.z, {n: result[n] for n in result})
