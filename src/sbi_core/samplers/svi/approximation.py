"""A fitted guide: its draws, its density, and how it compares with the posterior."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import ModelError, ObservationError, quoted, require_count
from sbi_core.model.batch import Batch
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import checkpoint, float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.samplers.guides.guide import Guide
from sbi_core.samplers.svi.elbo import Trial

MOST_IN_BLOCK = 4_000_000
MOST_VALUES = 1_000_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Approximation:
    """What `svi()` fitted, before any correction by importance weights.

    Attributes:
        losses: the estimate of the negative ELBO at each step, a pilot fit's first.
        converged: whether the guide stopped changing within the allowed steps.
        cheap: whether the density of all rows can be had for thousands of draws.
    """

    guide: Guide
    whole: Batch
    trial: Trial
    has_density: bool
    cheap: bool
    losses: np.ndarray = field(default_factory=lambda: np.empty(0))
    converged: bool = False

    @property
    def learned(self) -> dict[str, Any]:
        """The fitted values of the model's inputs that were named in `learn`."""
        return jax.tree.map(lambda array: np.array(array)[()], self.trial.learned)

    @property
    def parameters(self) -> Any:
        """The guide's weights. For a hand-written guide, these are its inputs by name."""
        return jax.tree.map(lambda array: np.array(array)[()], self.trial.weights)

    @float64
    def sample(self, key: Seed, draws: int = 1000) -> dict[str, np.ndarray]:
        """New draws of the free and derived variables, in the user's units."""
        z, _ = self.draw(generator(key), draws)
        self.require_support(z)
        return self.whole.given(self.trial.learned).space.value_rows(z)

    @float64
    def log_prob(self, /, **values: Any) -> np.ndarray:
        """The guide's log density in the user's units. Values may share leading axes."""
        self._require_density()
        space = self.whole.given(self.trial.learned).space
        if set(values) != set(space.names):
            raise ObservationError(f"log_prob takes exactly {quoted(space.names)}.")
        shapes = jax.eval_shape(type(space).values, space, np.zeros(space.size))
        rows, leading = _as_rows(values, {name: shapes[name].shape for name in values})
        return np.asarray(_log_probs(self.trial, self.whole, rows)).reshape(leading)[()]

    @float64
    def weigh(self, key: Seed, draws: int = 1000) -> Weights:
        """Importance weights on all rows, with their Pareto `k`. Their mean log is the ELBO."""
        self._require_density()
        return Weights(self.draw(generator(key), draws, weigh=True)[1])

    def draw(
        self, rng: Generator, count: int, weigh: bool = False, widen: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Rows of `z` and, if they are weighed or that is cheap, their log weights.

        A guide's tails tend to be too light for its weights. `widen` gives the noise Student's
        tails, as heavy as its dimension allows for a loss of about a sixth of the effective draws.
        """
        require_count("draws", count, most=MOST_VALUES // self.whole.space.size)
        weigh, blocks = weigh or self.cheap, []
        block, size = self._block(weigh), self.trial.form.noise_size(self.whole)
        for _ in range(0, count, block):
            checkpoint()
            noise = rng.standard_normal((block, size))
            noise, log_ratio = _widened(rng, noise) if widen else (noise, 0)
            z, log_weights = jax.device_get(_draws(self.trial, self.whole, noise, weigh))
            blocks.append((z, log_weights + log_ratio if weigh else None))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)

    def probe(self, rng: Generator) -> Callable[["Approximation"], np.ndarray]:
        """A function from a fit to the mean and sd of `z`, always by the same mirrored noise."""
        size = self.trial.form.noise_size(self.whole)
        half = rng.standard_normal((self._block(self.cheap) // 2, size))

        def moments(fit: Approximation) -> np.ndarray:
            z = np.asarray(_draws(fit.trial, fit.whole, np.vstack([half, -half]), self.cheap)[0])
            self.require_support(z)
            return np.array([z.mean(0), (z - z[0]).std(0)])

        return moments

    def require_support(self, z: np.ndarray) -> None:
        parts = self.whole.space.split(z)
        if names := [name for name, part in parts.items() if not np.isfinite(part).all()]:
            raise ModelError(
                f"The guide draws values of {quoted(names)} that are impossible under the prior. "
                "Give it a family with the prior's support, and valid parameters for any inputs."
            )

    def __repr__(self) -> str:
        state = "converged in" if self.converged else "not converged after"
        return f"Approximation({self.guide!r}, {state} {len(self.losses):,} steps)"

    def _block(self, weigh: bool) -> int:
        """An even number of draws that fit in memory together."""
        space = self.whole.space
        data = sum(map(np.size, space.bound.arrays.values())) if weigh else 0
        return 2 * min(max(MOST_IN_BLOCK // (space.size + data), 1), 64)

    def _require_density(self) -> None:
        if not self.has_density:
            raise ModelError(f"{self.guide!r} holds a variable at a point, so it has no density.")


def _widened(rng: Generator, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal rows turned into Student's, and the log of the normal density over theirs."""
    size = noise.shape[1]
    df, spread = size + 1, size + 1.5
    noise = noise * np.sqrt(spread / rng.chisquare(df, (len(noise), 1)))
    square, power = np.square(noise).sum(1), (df + size) / 2
    constant = math.lgamma(df / 2) - math.lgamma(power) + size / 2 * math.log(spread / 2)
    return noise, constant + power * np.log1p(square / spread) - square / 2


def _as_rows(values: dict[str, Any], shapes: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Values broadcast to one leading axis, and the leading shape that they had."""
    leading = []
    for name, shape in shapes.items():
        given = np.shape(values[name])
        leading.append(given[: len(given) - len(shape)])
        if leading[-1] + shape != given:
            raise ObservationError(f"{name!r} has shape {given}, not (..., *{shape}).")
    common = np.broadcast_shapes(*leading)
    spread = {
        n: np.broadcast_to(np.asarray(values[n], float), common + s) for n, s in shapes.items()
    }
    return {name: spread[name].reshape(-1, *shape) for name, shape in shapes.items()}, common


@functools.partial(jax.jit, static_argnums=3)
def _draws(trial: Trial, whole: Batch, noise: Array, weigh: bool) -> tuple[Array, Array | None]:
    form, weights, batch = trial.form, trial.weights, whole.given(trial.learned)

    def one(noise: Array) -> tuple[Array, Array | None]:
        z = form.draw(weights, batch, noise)
        return z, batch.log_density(z) - form.log_prob(weights, batch, z, noise) if weigh else None

    return jax.vmap(one)(noise)


@jax.jit
def _log_probs(trial: Trial, whole: Batch, rows: dict[str, Array]) -> Array:
    batch = whole.given(trial.learned)

    def one(values: dict[str, Array]) -> Array:
        z, log_prior = batch.space.locate(values)
        own = trial.form.log_prob(trial.weights, batch, z) + log_prior - batch.space.log_prior(z)
        return jnp.where(jnp.isfinite(log_prior) & jnp.isfinite(z).all(), own, -jnp.inf)

    return jax.vmap(one)(rows)
