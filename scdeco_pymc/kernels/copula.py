"""The Gaussian copula's log-likelihood of each cell, with its derivatives.

A cell's likelihood is the product of its two marginal densities (or probabilities) and the
copula's density averaged over the cell's latent rectangle. A side of that rectangle may be a point.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import log
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.elementary import copy, spread
from scdeco_pymc.kernels.latent import HIGH, LOG_DENSITY, LOW, intervals, pull_back
from scdeco_pymc.kernels.normal import mean_density
from scdeco_pymc.kernels.rectangle import by_series, edge_weight, log_probability

_CHUNK = 512  # cells at a time, so that the working arrays stay in cache
_POINT_WIDTH = 1e-4  # in conditional standard deviations; the error is its square over 12


@kernel
def given_point(z: np.ndarray, low: np.ndarray, high: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """The log mean density of an interval given the other latent, `z`.

    The rows are the value and its derivatives by `z`, `low`, `high` and `rho`.
    """
    n = len(z)
    per_sd, shifted = np.empty(n), np.empty((2, n))
    for i in range(n):
        per_sd[i] = 1.0 / math.sqrt((1.0 - rho[i]) * (1.0 + rho[i]))
        shifted[0, i] = (low[i] - rho[i] * z[i]) * per_sd[i]
        shifted[1, i] = (high[i] - rho[i] * z[i]) * per_sd[i]
    density, result = mean_density(shifted[0], shifted[1]), np.empty((5, n))
    for i in range(n):
        by_low, by_high = density[1, i] * per_sd[i], density[2, i] * per_sd[i]
        stretch = by_low * shifted[0, i] + by_high * shifted[1, i] + per_sd[i]
        result[0, i] = density[0, i] + log(per_sd[i])
        result[1, i] = -rho[i] * (by_low + by_high)
        result[2, i], result[3, i] = by_low, by_high
        result[4, i] = rho[i] * per_sd[i] * stretch - z[i] * (by_low + by_high)
    return result


@inline
def _two_points(cells: np.ndarray) -> np.ndarray:
    """The rows of `log_copula` for cells whose sides are both points."""
    result = np.empty((6, cells.shape[1]))
    for i in range(cells.shape[1]):
        z1, z2 = 0.5 * (cells[0, i] + cells[1, i]), 0.5 * (cells[2, i] + cells[3, i])
        rho = cells[4, i]
        precision = 1.0 / ((1.0 - rho) * (1.0 + rho))
        pull1, pull2 = (z1 - rho * z2) * precision, (z2 - rho * z1) * precision
        result[0, i] = 0.5 * (log(precision) + z2 * z2 - pull2 * (z2 - rho * z1))
        result[1, i] = result[2, i] = 0.5 * rho * pull2
        result[3, i] = result[4, i] = 0.5 * rho * pull1
        result[5, i] = rho * precision + pull1 * pull2
    return result


@inline
def _one_point(cells: np.ndarray) -> np.ndarray:
    """The rows of `log_copula` for cells whose first side is a point."""
    n = cells.shape[1]
    z, result = np.empty(n), np.empty((6, n))
    for i in range(n):
        z[i] = 0.5 * (cells[0, i] + cells[1, i])
    given, alone = given_point(z, cells[2], cells[3], cells[4]), mean_density(cells[2], cells[3])
    for i in range(n):
        result[0, i] = given[0, i] - alone[0, i]
        result[1, i] = result[2, i] = 0.5 * given[1, i]
        result[3, i], result[4, i] = given[2, i] - alone[1, i], given[3, i] - alone[2, i]
        result[5, i] = given[4, i]
    return result


@inline
def _rectangles(cells: np.ndarray, gradient: bool) -> np.ndarray:
    """The rows of `log_copula` for cells with two intervals."""
    n = cells.shape[1]
    log_width, log_mass, result = np.empty((2, n)), np.empty((2, n)), np.zeros((6, n))
    for side in range(2):
        low, high = cells[2 * side], cells[2 * side + 1]
        density = mean_density(low, high)[0]
        for i in range(n):
            log_width[side, i] = log(high[i] - low[i])
            log_mass[side, i] = density[i] + log_width[side, i]
    value = by_series(cells, log_mass)
    for i in range(n):
        if math.isnan(value[i]):
            joint = log_probability(cells[0, i], cells[1, i], cells[2, i], cells[3, i], cells[4, i])
            value[i] = joint - log_mass[0, i] - log_mass[1, i]
        result[0, i] = value[i]

    # Moving a bound adds the probability along that edge. The derivative by rho is the mixed one
    # by both latents (Plackett), so it follows from the edges' derivatives by the other's bounds.
    for bound in range(4 * gradient):
        side, sign = bound // 2, 2.0 * (bound % 2) - 1.0
        z, low, high = cells[bound], cells[2 - 2 * side], cells[3 - 2 * side]
        given = given_point(z, low, high, cells[4])
        for i in range(n):
            gain = given[0, i] + log_width[1 - side, i] - log_mass[1 - side, i] - value[i]
            edge = sign * edge_weight(z[i], log_mass[side, i] - gain)
            result[1 + bound, i] = edge - sign * edge_weight(z[i], log_mass[side, i])
            result[5, i] += 0.5 * edge * (given[2, i] + given[3, i])
    return result


@kernel
def log_copula(cells: np.ndarray, gradient: bool) -> np.ndarray:
    """The log of the copula's mean density over each cell.

    Parameters
    ----------
    cells : ndarray of shape (5, n)
        ``low1, high1, low2, high2, rho``.

    Returns
    -------
    ndarray of shape (6, n)
        The value; then, if `gradient`, its derivative by each row of `cells`.
    """
    n = cells.shape[1]
    # Each cell joins one of four lists, by which of its sides are intervals.
    places, counts = np.empty((4, n), np.uint64), np.zeros(4, np.int64)
    for i in range(n):
        limit = _POINT_WIDTH**2 * (1.0 - cells[4, i] ** 2)
        first, second = (cells[1, i] - cells[0, i]) ** 2, (cells[3, i] - cells[2, i]) ** 2
        chosen_list = np.uint64((first > limit) + 2 * (second > limit))
        places[chosen_list, counts[chosen_list]] = i
        counts[chosen_list] += 1

    result = np.empty((6, n))
    for kind in range(4):
        size, where = counts[kind], places[kind]
        order = (2, 3, 0, 1, 4) if kind == 1 else (0, 1, 2, 3, 4)
        chosen = np.empty((5, size))
        for row in range(5):
            source = cells[order[row]]
            for i in range(size):
                chosen[row, i] = source[where[i]]
        if kind == 3:
            found = _rectangles(chosen, gradient)
        else:
            found = _one_point(chosen) if kind else _two_points(chosen)
        for row in range(6 if gradient else 1):
            target = result[order[row - 1] + 1 if row else 0]
            for i in range(size):
                target[where[i]] = found[row, i]
    return result


@kernel
def cell_logp(
    gradient: bool,
    below1: np.ndarray,
    at1: np.ndarray,
    above1: np.ndarray,
    dropout1: np.ndarray,
    atom1: np.ndarray,
    zero1: np.ndarray,
    below2: np.ndarray,
    at2: np.ndarray,
    above2: np.ndarray,
    dropout2: np.ndarray,
    atom2: np.ndarray,
    zero2: np.ndarray,
    rho: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The log-likelihood of each cell, from each margin's table (see `latent`) and rho.

    `below1` has an entry for each cell; the others may have one that all share. The derivatives
    that follow are by below, at, above and dropout of each margin, then by rho.
    """
    n = len(below1)
    logp, d = np.empty(n), np.empty((9, n if gradient else 0))
    for start in range(0, n, _CHUNK):
        size = min(_CHUNK, n - start)
        margins, cells = np.empty((2, 6, size)), np.empty((5, size))
        for row, column in enumerate((below1, at1, above1, dropout1, atom1, zero1)):
            spread(column, margins[0, row], start, n)
        for row, column in enumerate((below2, at2, above2, dropout2, atom2, zero2)):
            spread(column, margins[1, row], start, n)
        latents = (intervals(margins[0]), intervals(margins[1]))
        for side in range(2):
            copy(latents[side][LOW], cells[2 * side])
            copy(latents[side][HIGH], cells[2 * side + 1])
        spread(rho, cells[4], start, n)
        copula = log_copula(cells, gradient)
        part = logp[start:]
        for i in range(size):
            part[i] = copula[0, i] + latents[0][LOG_DENSITY, i] + latents[1][LOG_DENSITY, i]
        if not gradient:
            continue
        for side in range(2):
            by = pull_back(margins[side], latents[side], copula[2 * side + 1], copula[2 * side + 2])
            for row in range(4):
                copy(by[row], d[4 * side + row, start : start + size])
        copy(copula[5], d[8, start : start + size])
    return logp, d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7], d[8]
