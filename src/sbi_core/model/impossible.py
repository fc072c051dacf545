"""Finding the rows in which a distribution broke down, and describing them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbi_core.errors import ModelError


def require_possible(name: str, draws: np.ndarray, parents: Mapping[str, Any]) -> None:
    """Refuse the draws of a node if some come from impossible parameters."""
    # Integers have no NaN, so the discrete families give the most negative one.
    marks = draws == np.iinfo(draws.dtype).min if draws.dtype.kind == "i" else np.isnan(draws)
    if (broken := marks.any(axis=tuple(range(1, marks.ndim)))).any():
        raise ModelError(
            f"{name!r} has impossible parameters, such as a negative scale or rate, in "
            f"{broken.sum():,} of {len(broken):,} draws, for instance at "
            f"{describe_row(parents, int(broken.argmax()))}. Restrict its parents."
        )


def finite_rows(values: Any, count: int) -> np.ndarray:
    """Which of `count` rows hold no NaN or infinity, in any tree of arrays."""
    finite = np.ones(count, bool)
    for rows in jax.tree.leaves(values):
        finite &= np.isfinite(rows).all(axis=tuple(range(1, rows.ndim)))
    return finite


def describe_row(values: Mapping[str, Any], row: int) -> str:
    """One row of named arrays, for a message.

    >>> describe_row({"t": np.array([0.5, 1e9 + 0.25])}, 1)
    't=1000000000.25'
    """
    floats: Any = {"float_kind": "{:.12g}".format}
    parts = (
        f"{name}={np.array2string(np.asarray(rows[row]), formatter=floats, threshold=12)}"
        for name, rows in values.items()
        if not isinstance(rows, dict)
    )
    return ", ".join(parts) or "the given inputs"
