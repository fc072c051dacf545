"""Where estimators and samplers meet: a log density over a flat vector."""

import functools
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.random import Generator

from sbi_core.errors import InferenceError, quoted
from sbi_core.model.latent import LatentSpace
from sbi_core.runtime.execution import float64, in_blocks


class OtherPrior(Protocol):
    """A pytree that stands in for the prior: its log ratio to the prior, and its draws."""

    def log_focus(self, z: Any, log_prior: Any) -> Any: ...

    def sample(self, rng: Generator, space: LatentSpace, count: int) -> np.ndarray: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """A posterior over the `z` of a `LatentSpace`, known up to a constant.

    Its data and network weights are leaves, so that one compilation serves every observation.

    Attributes:
        space: the prior, the analytic likelihood and the map to named values.
        terms: further log likelihoods, each a function of `(space, z)`.
        draw: if the posterior is normalised and can be drawn from directly, a function from a
            key to some rows of `z`.
        learned: whether a network stands in for any part.
        prior: what replaces the model's prior, as a proposal does in calibration.
    """

    space: LatentSpace
    terms: tuple[Partial, ...] = ()
    draw: Partial | None = None
    learned: bool = field(default=False, metadata={"static": True})
    prior: OtherPrior | None = None

    def log_prior(self, z: Array) -> Array:
        own = self.space.log_prior(z)
        return own + self.prior.log_focus(z, own) if self.prior else own

    def prior_rows(self, rng: Generator, count: int) -> np.ndarray:
        if self.prior:
            return self.prior.sample(rng, self.space, count)
        return self.space.prior_rows(rng, count)

    def log_likelihood(self, z: Array) -> Array:
        return sum((term(self.space, z) for term in self.terms), self.space.log_likelihood(z))

    def log_density(self, z: Array) -> Array:
        return self.log_prior(z) + self.log_likelihood(z)

    def score_rows(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior and the log likelihood of each row. An undefined likelihood is zero."""
        log_prior, log_likelihood = in_blocks(functools.partial(_scores, self), z)
        return log_prior, np.where(np.isnan(log_likelihood), -np.inf, log_likelihood)

    @float64
    def score_starts(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`score_rows` for a sampler's first draws, or an error that says why none can serve."""
        log_prior, log_likelihood = self.score_rows(z)
        self.space.require_possible(self.space.value_rows(z))
        if not np.isfinite(log_prior + log_likelihood).any():
            terms = self.space.trace(z[0]).terms  # type: ignore[arg-type]
            names = [name for name, term in terms.items() if not np.isfinite(term)]
            raise InferenceError(
                f"The likelihood of {quoted(names) or 'the observation'} is zero or undefined at "
                f"all of {len(z):,} draws from the prior. Is a value outside its support?"
            )
        return log_prior, log_likelihood


@jax.jit
def _scores(target: Target, z: Array) -> tuple[Array, Array]:
    return jax.vmap(target.log_prior)(z), jax.vmap(target.log_likelihood)(z)
