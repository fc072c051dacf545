"""A guide that the user writes as a model, in their own units."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, quoted, suggestion
from sbi_core.joint import Model
from sbi_core.model.batch import Batch
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph
from sbi_core.model.nodes import Factor
from sbi_core.samplers.guides.guide import Form, Frame, Guide, trainable


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Written:
    """`random` are the nodes that are distributions, and `bound` the guide's own fixed inputs."""

    bound: Arguments
    graph: Graph = field(metadata={"static": True})
    random: tuple[str, ...] = field(metadata={"static": True})

    frame = None

    def noise_size(self, batch: Batch) -> int:
        return batch.space.size if self.random else 0

    def draw(self, weights: Any, batch: Batch, noise: Array) -> Array:
        parts = batch.space.split(noise) if self.random else {}

        def value_of(name: str, node: Any) -> Array:
            return node.from_latent(parts[name]) if name in self.random else node

        return batch.space.locate(self.walk(weights, batch, value_of))[0]

    def log_prob(self, weights: Any, batch: Batch, z: Array, noise: Any = None) -> Array:
        trace, terms = batch.space.trace(z), []

        def value_of(name: str, node: Any) -> Array:
            if name not in trace.priors:
                return node
            value, prior = trace.values[name], trace.priors[name]
            slope = prior.latent_log_prob(trace.latents[name]) - prior.log_prob(value).sum()
            own = node.log_prob(value).sum() if name in self.random else 0.0
            terms.append(batch.factor(name) * (own + slope))
            return value

        self.walk(weights, batch, value_of)
        return sum(terms, jnp.zeros(()))

    def rebased(self, weights: Any) -> tuple[Form, Any]:
        return self, weights

    def walk(self, weights: Any, batch: Batch, value_of: Callable[[str, Any], Array]) -> Any:
        values = batch.space.bound.merged() | self.bound.merged() | weights
        for name, vertex in self.graph.vertices.items():
            values[name] = value_of(name, vertex.evaluate(values))
        return values


@dataclass(frozen=True, eq=False, repr=False)
class HandWritten:
    model: Model
    initial: Mapping[str, Any]

    def has_density(self, batch: Batch) -> bool:
        return len(self._random(batch)) == len(batch.space.names)

    def pilot(self, batch: Batch) -> Guide | None:
        return None

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Any]:
        form = Written(Arguments.of(self.model.bound), self.model.graph, self._random(batch))
        return form, {name: trainable(name, value) for name, value in self.initial.items()}

    def _random(self, batch: Batch) -> tuple[str, ...]:
        """The guide's random nodes, once it is seen to fit the model."""
        graph, space = self.model.graph, batch.space
        if absent := [name for name in space.names if name not in graph.vertices]:
            raise ModelError(f"The guide needs a node for {quoted(absent)}.")
        known = {**space.bound.merged(), **self.model.bound, **self.initial}
        for node, name in graph.missing(known):
            raise ModelError(
                f"The guide's {node!r} takes {name!r}, which has no value. Give it a starting "
                f"value: hand_written(guide, {name}=...)."
            )
        form, random = Written(Arguments.of(self.model.bound), graph, ()), []

        def survey(batch: Batch) -> None:
            if batch.scale > 1:
                batch = batch.take(np.arange(batch.count))
            trace = batch.space.trace(jnp.zeros(space.size))

            def value_of(name: str, node: Any) -> Array:
                _require_match(name, node, trace.priors)
                if isinstance(node, Distribution):
                    random.append(name)
                return trace.values[name] if name in trace.priors else node

            form.walk(jax.tree.map(jnp.asarray, dict(self.initial)), batch, value_of)

        jax.eval_shape(survey, batch)
        return tuple(random)

    def __repr__(self) -> str:
        return f"hand_written({', '.join(self.model.graph.vertices)})"


def _require_match(name: str, node: Any, priors: Mapping[str, Distribution]) -> None:
    random = isinstance(node, Distribution)
    if isinstance(node, Factor) or (random and name not in priors):
        raise ModelError(f"The guide's {name!r} is no free variable. {suggestion(name, priors)}")
    if name in priors and node.shape != priors[name].shape:
        raise ModelError(
            f"The guide gives {name!r} the shape {node.shape}, but the model {priors[name].shape}."
        )
    if random and not (
        node.standard
        and not node.discrete
        and math.prod(node.latent_shape) == math.prod(priors[name].latent_shape)
    ):
        raise ModelError(
            f"The guide's {name!r} must be a continuous family with a quantile map and the "
            f"dimension of its prior, but is {node!r}."
        )


def hand_written(guide: Model, /, **initial: Any) -> HandWritten:
    """A model with a node for each free variable: a distribution, or an array for a point.

    `initial` starts the inputs that are to be fitted. Each is a number, an array or a tree of them,
    such as a flax network's weights, and is unconstrained. Nodes may also take the model's data.

    >>> import sbi_core as sc
    >>> guide = sc.Model(slope=lambda loc, log_sd: sc.Normal(loc, jnp.exp(log_sd)))
    >>> hand_written(guide, loc=0.0, log_sd=-1.0)
    hand_written(slope)
    """
    if not isinstance(guide, Model) or guide.graph.simulators:
        raise ModelError(f"A guide is an sc.Model without simulators, but got {guide!r:.60}.")
    for name in initial:
        if name not in guide.graph.inputs:
            hint = suggestion(name, guide.graph.inputs)
            raise ModelError(f"{name!r} is not an input of the guide. {hint}")
    if not initial:
        raise ModelError("The guide has nothing to fit: hand_written(guide, name=start, ...).")
    arrays = {name: trainable(name, value) for name, value in initial.items()}
    return HandWritten(guide, jax.tree.map(lambda weight: np.array(weight.initial), arrays))
