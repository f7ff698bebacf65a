"""Fit the margins of many features at once, and keep each cell's latent interval."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from scdeco_pymc.kernels.latent import HIGH, LOW, intervals
from scdeco_pymc.kernels.mehler import pack
from scdeco_pymc.kernels.normal import FAR
from scdeco_pymc.marginals import Marginal
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.study import FEWEST_CELLS, Study

_BATCH = 60_000  # values that are fitted together
_STEP = 1e-4  # for second derivatives
_MOST_STEPS = 100
_PRIORS = Priors()
_compiling = threading.Lock()


def latent_bounds(
    study: Study, values: sparse.csr_array, marginal: Marginal, offset: np.ndarray | None
) -> np.ndarray:
    """Fit each row of `values`, a feature, and give its packed intervals ``(feature, 2, cell)``.

    Every donor has margins of its own, so that no difference in level, spread or dropout, between
    donors or between their samples, can pass for correlation. Independent cells share one alpha,
    as in `CopulaModel`. A feature is left with the whole line where it is constant in a sample,
    and with NaN if its fit fails.
    """
    with _compiling:
        derivatives, columns = _compiled(marginal)
    alpha_design = study.designs["correlation"][:, : 1 if study.independent else None]
    chosen = {"mu": study.designs["mean"], "alpha": alpha_design}
    designs = [chosen.get(name, study.designs["dropout"]) for name in marginal.links]
    dense = values.toarray()
    whole_line = pack(np.array([-FAR]), np.array([FAR]))
    bounds = np.tile(whole_line, (len(dense), 1, dense.shape[1]))
    for cells in study.donors:
        shift = None if offset is None else offset[cells]
        local = [_centred(design[cells]) for design in designs]
        varying = np.flatnonzero(np.ptp(dense[:, cells], axis=1))
        step = max(1, _BATCH // (cells.stop - cells.start))
        for batch in np.split(varying, range(step, len(varying), step)) if len(varying) else ():
            y = np.ascontiguousarray(dense[batch, cells])
            with np.errstate(all="ignore"):
                linear = _Fit(y, marginal, local, shift, derivatives).predictors()
                latent = intervals(np.stack(np.broadcast_arrays(*columns(y.ravel(), *linear))))
            bounds[batch, :, cells] = pack(*latent[[LOW, HIGH]].reshape(2, *y.shape))
    for cells in (c for c in study.samples if c.stop - c.start >= FEWEST_CELLS):
        bounds[np.ptp(dense[:, cells], axis=1) == 0, :, cells] = whole_line
    return bounds


def _centred(design: np.ndarray) -> np.ndarray:
    """The intercept, and the columns that vary among these cells."""
    varying = design[:, np.ptp(design, axis=0) > 0]
    return np.column_stack([np.ones(len(design)), varying - varying.mean(axis=0)])


@cache
def _compiled(marginal: Marginal) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Functions of values and linear predictors: density with gradient, and the latent's table."""
    y, *linear = (pt.dvector() for _ in range(1 + len(marginal.links)))
    links = marginal.links.items()
    parameters = {
        name: link.symbolic_inverse(x) for (name, link), x in zip(links, linear, strict=True)
    }
    logp = marginal.logp(y, **parameters)
    graphs = ([logp, *pt.grad(logp.sum(), linear)], marginal.columns(y, **parameters))
    first, second = (_for_threads([y, *linear], outputs) for outputs in graphs)
    return first, second


def _for_threads(inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
    """Compile a graph. A PyTensor function itself holds state, and the interpreter lock."""
    inner = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn
    return numba.njit(nogil=True)(lambda *arrays: inner(*arrays))


class _Fit:
    """Newton's method for the posterior mode of each row of `y`, under the default priors."""

    def __init__(
        self,
        y: np.ndarray,
        marginal: Marginal,
        designs: list[np.ndarray],
        offset: np.ndarray | None,
        derivatives: Callable[..., Any],
    ) -> None:
        self.y, self.designs, self.offset, self.derivatives = y, designs, offset, derivatives
        edges = np.cumsum([0, *(design.shape[1] for design in designs)])
        self.parts = [slice(edges[k], edges[k + 1]) for k in range(len(designs))]
        self.centre = np.zeros((len(y), edges[-1]))
        self.centre[:, edges[2:-1]] = _PRIORS.dropout_centre
        for row, centre in zip(y, self.centre, strict=True):
            level, mean = marginal.level(row, offset)
            centre[edges[:2]] = level, np.log(marginal.typical_alpha(mean))
        sds = [_PRIORS.mean_sd, _PRIORS.log_alpha_sd, *[_PRIORS.dropout_sd] * len(marginal.shares)]
        self.precision = np.repeat(np.array(sds, float) ** -2, np.diff(edges))

    def predictors(self) -> list[np.ndarray]:
        """Each parameter's flat linear predictor at the mode; NaN for a row that has none."""
        best, step = self.centre.copy(), np.zeros_like(self.centre)
        height = np.full(len(best), -np.inf)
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
            floor = self.precision.min()
            newton = np.einsum("fij,fj->fi", axes, along / np.maximum(np.abs(curvature), floor))
            step[moved] = newton / np.maximum(1, np.abs(newton).max(axis=1, keepdims=True) / 2)

            done = np.abs(step[rows]).max(axis=1) < 1e-6
            done[better] |= (newton * gradient[better]).sum(axis=1) < 0.05
            best[rows[done]] += step[rows[done]]
            if not len(rows := rows[~done]):
                break
        best[rows] = best[np.isinf(height)] = np.nan
        return self._linear(best)

    def _linear(self, coefficients: np.ndarray) -> list[np.ndarray]:
        linear = [coefficients[:, p] @ x.T for p, x in zip(self.parts, self.designs, strict=True)]
        if self.offset is not None:
            linear[0] += self.offset
        return [values.ravel() for values in linear]

    def _expand(self, rows: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log posterior, its gradient and its negative Hessian."""
        y, linear = self.y[rows].ravel(), self._linear(coefficients)

        def evaluate(predictors: list[np.ndarray]) -> list[np.ndarray]:
            return [part.reshape(len(rows), -1) for part in self.derivatives(y, *predictors)]

        logp, *slopes = evaluate(linear)
        pull = (coefficients - self.centre[rows]) * self.precision
        value = logp.sum(axis=1) - (pull**2 / self.precision).sum(axis=1) / 2
        gradient = np.hstack([s @ x for s, x in zip(slopes, self.designs, strict=True)]) - pull
        hessian = np.tile(np.diag(self.precision), (len(rows), 1, 1))
        for k, (part, x) in enumerate(zip(self.parts, self.designs, strict=True)):
            _, *nudged = evaluate([*linear[:k], linear[k] + _STEP, *linear[k + 1 :]])
            for m in range(k, len(linear)):  # eigh reads only the lower triangle
                products = (self.designs[m][:, :, None] * x[:, None]).reshape(len(x), -1)
                block = (slopes[m] - nudged[m]) @ products / _STEP
                hessian[:, self.parts[m], part] += block.reshape(len(rows), -1, x.shape[1])
        return value, gradient, hessian
