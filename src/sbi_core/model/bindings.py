"""Bound values: checked when they arrive, and passed to compiled code as arguments."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from sbi_core.errors import ObservationError
from sbi_core.model.columns import entry_name
from sbi_core.model.nodes import Each, Masked


def observation(name: str, value: Any) -> np.ndarray | Each | Masked:
    """A private copy of a variable's value, as finite numbers."""
    if isinstance(value, Masked):
        advice = "and the mask does not hide it. A mask is true where an entry is missing."
        _require_finite(name, value.value, advice)
        return value
    if isinstance(value, Each):
        if isinstance(value.rows, Masked):
            raise ObservationError(f"sc.each takes no mask: bind each row of {name!r} in turn.")
        rows = observation(name, value.rows)
        if np.ndim(rows) == 0 or len(rows) == 0:  # type: ignore[arg-type]
            raise ObservationError(f"sc.each needs at least one row, but {name!r} has none.")
        return Each(rows)
    if np.ma.is_masked(value):
        raise ObservationError(
            f"{name!r} has masked entries, but an observation must be complete. To leave them "
            "out, bind sc.masked(value)."
        )
    try:
        array = np.array(value)
        if array.dtype.kind not in "iu":
            array = array.astype(float, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ObservationError(f"{name!r} is not an array of real numbers: {error}") from None
    advice = (
        "but an observation must be finite. Correct it, leave that output out of the model or, if "
        "it has a density, declare it missing with sc.masked(value, mask)."
    )
    _require_finite(name, array, advice)
    return array


def _require_finite(name: str, array: np.ndarray, advice: str) -> None:
    if not (finite := np.isfinite(array)).all():
        index = tuple(np.argwhere(~finite)[0])
        fault = "NaN" if np.isnan(array[index]) else "infinite"
        raise ObservationError(f"{entry_name(name, index)!r} is {fault}, {advice}")


def input_value(name: str, value: Any) -> Any:
    """An input: numbers become a private array or a Python scalar. Other objects are kept."""
    if isinstance(value, Masked):
        raise ObservationError(
            f"{name!r} is an input, which cannot be masked. Fill its gaps with any finite value, "
            "and mask the observations that depend on them."
        )
    if isinstance(value, Each):
        return observation(name, value)
    if isinstance(value, list) or (hasattr(value, "__array__") and not hasattr(value, "columns")):
        with suppress(ValueError):  # A ragged list stays a list.
            if (array := np.array(value)).dtype.kind in "biuf":
                array = array.astype(float, copy=False) if array.dtype.kind == "f" else array
                return array if array.ndim else array.item()
    return value


def require_shape(name: str, value: Any, expected: tuple[int, ...], source: str) -> None:
    """Refuse an observation of the wrong shape; nothing is broadcast."""
    shape = value.rows.shape[1:] if isinstance(value, Each) else np.shape(value)
    if shape == expected:
        return
    if shape[1:] == expected:
        hint = "For separate observations use sc.each(rows); for one, give the node that shape."
    elif len(shape) == len(expected) and shape[1:] == expected[1:] and shape < expected:
        hint = "Is a row missing from the observation?"
    else:
        hint = "An observation has the shape of one run."
    raise ObservationError(f"{name!r} has shape {shape}, but {source} {expected}. {hint}")


class _Constant:
    """Any object as part of a compilation's key: plain values by value, others by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        parts = value if isinstance(value, tuple) else (value,)
        plain = all(isinstance(part, int | float | str) for part in parts)
        self._key = (type(value), repr(value) if plain else id(value))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arguments:
    """Values for compiled code. Arrays and floats are traced; the rest, such as a size, are not."""

    arrays: dict[str, Any]
    constants: tuple[tuple[str, _Constant], ...] = field(metadata={"static": True})

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Arguments":
        arrays = {
            name: value
            for name, value in values.items()
            if isinstance(value, float)
            or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf")
        }
        rest = sorted(values.keys() - arrays.keys())
        return Arguments(arrays, tuple((name, _Constant(values[name])) for name in rest))

    def merged(self) -> dict[str, Any]:
        return self.arrays | {name: constant.value for name, constant in self.constants}
