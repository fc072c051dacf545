"""Running a model forward: parameters first, then every node below them."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from sbi_core.errors import ObservationError, SbiError, require_count, suggestion
from sbi_core.model.columns import table
from sbi_core.model.latent import LatentSpace
from sbi_core.runtime.execution import BLOCK, float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.executors import Workers
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.python import BATCH
from sbi_core.simulation.records import Records, require_room
from sbi_core.simulation.runners import fill
from sbi_core.simulation.store import Location, opened
from sbi_core.simulation.store.reading import Reader

if TYPE_CHECKING:
    from sbi_core.joint import Model
    from sbi_core.simulation.store.writing import Journal, Writer

MOST_FOR_SOBOL = 100
SEGMENT_BYTES = 200_000_000


def simulate(
    key: Seed,
    model: "Model",
    n: int,
    store: Location = None,
    workers: Any = None,
    *,
    proposal: Proposal | None = None,
) -> Dataset:
    """Draw parameters from the prior, or a `proposal`, and run the model `n` times.

    Observed variables are drawn afresh; inputs and bound parameters keep their values. Python
    simulators run on `workers`: a number of processes, a Dask client or `Workers`, with the same
    result for each. A run that returns NaN or infinity, or raises, is kept as a failed run. With a
    `store`, a folder or a `Store`, runs are saved as they finish, and a second call resumes.

    >>> import sbi_core as sc
    >>> model = sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 1, 3)))
    >>> sc.simulate(0, model, 100)
    Dataset(100 runs, 0 failed; t: (), y: (3,))
    """
    rng = _checked(key, model, n)
    if store is not None and proposal is not None:
        raise SbiError("A store keeps proposals only for rounds: use sc.run_sequential.")
    with opened(store, rng, model, in_rounds=False) as writer:
        return simulate_round(rng, model, n, workers, proposal, writer, 0)


def simulate_into(
    key: Seed, model: "Model", n: int, store: Location, workers: Any = None
) -> Reader:
    """Like `simulate`, for more runs than fit in memory: they stay in the store.

    Runs are made a segment at a time. That cuts the batches of a batched simulator differently,
    so its noise is not that of `simulate`.
    """
    rng, pool = _checked(key, model, n), _started(workers, model)
    with opened(store, rng, model, in_rounds=False) as writer:
        if writer is None:
            raise SbiError("simulate_into needs a store.")
        journal = writer.round(0, rng, n, None)
        run_rng, space, z = _draw(rng, model, n, None, journal)
        first, size = 0, BATCH
        while first < n:
            part = z[first : first + size]
            arrays = _run(copy.deepcopy(run_rng), model, space, part, pool, journal, first).arrays
            width = 8 * sum(rows[0].size for rows in arrays.values())
            first, size = first + size, BATCH * max(1, SEGMENT_BYTES // (BATCH * width))
            del arrays
    return Reader(writer.path)


def simulate_round(
    rng: Generator,
    model: "Model",
    n: int,
    workers: Any,
    proposal: Proposal | None,
    writer: "Writer | None",
    index: int,
) -> Dataset:
    """The first `n` runs of a round. What the store holds of it is not done again."""
    pool = _started(workers, model)
    journal = writer.round(index, rng, n, proposal) if writer else None
    run_rng, space, z = _draw(rng, model, n, proposal, journal)
    records = _run(run_rng, model, space, z, pool, journal)
    return records.dataset(space.split(z), ((n, proposal),), model.unobserved().bound)


def predict(
    rng: Generator,
    model: "Model",
    latents: Mapping[str, np.ndarray],
    inputs: Mapping[str, Any],
    workers: Any = None,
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


def run_at(
    rng: Generator,
    model: "Model",
    space: LatentSpace,
    z: np.ndarray,
    workers: Any = None,
    proposal: Proposal | None = None,
) -> Dataset:
    """Run the nodes that `space` leaves out, once for each row of `z`.

    Every row stays, so a missing result is NaN here. These data are not for fitting.
    """
    records, fixed = _run(rng, model, space, z, _started(workers, model)), model.unobserved().bound
    return records.dataset(space.split(z), ((len(z), proposal),), fixed, every_row=True)


def _checked(key: Seed, model: "Model", n: int) -> Generator:
    rng = generator(key)
    if not hasattr(model, "roles"):
        raise SbiError(f"simulate takes a Model, but got a {type(model).__name__}.")
    require_count("The number of simulations", n)
    require_room("the parameters", n, 16 * model.roles.upstream().size)  # Values and latents.
    return rng


def _started(workers: Any, model: "Model") -> Workers | None:
    if (pool := Workers.of(workers)) and any(v.python for v in model.graph.vertices.values()):
        pool.warm()
    return pool


def _draw(
    rng: Generator, model: "Model", n: int, proposal: Proposal | None, journal: "Journal | None"
) -> tuple[Generator, LatentSpace, np.ndarray]:
    """The stream for a round's runs, and their latents."""
    space, streams = model.roles.upstream(), rng.spawn(2)
    prior_rng, run_rng = journal.rng().spawn(2) if journal else streams
    size = journal.size if journal and proposal else n  # Only a prior's draws extend each other.
    z = proposal.sample(prior_rng, space, size)[:n] if proposal else _spread(prior_rng, space, n)
    return run_rng, space, journal.latents(space, z) if journal else z


@float64
def _run(
    rng: Generator,
    model: "Model",
    space: LatentSpace,
    z: np.ndarray,
    workers: Workers | None,
    journal: "Journal | None" = None,
    first: int = 0,
) -> Records:
    model.require_single("Simulation", but=model.roles.observed)
    values = space.value_rows(z) | model.roles.fixed_rows(len(z))
    space.require_possible(values)
    records = Records(model.roles, len(z), values, first)
    with journal.following(records, space.split(z)) if journal else nullcontext():
        fill(rng, records, workers, journal)
    return records


def _spread(rng: Generator, space: LatentSpace, count: int) -> np.ndarray:
    """Draws from the prior that cover it evenly: a scrambled Sobol sequence, where one fits.

    A network would otherwise learn the chance clumps of the draws as part of the prior.
    """
    if not (space.standard and 0 < space.size <= MOST_FOR_SOBOL):
        return space.prior_rows(rng, count)
    from scipy.stats import qmc

    points = qmc.Sobol(space.size, bits=52, rng=rng).random_base2(int(count - 1).bit_length())
    return ndtri(points[:count] + 2.0**-53)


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
