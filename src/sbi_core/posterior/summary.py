"""From latents to named draws and their table, in memory that stays near the draws' own."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from sbi_core.model.columns import entry_name
from sbi_core.model.latent import LatentSpace
from sbi_core.posterior import convergence
from sbi_core.runtime.execution import BLOCK, float64

if TYPE_CHECKING:
    import pandas as pd

    from sbi_core.posterior.posterior import Posterior

SHOWN_ROWS = 40
QUANTILES = (0.05, 0.5, 0.95)


@float64
def named_rows(space: LatentSpace, z: np.ndarray) -> dict[str, np.ndarray]:
    """`space.value_rows`, but a row at a time where a padded block of rows would be large."""
    if BLOCK * space.size <= convergence.BLOCK_VALUES:
        return space.value_rows(z)
    space, rows = jax.device_put(space), dict[str, np.ndarray]()
    for index, row in enumerate(z):
        for name, value in _values(space, row).items():
            if name not in rows:
                rows[name] = np.empty((len(z), *value.shape), value.dtype)
            rows[name][index] = value
    return {name: rows[name] for name in space.nodes if name in rows}


def summarise(posterior: "Posterior", most: int | None = None) -> "pd.DataFrame":
    """A row for each entry or, if there are more than `most`, for the first few of each name."""
    import pandas as pd

    sizes = np.array([chains[0, 0].size for chains in posterior.chains.values()])
    each = sizes.max()
    if most is not None:
        fitting = (n for n in range(most, 0, -1) if np.minimum(sizes, n).sum() <= most)
        each = next(fitting, 1)
    names = (name for name, size in zip(posterior, sizes, strict=True) if size)
    return pd.concat(pd.DataFrame(*_rows(posterior, name, each)) for name in names)


def _rows(posterior: "Posterior", name: str, most: int) -> tuple[dict[str, Any], list[str]]:
    """The columns and the labels of a variable's first entries."""
    chains = posterior.chains[name]
    labels = [entry_name(name, index) for index in islice(np.ndindex(chains.shape[2:]), most)]
    chains = chains.reshape(*chains.shape[:2], -1)[..., :most]
    draws = chains.reshape(chains.shape[0] * chains.shape[1], -1)[: posterior.draws]
    width = max(1, convergence.BLOCK_VALUES // len(draws))
    blocks = (draws[:, i : i + width].astype(float) for i in range(0, len(labels), width))
    figures = [[b.mean(0), b.std(0, ddof=1), *np.quantile(b, QUANTILES, axis=0)] for b in blocks]
    titles = ["mean", "sd", *(f"{quantile:.0%}" for quantile in QUANTILES)]
    columns: dict[str, Any] = dict(zip(titles, np.hstack(figures), strict=True))
    if any(map(posterior.model.unit, posterior)):
        columns["unit"] = posterior.model.unit(name)
    if not posterior.raw.independent:
        columns["ess_bulk"] = convergence.ess_bulk(chains)
        columns["ess_tail"] = convergence.ess_tail(chains)
        columns["r_hat"] = convergence.rhat(chains)
    elif posterior.weights is not None:
        columns["ess"] = min(posterior.weights.ess, posterior.draws)
    return columns, labels


@jax.jit
def _values(space: LatentSpace, z: Array) -> dict[str, Array]:
    return space.values(z)
