"""The Laplace approximation: a normal distribution with a log density's mode and curvature.

Derivatives are finite differences. For the few parameters of a model that suits the
approximation, those cost less than compiling a gradient would.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

type LogDensity = Callable[[np.ndarray], float]

_STEP = 0.05  # of the differences, in standard deviations


@dataclass(frozen=True)
class Laplace:
    """A normal approximation to ``logp``, with the Cholesky factor of its covariance."""

    logp: LogDensity
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def fit(cls, logp: LogDensity, start: np.ndarray) -> "Laplace":
        """Find the mode and curvature. Whether they describe ``logp`` is for the weights to say.

        The search works in a basis that it keeps rescaling to the posterior's shape, so parameters
        may differ in scale by many orders of magnitude.
        """
        x, height = start, logp(start)
        with np.errstate(all="ignore"):
            bends = [logp(x + h) + logp(x - h) - 2 * height for h in 1e-3 * np.eye(len(x))]
            scales = 1e-3 / np.sqrt(np.abs(np.nan_to_num(bends, nan=1, posinf=1, neginf=1)) + 1e-7)
            basis = np.diag(scales)
            for _ in range(4):
                x, basis = _climb(logp, x, basis)
                slope, curvature = _derivatives(logp, x, basis)
                if not np.isfinite(curvature).all():  # the edge of the support is near
                    basis = basis / 10
                    continue
                values, axes = np.linalg.eigh(curvature)
                whiten = axes / np.sqrt(np.maximum(np.abs(values), 1e-6))
                basis, newton = basis @ whiten, whiten.T @ slope
                if logp(x + basis @ newton) > logp(x):
                    x = x + basis @ newton
                if values[0] > 1e-3 and values[-1] < 100 and newton @ newton < 0.05:
                    break
        upper = np.linalg.qr(basis.T, mode="r")
        return cls(logp, x, np.ascontiguousarray(upper.T * np.sign(np.diag(upper))))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array (count, position)."""
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T

    def log_weights(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the log importance weights of new draws, up to a constant."""
        normal = rng.standard_normal((count, len(self.mean)))
        heights = np.array([self.logp(x) for x in self.mean + normal @ self.root.T])
        return np.where(np.isfinite(heights), heights, -np.inf) + (normal**2).sum(axis=1) / 2


def _climb(logp: LogDensity, x: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Approach the mode by BFGS, and take its estimate of the curvature as the next basis."""
    height = logp(x)

    def depth(z: np.ndarray) -> float:
        value = height - logp(x + basis @ z)
        return value if np.isfinite(value) else 1e30

    options = {"gtol": 0.01, "eps": 1e-5, "maxiter": 100 + 5 * len(x)}
    found = optimize.minimize(depth, np.zeros(len(x)), method="BFGS", options=options)
    if not (found.fun <= 0 and np.isfinite(found.hess_inv).all()):
        return x, basis
    variances, axes = np.linalg.eigh(found.hess_inv)
    return x + basis @ found.x, basis @ axes * np.sqrt(np.clip(variances, 1e-8, 1e8))


def _derivatives(
    logp: LogDensity, x: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the negative Hessian in a basis, by central differences."""
    steps, height = _STEP * basis.T, logp(x)
    ahead, behind = (np.array([logp(x + sign * step) for step in steps]) for sign in (1, -1))
    bends = 2 * height - ahead - behind
    curvature = np.diag(bends)
    for i, j in zip(*np.tril_indices(len(x), -1), strict=True):
        both = steps[i] + steps[j]
        bend = 2 * height - logp(x + both) - logp(x - both)
        curvature[i, j] = curvature[j, i] = (bend - bends[i] - bends[j]) / 2
    return (ahead - behind) / (2 * _STEP), curvature / _STEP**2
