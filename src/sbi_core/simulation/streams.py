"""The random streams of a Python simulator's calls. Like `worker`, this leaves JAX alone."""

# ruff: noqa: NPY002

import functools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

GLOBAL_STREAMS = (np.random.normal.__self__, random.gauss.__self__)  # type: ignore[attr-defined]
"""The generators behind `np.random.normal` and `random.gauss`. SciPy's distributions hold one."""


def generators(seeds: list[int]) -> Iterator[Generator]:
    """`numpy.random.default_rng` of each 128-bit seed, several times faster.

    >>> next(generators([2**100 + 7])).random() == np.random.default_rng(2**100 + 7).random()
    True
    """
    return map(Generator, map(PCG64, map(_Hashed, seeds, _hashed(seeds))))  # type: ignore[arg-type]


def seed_globals(seed: int) -> None:
    np.random.seed(seed % 2**32)
    random.seed(seed)


def global_state() -> tuple[Any, ...]:
    """A value that changes with every use of a global stream."""
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), rest, random.getstate()


@contextmanager
def globals_restored() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class _Hashed(ISpawnableSeedSequence):
    """Stands for `SeedSequence(seed)`, whose four words for PCG64 are already known."""

    def __init__(self, seed: int, words: np.ndarray) -> None:
        self._seed, self._words = seed, words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == 4 and dtype is np.uint64:
            return self._words
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        return self._sequence.spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sequence, name)

    @functools.cached_property
    def _sequence(self) -> SeedSequence:
        return SeedSequence(self._seed)


def _hashed(seeds: list[int]) -> np.ndarray:
    """The hash of `SeedSequence` (O'Neill's seed_seq_fe), for many seeds at once."""

    def scrambler(constant: int, factor: int) -> Any:
        def scramble(words: np.ndarray) -> np.ndarray:
            nonlocal constant
            before, constant = constant, constant * factor % 2**32
            return fold((words ^ before) * constant)

        return scramble

    def fold(words: np.ndarray) -> np.ndarray:
        return words ^ words >> 16

    digits = np.frombuffer(b"".join([seed.to_bytes(16, "little") for seed in seeds]), "<u4")
    absorb, squeeze = scrambler(0x43B0D7E5, 0x931E8875), scrambler(0x8B51F9DD, 0x58F38DED)
    pool = [absorb(words) for words in digits.reshape(-1, 4).T]
    for source in range(4):
        for sink in (index for index in range(4) if index != source):
            pool[sink] = fold(0xCA01F9DD * pool[sink] - 0x4973F715 * absorb(pool[source]))
    return np.stack([squeeze(words) for words in 2 * pool], 1, dtype="<u4").view("<u8")
