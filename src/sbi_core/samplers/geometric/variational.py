"""Metric Gaussian variational inference, and its geometric extension."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, SbiError, require_count
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.geometric.approximation import Approximation
from sbi_core.samplers.geometric.dense import Dense
from sbi_core.samplers.geometric.geometry import entries, obstacle, require_smooth
from sbi_core.samplers.geometric.iterations import Stage, iterate, warm_up
from sbi_core.samplers.geometric.sizes import affordable_draws, algebra_for, require_options
from sbi_core.samplers.geometric.starts import Initial, require_initial, search, start
from sbi_core.simulation.store import Location
from sbi_core.simulation.store.checkpoints import Checkpoints

Pairs: TypeAlias = int | Sequence[int] | Callable[[int], int] | None
Names: TypeAlias = Iterable[str] | Callable[[int], Iterable[str]]

MOST_OFFSET_VALUES = 500_000_000


@dataclass(frozen=True)
class MGVI:
    """Metric Gaussian variational inference (Knollmüller and Enßlin 2019, arXiv:1901.11033).

    A Gaussian in the standard normal latents, whose precision is the prior's plus the Fisher
    information. That is never stored, so the method suits millions of latents.

    Attributes:
        iterations: the most times that the centre is moved.
        pairs: antithetic pairs of draws in an iteration: a number, a list whose last entry
            repeats, or a function of the iteration from 0. By default 4, or up to 32 if cheap.
        point: variables to optimise and not sample, or a function of the iteration that names them.
        tolerance: stop once an iteration moves no variable by this many posterior sds.
        correct: whether to correct the draws by importance weights, where there can be any.
        initial: an earlier posterior to continue from, or starting values by name.
        chunk: the most draws that are worked on at once, which bounds memory.
        dense: whether to write out the metric. By default, for small models.
        most_steps: the limit of one linear solve.
        store: a folder for checkpoints, from which the same call resumes.

    >>> import sbi_core as sc
    >>> model = sc.Model(mean=sc.Normal(0, 1), y=lambda mean: sc.Normal(mean, 1))
    >>> posterior = sc.sample(0, model.given(y=2.0), sc.mgvi())
    >>> print(f"{posterior['mean'].mean():.6f} {posterior.log_evidence:.6f}")
    1.000000 -2.265512
    """

    iterations: int = 40
    pairs: Pairs = None
    point: Names = field(default=(), kw_only=True)
    tolerance: float = field(default=0.1, kw_only=True)
    correct: bool = field(default=True, kw_only=True)
    initial: Initial = field(default=None, kw_only=True, repr=False)
    chunk: int | None = field(default=None, kw_only=True, repr=False)
    dense: bool | None = field(default=None, kw_only=True, repr=False)
    most_steps: int = field(default=2000, kw_only=True, repr=False)
    store: Location = field(default=None, kw_only=True, repr=False)

    _name = "MGVI"
    _curved = False

    def __post_init__(self) -> None:
        require_count("iterations", self.iterations, most=10_000)
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < np.inf:
            raise SbiError(f"tolerance must be a number from 0 up, but got {self.tolerance!r}.")
        require_initial(self.initial)
        require_options(self.dense, self.chunk, self.most_steps)
        self._stages(default_pairs=1)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        require_smooth(target, self._name)
        if reason := obstacle(target):
            raise ModelError(f"{self._name} cannot run: {reason}. Use nuts(), svi() or laplace().")
        algebra = algebra_for(target, self.dense, self.chunk, self.most_steps)
        cheap = algebra.block // 2 if isinstance(algebra, Dense) else 0
        stages = self._stages(default_pairs=int(np.clip(cheap, 4, 32)))
        for stage in set(stages):
            values = 2 * stage.pairs * target.space.size
            require_count("2 × pairs × latents", values, most=MOST_OFFSET_VALUES)
            if entries(target.space, stage.point).all():
                raise ModelError("point names every variable, which leaves none. Use mode().")
        solving = type(algebra).__name__, self.most_steps
        checkpoints = Checkpoints.within(self.store).of_target(target).of(lambda: solving)
        modes, seed = search(rng, algebra), int(rng.integers(2**62))
        centre = start(rng, algebra, self.initial, modes.heaviest)
        if self.initial is None and not isinstance(algebra, Dense):
            centre = warm_up(algebra, centre, seed + 1, checkpoints)
        history, offsets = iterate(
            algebra, centre, seed, stages, self._curved, self.tolerance, checkpoints
        )
        sampled = ~entries(target.space, stages[-1].point)
        fit = Approximation(
            self._name, algebra, history, sampled, self._curved, modes, seed, offsets
        )
        return fit.draws(rng, draws, self.correct)

    def default_draws(self, target: Target, most: int) -> int:
        """How many draws to make if no number is asked for."""
        return affordable_draws(target, self._curved, most)

    def _stages(self, default_pairs: int) -> list[Stage]:
        return [
            Stage(_pairs(self.pairs, index, default_pairs), _names(self.point, index))
            for index in range(self.iterations)
        ]


@dataclass(frozen=True)
class GeoVI(MGVI):
    """Geometric variational inference (Frank, Leike and Enßlin 2021, arXiv:2105.10470).

    It bends MGVI's Gaussian along the model's own curvature, for one nonlinear solve per draw.
    That follows skewed and curved posteriors. The options are those of `mgvi`.
    """

    _name = "geoVI"
    _curved = True


mgvi = MGVI
geovi = GeoVI


def _pairs(schedule: Any, index: int, default: int) -> int:
    if callable(schedule):
        schedule = schedule(index)
    elif isinstance(schedule, list | tuple) and schedule:
        schedule = schedule[min(index, len(schedule) - 1)]
    require_count("pairs", default if schedule is None else schedule, most=100_000)
    return schedule or default


def _names(schedule: Any, index: int) -> tuple[str, ...]:
    names = schedule(index) if callable(schedule) else schedule
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise SbiError(f"point takes a list of the names of variables, but got {names!r:.60}.")
    return tuple(sorted(names))
