"""Linear systems known only through their products with a vector."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Product = Callable[[Array], Array]


class Solve(NamedTuple):
    """A solution `x`, the `steps` it took, and its `residual` relative to the right-hand side."""

    x: Array
    steps: Array
    residual: Array
    converged: Array


class _Search(NamedTuple):
    x: Array
    remainder: Array
    direction: Array
    alignment: Array
    steps: Array


def conjugate_gradient(
    product: Product,
    rhs: Array,
    start: Array,
    *,
    tolerance: ArrayLike,
    most_steps: ArrayLike,
    preconditioner: Product | None = None,
) -> Solve:
    """Solve `product(x) = rhs` for a symmetric positive definite `product`.

    It has converged when `|rhs - product(x)| <= tolerance |rhs|`. Unlike JAX's own solver it says
    whether it did: the step limit, or a value that is not finite, ends it unconverged.
    `preconditioner` approximates the inverse of `product`. Hestenes and Stiefel (1952).

    >>> scales = jnp.array([1.0, 4.0])
    >>> solve = conjugate_gradient(
    ...     lambda v: scales * v, jnp.ones(2), jnp.zeros(2), tolerance=1e-5, most_steps=10
    ... )
    >>> [round(x, 4) for x in solve.x.tolist()], int(solve.steps), bool(solve.converged)
    ([1.0, 0.25], 2, True)
    """
    size = jnp.linalg.norm(rhs)

    def unfinished(search: _Search) -> Array:
        far = jnp.linalg.norm(search.remainder) > tolerance * size
        return (search.steps < 0) | (far & (search.steps < most_steps))

    def advance(search: _Search) -> _Search:
        x, remainder, direction, alignment, steps = search
        image = product(direction)
        length = jnp.where(steps < 0, 1, alignment / jnp.vdot(direction, image))
        remainder = remainder - length * image
        descent = remainder if preconditioner is None else preconditioner(remainder)
        aligned = jnp.vdot(remainder, descent)
        memory = jnp.where(steps < 0, 0, aligned / alignment)
        x = x + length * direction
        return _Search(x, remainder, descent + memory * direction, aligned, steps + 1)

    # Step -1 moves from zero to `start`, so that `product` is compiled only once.
    start = jnp.where(size == 0, 0, start).astype(rhs.dtype)
    first = _Search(jnp.zeros_like(rhs), rhs, start, jnp.ones((), rhs.dtype), jnp.array(-1))
    last = jax.lax.while_loop(unfinished, advance, first)
    residual = jnp.linalg.norm(last.remainder) / jnp.where(size == 0, 1, size)
    return Solve(last.x, last.steps, residual, residual <= tolerance)
