"""The exact draw of a linear Gaussian block: least squares on perturbed residuals.

With standardised residuals `r(x) = r + B δ` and noise `e`, the solution of `BᵀB δ = Bᵀ(e - r)`
has the conditional's mean and covariance (Papandreou and Yuille 2010; Bardsley 2012).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve

from sbi_core.distributions import Distribution
from sbi_core.distributions.markov import MarkovField
from sbi_core.distributions.waves import Waves
from sbi_core.errors import ModelError, SbiError, quoted, require_count
from sbi_core.samplers.gibbs.blocks import Block, Move, Turn
from sbi_core.samplers.gibbs.structure import Names, Structure
from sbi_core.samplers.gibbs.terms import Term, evaluate, terms_of
from sbi_core.samplers.solvers import Product, conjugate_gradient

MOST_DENSE = 256
MOST_ENTRIES = 50_000_000
PROBES = 48


class _System(NamedTuple):
    """The residuals, and the products with their Jacobian `B` and its transpose."""

    residual: Array
    push: Product
    pull: Product

    def weighted(self, weights: Array) -> "_System":
        return _System(
            weights * self.residual,
            lambda v: weights * self.push(v),
            lambda u: self.pull(weights * u),
        )


class _Diagonals(NamedTuple):
    """Estimates of the diagonal of `BᵀB`, over the block's entries and over its waves."""

    entries: Any
    waves: Any


@dataclass(frozen=True)
class Gaussian:
    dense: bool | None
    tolerance: float
    most_steps: int

    def block(self, structure: Structure, names: Names) -> Block:
        if not structure.is_linear(names):
            raise ModelError(
                f"{quoted(names)} is not provably linear and Gaussian given the other variables. "
                "Use steps.nuts() or steps.elliptical_slice()."
            )
        size = sum(structure.sizes[name] for name in names)
        fits = size * max(size, structure.rows(names)) <= MOST_ENTRIES
        if self.dense and not fits:
            raise ModelError(
                f"The matrix of {quoted(names)} would have over {MOST_ENTRIES:,} entries. Use "
                "steps.gaussian(dense=False)."
            )
        dense = fits and size <= MOST_DENSE if self.dense is None else self.dense
        description = f"an exact Gaussian draw by {'Cholesky' if dense else 'conjugate gradients'}"
        if 1 in structure.degrees(names):
            description += ", with Laplace densities as mixtures of normals"
        return Block(replace(self, dense=dense), names, structure.children(names), description)

    def first_memory(self, size: int) -> Any:
        return () if self.dense else _Diagonals(np.ones(size), np.ones(size))

    def move(self, turn: Turn) -> Move:
        x, unravel = ravel_pytree([turn.values[name] for name in turn.block.names])

        def values(x: Array) -> dict[str, Array]:
            return dict(zip(turn.block.names, unravel(x), strict=True))

        def terms(x: Array) -> dict[str, Term]:
            holders = turn.block.names + turn.block.children
            return terms_of(turn.space, turn.values | values(x), holders)

        mixing, opening, perturbing, probing = jax.random.split(turn.key, 4)
        system = _linearised(lambda x: _joined(t.residual for t in terms(x).values()), x)
        system = system.weighted(_mixing_weights(mixing, terms(x)))
        own = _joined(np.full(t.residual.shape, n in turn.block.names) for n, t in terms(x).items())
        first = turn.sweep == 0
        system = system.weighted(
            jax.lax.cond(first, lambda: _opening(opening, system, own, x), lambda: 1.0 + 0 * own)
        )
        noise = jnp.where(first, 0, jax.random.normal(perturbing, system.residual.shape))
        rhs = system.pull(noise - system.residual)
        if self.dense:
            memory, (step, solved) = turn.memory, _factored(system, rhs)
        else:
            memory, preconditioner = _preconditioner(probing, turn, system)
            step, _, _, solved = conjugate_gradient(
                lambda v: system.pull(system.push(v)),
                rhs,
                jnp.zeros_like(x),
                tolerance=self.tolerance,
                most_steps=self.most_steps,
                preconditioner=preconditioner,
            )
        return Move(values(jnp.where(jnp.isfinite(step).all(), x + step, x)), memory, ~solved)


def gaussian(
    dense: bool | None = None, tolerance: float = 1e-8, most_steps: int = 5000
) -> Gaussian:
    """An exact draw of variables that enter normal or Laplace densities linearly.

    `dense` factors a matrix in each sweep, which is the default for up to 256 values. Otherwise
    conjugate gradients use the operator as it is written, to this relative `tolerance`.
    """
    require_count("most_steps", most_steps)
    if not 0 < tolerance <= 1e-3:
        raise SbiError(f"tolerance must be above 0 and at most 0.001, but got {tolerance}.")
    return Gaussian(dense, tolerance, most_steps)


