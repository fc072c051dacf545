"""A joint move of a large field and the precision of its prior.

Given the field, its precision is known far better than the data know it, so alternate draws of
the two creep. This move changes the precision and, with it, each wave of the field to the degree
that the prior governs that wave. It is a Metropolis step along a group of transformations (Liu
and Sabatti 2000, doi:10.1093/biomet/87.2.353), so it is valid whatever those degrees are.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.model.latent import walk
from sbi_core.samplers.gibbs.blocks import Block, Move, Turn
from sbi_core.samplers.gibbs.gaussian import PROBES, waves_of
from sbi_core.samplers.gibbs.structure import SIGNS, Names, Structure
from sbi_core.samplers.gibbs.terms import Values, evaluate, terms_of

TRIES = 4


@dataclass(frozen=True)
class Stretch:
    """Moves the block `(precision, field)`. Its memory is the prior's share in each wave."""

    size: int = 0

    def block(self, structure: Structure, names: Names) -> Block:
        description = "a Metropolis step that rescales both, as well"
        step = Stretch(structure.sizes[names[1]])
        return Block(step, names, structure.children(names), description)

    def first_memory(self, size: int) -> Any:
        return np.zeros(self.size)

    def move(self, turn: Turn) -> Move:
        (precision, field), space = turn.block.names, turn.space
        densities = evaluate(space, turn.values)[1]
        prior, sign = densities[field], SIGNS[type(densities[precision])]
        waves, (probing, stepping, judging) = waves_of(prior), jax.random.split(turn.key, 3)
        due = turn.at_milestone & (turn.sweep < turn.warmup)
        shares = jax.lax.cond(due, lambda: _shares(probing, turn, prior), lambda: turn.memory)
        amplitudes = waves.analyse((turn.values[field] - prior.loc).reshape(waves.shape))

        def values(shift: Array) -> Values:
            stretched = amplitudes * jnp.exp(-shift / 2 * shares.reshape(waves.shape))
            return {
                precision: turn.values[precision] * jnp.exp(sign * shift),
                field: prior.loc + waves.synthesise(stretched).reshape(prior.shape),
            }

        def log_density(shift: Array) -> Array:
            bound = space.bound.merged() | turn.values | values(shift)
            terms = walk(space.graph, space.nodes, bound, None, space.present).terms  # type: ignore[arg-type]
            log_jacobian = shift * (sign - shares.sum() / 2)
            return sum((terms[n] for n in turn.block.names + turn.block.children), log_jacobian)

        def attempt(state: tuple[Array, Array], noise: tuple[Array, Array]) -> tuple[Any, None]:
            (shift, level), (step, slack) = state, noise
            proposed = log_density(shift + step)
            accepted = proposed + slack > level
            return (shift + accepted * step, jnp.where(accepted, proposed, level)), None

        # The first attempt goes nowhere, and only finds the density where the chain stands.
        width = 2.4 * jnp.sqrt(2 / (2 + (1 - shares).sum()))
        steps = width * jax.random.normal(stepping, (TRIES + 1,)).at[0].set(0)
        noise = steps, jax.random.exponential(judging, steps.shape)
        (shift, _), _ = jax.lax.scan(attempt, (jnp.zeros(()), jnp.full((), -jnp.inf)), noise)
        return Move(values(shift), shares)


def _shares(key: Array, turn: Turn, prior: Any) -> Array:
    """For each wave, the part of its conditional precision that comes from the prior."""
    field, waves = turn.block.names[1], waves_of(prior)

    def precisions(key: Array, names: Names) -> Array:
        def residuals(x: Array) -> list[Array]:
            terms = terms_of(turn.space, turn.values | {field: x}, names)
            return [term.residual for term in terms.values()]

        like, pull = jax.vjp(residuals, turn.values[field])

        def add_probe(index: Array, total: Array) -> Array:
            keys = jax.random.split(jax.random.fold_in(key, index), len(like))
            (v,) = pull([jax.random.normal(k, r.shape) for k, r in zip(keys, like, strict=True)])
            return total + waves.analyse(v.reshape(waves.shape)).ravel() ** 2

        return jax.lax.fori_loop(0, PROBES, add_probe, jnp.zeros_like(turn.memory))

    own, others = map(precisions, jax.random.split(key), [(field,), turn.block.children])
    return jnp.nan_to_num(own / (own + others))
