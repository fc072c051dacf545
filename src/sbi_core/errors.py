"""The errors that a user can cause and fix. Each message names the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


class SbiError(ValueError):
    """Something is wrong with the model, the data or the request."""


class ModelError(SbiError):
    """A node is ill-defined, or the model does not suit the method."""


class ObservationError(SbiError):
    """The bound values do not fit the model."""


class OutOfRangeError(ObservationError):
    """The observation lies far beyond every simulation."""


class SimulationError(SbiError):
    """The simulator gave nothing to learn from."""


class InferenceError(SbiError):
    """Training or sampling broke down."""


def require_count(name: str, value: object, least: int = 1, most: int = 100_000_000) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise SbiError(f"{name} must be an int from {least:,} to {most:,}, but got {value!r}.")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"The names are {quoted(known)}."


def quoted(names: Iterable[str], most: int = 8) -> str:
    """Names as they stand in a message.

    >>> quoted("abc", most=2)
    "'a', 'b' and 1 more"
    """
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
