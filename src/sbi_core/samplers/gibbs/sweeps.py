"""Chains that move each block in turn, in compiled chunks, with one thread per chain."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import InferenceError, quoted
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.execution import checkpoint, concurrently
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import as_key, key_words
from sbi_core.samplers.gibbs.blocks import Block, Turn
from sbi_core.samplers.gibbs.conjugate import Conjugate
from sbi_core.samplers.gibbs.general import NUTS, EllipticalSlice
from sbi_core.samplers.gibbs.terms import Values, latents_of

CANDIDATES = 50
_ADVICE = (
    "Check that the data and the prior together pin down every direction, or raise most_steps in "
    "steps.gaussian()."
)


class _Chain(NamedTuple):
    values: Values
    memories: list[Any]


class _Record(NamedTuple):
    """For each sweep: its latents, which blocks' solves failed, and whether it diverged."""

    z: Any
    unsolved: Any
    divergent: Any

    @staticmethod
    def blank(xp: Any, shape: tuple[int, ...], size: int, blocks: int) -> "_Record":
        flags = xp.zeros((*shape, blocks), bool), xp.zeros(shape, bool)
        return _Record(xp.zeros((*shape, size)), *flags)


def run_sweeps(
    rng: Generator, target: Target, blocks: tuple[Block, ...], shape: tuple[int, int], warmup: int
) -> Draws:
    """`shape` is the number of chains and the number of sweeps that each keeps."""
    space, (chains, length) = target.space, shape
    kept = _Record.blank(np, shape, space.size, len(blocks))
    chunk = int(np.clip(200_000 // space.size, 1, 200))

    def run(job: tuple[int, Generator, _Chain]) -> None:
        index, rng, chain = job
        for start in [*range(0, warmup, chunk), *range(warmup, warmup + length, chunk)]:
            checkpoint()
            count = min(chunk, warmup + length * (start >= warmup) - start)
            arguments = chain, key_words(rng, chunk), start, count, warmup
            chain, record = jax.device_get(_chunk(blocks, space, *arguments))
            if start > 0 and count == chunk and record.unsolved.all(0).any():
                raise InferenceError(_failure(blocks, record.unsolved))
            for whole, part in zip(kept, record, strict=True) if start >= warmup else ():
                whole[index, start - warmup :][:count] = part[:count]
            bar.update(count)

    starts = _starts(rng, target, blocks, chains)
    with progress("Sampling", chains * (warmup + length)) as bar:
        concurrently(run, zip(range(chains), rng.spawn(chains), starts, strict=True))
    return Draws(
        kept.z,
        "Gibbs sampling",
        divergent=kept.divergent if any(isinstance(b.step, NUTS) for b in blocks) else None,
        problems=(_failure(blocks, kept.unsolved),) if kept.unsolved.any() else (),
    )


def _failure(blocks: tuple[Block, ...], unsolved: np.ndarray) -> str:
    shares = unsolved.reshape(-1, len(blocks)).mean(0)
    return (
        f"The linear solve for {quoted(blocks[shares.argmax()].names)} did not converge in "
        f"{100 * shares.max():.3g}% of sweeps, so those draws are not exact. {_ADVICE}"
    )


def _starts(rng: Generator, target: Target, blocks: tuple[Block, ...], chains: int) -> list[_Chain]:
    """Points near the middle of the prior. Steps that are not exact get the best of several."""
    space = target.space
    exact = not any(isinstance(block.step, NUTS | EllipticalSlice) for block in blocks)
    z = rng.uniform(-1.5, 1.5, (chains, 1 if exact else CANDIDATES, space.size))
    best: Any = 0
    if not exact:
        scores = np.add(*target.score_starts(z.reshape(-1, space.size)))
        best = np.nan_to_num(scores, nan=-np.inf).reshape(chains, -1).argmax(1)
    rows = space.value_rows(z[np.arange(chains), best])
    for block in blocks:
        if isinstance(block.step, Conjugate):  # The median of a vague gamma can be 1e-300.
            rows[block.names[0]] = rows[block.names[0]].clip(1e-12, 1e12)
    sizes = {slot.name: math.prod(slot.shape) for slot in space.slots}
    memories = jax.device_get(
        [b.step.first_memory(sum(map(sizes.__getitem__, b.names))) for b in blocks]
    )
    return [_Chain({n: rows[n][i] for n in space.names}, memories) for i in range(chains)]


@functools.partial(jax.jit, static_argnums=0)
def _chunk(
    blocks: tuple[Block, ...],
    space: LatentSpace,
    chain: _Chain,
    words: Array,
    start: Array,
    count: Array,
    warmup: Array,
) -> tuple[_Chain, _Record]:
    def sweep(index: Array, carry: tuple[_Chain, _Record]) -> tuple[_Chain, _Record]:
        (values, memories), record = carry
        keys, moves = jax.random.split(as_key(words[index]), len(blocks)), []
        for block, memory, key in zip(blocks, memories, keys, strict=True):
            turn = Turn(block, space, values, memory, key, start + index, warmup)
            moves.append(block.step.move(turn))
            values = values | moves[-1].values
        row = _Record(
            jnp.concatenate([z.ravel() for z in latents_of(space, values, space.names).values()]),
            jnp.array([move.unsolved for move in moves]),
            jnp.array([move.divergent for move in moves]).any(),
        )
        record = jax.tree.map(lambda rows, new: rows.at[index].set(new), record, row)
        return _Chain(values, [move.memory for move in moves]), record

    blank = _Record.blank(jnp, (len(words),), space.size, len(blocks))
    return jax.lax.fori_loop(0, count, sweep, (chain, blank))
