"""Keeping the arrays that a user's function closes over usable in both precisions.

JAX (0.10 to 0.12) remembers how it converted a NumPy array by the array's identity, whatever the
precision was. An array that we trace in float64 and the user in float32 then breaks whichever
comes second. So we trace a copy of the function that sees its own views of those arrays.
"""

import builtins
from types import CellType, FunctionType
from typing import Any

import numpy as np


def with_own_arrays(function: Any) -> Any:
    """A function that computes the same, as do the functions of its module that it calls."""
    if not isinstance(function, FunctionType):
        return function
    scope: dict[str, Any] = {}
    copies: dict[FunctionType, FunctionType] = {}

    def own(value: Any) -> Any:
        if type(value) is np.ndarray:
            return value.view()
        if not isinstance(value, FunctionType) or value.__globals__ is not function.__globals__:
            return value
        if value not in copies:
            copies[value] = value  # Until it is built, in case it closes over itself.
            cells = tuple(map(own_cell, value.__closure__ or ()))
            copies[value] = FunctionType(value.__code__, scope, None, value.__defaults__, cells)
            copies[value].__kwdefaults__ = value.__kwdefaults__
        return copies[value]

    def own_cell(cell: CellType) -> CellType:
        if cell == CellType() or not isinstance(cell.cell_contents, np.ndarray | FunctionType):
            return cell
        return CellType(own(cell.cell_contents))

    scope["__builtins__"] = builtins
    scope |= {name: own(value) for name, value in function.__globals__.copy().items()}
    return own(function)
