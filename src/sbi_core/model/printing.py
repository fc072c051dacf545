"""A model as text: its factorisation, one line per node, and its free variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbi_core.distributions import Distribution
from sbi_core.errors import SbiError
from sbi_core.model.graph import Graph, Vertex
from sbi_core.model.nodes import Each, Masked, Simulator
from sbi_core.model.roles import Roles


def describe(graph: Graph, bound: Mapping[str, Any]) -> str:
    """The text of a model. It runs no simulator, and works before the inputs are bound."""
    roles, width = _roles(graph, bound), max(map(len, graph.vertices))
    random = {*roles.slots, *roles.factors, *roles.simulated} if roles else graph.vertices.keys()
    derived = graph.vertices.keys() - random
    factors, lines = [], []
    for name, vertex in graph.vertices.items():
        parents = ", ".join(p for p in vertex.parents if p in bound or p not in vertex.optional)
        if name not in derived:
            factors.append(f"p({name} | {parents})" if parents else f"p({name})")
        line = f"  {name:<{width}} {'=' if name in derived else '~'} {_rule(vertex)}"
        line += f" of {parents}" if parents else ""
        line += f" [{graph.unit(name)}]" if graph.unit(name) else ""
        line += f", given {_brief(bound[name])}" if name in bound else ""
        lines.append(line)
    lines += [f"  {n} given {_brief(v)}" for n, v in bound.items() if n not in graph.vertices]
    shapes = roles.shapes if roles else {}
    if free := [f"{n} {shape or ''}".strip() for n, shape in shapes.items() if n not in bound]:
        lines.append(f"Free: {', '.join(free)}")
    return "\n".join([" ".join(factors), *lines])


def _roles(graph: Graph, bound: Mapping[str, Any]) -> Roles | None:
    try:
        return Roles(graph, bound)
    except SbiError:
        return None


def _rule(vertex: Vertex) -> str:
    if isinstance(vertex.rule, Distribution):
        return repr(vertex.rule)
    return "a simulator" if isinstance(vertex.rule, Simulator) else "a function"


def _brief(value: Any) -> str:
    if isinstance(value, Each):
        return f"{len(value.rows)} separate observations"
    if isinstance(value, Masked):
        return f"{value.present.sum()} entries of an array of shape {value.present.shape}"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}" if value.ndim else f"{value.item():.12g}"
    text = repr(value)
    return text if len(text) <= 40 and "\n" not in text else f"a {type(value).__name__}"
