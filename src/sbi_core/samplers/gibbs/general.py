"""Steps for any block, on blackjax kernels. They move the block's latents, given all else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from sbi_core.errors import ModelError, SbiError, quoted, require_count
from sbi_core.model.latent import Trace, walk
from sbi_core.samplers.gibbs.blocks import Block, Move, Turn
from sbi_core.samplers.gibbs.structure import Names, Structure
from sbi_core.samplers.gibbs.terms import Values, latents_of

FEWEST_FOR_SCALES = 32


class _Conditional(NamedTuple):
    """A block's flat latents `z`, and the pass through the graph at any others."""

    block: Block
    z: Array
    trace: Callable[[Array], Trace]

    @staticmethod
    def of(turn: Turn) -> "_Conditional":
        space, names = turn.space, turn.block.names
        z, unravel = ravel_pytree(latents_of(space, turn.values, names))
        bound = space.bound.merged() | {n: v for n, v in turn.values.items() if n not in names}

        def trace(z: Array) -> Trace:
            parts = unravel(z)
            return walk(space.graph, space.nodes, bound, lambda n, _: parts[n], space.present)

        return _Conditional(turn.block, z, trace)

    def log_likelihood(self, z: Array) -> Array:
        terms = self.trace(z).terms
        return sum((terms[name] for name in self.block.children), jnp.zeros(()))

    def log_density(self, z: Array) -> Array:
        trace = self.trace(z)
        priors = (trace.priors[n].latent_log_prob(trace.latents[n]) for n in self.block.names)
        return sum(priors, self.log_likelihood(z))

    def values(self, z: Array) -> Values:
        values = self.trace(z).values
        return {name: values[name] for name in self.block.names}


@dataclass(frozen=True)
class EllipticalSlice:
    def block(self, structure: Structure, names: Names) -> Block:
        if odd := [s.name for s in structure.space.slots if s.name in names and not s.standard]:
            raise ModelError(
                f"Elliptical slice sampling draws from the prior, which {quoted(odd)} does not "
                "allow. Use steps.nuts()."
            )
        return Block(self, names, structure.children(names), "elliptical slice sampling")

    def first_memory(self, size: int) -> Any:
        return ()

    def move(self, turn: Turn) -> Move:
        from blackjax import elliptical_slice

        conditional = _Conditional.of(turn)
        start, log_likelihood = conditional.z, jax.jit(conditional.log_likelihood)
        level = log_likelihood(start)

        def gain(z: Array) -> Array:
            # The search must end at the start, even if that is impossible or rounds badly.
            change = jnp.nan_to_num(log_likelihood(z) - level, nan=-jnp.inf)
            return jnp.where((z == start).all() | ~jnp.isfinite(level), 0, change)

        algorithm = elliptical_slice(gain, mean=jnp.zeros_like(start), cov=jnp.ones_like(start))
        state, _ = algorithm.step(turn.key, algorithm.init(start))
        return Move(conditional.values(state.position))


class _Tuning(NamedTuple):
    """The step size's dual averaging, the metric, and running moments for the next metric."""

    averaging: Any
    variances: Any
    moments: Any


@dataclass(frozen=True)
class NUTS:
    target_acceptance: float
    max_depth: int

    def block(self, structure: Structure, names: Names) -> Block:
        return Block(self, names, structure.children(names), "NUTS")

    def first_memory(self, size: int) -> _Tuning:
        return self._tuning(0.1, jnp.ones(size))

    def move(self, turn: Turn) -> Move:
        import blackjax

        conditional, tuning, adapting = _Conditional.of(turn), turn.memory, turn.sweep < turn.warmup
        averaging = tuning.averaging
        size = jnp.exp(jnp.where(adapting, averaging.log_step_size, averaging.log_step_size_avg))
        algorithm = blackjax.nuts(
            jax.jit(conditional.log_density),
            size,
            tuning.variances,
            max_num_doublings=self.max_depth,
        )
        state, info = algorithm.step(turn.key, algorithm.init(conditional.z))
        adapted = self._adapted(turn, state.position, info.acceptance_rate)
        tuning = optax.tree.where(adapting, adapted, tuning)
        return Move(conditional.values(state.position), tuning, divergent=info.is_divergent)

    def _adapted(self, turn: Turn, z: Array, acceptance: Array) -> _Tuning:
        """Windows double in length, and the last fifth or more only settles the step size."""
        (_, average, _), (_, add, finish) = self._adapters()
        averaging = average(turn.memory.averaging, acceptance)
        moments = add(turn.memory.moments, z)
        variances = finish(moments)[0]
        variances = jnp.where(variances > 0, variances, turn.memory.variances / 100)
        growth = jnp.sqrt(turn.memory.variances / variances).min()
        fresh = self._tuning(jnp.exp(averaging.log_step_size_avg) * growth, variances)
        due = (turn.sweep >= FEWEST_FOR_SCALES) & (turn.sweep <= 0.8 * turn.warmup)
        going_on = _Tuning(averaging, turn.memory.variances, moments)
        return optax.tree.where(turn.at_milestone & due, fresh, going_on)

    def _tuning(self, step_size: Any, variances: Array) -> _Tuning:
        (begin, _, _), (empty, _, _) = self._adapters()
        tuning = _Tuning(begin(step_size), variances, empty(variances.size))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, np.float64), tuning)

    def _adapters(self) -> tuple[Any, Any]:
        from blackjax.adaptation.mass_matrix import welford_algorithm
        from blackjax.adaptation.step_size import dual_averaging_adaptation

        return dual_averaging_adaptation(self.target_acceptance), welford_algorithm(True)


def elliptical_slice() -> EllipticalSlice:
    """Elliptical slice sampling (Murray, Adams and MacKay 2010, arXiv:1001.0175).

    It needs no gradient and no tuning, and suits one value or a block that the data say little of.
    """
    return EllipticalSlice()


def nuts(target_acceptance: float = 0.9, max_depth: int = 10) -> NUTS:
    """One No-U-Turn transition per sweep. The warm-up adapts its step size and scales."""
    require_count("max_depth", max_depth, most=20)
    if not 0 < target_acceptance < 1:
        raise SbiError(f"target_acceptance lies between 0 and 1, but got {target_acceptance}.")
    return NUTS(target_acceptance, max_depth)
