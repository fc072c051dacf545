"""Masked autoregressive flows on distrax bijectors (Papamakarios et al. 2017, arXiv:1705.07057)."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class MaskedNetwork(nn.Module):
    """An MLP whose `outputs` for each dimension see the context and the earlier dimensions."""

    size: int
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Array, context: Array) -> Array:
        # A unit of degree d sees the first d dimensions; the context has degree 0.
        degrees = [
            np.concatenate([np.arange(self.size) + 1, np.zeros(len(context))]),
            *(np.arange(width) * self.size // width for width in self.hidden),
            np.repeat(np.arange(self.size), self.outputs),
        ]
        units = jnp.concatenate([x, context])
        for layer, (before, after) in enumerate(itertools.pairwise(degrees)):
            last, mask = layer == len(self.hidden), before[:, None] <= after
            scaled = nn.initializers.variance_scaling(0.0 if last else 1.0, "fan_in", "uniform")
            kernel = self.param(f"kernel_{layer}", scaled, mask.shape, jnp.float32)
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, after.shape, jnp.float32)
            units = units @ (kernel * mask) + bias
            units = units if last else nn.silu(units)
        return units.reshape(self.size, self.outputs)


class AutoregressiveFlow(nn.Module):
    """Layers that map each dimension affinely and, if there are `bins`, through a spline."""

    size: int
    layers: int
    hidden: tuple[int, ...]
    bins: int = 0

    def setup(self) -> None:
        outputs = 2 + (3 * self.bins + 1 if self.bins else 0)
        self.conditioners = [
            MaskedNetwork(self.size, self.hidden, outputs) for _ in range(self.layers)
        ]

    def log_prob(self, x: Array, context: Array) -> Array:
        log_det = 0.0
        for conditioner in self.conditioners:
            x, change = self._bijector(conditioner(x, context)).forward_and_log_det(x)
            x, log_det = x[::-1], log_det + change.sum()
        return log_det + jax.scipy.stats.norm.logpdf(x).sum()

    def sample(self, key: Array, context: Array) -> Array:
        x = jax.random.normal(key, (self.size,), context.dtype)
        for conditioner in reversed(self.conditioners):
            x = self._invert(conditioner, x[::-1], context)
        return x

    def _invert(self, conditioner: nn.Module, y: Array, context: Array) -> Array:
        """Each sweep makes one more dimension exact."""
        network, variables = conditioner.unbind()

        def sweep(_: int, x: Array) -> Array:
            return self._bijector(network.apply(variables, x, context)).inverse(y)

        return jax.lax.fori_loop(0, self.size, sweep, jnp.zeros_like(y))

    def _bijector(self, raw: Any) -> Any:
        import distrax  # Slow to import, and the default network does without it.

        affine = distrax.ScalarAffine(raw[:, 0], log_scale=jnp.clip(raw[:, 1], -7, 7))
        if not self.bins:
            return affine
        # Large raw parameters ruin the spline's inverse in float32.
        spline = distrax.RationalQuadraticSpline(
            2 * jnp.tanh(raw[:, 2:] / 2), -4.0, 4.0, boundary_slopes="identity"
        )
        return distrax.Chain([spline, affine])


def maf(layers: int = 5, hidden: Sequence[int] = (64, 64)) -> Callable[[int], nn.Module]:
    """An affine masked autoregressive flow. In one dimension it can only be a Gaussian."""
    return functools.partial(AutoregressiveFlow, layers=layers, hidden=tuple(hidden))


def spline_flow(
    layers: int = 3, hidden: Sequence[int] = (64, 64), bins: int = 9
) -> Callable[[int], nn.Module]:
    """A flow of rational-quadratic splines (Durkan et al. 2019, arXiv:1906.04032).

    An odd number of `bins` keeps the initial knots off zero, where autodiff is wrong.
    """
    return functools.partial(AutoregressiveFlow, layers=layers, hidden=tuple(hidden), bins=bins)
