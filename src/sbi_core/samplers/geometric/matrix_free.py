"""The algebra of large models: the metric is known only through its product with a vector.

The model is linearised once at each point, and the solvers loop in Python over one compiled
product. So little is compiled, and nothing anew when the number of draws changes.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.random import Generator

from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.runtime.execution import concurrently
from sbi_core.samplers.geometric.algebra import Gaussian, Offsets
from sbi_core.samplers.geometric.geometry import coordinates, energy
from sbi_core.samplers.geometric.newton import Direct, Directions, Minimum, minimise
from sbi_core.samplers.solvers import Solve, biconjugate_gradient, conjugate_gradient, dot

MISS, FINAL_MISS, MISS_PER_LATENT = 2.5, 0.3, 0.02
"""A draw's largest residual. As M ≥ I, that bounds its error in any direction, in sds."""
FORCING = 0.05
"""The relative residual of a Newton step's linear system, while the model still looks curved."""
MOST_BENDS = 25
BOLD_BENDS = 15
PROBES = 16
RACES = 2
CHUNK_BYTES = 1e9
LEAST_FOR_THREADS = 50_000


class Frame(NamedTuple):
    """The model linearised at a point: T there, and v -> Bv."""

    origin: list[Array]
    push: Any


class Metric(NamedTuple):
    """M at `centre`, over the `sampled` entries."""

    centre: np.ndarray
    sampled: np.ndarray
    frame: Frame

    def times(self, v: np.ndarray, other: Frame | None = None) -> np.ndarray:
        """Mv or, with the frame of another point, geoVI's Jacobian there times v."""
        return np.asarray(_product(self.frame.push, (other or self.frame).push, self.sampled, v))

    def pull(self, w: Any, less: Any = None) -> np.ndarray:
        """Bᵀ(w - less)."""
        w = w if less is None else [np.subtract(*pair) for pair in zip(w, less, strict=True)]
        return np.asarray(_pull(self.frame.push, self.sampled, w))

    def evidence_noise(self, rng: Generator) -> np.ndarray:
        """A draw whose covariance is BᵀB."""
        return self.pull([rng.standard_normal(part.shape) for part in self.frame.origin])


