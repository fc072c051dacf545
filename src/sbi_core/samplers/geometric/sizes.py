"""The choices that follow from a model's size."""

import numpy as np

from sbi_core.errors import ModelError, SbiError, require_count
from sbi_core.model.target import Target
from sbi_core.samplers.geometric.algebra import Algebra
from sbi_core.samplers.geometric.dense import Dense
from sbi_core.samplers.geometric.geometry import data_size
from sbi_core.samplers.geometric.matrix_free import MatrixFree

MOST_FOR_DENSITY = 2000
"""Up to this many latents, the metric is factorised at the end, which gives a density."""
MOST_JACOBIAN = 50_000_000
BLOCK_VALUES = 400_000
CHEAP_BLOCK = 8
"""If this many Jacobians fit in a block, thousands of them are affordable."""


def require_options(dense: bool | None, chunk: int | None, most_steps: int) -> None:
    if dense not in (None, True, False):
        raise SbiError(f"dense is True, False or None, but got {dense!r}.")
    require_count("chunk", 1 if chunk is None else chunk, most=10_000)
    require_count("most_steps", most_steps)


def is_small(target: Target) -> bool:
    """Whether writing out Jacobians costs less than iterating with their products."""
    size, values = target.space.size, target.space.size + data_size(target.space)
    return size * values <= MOST_JACOBIAN and (size <= 50 or size**2 * values <= 4e6)


def fits_densely(target: Target) -> bool:
    size = target.space.size
    return size <= MOST_FOR_DENSITY and size * (size + data_size(target.space)) <= MOST_JACOBIAN


def algebra_for(
    target: Target, dense: bool | None, chunk: int | None, most_steps: int, hessian: bool = False
) -> Algebra:
    size, values = target.space.size, target.space.size + data_size(target.space)
    if not (is_small(target) if dense is None else dense):
        return MatrixFree(target, chunk, most_steps, _block(values, chunk))
    if not fits_densely(target):
        raise ModelError(
            f"A dense solve takes at most {MOST_FOR_DENSITY:,} latents and {MOST_JACOBIAN:,} "
            f"entries of the Jacobian, but there are {size:,} and {size * values:,}."
        )
    return Dense(target, _block(size * values, chunk), hessian)


def affordable_draws(target: Target, curved: bool, most: int) -> int:
    """A number of draws that costs about as much as the fit, where each needs a solve."""
    size = target.space.size
    values = size + data_size(target.space)
    if size <= MOST_FOR_DENSITY and (not curved or size * values * CHEAP_BLOCK <= BLOCK_VALUES):
        return most
    return 2 * int(np.clip(1_000_000 // values, 8, 500))


def _block(values: int, chunk: int | None) -> int:
    return int(np.clip(BLOCK_VALUES // values, 1, chunk or 512))
