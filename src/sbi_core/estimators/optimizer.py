"""The default optimiser: Muon for hidden matrices, Adam elsewhere, and a pull toward few inputs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

ADAM_RATE = 0.02
SPARSITY = 0.12
"""A row of a `sparse` weight shrinks by up to this share of Adam's largest step."""


@functools.cache
def default_optimizer() -> optax.GradientTransformation:
    """One object for all fits, since it is part of the key of their compiled code."""
    muon = optax.contrib.muon(
        0.03,
        ns_steps=3,
        weight_decay=0.1,
        adam_learning_rate=ADAM_RATE,
        adam_b2=0.99,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, _hidden_matrix),
    )
    lasso = optax.stateless(functools.partial(jax.tree.map_with_path, _with_lasso))
    return optax.chain(optax.clip_by_global_norm(5.0), muon, lasso)


def _hidden_matrix(path: Any, weight: Array) -> optax.contrib.MuonDimensionNumbers | None:
    name = jax.tree_util.keystr(path)
    if weight.ndim < 2 or min(weight.shape[-2:]) < 32 or "sparse" in name or "bias" in name:
        return None
    return optax.contrib.MuonDimensionNumbers(-2, -1)


def _with_lasso(path: Any, update: Array, weight: Array) -> Array:
    """A group lasso on the rows, one per input, that spares those as large as the largest.

    Adam's steps on an input that says nothing keep changing sign, so they cannot outrun it.
    """
    if "sparse" not in jax.tree_util.keystr(path):
        return update
    rows = weight + update
    sizes = jnp.sqrt((rows**2).mean(-1, keepdims=True)) + 1e-12
    return update - rows * jnp.minimum(1, SPARSITY * ADAM_RATE * (1 / sizes - 1 / sizes.max()))
