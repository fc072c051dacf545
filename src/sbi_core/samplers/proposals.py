"""Distributions over a target's `z` that can be drawn from and evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, quoted
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.posterior.density import locate_rows
from sbi_core.posterior.posterior import Posterior
from sbi_core.posterior.weights import Weights
from sbi_core.samplers.direct import direct
from sbi_core.samplers.fitting import Fit, fit


class Proposal(Protocol):
    def sample(self, rng: Generator, count: int) -> np.ndarray: ...

    def log_prob(self, z: np.ndarray) -> np.ndarray: ...


class Prior(NamedTuple):
    space: LatentSpace

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        return self.space.prior_rows(rng, count)

    def log_prob(self, z: np.ndarray) -> np.ndarray:
        if self.space.standard:
            return -(z**2 + np.log(2 * np.pi)).sum(1) / 2
        return self.space.log_prior_rows(z)


class Learned(NamedTuple):
    """A neural posterior, whose density is normalised."""

    target: Target

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        return direct()(rng, self.target, count).z[0]

    def log_prob(self, z: np.ndarray) -> np.ndarray:
        return np.add(*self.target.score_rows(z))


@dataclass(frozen=True, eq=False)
class Blend:
    """A mixture of proposals, in proportion to `shares`."""

    shares: tuple[float, ...]
    parts: tuple[Proposal, ...]

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        counts = rng.multinomial(count, np.divide(self.shares, sum(self.shares)))
        pairs = zip(self.parts, counts, strict=True)
        return np.concatenate([part.sample(rng, int(own)) for part, own in pairs if own])

    def log_prob(self, z: np.ndarray) -> np.ndarray:
        log_shares = np.log(np.divide(self.shares, sum(self.shares)))[:, None]
        return np.logaddexp.reduce(log_shares + [part.log_prob(z) for part in self.parts])


def defensive(mixture: Fit, space: LatentSpace) -> Blend:
    """The mixture with wider copies and the prior, which bound the weights (Hesterberg 1995)."""
    wider = (mixture.widened(1 + reach / np.sqrt(space.size)) for reach in (1, 3))
    prior = [Prior(space)] if all(slot.proper for slot in space.slots) else []
    return Blend((0.55, 0.3, 0.12, 0.03)[: 3 + len(prior)], (mixture, *wider, *prior))


def fitted_proposal(rng: Generator, z: np.ndarray, space: LatentSpace) -> Blend:
    """A defensive proposal from equally weighted draws, some of which may be copies."""
    rows, counts = np.unique(z, axis=0, return_counts=True)
    if len(rows) <= space.size:
        raise ModelError(
            f"A proposal in {space.size:,} dimensions needs more than {len(rows):,} distinct draws."
        )
    return defensive(fit(rng, rows, Weights(np.log(counts))), space)


def latents_of(source: Posterior | Mapping[str, Any], space: LatentSpace) -> np.ndarray:
    """Rows of `z` for a posterior's draws inside the prior's support, or for one value of each."""
    if isinstance(source, Posterior):
        values = {name: source[name] for name in source if name in space.names}
    else:
        values = {name: np.asarray(value)[None] for name, value in source.items()}
    require_variables(values, space)
    z, log_prior = locate_rows(space, values)
    if not (inside := np.isfinite(log_prior) & np.isfinite(z).all(1)).any():
        raise ModelError(f"The values of {quoted(values)} lie outside the prior's support.")
    return z[inside]


def require_variables(values: Mapping[str, np.ndarray], space: LatentSpace) -> None:
    """Refuse rows of values other than one for each free variable, in its shape."""
    example = space.value_rows(np.zeros((1, space.size)))
    wanted = {name: example[name].shape[1:] for name in space.names}
    if (given := {name: rows.shape[1:] for name, rows in values.items()}) != wanted:
        raise ModelError(f"The model's free variables have shapes {wanted}, but these are {given}.")
