"""Running a model forward: parameters first, then every node below them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from sbi_core.errors import ObservationError, SbiError, require_count, suggestion
from sbi_core.model.columns import table
from sbi_core.model.impossible import finite_rows
from sbi_core.model.latent import LatentSpace
from sbi_core.runtime.execution import BLOCK, float64
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.python import PATIENCE
from sbi_core.simulation.records import Records, require_room
from sbi_core.simulation.runners import all_failed, runner

if TYPE_CHECKING:
    from sbi_core.joint import Model

MOST_FOR_SOBOL = 100
PILOT = 1000
"""A model that fails in all of its first so many runs is given up."""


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
    prior_rng, run_rng = generator(key).spawn(2)
    if not hasattr(model, "roles"):
        raise SbiError(f"simulate takes a Model, but got a {type(model).__name__}.")
    require_count("The number of simulations", n)
    space = model.roles.upstream()
    require_room("the parameters", n, 16 * space.size)  # Their values and their latents.
    z = proposal.sample(prior_rng, space, n) if proposal else _spread(prior_rng, space, n)
    return run_at(run_rng, model, space, z, workers, proposal)


def predict(
    rng: Generator,
    model: "Model",
    latents: Mapping[str, np.ndarray],
    inputs: Mapping[str, Any],
    workers: int | None = None,
) -> Dataset:
    """Run the model at given latents. Parameters that belong to the old `inputs` are redrawn."""
    for name in inputs:
        if name not in model.graph.inputs:
            hint = suggestion(name, model.graph.inputs) if model.graph.inputs else "It has none."
            raise ObservationError(f"{name!r} is not an input of the model. {hint}")
    names = [name for name in model.roles.upstream().names if name in latents]
    old = model.unobserved()
    new = old.given(**inputs)
    afresh = _moved(old, new, names, latents, inputs)
    afresh |= new.graph.below(afresh)
    space = new.roles.upstream((), [name for name in names if name not in afresh])
    count = len(next(iter(latents.values())))
    z = table(latents, space.names) if space.names else np.empty((count, 0))
    return run_at(rng, new, space, z, workers)


@float64
def run_at(
    rng: Generator,
    model: "Model",
    space: LatentSpace,
    z: np.ndarray,
    workers: int | None = None,
    proposal: Proposal | None = None,
) -> Dataset:
    """Run the nodes that `space` leaves out, once for each row of `z`.

    The first rows go through the whole model ahead of the rest, until one of them succeeds. So a
    mistake in any node shows before the budget is spent.
    """
    workers = 1 if workers is None else workers
    require_count("workers", workers, most=1024)
    model.require_single("Simulation", but=model.roles.observed)
    roles, count = model.roles, len(z)
    values = space.value_rows(z) | roles.fixed_rows(count)
    space.require_possible(values)
    records = Records(roles, count, values)
    names = [name for name in roles.graph.vertices if name not in roles.factors]
    vertices = [roles.graph.vertices[name] for name in names if name not in values]
    one_by_one = any(vertex.python and not vertex.python.batched for vertex in vertices)
    stops = (1, PATIENCE, PILOT) if one_by_one else (BLOCK, PILOT)

    with progress("Simulating", count * len(vertices)) as bar:
        runners = [runner(rng, vertex, records, workers, bar.update) for vertex in vertices]

        def advance(start: int, stop: int) -> int:
            for run in runners:
                run(np.arange(start, stop))
            return stop

        finished = 0
        for stop in stops:
            finished = advance(finished, min(stop, count))
            if _has_succeeded(records, finished):
                break
        advance(finished, count)
    outputs = {vertex.name: records.keys.get(vertex.name, (vertex.name,)) for vertex in vertices}
    exceptions = dict(sorted(records.exceptions.items()))
    columns, sources = records.columns(names), ((count, proposal),)
    return Dataset(columns, space.split(z), sources, outputs, exceptions, model.unobserved().bound)


def _spread(rng: Generator, space: LatentSpace, count: int) -> np.ndarray:
    """Draws from the prior that cover it evenly: a scrambled Sobol sequence, where one fits.

    A network would otherwise learn the chance clumps of the draws as part of the prior.
    """
    if not (space.standard and 0 < space.size <= MOST_FOR_SOBOL):
        return space.prior_rows(rng, count)
    from scipy.stats import qmc

    points = qmc.Sobol(space.size, bits=52, rng=rng).random_base2(int(count - 1).bit_length())
    return ndtri(points[:count] + 2.0**-53)


def _has_succeeded(records: Records, runs: int) -> bool:
    """Whether one of the first `runs` gave finite outputs. If not, it may be time to give up."""
    roles = records.roles
    if finite_rows(records.columns(roles.outputs, slice(runs)), runs).any():
        return True
    if runs >= min(PILOT, records.count) or PATIENCE <= runs == len(records.exceptions):
        first = records.columns((n for n in roles.graph.vertices if n not in roles.factors), [0])
        raise all_failed(records, next(n for n in first if not finite_rows(first[n], 1)), runs)
    return False


def _moved(
    old: "Model",
    new: "Model",
    names: list[str],
    latents: Mapping[str, np.ndarray],
    inputs: Mapping[str, Any],
) -> set[str]:
    """The parameters whose prior follows the inputs, as that of one latent per row does.

    Weights that only count the columns of an input stay. To tell the two apart when the new
    inputs are as long as the old, the model is also surveyed with one row more.
    """
    if not (suspects := old.graph.below(inputs).intersection(names)):
        return set()
    lengths = {len(new.bound[name]) for name in inputs if np.shape(new.bound[name])}
    longer = {
        name: np.concatenate([value, value[:1]])
        for name, value in new.bound.items()
        if isinstance(value, np.ndarray) and value.ndim and len(value) in lengths
    }
    surveys = [new.roles]
    with suppress(SbiError):  # The model may allow one length only.
        surveys.append(new.given(**longer).roles)
    moved = {n for n in suspects for roles in surveys if roles.slots[n] != old.roles.slots[n]}
    moved |= old.graph.below(moved)
    if not (kept := [name for name in names if name not in moved]):
        return moved
    z = table(latents, kept)[:BLOCK]
    before, after = (model.roles.upstream((), kept).value_rows(z) for model in (old, new))
    return moved | {name for name in kept if not np.array_equal(before[name], after[name])}
