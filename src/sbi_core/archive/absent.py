"""What stands in for the user's code, which no file holds."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, SimulationError
from sbi_core.joint import Model
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph
from sbi_core.model.latent import LatentSpace, Slot
from sbi_core.model.nodes import Simulator
from sbi_core.model.roles import Roles

WITH_MODEL = "Pass the model: sc.load(path, model=model)."


class CodeNeeded(ModelError, SimulationError):
    """Something needs code that a saved file does not hold."""


@dataclass(frozen=True, eq=False, repr=False)
class Absent:
    """Any use of it is an error that says what is missing.

    Attributes:
        role: `node`, `input`, `network`, `optimizer` or `other`.
        check: for a node or an input, its hash; for a network, its densities at some points.
        arguments: those of a node's function. The `optional` ones have a default.
    """

    title: str
    role: str = "other"
    check: Any = None
    arguments: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def __signature__(self) -> inspect.Signature:
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        arguments = [
            inspect.Parameter(name, kind, default=None if name in self.optional else empty)
            for name in self.arguments
        ]
        return inspect.Signature(arguments, __validate_parameters__=False)

    def __call__(self, /, *_: Any, **__: Any) -> NoReturn:
        advice = {
            "network": "Pass it: sc.load(path, network=network).",
            "optimizer": "Pass the estimator that has it to sc.fit.",
            "other": "Do this step again, with that code.",
        }
        raise CodeNeeded(
            f"A saved file holds no code, so {self.title} is absent. "
            f"{advice.get(self.role, WITH_MODEL)}"
        )

    apply = init = update = __call__  # As a network or an optimiser.

    def __repr__(self) -> str:
        return f"<{self.title}, not saved>"


def absent_nodes(graph: Graph) -> dict[str, Absent]:
    """The stand-ins among a graph's functions and simulators."""
    rules = {name: vertex.rule for name, vertex in graph.vertices.items()}
    functions = {n: r.function if isinstance(r, Simulator) else r for n, r in rules.items()}
    return {name: rule for name, rule in functions.items() if isinstance(rule, Absent)}


class LoadedModel(Model):
    """A model from a file. Where its code is absent, the file says what kind each node is."""

    def __init__(
        self, graph: Graph, bound: Mapping[str, Any], slots: tuple[Slot, ...], factors: Any
    ) -> None:
        self.graph, self.bound, self._kinds = graph, bound, (slots, factors)

    @property
    def roles(self) -> Roles:  # type: ignore[override]
        if "roles" not in self.__dict__:
            whole = absent_nodes(self.graph).keys() <= set(self.graph.simulators)
            given = self.graph, self.bound
            self.__dict__["roles"] = Roles(*given) if whole else _KnownRoles(*given, *self._kinds)
        return self.__dict__["roles"]


class _KnownRoles(Roles):
    def __init__(
        self, graph: Graph, bound: Mapping[str, Any], slots: tuple[Slot, ...], factors: Any
    ) -> None:
        self._kinds = {slot.name: slot for slot in slots}, list(factors)
        super().__init__(graph, bound)

    def _survey(self, arguments: Arguments) -> None:
        self.slots, self.factors = self._kinds


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outline(LatentSpace):
    """A space that has no density for want of code. Plots can still draw its built-in priors."""

    def prior_rows(self, rng: Generator, count: int) -> np.ndarray:
        """NaN for the latents whose prior is absent."""
        z, (known, columns) = np.full((count, self.size), np.nan), self._known()
        z[:, columns] = known.prior_rows(rng, count) if known.slots else np.nan
        return z

    def value_rows(self, z: np.ndarray) -> dict[str, np.ndarray]:
        known, columns = self._known()
        return known.value_rows(z[:, columns]) if known.slots else {}

    def _known(self) -> tuple[LatentSpace, np.ndarray]:
        absent, places = absent_nodes(self.graph), self.split(np.arange(self.size))
        slots = tuple(slot for slot in self.slots if slot.name not in absent)
        names = tuple(slot.name for slot in slots)
        columns = np.concatenate([np.arange(0), *(places[name].ravel() for name in names)])
        return LatentSpace(Arguments.of({}), self.graph, names, slots, False), columns


def usable(space: LatentSpace) -> LatentSpace:
    """The space without the derived quantities whose code is absent, or else its `Outline`."""
    absent = absent_nodes(space.graph).keys() & set(space.nodes)
    if absent and (space.has_factors or absent & {*space.names, *space.bound.merged()}):
        return Outline(**vars(space))
    return replace(space, nodes=tuple(name for name in space.nodes if name not in absent))
