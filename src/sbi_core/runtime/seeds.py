"""Seeds. Host code splits NumPy generators, which compiles nothing; compiled code gets keys."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from sbi_core.errors import SbiError

Key = jax.Array
Seed = int | Key | Generator


def generator(seed: Seed) -> Generator:
    """The stream of a seed. `7` and `jax.random.key(7)` give the same one."""
    if isinstance(seed, Generator):
        return seed
    if isinstance(seed, int | np.integer) and seed >= 0:
        return np.random.default_rng(divmod(int(seed), 2**32))
    if isinstance(seed, jax.Array) and _is_one_key(seed):
        return np.random.default_rng(np.asarray(jax.random.key_data(seed)).tolist())
    raise SbiError(
        f"The first argument is the seed, a non-negative int or one JAX key, but got {seed!r:.60}."
    )


def _is_one_key(value: jax.Array) -> bool:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.shape == ()
    return value.dtype == np.uint32 and value.shape == (2,)


def key_words(rng: Generator, *shape: int) -> np.ndarray:
    """The raw data of independent keys, with shape `(*shape, 2)`."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def as_key(words: np.ndarray | jax.Array) -> Key:
    """The keys that `key_words` stands for."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def new_key(rng: Generator) -> Key:
    """The next JAX key of a stream."""
    return as_key(key_words(rng))
