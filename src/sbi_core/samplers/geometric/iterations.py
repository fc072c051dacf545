"""The loop that MGVI and geoVI share: draw about a centre, then move it to lower their energy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sbi_core.errors import InferenceError
from sbi_core.runtime.progress import progress
from sbi_core.samplers.geometric.algebra import Algebra, Offsets
from sbi_core.samplers.geometric.geometry import assess, culprits, entries
from sbi_core.samplers.geometric.newton import Minimum, minimise
from sbi_core.samplers.geometric.records import History, Iteration
from sbi_core.samplers.solvers import dot
from sbi_core.simulation.store.checkpoints import Checkpoint, Checkpoints

MOST_STEPS = 100
MOST_HALVINGS = 30
WARM_UPS = 4
GLOBAL_RATIO = 10


class Stage(NamedTuple):
    """The settings of one iteration."""

    pairs: int
    point: tuple[str, ...]


def iterate(
    algebra: Algebra,
    centre: np.ndarray,
    seed: int,
    stages: Sequence[Stage],
    curved: bool,
    tolerance: float,
    checkpoints: Checkpoints,
) -> tuple[History, Offsets | None]:
    """Go through `stages` until the centre is at rest under the settings of the last.

    Every iteration uses the same noise. So the centre has a fixed point to reach, and each solve
    can start from the one before.
    """
    space, records, offsets = algebra.target.space, list[Iteration](), None
    damping, last_move, at_rest, finished = 1.0, np.zeros(space.size), False, False
    given = centre, seed, stages, curved, tolerance
    file = Checkpoint(checkpoints.of(lambda: given))
    if saved := file.load((centre, last_move, Offsets(centre, centre, 0), algebra.memory)):
        (centre, last_move, offsets, memory), (damping, at_rest, finished, history) = saved
        records = [Iteration(*fields) for fields in history]
        vars(algebra).update(memory)

    def enough(fall: np.ndarray) -> np.ndarray:
        # The offsets change once the centre has moved, so a long move need not be precise.
        return np.clip(fall / 30, tolerance**2 / 2 + 1e-12, max(1, space.size / 100))

    with progress("Fitting", len(stages)) as bar:
        bar.update(len(records))
        while not finished:
            stage, *later = stages[len(records) :]
            sampled = ~entries(space, stage.point)
            offsets = algebra.offsets(centre, sampled, seed, stage.pairs, curved, offsets)
            rows, invalid = _possible(algebra, centre, offsets.rows)
            found = descend(algebra, centre, rows, enough)
            scales = _scales(algebra, rows)
            move = (found.x[0] - centre) / scales
            in_metric = float(np.sqrt(2 * abs(found.fall[0]) / space.size))
            shift = max(in_metric, *map(_root_mean_square, space.split(move).values()))
            # A centre that swings to and fro is slowed, until it goes one way again.
            swings = dot(move, last_move) < -0.5 * dot(last_move, last_move)
            damping = damping / 2 if swings else min(1.0, damping * 1.25)
            centre, last_move = centre + damping * move * scales, move
            records.append(record(algebra, found, rows, offsets, invalid, shift))
            bar.update()
            at_rest = shift < tolerance and bool(found.converged[0])
            finished = not later or (at_rest and set(later) == {stage})
            if file.is_due(finished):
                arrays = centre, last_move, offsets, algebra.memory
                file.save(arrays, (damping, at_rest, finished, records))
    return History(centre, tuple(records), at_rest and records[-1].converged), offsets


def warm_up(
    algebra: Algebra, centre: np.ndarray, seed: int, checkpoints: Checkpoints
) -> np.ndarray:
    """A start for a large model, found with its few global variables as point estimates.

    Sampled from the outset, a field's amplitude or spectrum overshoots while the field is still
    unknown, and then creeps back too slowly for any stopping rule to notice.
    """
    space = algebra.target.space
    few = tuple(s.name for s in space.slots if GLOBAL_RATIO * math.prod(s.shape) < space.size)
    if not few or entries(space, few).mean() > 0.5:
        return centre
    stages = [Stage(1, few)] * WARM_UPS
    return iterate(algebra, centre, seed, stages, False, 0.2, checkpoints)[0].centre


def descend(
    algebra: Algebra, centre: np.ndarray, rows: np.ndarray, enough: Callable[[np.ndarray], Any]
) -> Minimum:
    """Minimise the mean energy of `centre + rows` over the centre."""
    return minimise(lambda x, _: algebra.examine(x + rows), centre[None], MOST_STEPS, enough=enough)


def record(
    algebra: Algebra,
    found: Minimum,
    rows: np.ndarray,
    offsets: Offsets | None = None,
    invalid: int = 0,
    shift: float = np.nan,
) -> Iteration:
    """The `Iteration` whose descent, with `rows` about the centre, ended at `found`."""
    points = found.x + rows
    misfits = assess(algebra.target, points, algebra.block).misfits
    latents = algebra.target.space.split(points)
    unsolved = 0 if offsets is None else int((~offsets.solved).sum())
    return Iteration(
        pairs=len(rows) // 2,
        energy=float(found.value[0]),
        converged=bool(found.converged[0]) and not unsolved,
        steps=int(found.steps[0]),
        draw_steps=0 if offsets is None else offsets.steps,
        unsolved=unsolved,
        invalid=invalid,
        shift=shift,
        data_chi2={name: float(values.mean()) for name, values in misfits.items()},
        latent_chi2={name: _root_mean_square(z) ** 2 for name, z in latents.items()},
    )


def _possible(algebra: Algebra, centre: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, int]:
    """The offsets as rows, with each pair shortened until it is possible, and how many were not."""
    invalid = []
    for _ in range(MOST_HALVINGS):
        rows = pairs.reshape(-1, len(centre))
        assessment = assess(algebra.target, centre + rows, algebra.block)
        invalid.append(np.isinf(assessment.energy).reshape(-1, 2))
        if not invalid[-1].any():
            return rows, int(invalid[0].sum())
        pairs = pairs * np.where(invalid[-1].any(1), 0.5, 1)[:, None, None]
    raise InferenceError(
        f"Draws next to the centre are impossible: {culprits(algebra.target.space, assessment)}. "
        "Give those priors that keep the likelihood defined, or use smc()."
    )


def _scales(algebra: Algebra, rows: np.ndarray) -> np.ndarray:
    """Each entry's posterior sd as its variable's RMS offset, or the prior's for a fixed point."""
    space = algebra.target.space
    scales = np.empty(space.size)
    for own, offsets in zip(space.split(scales).values(), space.split(rows).values(), strict=True):
        own[...] = _root_mean_square(offsets) or 1.0
    return scales


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0
