"""Independent draws from a target that can generate them."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.random import Generator

from sbi_core.errors import InferenceError, ModelError
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.seeds import as_key, key_words


@dataclass(frozen=True)
class Direct:
    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        if target.draw is None:
            raise ModelError("direct() needs a fit by npe(), with no factor. Sample with smc().")
        blocks = [np.asarray(_block(target.draw, key_words(rng)))]
        blocks += [
            _block(target.draw, key_words(rng)) for _ in range((draws - 1) // len(blocks[0]))
        ]
        z = np.concatenate(blocks)
        if not np.isfinite(z).all():
            raise InferenceError("The network's draws are not finite at this observation.")
        return Draws(z[None, rng.permutation(len(z))[:draws]], "direct", independent=True)


def direct() -> Direct:
    """Independent draws from a neural posterior. This is the default for `npe()`."""
    return Direct()


@jax.jit
def _block(draw: Partial, words: Array) -> Array:
    return draw(as_key(words))
