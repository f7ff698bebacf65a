"""Scores of many pairs of features, from terms of Mehler's series that belong to single features.

A cell's copula density is ``1 + sum(rho**k h1[k] h2[k])``, so with each feature's ``h`` at hand a
pair costs a short polynomial, in single precision. Cells where that is off go to the exact kernel.
"""

import math

import numba
import numpy as np

from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.copula import log_copula
from scdeco_pymc.kernels.normal import mean_density
from scdeco_pymc.kernels.rectangle import edge_weight

#: The most cells that are handled at a time.
CHUNK = 256
TERMS = 10

_TOLERANCE = 0.015  # on one cell's score; these errors have mean 0 and do not add up
_POINT_WIDTH = 1e-3
_STEP = 0.02  # in tau, for the exact kernel's derivatives
_LARGEST_TAU = 9.0
_f32 = np.float32


@kernel
def hermite_means(bounds: np.ndarray) -> np.ndarray:
    """``h[k] = E[He_k(Z) | interval] / sqrt(k!)`` for k = 1 to `TERMS`, then the size of the next.

    Parameters
    ----------
    bounds : ndarray of shape (features, 2, cells)
        Latent intervals, as `pack` gives them.

    Returns
    -------
    ndarray of shape (features, TERMS + 1, CHUNK)
    """
    features, _, n = bounds.shape
    means = np.zeros((features, TERMS + 1, CHUNK), np.float32)
    ends, last, before = np.empty((2, n)), np.empty((2, n)), np.empty((2, n))
    point = np.empty(n)
    for f in range(features):
        for i in range(n):
            ends[0, i], ends[1, i] = unpack(bounds[f, 0, i], bounds[f, 1, i])
        density = mean_density(ends[0], ends[1])[0]
        for i in range(n):
            width = ends[1, i] - ends[0, i]
            narrow, log_mass = width < _POINT_WIDTH, density[i] + log(width)
            point[i], before[0, i], before[1, i] = narrow, 0.0, 0.0
            last[0, i] = 1.0 if narrow else edge_weight(ends[0, i], log_mass)
            last[1, i] = 0.0 if narrow else edge_weight(ends[1, i], log_mass)
        for k in range(1, TERMS + 3):
            rise, fall = math.sqrt(1.0 / k), math.sqrt(1.0 - 1.0 / k)
            row = means[f, min(k - 1, TERMS)]
            for i in range(n):
                low = ends[0, i] * rise * last[0, i] - fall * before[0, i]
                high = ends[1, i] * rise * last[1, i] - fall * before[1, i]
                mean = low if point[i] else (last[0, i] - last[1, i]) * rise
                row[i] = mean if k <= TERMS else row[i] + abs(mean)
                before[0, i], before[1, i] = last[0, i], last[1, i]
                last[0, i], last[1, i] = low, high
    return means


