"""Linear systems known only through their products with a vector.

Given JAX arrays, a solver is one compiled loop. Given NumPy arrays it loops in Python, which
suits a product that is compiled already.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from sbi_core.runtime.execution import checkpoint

Product = Callable[[Any], Any]


class Solve(NamedTuple):
    """A solution `x`, the `steps` it took, and its `residual` relative to the right-hand side."""

    x: Any
    steps: Any
    residual: Any
    converged: Any


class _Search(NamedTuple):
    x: Any
    remainder: Any
    direction: Any
    alignment: Any
    steps: Any


def conjugate_gradient(
    product: Product,
    rhs: Any,
    start: Any,
    *,
    tolerance: ArrayLike,
    most_steps: ArrayLike,
    preconditioner: Product | None = None,
) -> Solve:
    """Solve `product(x) = rhs` for a symmetric positive definite `product`.

    It has converged when `|rhs - product(x)| <= tolerance |rhs|`. Unlike JAX's own solver it says
    whether it did: the step limit, or a value that is not finite, ends it unconverged.
    `preconditioner` approximates the inverse of `product`. Hestenes and Stiefel (1952).

    >>> solve = conjugate_gradient(
    ...     lambda v: [1, 4] * v, np.ones(2), np.zeros(2), tolerance=1e-9, most_steps=10
    ... )
    >>> print(solve.x, solve.steps, solve.converged)
    [1.   0.25] 2 True
    """
    xp = rhs.__array_namespace__()

    def advance(search: _Search) -> _Search:
        x, remainder, direction, alignment, steps = search
        image = product(direction)
        length = xp.where(steps < 0, 1, alignment / dot(direction, image))
        remainder = remainder - length * image
        descent = remainder if preconditioner is None else preconditioner(remainder)
        aligned = dot(remainder, descent)
        memory = xp.where(steps < 0, 0, aligned / alignment)
        x = x + length * direction
        return _Search(x, remainder, descent + memory * direction, aligned, steps + 1)

    # Step -1 moves from zero to `start`, so that `product` is compiled only once.
    start = xp.where(dot(rhs, rhs) == 0, 0, start).astype(rhs.dtype)
    first = _Search(xp.zeros_like(rhs), rhs, start, xp.ones((), rhs.dtype), xp.asarray(-1))
    return _iterate(advance, first, tolerance, most_steps)


def biconjugate_gradient(
    product: Product,
    rhs: Any,
    *,
    tolerance: ArrayLike,
    most_steps: ArrayLike,
    preconditioner: Product = lambda v: v,
) -> Solve:
    """Like `conjugate_gradient` from zero, for a `product` that need not be symmetric.

    A step takes two products. This is BiCGSTAB, van der Vorst (1992).

    >>> matrix = np.array([[2.0, 1.0], [0.0, 4.0]])
    >>> print(biconjugate_gradient(matrix.dot, np.ones(2), tolerance=1e-9, most_steps=9).x)
    [0.375 0.25 ]
    """
    # With inner products weighted by the preconditioner, a nearly symmetric system converges
    # as steadily as under conjugate gradients.
    xp, shadow = rhs.__array_namespace__(), preconditioner(rhs)

    def advance(search: _Search) -> _Search:
        x, remainder, direction, alignment, steps = search
        image = product(stride := preconditioner(direction))
        length = alignment / dot(shadow, image)
        halfway = remainder - length * image
        echo = product(correction := preconditioner(halfway))
        square = xp.maximum(dot(echo, preconditioner(echo)), xp.finfo(rhs.dtype).tiny)
        weight = dot(echo, correction) / square
        remainder = halfway - weight * echo
        aligned = dot(shadow, remainder)
        direction = remainder + aligned / alignment * length / weight * (direction - weight * image)
        x = x + length * stride + weight * correction
        return _Search(x, remainder, direction, aligned, steps + 1)

    first = _Search(xp.zeros_like(rhs), rhs, rhs, dot(shadow, rhs), xp.asarray(0))
    return _iterate(advance, first, tolerance, most_steps)


def dot(a: Any, b: Any) -> Any:
    """The inner product. NumPy's own would set BLAS threads spinning against those of JAX."""
    return a.__array_namespace__().einsum("i,i", a.ravel(), b.ravel())


@np.errstate(all="ignore")
def _iterate(
    advance: Callable[[_Search], _Search], search: _Search, tolerance: Any, most_steps: Any
) -> Solve:
    square = dot(search.remainder, search.remainder)

    def residual(search: _Search) -> Any:
        return (dot(search.remainder, search.remainder) / (square + (square == 0))) ** 0.5

    def unfinished(search: _Search) -> Any:
        return (search.steps < 0) | ((residual(search) > tolerance) & (search.steps < most_steps))

    if isinstance(search.x, np.ndarray):
        while unfinished(search):
            checkpoint()
            search = advance(search)
    else:
        search = jax.lax.while_loop(unfinished, advance, search)
    return Solve(search.x, search.steps, residual(search), residual(search) <= tolerance)
