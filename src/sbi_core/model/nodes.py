"""What a model is made of, besides distributions and plain functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from sbi_core.errors import ModelError, ObservationError

STREAMS = ("key", "rng")


@dataclass(frozen=True, eq=False)
class Simulator:
    """A variable that can be sampled but has no density.

    The first argument of `function` declares its kind. `key` is a JAX function, which is compiled
    and vectorised. `rng` is any Python function, and receives its own `numpy.random.Generator`.
    The other arguments name its parents. It returns an array, a scalar or a dict of them, for one
    run or, with `batched=True`, for a batch along the leading axis of its parents.

    >>> Simulator(lambda rng, rate: rng.poisson(rate)).compiled
    False
    """

    function: Callable[..., Any]
    batched: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ModelError(f"A Simulator takes a function, but got {self.function!r:.60}.")
        if self._first not in STREAMS:
            raise ModelError(
                f"The first argument of the simulator {_title(self.function)} is {self._first!r}. "
                "Name it 'key' for a JAX function, or 'rng' for any other Python function."
            )

    @property
    def _first(self) -> str | None:
        return next(iter(inspect.signature(self.function).parameters), None)

    @property
    def compiled(self) -> bool:
        """Whether this is a JAX function."""
        return self._first == "key"


@dataclass(frozen=True, eq=False)
class Factor:
    """A term of the log density, returned by a node's function. It counts as observed."""

    log_density: ArrayLike


@dataclass(frozen=True, eq=False)
class Node:
    """Any node, with a unit and coordinates for tables, plots and ArviZ.

    `coords` maps the name of each axis, in order, to its labels: `{"day": range(1, 15)}`. For a
    simulator that returns a dict, `unit` may be a dict with the same keys.
    """

    definition: Any
    unit: str | Mapping[str, str] = ""
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.coords, Mapping):
            raise ModelError(f"coords maps axes to labels, but is {self.coords!r:.60}.")


@dataclass(frozen=True, eq=False)
class Each:
    """Separate observations along the leading axis."""

    rows: Any


def each(rows: Any) -> Each:
    """Declare separate observations: sampling then gives a list with one posterior per row."""
    return Each(rows)


@dataclass(frozen=True, eq=False)
class Masked:
    """An observation of which only the entries that are `present` count.

    As an array, it has NaN for the others.
    """

    value: np.ndarray
    present: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.where(self.present, self.value, np.nan), dtype)


def masked(value: Any, mask: Any = None) -> Masked:
    """Declare missing entries: those where `mask` is true, as in `numpy.ma`. They may hold NaN.

    The mask has the value's shape, or its leading axes to mask whole rows. Without one, the
    entries that are NaN, or masked in a `numpy.ma` array, are the missing ones.

    >>> np.asarray(masked([1, 2, 3], [False, True, False]))
    array([ 1., nan,  3.])
    """
    try:
        array: np.ndarray = np.ma.filled(np.ma.array(value, float), np.nan)
    except (TypeError, ValueError) as error:
        raise ObservationError(f"sc.masked takes an array of real numbers: {error}") from None
    mask = np.isnan(array) if mask is None else np.asarray(mask)
    if mask.shape != array.shape[: mask.ndim] or not np.isin(mask, (0, 1)).all():
        raise ObservationError(
            f"A mask holds True for each missing entry and False for the rest, in the value's "
            f"shape {array.shape}, but this one holds {mask.dtype} in shape {mask.shape}."
        )
    present = np.broadcast_to(np.transpose(mask == 0), array.shape[::-1]).T.copy()
    return Masked(np.where(present, array, 0.0), present)


def _title(function: Callable[..., Any]) -> str:
    return repr(getattr(function, "__name__", function))
