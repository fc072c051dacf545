"""Integrating a Gaussian field out, where the hyperparameters only weigh fixed precision matrices.

In a basis that makes those diagonal, the marginal density costs one pass over the field. The
hyperparameters are drawn from it, and then the field exactly. Unlike sweeps, this does not mix
more slowly as the field grows.
"""

from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.random import Generator, default_rng

from sbi_core.model.latent import LatentSpace
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.execution import in_blocks
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import key_words
from sbi_core.samplers.gibbs.bases import Basis, diagonalisations
from sbi_core.samplers.gibbs.expansion import Expansion, Quadratics
from sbi_core.samplers.gibbs.independence import fit_proposal, run_chains
from sbi_core.samplers.gibbs.structure import Field

WARMUP = 50
MOST_ROUNDING = 1e-3
MOST_CENTRINGS = 4


@dataclass(frozen=True)
class _Marginal:
    """The quadratics about `centre`, in a basis in which each `H` is one of the `diagonals`."""

    expansion: Expansion
    basis: Basis
    diagonals: np.ndarray
    centre: np.ndarray
    quadratics: Quadratics

    @staticmethod
    def about(
        centre: np.ndarray, expansion: Expansion, basis: Basis, diagonals: np.ndarray
    ) -> "_Marginal":
        quadratics = expansion.quadratics(centre)
        quadratics = quadratics._replace(slope=basis.analyse(quadratics.slope))
        return _Marginal(expansion, basis, diagonals, centre, quadratics)

    def score(self, u: np.ndarray) -> np.ndarray:
        """The log joint density of the data and each row of the hyperparameters' coordinates."""
        return in_blocks(self._score, u)

    def draw(self, u: np.ndarray, words: np.ndarray) -> Array:
        """All latents, for a block of the hyperparameters' coordinates."""
        values, _, weights = self.expansion.hyperparameters(u)
        rng, x = default_rng(words[0]), np.empty((len(u), self.centre.size))
        for part in self._parts(len(u)):
            precision, pull = self._moments(weights[part])
            amplitudes = (rng.standard_normal(pull.shape) * np.sqrt(precision) - pull) / precision
            x[part] = self.centre + self.basis.synthesise(amplitudes)
        return self.expansion.latents(u, values, x)

    def recentred(self, weights: np.ndarray) -> "_Marginal":
        """The same about the field's mean, where less cancels."""
        precision, pull = self._moments(weights[None])
        mean = self.centre - self.basis.synthesise(pull / precision)[0]
        return _Marginal.about(mean, self.expansion, self.basis, self.diagonals)

    def rounding(self, weights: np.ndarray) -> np.ndarray:
        """How much of the log density may be lost where its large parts cancel."""
        return 4 * np.finfo(float).eps * (weights @ self.quadratics.energy)

    @np.errstate(all="ignore")
    def whitens(self, rng: Generator, weights: np.ndarray) -> bool:
        """Whether the basis holds at these rows of weights, in the weakest directions too."""
        spread = (weights @ self.diagonals) ** -0.5
        white = rng.standard_normal(spread.shape)
        products = self.expansion.products(self.basis.synthesise(spread * white))
        back = spread * self.basis.analyse(np.einsum("rg,grn->rn", weights, products))
        return bool(np.abs(back - white).max() < MOST_ROUNDING)

    def _moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Not `@`: the linear algebra library's threads would fight ours over so short a sum.
        precision, pull = (
            np.einsum("rg,gn->rn", weights, rows)
            for rows in (self.diagonals, self.quadratics.slope)
        )
        return precision, pull

    def _parts(self, count: int) -> list[slice]:
        """Runs of rows that stay in the processor's cache, unless each must read a matrix."""
        rows = count if self.basis.dense else 1 + 50_000 // self.centre.size
        return [slice(start, start + rows) for start in range(0, count, rows)]

    @np.errstate(all="ignore")
    def _score(self, u: np.ndarray) -> np.ndarray:
        _, log_density, weights = self.expansion.hyperparameters(u)
        constant, freedom, energy, _ = self.quadratics
        twice = np.log(weights) @ freedom - weights @ energy + self.centre.size * np.log(2 * np.pi)
        for part in self._parts(len(u)):
            precision, pull = self._moments(weights[part])
            twice[part] += (pull * pull / precision - np.log(precision)).sum(1)
        total = log_density + constant.sum() + self.basis.log_determinant + twice / 2
        return np.where(np.isfinite(total), total - self.rounding(weights), -np.inf)


def integrate_out(
    rng: Generator, space: LatentSpace, field: Field, shape: tuple[int, int]
) -> tuple[Draws, str] | None:
    """Draws in the `shape` of chains and their length, and the name of the basis; if one fits."""
    expansion = Expansion(field, space)
    for basis, diagonals in diagonalisations(rng, expansion.products, expansion.shape):
        marginal = _Marginal.about(np.zeros(expansion.size), expansion, basis, diagonals)
        if draws := _sample(rng, marginal, shape):
            return draws, basis.name
    return None


def _sample(rng: Generator, marginal: _Marginal, shape: tuple[int, int]) -> Draws | None:
    space, count = marginal.expansion.space, shape[0] * shape[1]
    size, rough = space.size - marginal.centre.size, np.empty((1, 0))
    for _ in range(MOST_CENTRINGS):
        if size:
            proposal, rough = fit_proposal(rng, marginal.score, size)
        weights = marginal.expansion.hyperparameters(rough).weights
        if marginal.rounding(weights).max() < MOST_ROUNDING:
            break
        marginal = marginal.recentred(np.median(weights, axis=0))
    else:
        return None
    ratios = weights[:, 0] / weights[:, -1]
    if not marginal.whitens(rng, weights[[ratios.argmin(), ratios.argmax()]]):
        return None
    if size:
        u, log_weights = run_chains(rng, marginal.score, proposal, shape, WARMUP)
    else:
        u, log_weights = np.empty((*shape, 0)), marginal.score(rough)
    with progress("Sampling", count) as bar:
        rows = u.reshape(count, size), key_words(rng, count)
        z = in_blocks(lambda block: marginal.draw(*block), rows, bar.update)
    draws = Draws(z.reshape(*shape, -1), "Gibbs sampling", independent=not size)
    if not all(slot.proper for slot in space.slots):
        return draws
    weights = np.exp(log_weights - log_weights.max())
    return draws._replace(
        log_normaliser=float(log_weights.max() + np.log(weights.mean())),
        log_normaliser_error=float(weights.std() / weights.mean() / np.sqrt(len(weights))),
    )
