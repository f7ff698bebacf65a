"""The Laplace approximation: a normal distribution with a log density's mode and curvature.

Derivatives are finite differences unless a gradient is given. For the few parameters of most models
that suit the approximation, those cost less than compiling a gradient would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

type LogDensity = Callable[[np.ndarray], float]
type Gradient = Callable[[np.ndarray], np.ndarray]

#: Past this `misfit` the mode is nothing like the bulk, as at the tip of a funnel.
USELESS = 10.0

_STEP = 0.05  # of the differences, in standard deviations


@dataclass(frozen=True)
class Laplace:
    """A normal approximation to ``logp``, with the Cholesky factor of its covariance."""

    logp: LogDensity
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def fit(
        cls, logp: LogDensity, start: np.ndarray, gradient: Gradient | None = None
    ) -> "Laplace":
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
                x, basis = _climb(logp, gradient, x, basis)
                slope, curvature = _derivatives(logp, gradient, x, basis)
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
        return cls(logp, x, triangular(basis))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array (count, position)."""
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T

    def log_weights(self, normal: np.ndarray) -> np.ndarray:
        """Return log importance weights, up to a constant, at standard normal coordinates."""
        heights = np.array([self.logp(x) for x in self.mean + normal @ self.root.T])
        return np.where(np.isfinite(heights), heights, -np.inf) + (normal**2).sum(axis=1) / 2


def misfit(log_weights: np.ndarray) -> float:
    """The interquartile range of log importance weights: 0 for a normal density."""
    with np.errstate(invalid="ignore"):
        spread = float(np.subtract(*np.quantile(log_weights, [0.75, 0.25])))
    return np.inf if np.isnan(spread) else spread


def _climb(
    logp: LogDensity, gradient: Gradient | None, x: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Approach the mode by BFGS, and take its estimate of the curvature as the next basis."""
    rise = _rise(logp, x, basis)

    def depth(z: np.ndarray) -> float:
        value = -rise(z)
        return value if np.isfinite(value) else 1e30

    options = {"gtol": 0.05, "eps": 1e-5, "maxiter": 100 + 5 * len(x)}
    slope = None if gradient is None else lambda z: -gradient(x + basis @ z) @ basis
    found = optimize.minimize(depth, np.zeros(len(x)), method="BFGS", jac=slope, options=options)
    if not (found.fun <= 0 and np.isfinite(found.hess_inv).all()):
        return x, basis
    variances, axes = np.linalg.eigh(found.hess_inv)
    return x + basis @ found.x, basis @ axes * np.sqrt(np.clip(variances, 1e-8, 1e8))


def _derivatives(
    logp: LogDensity, gradient: Gradient | None, x: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the negative Hessian in a basis."""
    if gradient is None:
        return differentiate(_rise(logp, x, basis), len(x), _STEP)
    changes = np.array([gradient(x - h) - gradient(x + h) for h in _STEP * basis.T]) @ basis
    return gradient(x) @ basis, (changes + changes.T) / (4 * _STEP)


def differentiate(
    rise: Callable[[np.ndarray], Any], size: int, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and negative Hessian at zero of a function that is zero there.

    If it returns an array, the derivatives of each entry come back along leading axes.
    """
    steps = step * np.eye(size)
    ahead, behind = (np.stack([rise(sign * h) for h in steps], axis=-1) for sign in (1, -1))
    bends = -ahead - behind
    curvature = np.zeros((*bends.shape, size))
    for i, j in zip(*np.tril_indices(size), strict=True):
        both = steps[i] + steps[j]
        bend = 4 * bends[..., i] if i == j else -rise(both) - rise(-both)
        curvature[..., i, j] = curvature[..., j, i] = (bend - bends[..., i] - bends[..., j]) / 2
    return (ahead - behind) / (2 * step), curvature / step**2


def triangular(root: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of ``root @ root.mT``, without squaring the condition number."""
    upper = np.linalg.qr(root.mT, mode="r")
    return np.ascontiguousarray(upper.mT * np.sign(np.diagonal(upper, 0, -2, -1))[..., None, :])


def _rise(logp: LogDensity, x: np.ndarray, basis: np.ndarray) -> LogDensity:
    """Express the density relative to a point, in a basis."""
    height = logp(x)
    return lambda z: logp(x + basis @ z) - height
