"""Each network is a normalised density, and draws from that density."""

import jax
import numpy as np
import pytest

import sbi_core as sc

CONTEXT = np.array([0.3, -1.0], np.float32)


def perturbed(network, size):
    module, rng = network(size), np.random.default_rng(0)
    initial = jax.jit(lambda key: module.init(key, np.zeros(size), CONTEXT, method="log_prob"))
    weights = initial(jax.random.key(0))
    return module, jax.tree.map(lambda w: w + 0.08 * rng.normal(size=w.shape).astype("f"), weights)


@pytest.mark.parametrize(
    "network",
    [sc.mixture_flow(16, 1, 16), sc.maf(2, (16,)), sc.spline_flow(2, (16,))],
    ids=["mixture", "maf", "spline"],
)
def test_the_density_integrates_to_one_and_matches_the_draws(network):
    module, weights = perturbed(network, 2)
    axis = np.linspace(-12, 12, 481, dtype=np.float32)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    log_prob = jax.jit(jax.vmap(lambda x: module.apply(weights, x, CONTEXT, method="log_prob")))
    mass = np.exp(log_prob(grid)) * 0.05**2
    draw = jax.jit(jax.vmap(lambda key: module.apply(weights, key, CONTEXT, method="sample")))
    draws = np.asarray(draw(jax.random.split(jax.random.key(1), 100_000)))
    assert mass.sum() == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(draws.mean(0), mass @ grid, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(grid.T, aweights=mass), atol=0.04)


def test_the_masses_of_cells_that_tile_the_line_sum_to_one():
    module, weights = perturbed(sc.mixture_flow(16, 1, 16), 1)
    cells = np.array([[-1, 50, 0.5], [0, 0.5, 0.2], [1, 0.8, 50]], np.float32)[:, :, None]
    mass = jax.vmap(lambda cell: module.apply(weights, *cell, CONTEXT, method="log_mass"))
    assert np.exp(jax.jit(mass)(cells)).sum() == pytest.approx(1, abs=1e-5)
