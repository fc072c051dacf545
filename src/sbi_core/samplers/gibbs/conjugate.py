"""The exact gamma draw of a precision."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sbi_core.distributions import Exponential, InverseGamma
from sbi_core.errors import ModelError, quoted
from sbi_core.samplers.gibbs.blocks import Block, Move, Turn
from sbi_core.samplers.gibbs.structure import SIGNS, Names, Structure
from sbi_core.samplers.gibbs.terms import evaluate, terms_of


@dataclass(frozen=True)
class Conjugate:
    def block(self, structure: Structure, names: Names) -> Block:
        if len(names) > 1 or not structure.is_conjugate(names[0]):
            raise ModelError(
                f"{quoted(names)} is not provably one gamma precision, such as d in "
                "Normal(loc, d ** -0.5). Use steps.nuts() or steps.elliptical_slice()."
            )
        return Block(self, names, structure.children(names), "an exact conjugate draw")

    def first_memory(self, size: int) -> Any:
        return ()

    def move(self, turn: Turn) -> Move:
        (name,) = turn.block.names
        prior = evaluate(turn.space, turn.values)[1][name]
        sign = SIGNS[type(prior)]

        def log_precisions(log_value: Array) -> tuple[list[Array], list[Any]]:
            values = turn.values | {name: jnp.exp(sign * log_value)}
            terms = list(terms_of(turn.space, values, turn.block.children).values())
            return [jnp.broadcast_to(-t.degree * t.log_scale, t.freedom.shape) for t in terms], [
                (t.freedom / t.degree, jnp.abs(t.residual) ** t.degree / t.degree) for t in terms
            ]

        # Each entry of a child follows one entry of the variable, with slope 1. So the transposed
        # Jacobian adds up, for each entry of the variable, what its own children contribute.
        _, gather, parts = jax.vjp(log_precisions, jnp.zeros(prior.shape), has_aux=True)
        (count,), (energy,) = (gather([part[i] for part in parts]) for i in range(2))
        concentration = 1.0 if isinstance(prior, Exponential) else prior.concentration
        rate = prior.scale if isinstance(prior, InverseGamma) else prior.rate
        draw = jax.random.gamma(turn.key, concentration + count) / (rate + energy)
        return Move({name: draw**sign})


def conjugate() -> Conjugate:
    """An exact draw of a gamma precision or rate, or of an inverse gamma variance or scale."""
    return Conjugate()