def pack(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Keep intervals in single precision, as the bound nearer 0 and the step to the other."""
    near = np.where(np.abs(low) < np.abs(high), low, high)
    step = np.where(np.abs(low) < np.abs(high), high - low, low - high)
    return np.stack([near, step], axis=-2).astype(np.float32)


@inline
def unpack(near: float, step: float) -> tuple[float, float]:
    """The lower and upper bound of a packed interval."""
    return np.float64(near) + min(step, 0.0), np.float64(near) + max(step, 0.0)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _series(
    first: np.ndarray, second: np.ndarray, rho: np.ndarray, n: int, scores: np.ndarray
) -> tuple[np.float32, np.float32, np.float32, np.int32]:
    """Fill `scores`, with NaN where the series is off; sum the others, their slopes and squares."""
    total = bend = squares = _f32(0.0)
    unsafe = np.int32(0)
    # With signed indices LLVM would choose between a vector and a scalar loop by where the arrays
    # lie in memory, and the sums' rounding would differ from run to run.
    for i in range(n):
        r = rho[i]
        value = slope = curve = _f32(0.0)
        power = _f32(TERMS + 1)
        for k in range(TERMS):
            place = np.uint64((TERMS - 1 - k) * CHUNK + i)
            term = first[place] * second[place]
            curve, slope, value = curve * r + slope, slope * r + value, value * r + term
            power *= r
        curve, slope, value = curve * r + slope, slope * r + value, value * r + _f32(1.0)
        place = np.uint64(TERMS * CHUNK + i)
        error = power * first[place] * second[place]
        safe = (error < _f32(_TOLERANCE) * value) & (value > _f32(0.02)) & (value < _f32(1e30))
        rate = _f32(0.5) * (_f32(1.0) - r * r)  # of rho with tau
        scale = rate / value
        score = slope * scale if safe else _f32(0.0)
        total += score
        squares += score * score
        bend += score * (score + r) - _f32(2.0) * curve * scale * rate if safe else _f32(0.0)
        unsafe += np.int32(not safe)
        scores[i] = score if safe else _f32(math.nan)
    return total, bend, squares, unsafe


@inline
def _to_rho(tau: float) -> float:
    return 1.0 - 2.0 / (1.0 + exp(min(max(tau, -_LARGEST_TAU), _LARGEST_TAU)))


@kernel
def pair_scores(
    means: np.ndarray, bounds: np.ndarray, pairs: np.ndarray, x: np.ndarray, tau: np.ndarray
) -> np.ndarray:
    """Sum the log-likelihood's derivatives by the correlation's predictor, over some cells.

    Parameters
    ----------
    means, bounds
        What `hermite_means` returns, and what it takes.
    pairs : ndarray of shape (2, pairs)
    x : ndarray of shape (terms, cells), or (terms, 1) if the cells share their covariates
    tau : ndarray of shape (terms, pairs)

    Returns
    -------
    ndarray of shape (terms + 2, pairs)
        The score of each term, then the observed information and the squared scores of cells.
    """
    terms, n, distinct = len(x), bounds.shape[2], x.shape[1]
    padded = min(CHUNK, (n + 15) // 16 * 16)  # whole vectors; a padding cell adds nothing
    flat = means.reshape(len(means), -1)
    sums = np.empty((terms + 2, pairs.shape[1]))
    rho, scores = np.zeros(CHUNK, np.float32), np.empty(CHUNK, np.float32)
    linear, exact = np.empty(distinct), np.empty(CHUNK, np.int64)
    for pair in range(pairs.shape[1]):
        first, second = pairs[0, pair], pairs[1, pair]
        linear[:] = 0.0
        for term in range(terms):
            for i in range(distinct):
                linear[i] += tau[term, pair] * x[term, i]
        for i in range(distinct):
            rho[i] = _to_rho(linear[i])
        if distinct == 1:
            rho[:] = rho[0]
        found = _series(flat[first], flat[second], rho, padded, scores)
        total, bend, squares, unsafe = float(found[0]), float(found[1]), float(found[2]), found[3]

        if unsafe:
            cells, count = np.empty((5, 3 * unsafe)), 0
            for i in range(n):
                if math.isnan(scores[i]):
                    exact[count] = i
                    for k in range(3):
                        cell = cells[:, 3 * count + k]
                        cell[0], cell[1] = unpack(bounds[first, 0, i], bounds[first, 1, i])
                        cell[2], cell[3] = unpack(bounds[second, 0, i], bounds[second, 1, i])
                        cell[4] = _to_rho(linear[min(i, distinct - 1)] + (k - 1) * _STEP)
                    count += 1
            logs = log_copula(cells, False)[0]
            for k in range(count):
                score = (logs[3 * k + 2] - logs[3 * k]) / (2 * _STEP)
                scores[exact[k]] = score
                total, squares = total + score, squares + score * score
                bend += (2 * logs[3 * k + 1] - logs[3 * k] - logs[3 * k + 2]) / _STEP**2

        for term in range(terms):
            sums[term, pair] = total * x[term, 0] if distinct == 1 else _dot(scores, x[term])
        sums[terms, pair], sums[terms + 1, pair] = bend, squares
    return sums


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _dot(scores: np.ndarray, x: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += scores[i] * x[i]
    return total