@dataclass
class MatrixFree:
    """At most `chunk` linearisations are kept, and a linear solve takes at most `most_steps`."""

    target: Target
    chunk: int | None
    most_steps: int
    block: int
    _diagonal: Any = 1.0
    _races: int = 0
    _scaling_helps: bool = True

    @property
    def memory(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_diagonal", "_races", "_scaling_helps")}

    def examine(self, points: np.ndarray) -> tuple[np.ndarray, Direct]:
        value, gradient = 0.0, np.zeros(points.shape[1])
        for own, slope in self._map(lambda z: jax.device_get(_descent(self.target, z)), points):
            value, gradient = value + own / len(points), gradient + slope / len(points)

        def direct(_: np.ndarray, error: np.ndarray) -> Directions:
            if len(points) == 1:  # Otherwise the draws have left a preconditioner.
                everything = np.ones(len(gradient), bool)
                self._precondition(self._metric(points[0], everything), np.random.default_rng(0))
            # A step that kept its promise shows a quadratic, whose metric is the same
            # at every point, and where an exact step ends the search.
            among, forcing = (points[:1], 1e-10) if error[0] < 1e-6 else (points, FORCING)
            solve = self._solve(self._mean_metric(among), -gradient, 0 * gradient, forcing)
            gain = -dot(gradient, solve.x) / 2 if solve.residual <= FORCING else np.nan
            return Directions(solve.x[None], np.array([gain]))

        return np.array([value if np.isfinite(value + gradient.sum()) else np.inf]), direct

    def gaussian(self, centre: np.ndarray, sampled: np.ndarray) -> Gaussian:
        """The metric written out, a column at a time."""
        metric = self._metric(centre, sampled)
        return Gaussian.of(centre, sampled, np.array([*map(metric.times, np.eye(len(centre)))]))

    def offsets(
        self,
        centre: np.ndarray,
        sampled: np.ndarray,
        seed: int,
        pairs: int,
        curved: bool,
        previous: Offsets | None = None,
        final: bool = False,
    ) -> Offsets:
        metric = self._metric(centre, sampled)
        self._precondition(metric, np.random.default_rng(seed))
        rows, solved = np.empty((pairs, 2, len(centre))), np.empty((pairs, 2), bool)
        most = min(FINAL_MISS if final else MISS, MISS_PER_LATENT * np.sqrt(sampled.sum()))
        earlier = {i: previous.rows[i] for i in previous.solved_pairs} if previous else {}

        def draw(pair: int) -> int:
            rng = np.random.default_rng([seed, pair + 1])
            start = rng.standard_normal(len(centre)) * sampled
            rhs, steps = start + metric.evidence_noise(rng), 0
            known = pair in earlier
            rows[pair] = earlier[pair] * sampled if known else start
            if not (curved and known):
                solve = self._solve(metric.times, rhs, rows[pair, 0], most / dot(rhs, rhs) ** 0.5)
                rows[pair], solved[pair], steps = (solve.x, -solve.x), solve.converged, solve.steps
            if curved:
                for side, sign in enumerate((1, -1)):
                    found = self._bend(metric, sign * rhs, rows[pair, side], most)
                    rows[pair, side], solved[pair, side] = found.x[0], found.converged[0]
                    steps = max(side * steps, found.steps[0])
            return int(steps)

        return Offsets(rows, solved, max(self._map(draw, range(pairs))))

    def _map(self, function: Callable[[Any], Any], items: Any) -> Iterable[Any]:
        """Map over all cores, a chunk at a time, if the items are large enough to repay that."""
        if self.target.space.size * min(len(items), 8) < LEAST_FOR_THREADS:
            yield from map(function, items)
            return
        chunk = self.chunk or 8
        for start in range(0, len(items), chunk):
            yield from concurrently(function, items[start : start + chunk])

    def _metric(self, centre: np.ndarray, sampled: np.ndarray) -> Metric:
        return Metric(centre, sampled, _linearise(self.target.space, centre, centre))

    def _mean_metric(self, points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The mean of the metrics at `points`. Beyond the chunk, each product linearises anew."""
        at = functools.partial(self._metric, sampled=np.ones(points.shape[1], bool))
        first = at(points[0])
        size = sum(np.size(leaf) * 8 for leaf in jax.tree.leaves(first.frame))
        kept = [first, *map(at, points[1 : self.chunk or int(CHUNK_BYTES // size)])]

        def product(v: np.ndarray) -> Any:
            def one(index: int) -> np.ndarray:
                return (kept[index] if index < len(kept) else at(points[index])).times(v)

            return sum(self._map(one, range(len(points)))) / len(points)

        return product

    def _precondition(self, metric: Metric, rng: Generator) -> None:
        """Estimate M's diagonal. It spoils a metric of low rank, so it must first win a race."""
        racing = self._races < RACES
        if racing or self._scaling_helps:
            whole = metric._replace(sampled=np.ones_like(metric.sampled))
            probes = self._map(whole.evidence_noise, rng.spawn(PROBES))
            self._diagonal = 1 + sum(probe**2 for probe in probes) / PROBES
        if racing:
            start = rng.standard_normal(len(metric.centre)) * metric.sampled
            rhs = start + metric.evidence_noise(rng)
            scaled, plain = self._map(
                lambda diagonal: self._solve(metric.times, rhs, start, 1e-3, diagonal),
                [self._diagonal, 1.0],
            )
            self._races += 1
            self._scaling_helps = (scaled.steps, scaled.residual) < (plain.steps, plain.residual)
        if not self._scaling_helps:
            self._diagonal = 1.0

    def _solve(
        self,
        product: Any,
        rhs: np.ndarray,
        start: np.ndarray,
        tolerance: float,
        diagonal: Any = None,
    ) -> Solve:
        diagonal = self._diagonal if diagonal is None else diagonal
        limits: Any = {"tolerance": tolerance, "most_steps": self.most_steps}
        return conjugate_gradient(
            product, rhs, start, **limits, preconditioner=lambda v: v / diagonal
        )

    def _bend(self, metric: Metric, rhs: np.ndarray, start: np.ndarray, most: float) -> Minimum:
        """Solve g(r) = rhs. Using g's own Jacobian spares the normal equations' conditioning."""

        def examine(offset: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, Direct]:
            frame = _linearise(self.target.space, metric.centre + offset[0], metric.centre)
            miss = rhs - offset[0] - metric.pull(frame.origin, metric.frame.origin)
            value = np.array([dot(miss, miss) / 2])

            def direct(*_: np.ndarray) -> Directions:
                solve = biconjugate_gradient(
                    functools.partial(metric.times, other=frame),
                    miss,
                    tolerance=max(FORCING, 0.7 * most / np.sqrt(2 * value[0])),
                    most_steps=self.most_steps // 2,
                    preconditioner=lambda v: v / self._diagonal,
                )
                # The linearisation is trusted for one standard deviation of the prior.
                return Directions(solve.x[None] / max(1, np.abs(solve.x).max()), value)

            return value, direct

        goal = most**2 / 2
        return minimise(examine, start[None], MOST_BENDS, goal=goal, shortest=1e-2, bold=BOLD_BENDS)


@jax.jit
def _descent(target: Target, z: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(energy, argnums=1)(target, z)


@jax.jit
def _linearise(space: LatentSpace, z: Array, centre: Array) -> Frame:
    return Frame(*jax.linearize(coordinates(space, centre), z))


@jax.jit
def _pull(push: Partial, sampled: Array, w: list[Array]) -> Array:
    return jax.linear_transpose(push, jnp.zeros(len(sampled)))(w)[0] * sampled


@jax.jit
def _product(left: Partial, right: Partial, sampled: Array, v: Array) -> Array:
    return v + _pull(left, sampled, right(v * sampled))
