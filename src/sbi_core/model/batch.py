"""A target whose data are rows, and minibatches that stand for all of them."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, SbiError, quoted, suggestion
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Vertex
from sbi_core.model.latent import LatentSpace, Slot
from sbi_core.model.target import Target

INDEPENDENCE = (
    "Minibatches need rows that are independent given the shared variables. Pass each array that "
    "has rows as an input, and compute nothing across rows, such as a mean, inside the model. If "
    "an array only happens to have that length, name the others in svi(rows=...)."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Some or all rows of a target.

    Attributes:
        rows: the data, inputs and free variables whose first axis is the row.
        count: the number of rows here.
        scale: the number of rows that each stands for.
    """

    target: Target
    rows: tuple[str, ...] = field(default=(), metadata={"static": True})
    count: int = field(default=0, metadata={"static": True})
    scale: float = field(default=1.0, metadata={"static": True})

    @staticmethod
    def of(target: Target, rows: Iterable[str] | None, but: Iterable[str] = ()) -> "Batch":
        """All rows. Unless named, they are in whatever is as long as the longest observation."""
        space = target.space
        shapes = {name: np.shape(value) for name, value in space.bound.arrays.items()}
        data = {name: shape[0] for name, shape in shapes.items() if shape and name not in but}
        lengths = data | {slot.name: slot.shape[0] for slot in space.slots if slot.shape}
        if rows is None:
            observed = [length for name, length in data.items() if name in space.nodes]
            count = max(observed or data.values(), default=0)
            rows = (name for name in lengths if lengths[name] == count)
        if not (rows := tuple(rows)) or target.terms or target.prior:
            raise ModelError(
                "Minibatches and amortised guides need a known likelihood of data in rows, bound "
                "with given(...)."
            )
        for name in rows:
            if name not in lengths:
                raise ModelError(f"{name!r} has no rows. {suggestion(name, lengths)}")
        if len({lengths[name] for name in rows}) > 1:
            raise ModelError(f"The rows differ in number: { {n: lengths[n] for n in rows} }.")
        return Batch(target, rows, lengths[rows[0]])

    @property
    def space(self) -> LatentSpace:
        return self.target.space

    @property
    def local(self) -> tuple[Slot, ...]:
        """The free variables that have a value in each row."""
        return tuple(slot for slot in self.space.slots if slot.name in self.rows)

    @property
    def width(self) -> int:
        """The number of latents in one row."""
        return sum(math.prod(slot.shape[1:]) for slot in self.local)

    @property
    def is_shared(self) -> np.ndarray:
        """Which entries of `z` belong to the other free variables."""
        slots = self.space.slots
        return np.concatenate([np.full(math.prod(s.shape), s not in self.local) for s in slots])

    def shared(self) -> "Batch":
        """This batch with the layout of the other free variables alone. It has no density."""
        return self._with(slots=tuple(s for s in self.space.slots if s.name not in self.rows))

    def split(self, z: Array) -> tuple[Array, Array]:
        """The shared latents as a vector, and the rest with shape `(count, width)`."""
        parts = self.space.split(z)
        local = [parts.pop(slot.name).reshape(self.count, -1) for slot in self.local]
        return jnp.concatenate([z[:0], *map(jnp.ravel, parts.values())]), jnp.hstack(local)

    def join(self, shared: Array, rows: Array) -> Array:
        """The inverse of `split`."""
        ends = np.cumsum([math.prod(slot.shape[1:]) for slot in self.local])
        names = (slot.name for slot in self.local)
        parts = dict(zip(names, jnp.split(rows, ends[:-1], axis=1), strict=True))
        parts |= self.shared().space.split(shared)
        return jnp.concatenate([parts[name].ravel() for name in self.space.names])

    def columns(self) -> list[Any]:
        """The rows' data and masks, each as a table."""
        sources = self.space.bound.arrays, self.space.present
        arrays = [source[name] for source in sources for name in self.rows if name in source]
        return [array.reshape(len(array), -1) for array in arrays]

    def given(self, inputs: Mapping[str, Any]) -> "Batch":
        """This batch at other values of its inputs, which may be traced trees."""
        arrays, constants = self.space.bound.arrays, self.space.bound.constants
        kept = tuple(pair for pair in constants if pair[0] not in inputs)
        return self._with(bound=Arguments(arrays | dict(inputs), kept))

    def take(self, index: Any) -> "Batch":
        """The minibatch of these rows."""
        space, count = self.space, len(index)

        def chosen(arrays: Mapping[str, Any]) -> dict[str, Any]:
            return {n: a[index] if n in self.rows else a for n, a in arrays.items()}

        graph = copy.copy(space.graph)
        graph.vertices = {
            name: _resized(vertex, count) if name in self.rows else vertex
            for name, vertex in graph.vertices.items()
        }
        bound = replace(space.bound, arrays=chosen(space.bound.arrays))
        return self.resized(count)._with(bound=bound, graph=graph, present=chosen(space.present))

    def resized(self, count: int) -> "Batch":
        """The layout of a minibatch. It keeps all the data, and so has no density."""
        slots = tuple(
            slot._replace(shape=(count, *slot.shape[1:])) if slot.name in self.rows else slot
            for slot in self.space.slots
        )
        return replace(self._with(slots=slots), count=count, scale=self.count / count)

    def factor(self, name: str) -> float:
        """How often the log density of this node counts."""
        return self.scale if self._in_rows(name) else 1.0

    def log_density(self, z: Array) -> Array:
        """An unbiased estimate of the log density of all rows."""
        if self.scale == 1:
            return self.target.log_density(z)
        return sum((self.factor(n) * term for n, term in self._terms(z).items()), jnp.zeros(()))

    def require_independent(self, rng: Generator, size: int) -> None:
        """Refuse a model whose minibatches of this size do not add up to the whole."""
        order = rng.permutation(self.count)
        index, rest = np.split(order, [self.count - self.count % size])
        try:
            z = rng.normal(0, 0.5, self.space.size)
            whole, parts = jax.device_get(_sums(self, z, index.reshape(-1, size), rest))
        except (SbiError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model does not run on {size} rows of {quoted(self.rows)}. {INDEPENDENCE} "
                f"The error was: {error}"
            ) from error
        if names := [n for n in whole if not np.isclose(whole[n], parts[n], 1e-9, 1e-9, True)]:
            raise ModelError(
                f"The log density of {quoted(names)} over minibatches of {quoted(self.rows)} does "
                f"not add up to that of all rows. {INDEPENDENCE}"
            )

    def _in_rows(self, name: str) -> bool:
        space = self.space
        is_factor = name not in space.names and name not in space.bound.arrays
        return name in self.rows or (is_factor and name in space.graph.below(self.rows))

    def _terms(self, z: Array) -> dict[str, Array]:
        trace = self.space.trace(z)
        priors = {n: prior.latent_log_prob(trace.latents[n]) for n, prior in trace.priors.items()}
        return priors | trace.terms

    def _with(self, **changes: Any) -> "Batch":
        return replace(self, target=replace(self.target, space=replace(self.space, **changes)))


def _resized(vertex: Vertex, count: int) -> Vertex:
    """A node with `count` rows, even if it spells out their number, as `shape=1000` does."""

    def rule(**parents: Any) -> Any:
        node = vertex.evaluate(parents)
        if isinstance(node, Distribution) and node.shape[0] != count:
            return node.expand((count, *node.shape[1:]))
        return node

    return replace(vertex, rule=rule)


@jax.jit
def _sums(whole: Batch, z: Array, index: Array, rest: Array) -> tuple[Any, Any]:
    """Each node's log density from all rows at once, and from a partition into minibatches."""

    def terms(index: Array) -> dict[str, Array]:
        batch = whole.take(index)
        if not whole.local:
            return batch._terms(z)
        shared, rows = whole.split(z)
        return batch._terms(batch.join(shared, rows[index]))

    parts = jax.lax.map(terms, index)
    if len(rest):
        parts = jax.tree.map(jnp.append, parts, terms(rest))
    totals = {n: part.sum() if whole._in_rows(n) else part[0] for n, part in parts.items()}
    return whole._terms(z), totals
