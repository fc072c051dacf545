"""The model: named variables, each conditional on the ones that it names."""

import copy
import html
import inspect
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from sbi_core.distributions import joint_nodes
from sbi_core.errors import ModelError, ObservationError, SbiError, quoted, suggestion
from sbi_core.model.bindings import input_value, observation
from sbi_core.model.graph import Graph
from sbi_core.model.latent import log_density
from sbi_core.model.nodes import Each, Masked, Simulator
from sbi_core.model.printing import describe
from sbi_core.model.roles import Roles, unmaskable
from sbi_core.model.target import Target
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.simulation.trace import Site, log_prob, shapes, trace


class Model:
    """A joint distribution. A node is a distribution, a `Simulator`, or a function of its parents.

    A function returns a distribution, an array (a derived quantity) or a `Factor`. An argument
    that names no node is an input, to be bound with `given`.

    >>> import sbi_core as sc
    >>> model = sc.Model(mean=sc.Normal(0, 1), y=lambda mean: sc.Normal(mean, 0.5))
    >>> print(model.given(y=0.3))
    p(mean) p(y | mean)
      mean ~ Normal(loc=0, scale=1)
      y    ~ a function of mean, given 0.3
    Free: mean
    >>> round(model.log_prob(mean=0.0, y=0.3), 4)
    -1.3247
    """

    def __init__(self, /, **nodes: Any) -> None:
        self.graph = Graph(nodes)
        self.bound: Mapping[str, Any] = {}

    @staticmethod
    def from_pair(prior: Any, simulator: Callable[[Any, dict[str, Any]], Any]) -> "Model":
        """A model from a joint distribution over a dict and a batched `simulator(key, theta)`.

        The simulator is a JAX function, `theta` is a dict of batches, and the output is `y`.
        """
        nodes = joint_nodes(prior() if inspect.isfunction(prior) else prior)
        if "y" in nodes:
            raise ModelError("from_pair names the simulator's output 'y': rename that parameter.")

        def run(key: Any, **theta: Any) -> Any:
            return simulator(key, theta)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        arguments = [inspect.Parameter(name, kind) for name in ("key", *nodes)]
        run.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
        return Model(**nodes, y=Simulator(run, batched=True))

    def given(self, /, **values: Any) -> "Model":
        """This model with data, inputs or any variables bound. The values are copied."""
        graph, new = self.graph, {}
        known = [*graph.vertices, *graph.inputs]
        for name, value in values.items():
            if name in graph.inputs:
                new[name] = input_value(name, value)
            elif name in graph.simulators and isinstance(value, Mapping):
                if strays := [key for key in value if key != name and key in known]:
                    raise ObservationError(f"{quoted(strays)} is not an output of {name!r}.")
                new |= {key: observation(key, part) for key, part in value.items()}
            elif name in graph.vertices or self._may_be_output(name, known):
                new[name] = observation(name, value)
            else:
                raise ObservationError(f"The model has no {name!r}. {suggestion(name, known)}")
        model = self._with({**self.bound, **new})
        if not graph.missing(model.bound):
            _ = model.roles  # Checks the shapes now, and not at the first use.
        return model

    def observing(self, outputs: Mapping[str, Any]) -> "Model":
        """Like `given`, for names that are known to be outputs."""
        if names := [name for name, value in outputs.items() if isinstance(value, Masked)]:
            raise unmaskable(names[0])
        return self._with({**self.bound, **{n: observation(n, v) for n, v in outputs.items()}})

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.graph, self.bound)

    def target(self) -> Target:
        """The posterior of the free variables, where every bound one has a density."""
        return Target(self.roles.analytic_space())

    def separate(self) -> "list[Model] | None":
        """One model per row of the values bound by `sc.each`, if there are any."""
        rows = {name: v.rows for name, v in self.bound.items() if isinstance(v, Each)}
        if not rows:
            return None
        if len({len(value) for value in rows.values()}) > 1:
            lengths = {name: len(value) for name, value in rows.items()}
            raise ObservationError(f"The values in sc.each differ in their rows: {lengths}.")
        cases = (
            zip(rows, map(np.asarray, row), strict=True) for row in zip(*rows.values(), strict=True)
        )
        return [self._with({**self.bound, **dict(case)}) for case in cases]

    def require_single(self, action: str, but: Collection[str] = ()) -> None:
        """Refuse values bound by `sc.each`, other than those named in `but`."""
        if names := [n for n, v in self.bound.items() if isinstance(v, Each) and n not in but]:
            raise ObservationError(
                f"{action} needs one value of {quoted(names)}, but it is bound by sc.each. "
                "Loop over model.separate()."
            )

    def unobserved(self) -> "Model":
        """This model without its observations. Inputs and fixed parameters stay."""
        return self._with({n: v for n, v in self.bound.items() if n not in self.roles.observed})

    def trace(self, key: Seed) -> dict[str, Site]:
        """Run the model once: each node's value and log density. Bound nodes keep their values."""
        self.require_single("trace")
        sites = trace(generator(key), self.roles)
        return sites | {name: self._masked_site(name, sites) for name in self.roles.present}

    def log_prob(self, /, **values: Any) -> float:
        """The joint log density, once `values` and the bound values cover every variable."""
        model = self.given(**values)
        if self.graph.simulators:
            raise ModelError(f"{quoted(self.graph.simulators)} is a simulator, with no density.")
        if free := [name for name in model.roles.slots if name not in model.bound]:
            raise ObservationError(f"log_prob needs a value for {quoted(free)}.")
        model.require_single("log_prob")
        model.roles.require_densities()
        if model.roles.present:
            return sum(site.log_prob or 0.0 for site in model.trace(0).values())
        return log_prob(model.roles)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every variable. This runs each simulator, until a run succeeds."""
        return shapes(self.roles)

    def unit(self, name: str) -> str:
        """The unit of a variable, or an empty string."""
        return self.graph.unit(name)

    def coords(self, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The labels of each axis of a variable, if it has coordinates that fit its shape."""
        owners = [name] if name in self.graph.vertices else self.graph.simulators
        for owner in owners:
            coords = {k: np.asarray(v) for k, v in self.graph.vertices[owner].node.coords.items()}
            if tuple(map(len, coords.values())) == shape:
                return coords
        return {}

    def __repr__(self) -> str:
        return describe(self.graph, self.bound)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _with(self, bound: Mapping[str, Any]) -> "Model":
        model = copy.copy(self)
        model.__dict__.pop("roles", None)
        model.bound = bound
        return model

    @float64
    def _masked_site(self, name: str, sites: Mapping[str, Site]) -> Site:
        values = self.roles.bound | {n: site.value for n, site in sites.items()}
        distribution: Any = self.graph.vertices[name].evaluate(values)
        total = log_density(distribution, values[name], self.roles.present[name])
        return Site(np.asarray(self.bound[name]), float(total))

    def _may_be_output(self, name: str, known: list[str]) -> bool:
        """Whether `name` could be a key of a simulator's dict, which only a run can show.

        A name that looks misspelt is worth one run now. Any other is checked by the first run.
        """
        if not self.graph.simulators:
            return False
        if name in self.bound or not get_close_matches(name, known, cutoff=0.75):
            return True
        try:
            return name in self.shapes
        except SbiError:
            return True