def waves_of(prior: Distribution) -> Waves:
    """The waves that are likely to come closest to making a variable's precision diagonal."""
    return prior.waves if isinstance(prior, MarkovField) else Waves(prior.shape or (1,), "reflect")


def _joined(arrays: Any) -> Array:
    return jnp.concatenate([jnp.ravel(array) for array in arrays])


def _linearised(function: Callable[[Array], Array], x: Array) -> _System:
    residual, push = jax.linearize(function, x)
    pull = jax.linear_transpose(push, x)
    return _System(residual, push, lambda u: pull(u)[0])


def _mixing_weights(key: Array, terms: dict[str, Term]) -> Array:
    """One over a fresh standard deviation for each Laplace residual, and 1 for normal ones.

    Given its residual, the precision is inverse Gaussian (Park and Casella 2008). This is the
    method of Michael, Schucany and Haas (1976), in a form that holds at a residual of 0.
    """

    def weights(key: Array, term: Term) -> Array:
        size = jnp.abs(term.residual)
        if term.degree == 2:
            return jnp.ones_like(size)
        first, second = jax.random.split(key)
        half = jax.random.normal(first, size.shape) ** 2 / 2
        larger = size + half + jnp.sqrt(half * (2 * size + half))
        kept = jax.random.uniform(second, size.shape) * (larger + size) <= larger
        return jnp.where(kept, larger, size**2 / larger) ** -0.5

    return _joined(map(weights, jax.random.split(key, len(terms)), terms.values()))


def _opening(key: Array, system: _System, own: Array, x: Array) -> Array:
    """Weights that make the first sweep a lightly regularised fit, whatever the units.

    From a draw of a vague prior, a chain may settle where all the data count as noise.
    """
    first, second = jax.random.split(key)
    energies = system.push(jax.random.normal(first, x.shape)) ** 2
    balance = jnp.sqrt(energies.sum(where=~own) / energies.sum(where=own))
    weight = balance * 10 ** jax.random.uniform(second, minval=-1.5, maxval=-0.5)
    return jnp.where(own & jnp.isfinite(jnp.log(weight)), weight, 1.0)


def _factored(system: _System, rhs: Array) -> tuple[Array, Array]:
    columns = jax.vmap(system.push)(jnp.eye(rhs.size))
    precision = columns @ columns.T
    root = _cholesky(precision) if rhs.size <= MOST_DENSE else jnp.linalg.cholesky(precision)
    regular = (root.diagonal() ** 2 > 1e-14 * precision.diagonal()).all()
    return cho_solve((root, True), rhs), regular


def _cholesky(matrix: Array) -> Array:
    """The lower factor. LAPACK's threads fight the chains' own, and take 100 times as long."""

    def add_column(index: Array, upper: Array) -> Array:
        rest = jnp.where(
            jnp.arange(len(matrix)) < index, 0, matrix[index] - upper[:, index] @ upper
        )
        return upper.at[index].set(rest / jnp.sqrt(rest[index]))

    return jax.lax.fori_loop(0, len(matrix), add_column, jnp.zeros_like(matrix)).T


def _preconditioner(key: Array, turn: Turn, system: _System) -> tuple[_Diagonals, Product]:
    """Division by a diagonal of `BᵀB`, in whichever basis that is closer to the whole of it.

    By Hadamard's inequality it is the diagonal with the smaller product.
    """
    densities = evaluate(turn.space, turn.values)[1]
    bases = [waves_of(densities[name]) for name in turn.block.names]
    stops = np.cumsum([math.prod(waves.shape) for waves in bases])

    def transform(method: Callable[[Waves, Array], Array], v: Array) -> Array:
        parts = zip(bases, jnp.split(v, stops[:-1]), strict=True)
        return _joined(method(waves, part.reshape(waves.shape)) for waves, part in parts)

    def add_probe(index: Array, sums: _Diagonals) -> _Diagonals:
        v = system.pull(jax.random.normal(jax.random.fold_in(key, index), system.residual.shape))
        return _Diagonals(sums.entries + v**2, sums.waves + transform(Waves.analyse, v) ** 2)

    refresh = turn.at_milestone
    kept = jax.tree.map(lambda diagonal: jnp.where(refresh, 0, diagonal), turn.memory)
    diagonals = jax.lax.fori_loop(0, PROBES * refresh, add_probe, kept)
    by_waves = jnp.log(diagonals.waves).sum() < jnp.log(diagonals.entries).sum()
    return diagonals, lambda v: jax.lax.cond(
        by_waves,
        lambda: transform(Waves.synthesise, transform(Waves.analyse, v) / diagonals.waves),
        lambda: v / diagonals.entries,
    )
