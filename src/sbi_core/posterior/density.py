"""A posterior's density in the user's units, and the regions where it is highest."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from sbi_core.errors import ObservationError, SbiError, quoted
from sbi_core.model.latent import LatentSpace
from sbi_core.model.mixture import Mixture
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import in_blocks

if TYPE_CHECKING:
    from sbi_core.posterior.posterior import Posterior

LEAST_ESS = 200


@dataclass(frozen=True, eq=False)
class Region:
    """The smallest set of parameter values that holds a posterior's share `mass`."""

    mass: float
    posterior: "Posterior" = field(repr=False)
    level: float = field(repr=False)

    @staticmethod
    def of(posterior: "Posterior", mass: float) -> "Region":
        _require_mass(mass)
        heights = log_height(posterior, {name: posterior[name] for name in posterior.parameters})
        return Region(mass, posterior, float(np.quantile(heights, 1 - mass, method="lower")))

    def contains(self, /, **values: Any) -> np.ndarray:
        """Whether values of all the parameters lie inside. They may share leading axes."""
        return log_height(self.posterior, values) >= self.level


def shortest_interval(draws: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, the ends of the shortest interval that holds the share `mass` of rows.

    >>> print(*shortest_interval(np.array([0, 5, 6, 7, 20]), 0.6))
    5 7
    """
    _require_mass(mass)
    draws, span = np.sort(draws, axis=0), int(np.ceil(mass * len(draws))) - 1
    start = np.subtract(draws[span:], draws[: len(draws) - span], dtype=float).argmin(0)[None]
    low, high = (np.take_along_axis(draws, index, 0)[0] for index in (start, start + span))
    return low, high


def log_height(posterior: "Posterior", values: Mapping[str, Any]) -> np.ndarray:
    """The log density up to its normaliser, at values that may share leading axes."""
    if set(values) != set(posterior.parameters):
        raise ObservationError(f"The density takes exactly {quoted(posterior.parameters)}.")
    shapes = {name: posterior.chains[name].shape[2:] for name in values}
    arrays = {name: np.asarray(value, float) for name, value in values.items()}
    splits = {name: arrays[name].ndim - len(shape) for name, shape in shapes.items()}
    for name, array in arrays.items():
        if splits[name] < 0 or array.shape[splits[name] :] != shapes[name]:
            raise ObservationError(f"{name!r} has shape {array.shape}, not (..., *{shapes[name]}).")
    batch = np.broadcast_shapes(*(arrays[name].shape[: splits[name]] for name in arrays))
    rows = {
        name: np.broadcast_to(arrays[name], batch + shape).reshape(-1, *shape)
        for name, shape in shapes.items()
    }
    z, heights = locate_rows(posterior.target.space, rows)
    if (inside := np.isfinite(heights)).any():
        heights[inside] += posterior.target.score_rows(z[inside])[1]
    return heights.reshape(batch)[()]


def log_normaliser(posterior: "Posterior") -> float:
    """The log integral of `log_height`: exact for NPE, and otherwise by importance sampling."""
    if posterior.target.draw is not None:
        return 0.0
    rng = np.random.default_rng(0)
    proposal = Mixture.fit(rng, posterior.z[:: 1 + posterior.draws // 5000])
    z = proposal.sample(rng, 20_000)
    weights = Weights(np.add(*posterior.target.score_rows(z)) - proposal.log_prob(z))
    if weights.ess < LEAST_ESS:
        raise SbiError("This posterior has too many dimensions for its density to be normalised.")
    return weights.log_mean


def locate_rows(space: LatentSpace, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The `z` of rows of values, and their log prior in the user's units: -inf outside it."""
    rows = {name: np.asarray(values[name], float) for name in space.names}
    z, log_prior = in_blocks(functools.partial(_locate, space), rows)
    return z, np.where(np.isfinite(log_prior), log_prior, -np.inf)


@jax.jit
def _locate(space: LatentSpace, values: dict[str, Array]) -> tuple[Array, Array]:
    return jax.vmap(space.locate)(values)


def _require_mass(mass: float) -> None:
    if not 0 < mass < 1:
        raise SbiError(f"mass is a probability between 0 and 1, but got {mass!r}.")
