"""A Gaussian mixture over `z`: a cheap stand-in for a posterior, to propose from."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

MOST_COMPONENTS = 12


class Mixture(NamedTuple):
    """Components with their Cholesky factors, `roots`, and the inverses of those.

    The densities take NumPy or traced arrays, with any leading axes.
    """

    log_weights: Any
    means: Any
    roots: Any
    inverse_roots: Any

    @staticmethod
    def of(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Mixture":
        roots = np.linalg.cholesky(covariances)
        return Mixture(np.log(weights / weights.sum()), means, roots, np.linalg.inv(roots))

    @staticmethod
    def fit(rng: Generator, z: np.ndarray, broad_share: float = 0.05) -> "Mixture":
        """Fit rows by expectation-maximisation, and add one component that covers them all.

        The number of components depends on the shape of `z` alone, so that compiled code can
        take any fit.
        """
        rows, size = z.shape
        count = int(np.clip(rows // (6 * size + size**2 // 2 + 30), 1, MOST_COMPONENTS))
        shares = np.eye(count)[:, _nearest_seed(rng, z, count)]
        for _ in range(6):
            shares = _softmax(Mixture.of(*_moments(z, shares)).log_joint(z).T)
        weights, means, covariances = _moments(z, shares)
        _, centre, spread = _moments(z, np.ones((1, rows)))
        return Mixture.of(
            np.append(weights / weights.sum() * (1 - broad_share), broad_share),
            np.concatenate([means, centre]),
            np.concatenate([covariances, (1 + 3 / np.sqrt(size)) * spread]),
        )

    def widened(self, factor: float) -> "Mixture":
        """The same mixture with each standard deviation multiplied."""
        return self._replace(roots=self.roots * factor, inverse_roots=self.inverse_roots / factor)

    def log_joint(self, z: Any) -> Any:
        """The log of each component's weight times its density, on a new last axis."""
        xp, size = z.__array_namespace__(), z.shape[-1]
        white = self.inverse_roots @ (z.reshape(-1, size).T - self.means[:, :, None])
        log_volume = xp.log(xp.linalg.diagonal(self.roots)).sum(-1) + size / 2 * np.log(2 * np.pi)
        joint = (self.log_weights - log_volume)[:, None] - (white * white).sum(1) / 2
        return joint.T.reshape(*z.shape[:-1], -1)

    def log_prob(self, z: Any) -> Any:
        xp, joint = z.__array_namespace__(), self.log_joint(z)
        peak = joint.max(-1)
        return peak + xp.log(xp.exp(joint - peak[..., None]).sum(-1))

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        chosen = rng.choice(len(self.means), count, p=np.exp(self.log_weights))
        z = rng.standard_normal((count, self.means.shape[1]))
        for index, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            z[chosen == index] = mean + z[chosen == index] @ root.T
        return z


def _nearest_seed(rng: Generator, z: np.ndarray, count: int) -> np.ndarray:
    """Label rows by k-means++ seeds, which find small, distant modes."""
    z = z / (z.std(0) + 1e-300)
    distances = [((z - z[rng.integers(len(z))]) ** 2).sum(1)]
    for _ in range(count - 1):
        gaps = np.min(distances, axis=0) + 1e-300
        distances.append(((z - z[rng.choice(len(z), p=gaps / gaps.sum())]) ** 2).sum(1))
    return np.argmin(distances, axis=0)


def _softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(0))
    return weights / weights.sum(0)


def _moments(z: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts, means and covariances, the last shrunk to the pooled one so that none collapses."""
    counts = shares.sum(1) + 1e-9
    means = shares @ z / counts[:, None]
    centred = z.T - means[:, :, None]
    scatter = (centred * shares[:, None]) @ centred.transpose(0, 2, 1)
    pooled = scatter.sum(0) / len(z)
    pooled += np.diag(1e-9 * pooled.diagonal() + 1e-24)
    return counts, means, (scatter + 2 * pooled) / (counts + 2)[:, None, None]
