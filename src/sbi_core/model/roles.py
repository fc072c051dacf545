"""Which node plays which part, once the inputs and observations are known."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, ObservationError, quoted, suggestion
from sbi_core.model.bindings import Arguments, require_shape
from sbi_core.model.graph import Graph
from sbi_core.model.latent import LatentSpace, Slot
from sbi_core.model.nodes import Each, Factor, Masked
from sbi_core.runtime.execution import float64

MOST_LATENTS = 10_000_000


class Roles:
    """The kinds of a model's nodes, from one abstract pass that runs no simulator.

    Attributes:
        slots: the random variables that no simulator feeds.
        shapes: the shape of each of those, which may differ from that of its latent.
        factors: the factors that no simulator feeds.
        simulated: the simulators and their descendants.
        observed: the bound names that say something about a free variable. Simulation draws
            them afresh. Other bound variables are fixed at their values.
        outputs: `observed` or, where nothing is, the leaves.
        present: which entries count, for each value bound by `sc.masked`.
    """

    def __init__(self, graph: Graph, bound: Mapping[str, Any]) -> None:
        _require_inputs(graph, bound)
        self.graph = graph
        self.bound = {n: v.rows[0] if isinstance(v, Each) else v for n, v in bound.items()}
        masks = {name: value for name, value in bound.items() if isinstance(value, Masked)}
        self.bound |= {name: mask.value for name, mask in masks.items()}
        self.present = {name: mask.present for name, mask in masks.items()}
        self.simulated = graph.below(graph.simulators) | set(graph.simulators)
        self.slots: dict[str, Slot] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.factors: list[str] = []
        float64(jax.eval_shape)(self._survey, Arguments.of(self._passed(self._analytic)))

        free = self.slots.keys() - bound.keys()
        informative = graph.below(free) | self.simulated
        keys = [name for name in bound if name not in graph.vertices and name not in graph.inputs]
        self.observed = (*(n for n in graph.vertices if n in bound and n in informative), *keys)
        random = self.slots.keys() | self.simulated
        parents = graph.above(random | set(self.factors))
        leaves = (
            n for n in graph.vertices if n in random and n in informative and n not in parents
        )
        self.outputs = self.observed or tuple(leaves)
        for name in masks:
            self._require_maskable(name)

    def analytic_space(self) -> LatentSpace:
        """Every free variable, under the densities of the bound ones."""
        self.require_densities()
        return _with_free_values(self._space(self._analytic))

    def require_densities(self) -> None:
        """Refuse an observation of anything that has no density."""
        if learned := [name for name in self.observed if name not in self._analytic]:
            raise ModelError(
                f"{quoted(learned)} comes from a simulator, so it has no density. Use sc.infer, or "
                "sc.fit and then sc.sample on the result."
            )
        random = self.graph.below(self.slots) - self.slots.keys()
        if derived := [name for name in self.bound if name in random]:
            raise ModelError(
                f"{quoted(derived)} is a derived quantity, so it has no density to condition on. "
                "Give it noise, or use sc.infer with a budget of simulations."
            )

    def parameter_space(
        self, outputs: Iterable[str] | None = None, parameters: Iterable[str] | None = None
    ) -> LatentSpace:
        """`upstream`, for inference, which needs something to infer."""
        return _with_free_values(self.upstream(outputs, parameters))

    def upstream(
        self, outputs: Iterable[str] | None = None, parameters: Iterable[str] | None = None
    ) -> LatentSpace:
        """The free variables upstream of the outputs, or only the chosen `parameters`."""
        outputs = set(self.outputs if outputs is None else outputs)
        cut = outputs | set(self.observed)
        cut |= self.graph.below(cut)
        candidates = [n for n in self.slots if n not in cut and n not in self.bound]
        if parameters is not None:
            parameters = list(parameters)
            for name in parameters:
                if name not in candidates:
                    raise ModelError(f"{name!r} is not a parameter. {suggestion(name, candidates)}")
            left_out = set(candidates) - set(parameters)
            if needed := left_out & self.graph.above(parameters):
                raise ModelError(
                    f"The chosen parameters' priors need {quoted(sorted(needed))} too."
                )
            cut |= left_out | self.graph.below(left_out)
        return self._space(tuple(name for name in self._analytic if name not in cut))

    def fixed_rows(self, count: int) -> dict[str, np.ndarray]:
        """The bound nodes that are not observed, each repeated `count` times."""
        return {
            name: np.broadcast_to(value, (count, *value.shape))
            for name, value in self.bound.items()
            if name in self.graph.vertices and name not in self.observed
        }

    @property
    def _analytic(self) -> tuple[str, ...]:
        return tuple(name for name in self.graph.vertices if name not in self.simulated)

    def _require_maskable(self, name: str) -> None:
        if name not in self.slots:
            raise unmaskable(name)
        if children := self.graph.below([name]):
            raise ObservationError(
                f"{name!r} cannot be masked, since {quoted(sorted(children))} would need its "
                "missing entries. Make those entries a variable of their own."
            )

    def _passed(self, nodes: tuple[str, ...]) -> dict[str, Any]:
        used = self.graph.above(nodes) | set(nodes)
        return {name: value for name, value in self.bound.items() if name in used}

    def _space(self, nodes: tuple[str, ...]) -> LatentSpace:
        slots = tuple(self.slots[n] for n in nodes if n in self.slots and n not in self.bound)
        if lost := [name for name in self.factors if name not in nodes]:
            raise ModelError(f"The factor {quoted(lost)} may depend on the parameters only.")
        bound = Arguments.of(self._passed(nodes))
        present = {name: entries for name, entries in self.present.items() if name in nodes}
        return LatentSpace(bound, self.graph, nodes, slots, bool(self.factors), present)

    def _survey(self, arguments: Arguments) -> None:
        values = arguments.merged()
        for name in self._analytic:
            result = self.graph.vertices[name].evaluate(values)
            if isinstance(result, Factor):
                if name in values:
                    raise ModelError(f"{name!r} is a factor, which has no value to bind.")
                self.factors.append(name)
                continue
            if name in values:
                require_shape(name, values[name], result.shape, "the model gives")
            if isinstance(result, Distribution):
                self.slots[name] = Slot(
                    name, result.latent_shape, result.standard, result.proper, result.discrete
                )
                self.shapes[name] = result.shape
                if name in self.present:
                    _require_whole_events(name, self.present[name], result.event_ndim)
                kind = int if result.discrete else float
                if name in self.bound and np.all(self.bound[name] % 1 == 0):
                    # A bound 2 or 2.0 gets the type that a draw has, so both run and compile alike.
                    self.bound[name] = self.bound[name].astype(kind)
                result = jnp.zeros(result.shape, kind)
            values[name] = result


def unmaskable(name: str) -> ObservationError:
    """The refusal of a mask on a simulated or derived value."""
    return ObservationError(
        f"{name!r} has no density of its own, so it cannot be masked. Make the simulator or "
        "function return only the entries that were observed."
    )


def _require_whole_events(name: str, present: np.ndarray, event_ndim: int) -> None:
    events = tuple(range(-event_ndim, 0))
    if (present.any(events) != present.all(events)).any():
        raise ObservationError(
            f"The entries of {name!r} have a joint density, so a mask must hide all of a vector or "
            "none of it. Give the node only the entries that were observed."
        )


def _with_free_values(space: LatentSpace) -> LatentSpace:
    if not 0 < space.size <= MOST_LATENTS:
        raise ModelError(
            f"The model has {space.size:,} free values, but needs 1 to {MOST_LATENTS:,}."
        )
    return space


def _require_inputs(graph: Graph, bound: Mapping[str, Any]) -> None:
    for node, name in graph.missing(bound):
        others = [other for other in graph.vertices if other != node]
        raise ModelError(
            f"{node!r} takes {name!r}, which is neither a node nor a bound input. "
            f"{suggestion(name, others)} If it is an input, use model.given({name}=...)."
        )
