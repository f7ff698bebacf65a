"""Newton's method for many small regressions at once, from a density's gradient in each cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

_STEP = 1e-4  # for second derivatives
_MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """One linear predictor. `centre` (regression, term) and `sd` give its coefficients' prior."""

    design: np.ndarray
    centre: np.ndarray
    sd: float
    offset: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Regressions:
    """Regressions that share their designs.

    Attributes
    ----------
    derivatives : callable
        From flat responses and predictors to each cell's log density, then its derivative by each
        predictor.
    responses : ndarray (regression, cell)
    parts : sequence of LinearPredictor
    """

    derivatives: Callable[..., Any]
    responses: np.ndarray
    parts: Sequence[LinearPredictor]

    @cached_property
    def _spans(self) -> list[slice]:
        edges = np.cumsum([0, *(part.design.shape[1] for part in self.parts)])
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def _centre(self) -> np.ndarray:
        return np.hstack([part.centre for part in self.parts])

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.concatenate([np.full(p.design.shape[1], p.sd**-2) for p in self.parts])

    def mode(self) -> np.ndarray:
        """The coefficients (regression, term) at the posterior mode; NaN where none is found."""
        best = self._centre.copy()
        step, height = np.zeros_like(best), np.full(len(best), -np.inf)
        rows = np.arange(len(best))
        for _ in range(_MOST_STEPS):
            value, gradient, hessian = self._expand(rows, best[rows] + step[rows])
            better = (value >= height[rows]) & np.isfinite(hessian).all(axis=(1, 2))
            moved = rows[better]
            best[moved] += step[moved]
            height[moved] = value[better]
            step[rows] /= 4
            curvature, axes = np.linalg.eigh(hessian[better])
            along = np.einsum("fi,fij->fj", gradient[better], axes)
            floor = self._precision.min()
            newton = np.einsum("fij,fj->fi", axes, along / np.maximum(np.abs(curvature), floor))
            step[moved] = newton / np.maximum(1, np.abs(newton).max(axis=1, keepdims=True) / 2)

            done = np.abs(step[rows]).max(axis=1) < 1e-6
            done[better] |= (newton * gradient[better]).sum(axis=1) < 0.05
            best[rows[done]] += step[rows[done]]
            if not len(rows := rows[~done]):
                break
        best[rows] = best[np.isinf(height)] = np.nan
        return best

    def predictors(self, coefficients: np.ndarray) -> list[np.ndarray]:
        """Each part's linear predictor, flat."""
        linear = []
        for span, part in zip(self._spans, self.parts, strict=True):
            values = coefficients[:, span] @ part.design.T
            linear.append((values if part.offset is None else values + part.offset).ravel())
        return linear

    def _expand(self, rows: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log posterior, its gradient and its negative Hessian."""
        responses, linear = self.responses[rows].ravel(), self.predictors(coefficients)
        designs = [part.design for part in self.parts]

        def evaluate(predictors: list[np.ndarray]) -> list[np.ndarray]:
            return [a.reshape(len(rows), -1) for a in self.derivatives(responses, *predictors)]

        logp, *slopes = evaluate(linear)
        departure = coefficients - self._centre[rows]
        value = logp.sum(axis=1) - departure**2 @ self._precision / 2
        gradient = np.hstack([slope @ x for slope, x in zip(slopes, designs, strict=True)])
        hessian = np.tile(np.diag(self._precision), (len(rows), 1, 1))
        for k, (span, x) in enumerate(zip(self._spans, designs, strict=True)):
            _, *nudged = evaluate([*linear[:k], linear[k] + _STEP, *linear[k + 1 :]])
            for m in range(k, len(linear)):  # eigh reads only the lower triangle
                bend = (slopes[m] - nudged[m]) / _STEP
                hessian[:, self._spans[m], span] += (bend[:, None] * designs[m].T) @ x
        return value, gradient - departure * self._precision, hessian
