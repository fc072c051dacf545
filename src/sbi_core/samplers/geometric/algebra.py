"""What the methods ask of linear algebra, which is dense for small models and else matrix-free."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from sbi_core.errors import InferenceError
from sbi_core.model.target import Target
from sbi_core.samplers.geometric.newton import Direct


class Offsets(NamedTuple):
    """Draws less their centre, in antithetic pairs, with shape `(pairs, 2, size)`.

    `solved` says which met their equations, and `steps` is the most that one took.
    """

    rows: np.ndarray
    solved: np.ndarray
    steps: int

    @property
    def solved_pairs(self) -> list[int]:
        return np.flatnonzero(self.solved.all(1)).tolist()


class Gaussian(NamedTuple):
    """N(centre, M⁻¹) over the `sampled` entries of `z`. `colour` maps white noise to offsets."""

    centre: np.ndarray
    sampled: np.ndarray
    colour: np.ndarray
    log_volume: float

    @staticmethod
    def of(centre: np.ndarray, sampled: np.ndarray, metric: np.ndarray) -> "Gaussian":
        try:
            root = np.linalg.cholesky(np.asarray_chkfinite(metric[np.ix_(sampled, sampled)]))
        except ValueError:
            raise InferenceError(
                "The curvature at the fitted point is not finite and positive, so no Gaussian "
                "fits there. Give another start with initial=, or use smc() or nuts()."
            ) from None
        colour = np.zeros((len(root), len(centre)))
        colour[:, sampled] = np.linalg.inv(root)
        return Gaussian(centre, sampled, colour, -np.log(root.diagonal()).sum())

    def noise(self, seed: int | np.random.Generator, pairs: int) -> np.ndarray:
        """White noise as rows, each followed by its mirror image."""
        half = np.random.default_rng(seed).standard_normal((pairs, len(self.colour)))
        return np.stack([half, -half], axis=1).reshape(2 * pairs, len(self.colour))


class Algebra(Protocol):
    """`block` is the number of points that may go through the model at once."""

    @property
    def target(self) -> Target: ...

    @property
    def block(self) -> int: ...

    @property
    def memory(self) -> dict[str, Any]:
        """The attributes that earlier solves have changed, which a checkpoint must keep."""

    def examine(self, points: np.ndarray) -> tuple[np.ndarray, Direct]:
        """The mean energy of `points`, and the Newton step that moves them all alike."""

    def gaussian(self, centre: np.ndarray, sampled: np.ndarray) -> Gaussian:
        """The Gaussian whose precision is the curvature at `centre`."""

    def offsets(
        self,
        centre: np.ndarray,
        sampled: np.ndarray,
        seed: int,
        pairs: int,
        curved: bool,
        previous: Offsets | None = None,
        final: bool = False,
    ) -> Offsets:
        """MGVI's draws or, if `curved`, geoVI's. `previous` are those of the same seed nearby.

        The `final` draws, which the user gets, may be solved more tightly than the rest.
        """
