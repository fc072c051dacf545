"""Stochastic variational inference (Hoffman et al. 2013, arXiv:1206.7051) as a sampler."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, SbiError, quoted, require_count, suggestion
from sbi_core.model.batch import Batch
from sbi_core.model.blackbox import refuse_black_boxes
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws, Posterior
from sbi_core.samplers.guides.encoder import Amortised, amortised
from sbi_core.samplers.guides.guide import Frame, Guide, trainable
from sbi_core.samplers.guides.normal import correlated
from sbi_core.samplers.guides.written import HandWritten
from sbi_core.samplers.svi.approximation import Approximation
from sbi_core.samplers.svi.ascent import Ascent, Undefined
from sbi_core.samplers.svi.conclusion import conclude
from sbi_core.samplers.svi.elbo import Trial
from sbi_core.simulation.store import Location
from sbi_core.simulation.store.checkpoints import Checkpoints

FEWEST_WEIGHED = 4000
MOST_WEIGHED_VALUES = 100_000_000
"""After a minibatch fit, draws are weighed only if draws times rows stay below this."""
FIRST_SCALE = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class SVI:
    guide: Guide | None
    ascent: Ascent
    rows: tuple[str, ...] | None
    learn: tuple[str, ...]
    initial: Posterior | Mapping[str, Any] | None
    correct: bool
    store: Location = None

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        refuse_black_boxes(target.space, "svi()")
        if discrete := [slot.name for slot in target.space.slots if slot.discrete]:
            raise ModelError(
                f"svi() needs gradients, but {quoted(discrete)} is discrete. Sum it out in a "
                "Factor, or sample with smc() or gibbs()."
            )
        count = max(draws, min(FEWEST_WEIGHED, MOST_WEIGHED_VALUES // 10 // target.space.size))
        learned = {name: _learnable(target, name) for name in self.learn}
        whole, ascent = self._batches(rng, target)
        guide = self.guide or (amortised() if whole.local else correlated(target.space.size))
        cheap = not ascent.batch_size or count * whole.count <= MOST_WEIGHED_VALUES
        fit = _Fit(rng, ascent, whole, cheap, Checkpoints.within(self.store).of_target(target))
        try:
            approximation = fit(guide, self._start(rng, target.space), learned)
        except Undefined:
            approximation = fit(guide, _best_start(rng, target), learned)
        return conclude(rng, approximation, draws, count, self.correct)

    def _batches(self, rng: Generator, target: Target) -> tuple[Batch, Ascent]:
        """The target, in rows if they matter, and the way to fit it."""
        size, by_row = self.ascent.batch_size, isinstance(self.guide, Amortised)
        target = jax.device_put(target)
        whole = Batch.of(target, self.rows, but=self.learn) if size or by_row else Batch(target)
        if size and size < whole.count:
            whole.require_independent(rng, size)
            return whole, self.ascent
        return whole if by_row else Batch(target), replace(self.ascent, batch_size=None)

    def _start(self, rng: Generator, space: LatentSpace) -> np.ndarray:
        """A first `z`. It is off the prior's centre, which may be a saddle between two modes."""
        if self.initial is None:
            return rng.normal(0, FIRST_SCALE, space.size)
        values = {name: np.asarray(self.initial[name], float) for name in self.initial}
        if isinstance(self.initial, Posterior):
            values = {name: draws.mean(0) for name, draws in values.items()}
        shapes = jax.eval_shape(LatentSpace.values, space, np.zeros(space.size))
        for name in space.names:
            if name not in values or values[name].shape != shapes[name].shape:
                raise ModelError(f"initial needs {name!r}, with shape {shapes[name].shape}.")
        z = np.asarray(jax.jit(LatentSpace.locate)(space, {n: values[n] for n in space.names})[0])
        if names := [name for name, part in space.split(z).items() if not np.isfinite(part).all()]:
            raise ModelError(f"The initial {quoted(names)} is outside the prior's support.")
        return z

    def __repr__(self) -> str:
        return f"svi({self.guide!r})" if self.guide else "svi()"


