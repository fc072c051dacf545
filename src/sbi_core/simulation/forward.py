"""Running a model forward: parameters first, then every node below them."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, ObservationError, require_count, suggestion
from sbi_core.model.bindings import require_shape
from sbi_core.model.columns import table
from sbi_core.model.graph import Vertex
from sbi_core.model.latent import LatentSpace, describe_row
from sbi_core.model.nodes import Simulator
from sbi_core.model.roles import Roles
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import Seed, generator, key_words
from sbi_core.simulation.compiled import run_compiled
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.python import all_failed, run_python, take
from sbi_core.simulation.worker import Failure, Job

if TYPE_CHECKING:
    from sbi_core.joint import Model


def simulate(
    key: Seed,
    model: "Model",
    n: int,
    *,
    workers: int | None = None,
    proposal: Proposal | None = None,
) -> Dataset:
    """Draw parameters from the prior, or a `proposal`, and run the model `n` times.

    Observed variables are drawn afresh; inputs and bound parameters keep their values. Python
    simulators run on `workers` processes, with the same result for any number of them. A run
    that returns NaN or infinity, or raises, is kept as a failed run.

    >>> import sbi_core as sc
    >>> model = sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 1, 3)))
    >>> sc.simulate(0, model, 100)
    Dataset(100 runs, 0 failed; t: (), y: (3,))
    """
    require_count("The number of simulations", n)
    prior_rng, run_rng = generator(key).spawn(2)
    space = model.roles.parameter_space()
    z = proposal.sample(prior_rng, space, n) if proposal else space.prior_rows(prior_rng, n)
    data = run_at(run_rng, model, space, z, workers, proposal)
    if (names := data.expand(model.roles.outputs)) and data.failed_in(names).all():
        name = next(name for name in names if data.failed_in([name])[0])
        where = describe_row({parameter: data[parameter] for parameter in space.names}, 0)
        raise all_failed(name, n, where, data.exceptions.get(0, (name, None))[1])
    return data


def predict(
    rng: Generator,
    model: "Model",
    latents: Mapping[str, np.ndarray],
    inputs: Mapping[str, Any],
    workers: int | None = None,
) -> Dataset:
    """Run the model at given latents. Whatever depends on the new `inputs` is drawn afresh."""
    if unknown := [name for name in inputs if name not in model.graph.inputs]:
        raise ObservationError(f"{unknown[0]!r} is not an input of the model.")
    afresh = model.graph.below(inputs)
    kept = [n for n in model.roles.parameter_space().names if n in latents and n not in afresh]
    model = model.unobserved().given(**inputs)
    space = model.roles.parameter_space((), kept)
    return run_at(rng, model, space, table(latents, space.names), workers)


def run_at(
    rng: Generator,
    model: "Model",
    space: LatentSpace,
    z: np.ndarray,
    workers: int | None = None,
    proposal: Proposal | None = None,
) -> Dataset:
    """Run the nodes that `space` leaves out, once for each row of `z`."""
    workers = 1 if workers is None else workers
    require_count("workers", workers, most=1024)
    roles, count = model.roles, len(z)
    values: dict[str, Any] = space.value_rows(z)
    space.require_possible(values)
    inputs = {name: roles.bound[name] for name in model.graph.inputs if name in roles.bound}
    outputs, exceptions = {}, {}
    for name, vertex in model.graph.vertices.items():
        if name in roles.bound and name not in roles.observed:
            values[name] = np.broadcast_to(roles.bound[name], (count, *roles.bound[name].shape))
        if name in values or name in roles.factors:
            continue
        inspect = functools.partial(_inspect, roles, name)
        rows, raised = run_node(rng, vertex, values, inputs, count, workers, inspect)
        exceptions = {row: (name, failure) for row, failure in raised.items()} | exceptions
        values[name] = rows
        outputs[name] = tuple(by_name(name, rows))
    flat = {key: rows for name in values for key, rows in by_name(name, values[name]).items()}
    _require_known(roles, flat)
    return Dataset(flat, space.split(z), ((count, proposal),), outputs, exceptions)


def run_node(
    rng: Generator,
    vertex: Vertex,
    rows: Mapping[str, Any],
    inputs: Mapping[str, Any],
    count: int,
    workers: int = 1,
    inspect: Callable[[Any], None] = lambda _: None,
) -> tuple[Any, dict[int, Failure]]:
    """One value of a node for each row of its parents, and the exceptions by row."""
    parents, inputs, rule = vertex.arguments(rows), vertex.arguments(inputs), vertex.rule
    (stream,) = rng.spawn(1)
    with progress("Simulating", count) as bar:
        if isinstance(rule, Simulator) and not rule.compiled:
            job = Job(rule.function, inputs, int(stream.integers(2**63)))
            return run_python(vertex.name, rule, job, parents, count, workers, inspect, bar.update)
        output = run_compiled(vertex, key_words(stream, count), parents, inputs, bar.update)
    inspect(take(output, 0))
    return output, {}


def by_name(name: str, output: Any) -> dict[str, Any]:
    """A node's output under the names by which it is bound and reported."""
    return output if isinstance(output, dict) else {name: output}


def _inspect(roles: Roles, name: str, output: Any) -> None:
    """Compare one run of a node with what is bound."""
    graph, named = roles.graph, by_name(name, output)
    if name in roles.bound and name not in named:
        raise ObservationError(f"{name!r} returns a dict, so bind its keys: {list(named)}.")
    for key, value in named.items():
        if key != name and (key in graph.vertices or key in graph.inputs):
            raise ModelError(f"{name!r} returns {key!r}, which is also a node or an input.")
        if key in roles.bound:
            require_shape(key, roles.bound[key], value.shape, "the simulator returns")
    if graph.simulators == (name,):
        _require_known(roles, named)


def _require_known(roles: Roles, outputs: Mapping[str, Any]) -> None:
    known = list(dict.fromkeys([*outputs, *roles.graph.vertices, *roles.graph.inputs]))
    for name in roles.bound:
        if name not in known:
            raise ObservationError(f"The model has no {name!r}. {suggestion(name, known)}")
