"""What MGVI, geoVI, the mode and Laplace's method keep of their work."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sbi_core.posterior.weights import Weights

if TYPE_CHECKING:
    import pandas as pd


class Iteration(NamedTuple):
    """One round of drawing about the centre, and then moving it.

    Attributes:
        pairs: the number of antithetic pairs.
        energy: their mean negative log density, constants included, after the move.
        converged: whether the move's Newton solve and the solve of every draw met their goals.
        steps: the move's Newton steps.
        draw_steps: the most steps for one draw: conjugate gradient for MGVI, Newton for geoVI.
        unsolved: how many draws missed their goal.
        invalid: how many draws were impossible under the model, and so were shortened.
        shift: the largest move of any variable, in its posterior standard deviations.
        data_chi2, latent_chi2: the reduced χ² of each observed and each free variable.
    """

    pairs: int
    energy: float
    converged: bool
    steps: int
    draw_steps: int
    unsolved: int
    invalid: int
    shift: float
    data_chi2: dict[str, float]
    latent_chi2: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A posterior's `details`.

    Attributes:
        centre: the point in `z` about which the draws were made.
        iterations: the record of each iteration.
        converged: whether the centre came to rest, in an iteration whose solves converged.
        weights: the importance weights, if any were computed, whether or not they were used.
    """

    centre: np.ndarray
    iterations: tuple[Iteration, ...]
    converged: bool
    weights: Weights | None = None

    def table(self) -> "pd.DataFrame":
        """One row for each iteration."""
        import pandas as pd

        rows = [iteration._asdict() for iteration in self.iterations]
        for row in rows:
            chi2 = row.pop("data_chi2") | row.pop("latent_chi2")
            row |= {f"χ² {name}": value for name, value in chi2.items()}
        return pd.DataFrame(rows, index=range(1, len(rows) + 1))

    def __repr__(self) -> str:
        return self.table().to_string(float_format="{:.5g}".format)