@dataclass(frozen=True)
class _Fit:
    rng: Generator
    ascent: Ascent
    whole: Batch
    cheap: bool
    checkpoints: Checkpoints

    def __call__(self, guide: Guide, z: np.ndarray, learned: dict[str, Any]) -> Approximation:
        """Fit a guide from around `z`, after its pilot if it has one."""
        ascent, size = self.ascent, self.ascent.batch_size
        batch = self.whole.resized(size) if size else self.whole
        loc = z[self.whole.is_shared]
        frame = Frame(loc, np.full(len(loc), FIRST_SCALE / math.sqrt(batch.scale)))
        losses = np.empty(0)
        if (pilot := guide.pilot(batch)) and ascent.steps > 1:
            rough = replace(ascent, steps=ascent.steps // 2, tolerance=max(ascent.tolerance, 0.5))
            first = replace(self, ascent=rough)(pilot, z, learned)
            frame, losses = first.trial.form.frame or frame, first.losses
            learned = {name: trainable(name, value) for name, value in first.learned.items()}
            ascent = replace(ascent, steps=ascent.steps - len(losses))
        form, weights = guide.start(self.rng, batch, frame)
        density = guide.has_density(batch)
        start = Approximation(guide, self.whole, Trial(form, None, {}), density, self.cheap, losses)
        return ascent.run(self.rng, start, (weights, learned), self.checkpoints)


def _learnable(target: Target, name: str) -> Any:
    bound = target.space.bound.merged()
    inputs = [other for other in bound if other in target.space.graph.inputs]
    if target.learned:
        raise ModelError("A learned likelihood holds only at the inputs that it was fitted for.")
    if name not in inputs:
        raise ModelError(
            f"learn names inputs that are bound to their starting values, and {name!r} is not one. "
            f"{suggestion(name, inputs) if inputs else 'The model has none.'}"
        )
    return trainable(name, bound[name])


def _best_start(rng: Generator, target: Target) -> np.ndarray:
    z = target.space.starting_rows(rng, 500)
    return z[np.nanargmax(np.add(*target.score_starts(z)))]


def svi(
    guide: Guide | None = None,
    *,
    batch_size: int | None = None,
    rows: Iterable[str] | None = None,
    learn: Iterable[str] = (),
    particles: int = 8,
    steps: int = 50_000,
    learning_rate: float = 0.1,
    tolerance: float = 0.1,
    initial: Posterior | Mapping[str, Any] | None = None,
    correct: bool = True,
    store: Location = None,
) -> SVI:
    """Fit a guide by maximising the ELBO. `posterior.details` is the fitted `Approximation`.

    Args:
        guide: one of `sc.guides`. By default a normal with correlations, amortised if there are
            minibatches and latents in each row.
        batch_size: the rows in each step. Their log density is scaled up to stand for all rows.
        rows: the data, inputs and variables whose first axis is the row, if that is not plain.
        learn: inputs to fit along with the guide, such as a noise level or a network's weights.
        particles: the draws in each step.
        steps: the most steps to take.
        learning_rate: the first rate of Adam.
        tolerance: stop when means and sds change by less than this many sds as the steps double.
        initial: an earlier posterior, or a value for each free variable, to start near.
        correct: whether to resample the draws by their importance weights, if those are reliable.
        store: a folder for checkpoints, from which the same call resumes.
    """
    if guide is not None and not isinstance(guide, Guide):
        raise SbiError(
            f"A guide is a value such as sc.guides.full_rank(), but got {guide!r:.60}. For your "
            "own, use sc.guides.hand_written(model, ...)."
        )
    require_count("particles", particles, most=10_000)
    require_count("steps", steps)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    if not (isinstance(learning_rate, Real) and 0 < learning_rate < math.inf):
        raise SbiError(f"learning_rate must be a positive number, but got {learning_rate!r}.")
    if not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise SbiError(f"tolerance must be a number, 0 or more, but got {tolerance!r}.")
    if not isinstance(initial, Posterior | Mapping | None):
        raise SbiError(f"initial is a Posterior or a dict of values, but got {initial!r:.60}.")
    if initial is not None and isinstance(guide, HandWritten):
        raise SbiError("A hand-written guide starts from its own values, so leave out initial.")
    if rows is not None and not (batch_size or isinstance(guide, Amortised)):
        raise SbiError("rows are for minibatches and amortised guides: give a batch_size too.")
    ascent = Ascent(steps, particles, learning_rate, tolerance, batch_size)
    return SVI(
        guide,
        ascent,
        None if rows is None else _names(rows),
        _names(learn),
        initial,
        correct,
        store,
    )


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
