"""The structure of a model: which node depends on which."""

import graphlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from sbi_core.distributions import Distribution, as_distribution
from sbi_core.errors import ModelError, SbiError
from sbi_core.model.nodes import STREAMS, Factor, Node, Simulator
from sbi_core.runtime.constants import with_own_arrays


class Graph:
    """Nodes in an order where parents come first. Compared by identity, as a key for `jit`."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        if not definitions:
            raise ModelError("A model needs at least one node: Model(name=node, ...).")
        vertices = {name: _vertex(name, node, definitions) for name, node in definitions.items()}
        self.vertices: dict[str, Vertex] = {name: vertices[name] for name in _order(vertices)}
        arguments = (parent for vertex in vertices.values() for parent in vertex.parents)
        self.inputs = tuple(dict.fromkeys(name for name in arguments if name not in vertices))
        self.simulators = tuple(
            name for name, vertex in self.vertices.items() if isinstance(vertex.rule, Simulator)
        )

    def below(self, names: Iterable[str]) -> set[str]:
        """The descendants of any of `names`."""
        sources, found = set(names), set[str]()
        for name, vertex in self.vertices.items():
            if any(parent in sources or parent in found for parent in vertex.parents):
                found.add(name)
        return found

    def above(self, names: Iterable[str]) -> set[str]:
        """The ancestors of any of `names`, inputs included."""
        sinks, found = set(names), set[str]()
        for name, vertex in reversed(self.vertices.items()):
            if name in sinks or name in found:
                found.update(vertex.parents)
        return found

    def missing(self, bound: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Each input that is needed but not bound, after the name of the node that needs it."""
        return [
            (vertex.name, name)
            for vertex in self.vertices.values()
            for name in vertex.parents
            if name in self.inputs and name not in bound and name not in vertex.optional
        ]

    def unit(self, name: str) -> str:
        """The unit of a variable, or an empty string."""
        for vertex in self.vertices.values():
            unit = vertex.node.unit
            if found := (unit if isinstance(unit, Mapping) else {vertex.name: unit}).get(name):
                return found
        return ""


@dataclass(frozen=True, eq=False)
class Vertex:
    """A node in its place. `optional` are the inputs for which its function has a default."""

    name: str
    node: Node
    rule: Distribution | Simulator | Callable[..., Any]
    parents: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def python(self) -> Simulator | None:
        """The node's simulator, if it is one that JAX does not compile."""
        return self.rule if isinstance(self.rule, Simulator) and not self.rule.compiled else None

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values of this node's parents."""
        return {name: values[name] for name in self.parents if name in values}

    def evaluate(self, values: Mapping[str, Any]) -> Distribution | Factor | jax.Array:
        """What a node other than a simulator is, given its parents."""
        if not callable(self.rule):
            return self.rule  # type: ignore[return-value]
        with blaming(self.name):
            result = with_own_arrays(self.rule)(**self.arguments(values))
            if isinstance(result, Factor):
                return result
            if (distribution := as_distribution(result)) is None:
                return jnp.asarray(result)
            distribution.check()
            return distribution


@contextmanager
def blaming(name: str, kind: type[SbiError] = ModelError) -> Iterator[None]:
    """Put the node's name on any error of the user's code."""
    try:
        yield
    except SbiError as error:
        raise type(error)(f"{name!r}: {error}") from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise kind(
            f"{name!r} cannot be compiled ({type(error).__name__}). Write it with jax.numpy and "
            "without `if` on its arguments, or make it a Simulator whose first argument is 'rng'."
        ) from error
    except Exception as error:
        raise kind(f"{name!r} raised {type(error).__name__}: {error}") from error


def _vertex(name: str, definition: Any, names: Mapping[str, Any]) -> Vertex:
    if name in STREAMS:
        raise ModelError(f"{name!r} is reserved for the random stream of a simulator.")
    node = definition if isinstance(definition, Node) else Node(definition)
    rule = node.definition
    with blaming(name):
        if (distribution := as_distribution(rule)) is not None:
            distribution.check()
            return Vertex(name, node, distribution)
        if isinstance(rule, Simulator):
            arguments = list(inspect.signature(rule.function).parameters.values())[1:]
        elif callable(rule):
            arguments = list(inspect.signature(rule).parameters.values())
        else:
            raise ModelError(
                f"a node is a distribution, a function or a Simulator, not a "
                f"{type(rule).__name__}. Bind a constant with model.given({name}=...)."
            )
    arguments = [a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    if streams := [a.name for a in arguments if a.name in STREAMS]:
        raise ModelError(f"{name!r} takes {streams[0]!r}: wrap its function in sc.Simulator(...).")
    optional = (a.name for a in arguments if a.default is not a.empty and a.name not in names)
    return Vertex(name, node, rule, tuple(a.name for a in arguments), tuple(optional))


def _order(vertices: Mapping[str, Vertex]) -> list[str]:
    """Parents first, and otherwise as written."""
    try:
        graphlib.TopologicalSorter({n: v.parents for n, v in vertices.items()}).prepare()
    except graphlib.CycleError as error:
        raise ModelError(f"The model has a cycle: {' -> '.join(error.args[1])}.") from None
    order: dict[str, None] = {}

    def visit(name: str) -> None:
        if name in vertices and name not in order:
            for parent in vertices[name].parents:
                visit(parent)
            order[name] = None

    for name in vertices:
        visit(name)
    return list(order)
