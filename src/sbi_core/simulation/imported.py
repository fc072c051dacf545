"""A `Dataset` from simulations that were made elsewhere."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sbi_core.errors import SbiError
from sbi_core.model.columns import column_names, table
from sbi_core.model.impossible import describe_row, finite_rows
from sbi_core.model.latent import LatentSpace
from sbi_core.runtime.execution import float64, in_blocks
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.offline import offline_outputs
from sbi_core.simulation.sheets import Sheet

if TYPE_CHECKING:
    from sbi_core.joint import Model

EDGE = 5.0
"""The latent that stands for a value on the very edge of its support."""


@float64
def imported(model: "Model", source: Any, keys: tuple[str, ...], from_prior: bool) -> Dataset:
    """See `Dataset.of`."""
    if not hasattr(model, "roles"):
        raise SbiError(f"Dataset.of takes a Model first, but got a {type(model).__name__}.")
    declared = [key for outputs in offline_outputs(model.graph).values() for key in outputs]
    sheet = Sheet(source, {*model.graph.vertices, *model.roles.observed, *declared, *keys})
    space = model.roles.parameter_space()
    outputs = _outputs(model, space, sheet, keys)
    columns = sheet.arrays([*space.names, *(key for keys in outputs.values() for key in keys)])
    if not (count := len(columns[space.names[0]])):
        raise SbiError(f"{sheet.title} has no rows.")
    expected = space.value_rows(np.zeros((1, space.size)))
    for name in space.names:
        shape, found = expected[name].shape[1:], columns[name].shape[1:]
        if found != shape and not math.prod(found) == math.prod(shape) == 1:
            raise SbiError(f"{name!r} has shape {shape} in the model, but {found} in each row.")
        columns[name] = columns[name].reshape(count, *shape).astype(float)
        if not (whole := finite_rows(columns[name], count)).all():
            raise SbiError(
                f"{sheet.title} has no finite {name!r} in row {whole.argmin()}, counting from 0. "
                "Only outputs may have gaps: fill it in, or drop that run."
            )
    z = _latents(space, {name: columns[name] for name in space.names})
    if from_prior:
        _require_from_prior(space, z)
    values = space.value_rows(z) | model.roles.fixed_rows(count)
    values |= {n: c.astype(values[n].dtype) if n in values else c for n, c in columns.items()}
    return Dataset(values, space.split(z), ((count, None),), outputs, {}, model.unobserved().bound)


def _outputs(
    model: "Model", space: LatentSpace, sheet: Sheet, keys: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """The columns of each simulated node. Those that are not outputs may be left out."""
    graph, roles = model.graph, model.roles
    found: dict[str, tuple[str, ...]] = {
        n: (n,) for n in graph.vertices if n not in space.nodes and n in sheet
    }
    found |= {
        n: named for n, named in offline_outputs(graph).items() if named and named[0] in sheet
    }
    taken = {key for columns in found.values() for key in columns}
    keys = tuple(
        k for k in dict.fromkeys(keys + roles.observed) if k not in {*graph.vertices, *taken}
    )
    if keys and graph.simulators:
        owner = next((n for n in graph.simulators[::-1] if n not in found), graph.simulators[-1])
        found[owner] = found.get(owner, ()) + keys
    for name in roles.outputs:
        if name in graph.vertices and name not in found:
            raise SbiError(
                f"{sheet.title} has no column {name!r} or '{name}[0]'. If that node returns a "
                "dict, name its keys with outputs=[...]."
            )
    return found


def _latents(space: LatentSpace, values: dict[str, np.ndarray]) -> np.ndarray:
    z, log_prior = in_blocks(functools.partial(_locate, space), values)
    if (outside := ~(log_prior > -np.inf)).any():
        raise SbiError(
            f"{outside.sum():,} runs lie outside the prior's support, first row {outside.argmax()} "
            f"at {describe_row(values, int(outside.argmax()))}. Widen the prior, or drop them."
        )
    z = np.nan_to_num(z, posinf=EDGE, neginf=-EDGE)
    # A discrete value stands for a whole step of its latent, over which a simulation would spread.
    rng = np.random.default_rng(0)
    for slot in (slot for slot in space.slots if slot.discrete and slot.standard):
        if values[slot.name].shape[1:] == slot.shape:
            for _ in range(30):
                parts = space.split(z)
                trial = parts | {slot.name: rng.standard_normal(parts[slot.name].shape)}
                same = space.value_rows(table(trial, space.names))[slot.name] == values[slot.name]
                parts[slot.name] = np.where(same, trial[slot.name], parts[slot.name])
                z = table(parts, space.names)
    return z


@jax.jit
def _locate(space: LatentSpace, values: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(space.locate)(values)


def _require_from_prior(space: LatentSpace, z: np.ndarray) -> None:
    """Refuse parameters whose marginals are far from the prior's, beyond any chance."""
    from scipy.stats import ks_2samp

    prior = space.prior_rows(np.random.default_rng(0), 20_000)
    test = ks_2samp(z, prior, method="asymp") if len(z) > 1 else None
    if test and (unlike := (test.pvalue < 1e-4 / space.size) & (test.statistic > 0.03)).any():
        name = column_names(space.split(z), space.names)[unlike.argmax()]
        raise SbiError(
            f"{name!r} was not drawn from the model's prior: their distribution functions differ "
            f"by {test.statistic[unlike.argmax()]:.2f}. Give the model the prior that was used, or "
            "pass from_prior=False and fit with sc.nle(), which holds for any design."
        )
