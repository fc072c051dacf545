"""A learned conditional density: a linear baseline, and networks for what it leaves."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import SbiError, require_count
from sbi_core.estimators.baseline import Baseline
from sbi_core.estimators.course import Course
from sbi_core.estimators.encoding import Cells
from sbi_core.estimators.residuals import dequantised, example_of, residuals
from sbi_core.estimators.training import Losses, Training, train
from sbi_core.networks.mixture import mixture_flow
from sbi_core.runtime.execution import concurrently
from sbi_core.runtime.progress import progress

Network = Callable[[int], nn.Module]
"""Takes the number of dimensions, and gives a flax module with `log_prob(x, context)` and, for a
posterior, `sample(key, context)`, each for one example. See `docs/estimators.md`."""

CELL_POINTS = 32
BRIEF = 0.12
TIE = 0.01
"""Unless the full training beats one of a `BRIEF` share of its steps by this many nats on held-out
rows, the brief one is kept: it is smoother where the runs are sparse."""


@dataclass(frozen=True)
class NegativeLogDensity:
    """The objective of a network on one `(cells, context)`."""

    module: nn.Module

    def initial(self, key: Array, example: tuple[Cells, Array]) -> Any:
        return self.module.init(key, example[0].x, example[1], method="log_prob")

    def loss(self, weights: Any, example: tuple[Cells, Array]) -> Any:
        cells, context = example
        apply: Any = functools.partial(self.module.apply, weights)
        if cells.below is None:
            return -apply(cells.x, context, method="log_prob")
        if hasattr(self.module, "log_mass"):
            return -apply(*cells, context, method="log_mass")
        points = dequantised(np.random.default_rng(0), cells, CELL_POINTS)
        log_probs = jax.vmap(lambda x: apply(x, context, method="log_prob"))(points)
        return -jax.nn.logsumexp(log_probs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    """An ensemble for p(x | context). Methods take one example, in float64."""

    objective: NegativeLogDensity = field(metadata={"static": True})
    weights: Any
    baseline: Baseline

    @property
    def members(self) -> int:
        """The length of the leading axis of the weights."""
        return len(jax.tree.leaves(self.weights)[0])

    def log_probs(self, cells: Cells, context: Array) -> Array:
        """Each member's log density. For cells it is a mass, up to a constant."""
        example = example_of(self.baseline, cells, context)
        losses = jax.vmap(self.objective.loss, (0, None))(self.weights, example)
        return -losses - jnp.log(self.baseline.scale).sum()

    def sample(self, keys: Array, context: Array) -> Array:
        """One draw for each of `keys`, whose leading axis runs over the members."""
        module = self.objective.module

        def draw(weights: Any, key: Array) -> Any:
            return module.apply(weights, key, context.astype(jnp.float32), method="sample")

        residuals = jax.vmap(jax.vmap(draw, (None, 0)))(self.weights, keys)
        return self.baseline.restore(residuals.reshape(keys.size, -1), context)


@dataclass(frozen=True)
class Learner:
    """A network, how many of them to train, and how. With 0 members, `sized` chooses."""

    network: Network
    members: int
    training: Training
    brief_first: bool = False
    chained: bool = True

    def __post_init__(self) -> None:
        require_count("members", self.members, least=0, most=100)

    @staticmethod
    def configured(network: Network | None, members: int | None, training: Any) -> "Learner":
        """From the arguments of `npe` and `nle`."""
        members = (1 if network else 0) if members is None else members
        return Learner(network or mixture_flow(), members, Training(**training))

    def learn(
        self,
        rng: Generator,
        cells: Cells,
        context: np.ndarray,
        importance: np.ndarray | None = None,
        start: Density | None = None,
        keep_ties: bool = False,
        course: Course | None = None,
    ) -> tuple[Density, list[Losses]]:
        """Train the members side by side, each with different rows held out.

        Training goes on from the weights of `start`, if given. Each batch of `course.rest` is more
        `cells` and `context`. With `keep_ties`, a brief and a full training that score alike both
        join the ensemble. That hedges the bias of the one with the noise of the other, but doubles
        the cost of a density.
        """
        course, members = course or Course(), start.members if start else self.members
        objective = NegativeLogDensity(self.network(cells.x.shape[1]))
        if start and start.objective != objective:
            raise SbiError("initial was fitted with another network. Leave out the estimator.")
        rows, masses = (cells, context), hasattr(objective.module, "log_mass")
        options = self.training.validation, self.chained, course.new
        given = rows, importance, start and start.weights, options
        checkpoints = course.checkpoints.of(lambda: _rounded(given))

        def member(training: Training, job: tuple[int, Generator]) -> tuple[Any, Losses]:
            index, stream = job
            return train(
                stream,
                objective,
                examples,
                np.ones(count) if importance is None else importance,
                _split(count, course.new or count, training.validation, index),
                training,
                start and jax.tree.map(lambda weights: weights[index], start.weights),
                bar.update,
                checkpoints,
            )

        with (
            residuals(rng, rows, course, self.chained, masses) as (baseline, examples),
            progress("Training", members * (1 + self.brief_first)) as bar,
        ):
            count = len(examples[1])
            brief = [self.training.sized(count, BRIEF)] * self.brief_first
            attempts = [
                concurrently(functools.partial(member, training), enumerate(rng.spawn(members)))
                for training in (*brief, self.training)
            ]
        weights, losses = zip(*_better(attempts, keep_ties), strict=True)
        stacked = jax.tree.map(lambda *weights: np.stack(weights), *weights)
        return Density(objective, jax.device_put(stacked), baseline), list(losses)

    def sized(self, rows: int, effort: float = 1.0) -> "Learner":
        """This learner with the defaults for so many rows, and a share of the steps."""
        members = self.members or (4 if rows <= 3000 else 2)
        brief_first = self.training.steps is None and effort == 1
        return Learner(self.network, members, self.training.sized(rows, effort), brief_first)


def _split(count: int, new: int, share: float, member: int) -> tuple[np.ndarray, np.ndarray]:
    """A member's training and held-out rows. Only the last `new` rows can be held out."""
    most = count - 1 if new == count else new // 2
    held_out = int(np.clip(count * share, 1, min(most, 5000)))
    # The same rows are held out again when training goes on from a pilot.
    rows = count - new + np.roll(np.random.default_rng(new).permutation(new), member * held_out)
    return np.concatenate([np.arange(count - new), rows[held_out:]]), rows[:held_out]


def _better(attempts: list[list[tuple[Any, Losses]]], keep_ties: bool) -> list[tuple[Any, Losses]]:
    """The members of the last attempt if it is clearly better, and otherwise those of the first."""
    scores = [np.mean([losses.validation.min() for _, losses in attempt]) for attempt in attempts]
    if keep_ties and len(attempts) > 1 and abs(scores[-1] - scores[0]) <= TIE:
        return [*attempts[0], *attempts[-1]]
    return attempts[-1] if scores[-1] < scores[0] - TIE else attempts[0]


def _rounded(tree: Any) -> Any:
    """So coarsely that another processor's rounding is unlikely to show."""
    with np.errstate(over="ignore"):
        return jax.tree.map(lambda a: np.asarray(a, np.float16) if np.ndim(a) else a, tree)
