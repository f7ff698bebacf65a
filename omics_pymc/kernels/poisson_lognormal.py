"""The Poisson-lognormal log probability, from two spline tables.

Let ``omega + log omega = mean + sd**2 * count + 2 log sd``. The integrand peaks at
``x = log omega - 2 log sd``, and its integral is the Laplace approximation there times a factor
that depends on ``omega`` and ``sd`` alone. One table of that factor serves every count. Most cells
are zeros, which a second table gives directly.
"""

import math
from functools import cache

import numpy as np
from scipy import ndimage, special

from omics_pymc.kernels import quadrature
from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.integrand import log_ndtr
from omics_pymc.kernels.jit import inline, kernel
from omics_pymc.kernels.quadrature import asinh

# Both tables have rows in log sd. The Laplace factor has columns in asinh(log omega / 2), and is
# 1 beyond them and below the first row. The zeros have columns in mean / sqrt(1 + sd**2).
_SPACING = 1 / 24
_LOG_SD = (-7.0, 4.0)
_LAPLACE = (-6.5, 4.5)
_ZERO = (-8.5, 5.0)
_MARGIN = 8  # knots beyond each end, where the spline's boundary condition fades
_ROWS, _KNOTS = (round((high - low) / _SPACING) + 2 * _MARGIN + 1 for low, high in (_LOG_SD, _ZERO))

_SMALL_COUNTS = np.arange(32.0)
_LOG_POISSON_AT_MEAN = np.append(
    special.xlogy(_SMALL_COUNTS, _SMALL_COUNTS)
    - _SMALL_COUNTS
    - special.gammaln(_SMALL_COUNTS + 1),
    0.0,  # for larger counts, Stirling's series has it
)

# The mean and variance of the log of a gamma variable, with shape 1 for a count of 0.
_LOG_GAMMA_MOMENTS = special.polygamma([[0], [1]], np.maximum(_SMALL_COUNTS, 1))

type Weights = tuple[float, float, float, float]


@cache
def tables() -> np.ndarray:
    """Cubic B-spline coefficients: the log of the Laplace factor, then the log chance of a zero."""
    grid = (np.arange(_KNOTS) - _MARGIN) * _SPACING
    sd = np.exp(_LOG_SD[0] + grid[:_ROWS])[:, None]

    def log_probability(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
        flat = [np.broadcast_to(part, mean.shape).flatten() for part in (count, mean, sd)]
        return quadrature.plain(*flat)[0].reshape(mean.shape)

    # Any count gives the same factor. With count = rate, the mean is the mode. Past a rate of 1e6
    # the factor is 1, and rounding would swamp it.
    log_omega = 2 * np.sinh(np.minimum(_LAPLACE[0] + grid, _LAPLACE[1] + 1))
    mode = np.minimum(log_omega - 2 * np.log(sd), np.log(1e6))
    rate = np.exp(mode)
    laplace = rate * mode - rate - special.gammaln(rate + 1) - 0.5 * np.log1p(rate * sd**2)
    factor = log_probability(rate, mode) - laplace
    zero = log_probability(np.zeros(1), (_ZERO[0] + grid) * np.sqrt(1 + sd**2))
    return np.stack([ndimage.spline_filter(table, order=3) for table in (factor, zero)])


@inline
def _weights(position: float, lowest: float) -> tuple[int, Weights, Weights]:
    """The first of the four knots around a position, their weights, and the weights' slopes."""
    scaled = (position - lowest) * (1 / _SPACING) + _MARGIN
    knot = int(scaled)
    t = scaled - knot
    u = 1.0 - t
    first, last = u * u * u * (1 / 6), t * t * t * (1 / 6)
    weights = (first, 2 / 3 - t * t + 3 * last, 2 / 3 - u * u + 3 * first, last)
    h = 1 / _SPACING
    slopes = (-0.5 * h * u * u, h * t * (1.5 * t - 2), h * u * (2 - 1.5 * u), 0.5 * h * t * t)
    return knot - 1, weights, slopes


@inline
def _along(table: np.ndarray, start: int, stride: int, weights: Weights) -> float:
    at, step = np.uint64(start), np.uint64(stride)  # unsigned, so no test for negative indices
    return (weights[0] * table[at] + weights[1] * table[at + step]) + (
        weights[2] * table[at + step + step] + weights[3] * table[at + step + step + step]
    )


@inline
def _spline(table: np.ndarray, corner: int, rows: Weights, columns: Weights) -> float:
    return (
        rows[0] * _along(table, corner, 1, columns)
        + rows[1] * _along(table, corner + _KNOTS, 1, columns)
    ) + (
        rows[2] * _along(table, corner + 2 * _KNOTS, 1, columns)
        + rows[3] * _along(table, corner + 3 * _KNOTS, 1, columns)
    )


@kernel
def _wide(count: float, mean: float, sd: float) -> tuple[float, float, float]:
    """The log probability, with slopes in ``mean`` and ``log sd``, for an sd above the tables.

    As a function of ``x`` the Poisson probability is the density of a log gamma variable over
    ``count``, or for a zero its upper tail. Beside so wide a normal, two moments describe it.
    """
    if 0 <= count < len(_SMALL_COUNTS):
        centre, variance = _LOG_GAMMA_MOMENTS[0, int(count)], _LOG_GAMMA_MOMENTS[1, int(count)]
    else:
        centre, variance = math.log(count - 0.5), 1 / (count - 0.5)
    spread = math.sqrt(sd * sd + variance)
    z, share = (centre - mean) / spread, (sd / spread) ** 2
    if count == 0:
        log_mass, mills = log_ndtr(z)
        return log_mass, -mills / spread, -mills * z * share
    value = -0.5 * z * z - math.log(count * spread * math.sqrt(2 * math.pi))
    return value, z / spread, (z * z - 1) * share


# Rows of the work table for cells that need the Laplace form. Each of its loops is short, so that
# the processor can overlap the cells' long chains of exponentials and logarithms.
_WIDTH = 64
(
    _COUNT, _MEAN, _SD, _LOG_OF_SD, _TOTAL, _LOG_OMEGA, _OMEGA, _LOG_COUNT,
    _VALUE, _BY_MEAN, _BY_LOG_SD, _COLUMN, _COLUMN_SLOPE, _SIZE,
) = range(0, 14 * _WIDTH, _WIDTH)  # fmt: skip


@inline
def _solve_omega(work: np.ndarray, size: int) -> None:
    """Solve ``y + exp(y) = total`` by two of Halley's steps from a close start."""
    for k in range(size):
        total = work[_MEAN + k] + work[_SD + k] ** 2 * work[_COUNT + k] + 2 * work[_LOG_OF_SD + k]
        work[_TOTAL + k], work[_OMEGA + k] = total, 1.0 + exp(-abs(total))
    for k in range(size):
        total = work[_TOTAL + k]
        logarithm = log(total if total > 3.0 else work[_OMEGA + k])
        work[_OMEGA + k] = total - logarithm if total > 3.0 else 1.0 + max(total, 0.0) + logarithm
    for k in range(size):
        total, softplus = work[_TOTAL + k], work[_OMEGA + k] - 1.0
        logarithm = log(work[_OMEGA + k])
        near = total - softplus * (1.0 - logarithm / (2.0 + softplus))
        work[_LOG_OMEGA + k] = logarithm if total > 3.0 else near
    for _ in range(2):
        for k in range(size):
            y = work[_LOG_OMEGA + k]
            omega = exp(y)
            error, slope = y + omega - work[_TOTAL + k], 1.0 + omega
            work[_LOG_OMEGA + k] = y - error / (slope - 0.5 * error * (omega / slope))
    for k in range(size):
        work[_OMEGA + k] = exp(work[_LOG_OMEGA + k])


@kernel
def _laplace(work: np.ndarray, size: int) -> None:
    """The Laplace approximation, its derivatives, and where to look its correction up."""
    size = (size + 7) // 8 * 8
    _solve_omega(work, size)
    for k in range(size):
        work[_LOG_COUNT + k] = log(max(work[_COUNT + k], 1.0))
    for k in range(size):
        work[_VALUE + k] = -0.5 * log(1.0 + work[_OMEGA + k])
    for k in range(size):
        work[_COLUMN + k] = asinh(0.5 * work[_LOG_OMEGA + k])
    for k in range(size):
        count, variance, log_count = work[_COUNT + k], work[_SD + k] ** 2, work[_LOG_COUNT + k]
        omega, log_omega = work[_OMEGA + k], work[_LOG_OMEGA + k]
        mode, inverse = log_omega - 2 * work[_LOG_OF_SD + k], 1.0 / max(count, 1.0)
        # count - rate, in whichever form does not cancel
        excess = (mode - work[_MEAN + k] if omega > 1.0 else count * variance - omega) / variance
        share = excess * inverse
        deviance = -excess - count * (mode - log_count)
        series = count * share * share * (1 / 2 + share * (1 / 3 + share * (1 / 4 + share * 0.2)))
        deviance = series if (abs(share) < 1e-3) & (count > 0.0) else deviance
        stirling = -0.5 * (log_count + math.log(2 * math.pi)) - inverse * (
            1 / 12 - inverse**2 * (1 / 360)
        )
        quadratic = variance * excess * excess
        damping = 1.0 / (1.0 + omega)
        by_total = -0.5 * omega * damping * damping
        value = work[_VALUE + k] - 0.5 * quadratic - deviance
        work[_VALUE + k] = value + (stirling if count >= len(_SMALL_COUNTS) else 0.0)
        work[_BY_MEAN + k] = excess + by_total
        work[_BY_LOG_SD + k] = quadratic + by_total * 2 * (variance * count + 1.0)
        work[_COLUMN_SLOPE + k] = damping


@kernel
def _correct(gradient: bool, table: np.ndarray, work: np.ndarray, size: int) -> None:
    """Turn the Laplace approximations into log probabilities."""
    for k in range(size):
        count, sd, log_sd = work[_COUNT + k], work[_SD + k], work[_LOG_OF_SD + k]
        small = (count >= 0) & (count < len(_SMALL_COUNTS))
        work[_VALUE + k] += _LOG_POISSON_AT_MEAN[np.uint64(count if small else len(_SMALL_COUNTS))]
        if log_sd > _LOG_SD[1]:
            wide = _wide(count, work[_MEAN + k], sd)
            work[_VALUE + k], work[_BY_MEAN + k], work[_BY_LOG_SD + k] = wide
        elif log_sd >= _LOG_SD[0] and _LAPLACE[0] <= work[_COLUMN + k] <= _LAPLACE[1]:
            row, rows, row_slopes = _weights(log_sd, _LOG_SD[0])
            column, columns, column_slopes = _weights(work[_COLUMN + k], _LAPLACE[0])
            corner = row * _KNOTS + column
            work[_VALUE + k] += _spline(table, corner, rows, columns)
            if gradient:
                slope = work[_COLUMN_SLOPE + k] / math.sqrt(work[_LOG_OMEGA + k] ** 2 + 4.0)
                by_total = _spline(table, corner, rows, column_slopes) * slope
                work[_BY_MEAN + k] += by_total
                work[_BY_LOG_SD + k] += _spline(table, corner, row_slopes, columns)
                work[_BY_LOG_SD + k] += by_total * 2 * (sd * sd * count + 1.0)


@inline
def _zeros(
    gradient: bool,
    table: np.ndarray,
    curves: np.ndarray,
    positions: np.ndarray,
    sd: float,
    log_sd: float,
    value: np.ndarray,
    by_mean: np.ndarray,
    by_sd: np.ndarray,
) -> None:
    """Fill one row as if all its counts were zero. They share one curve through the table."""
    first, last = _KNOTS, 0
    for i in range(len(positions)):
        knot = _weights(positions[i], _ZERO[0])[0]
        first, last = min(first, knot), max(last, knot + 4)
    row, rows, row_slopes = _weights(log_sd, _LOG_SD[0])
    start = (_ROWS + row) * _KNOTS
    for knot in range(first, last):
        curves[np.uint64(knot)] = _along(table, start + knot, _KNOTS, rows)
    for knot in range(first, last * gradient):
        curves[np.uint64(_KNOTS + knot)] = _along(table, start + knot, _KNOTS, row_slopes)
    for i in range(len(positions)):
        column, columns, _ = _weights(positions[i], _ZERO[0])
        value[i] = _along(curves, column, 1, columns)
    shrink = 1.0 / math.sqrt(1.0 + sd * sd)
    for i in range(len(positions) * gradient):
        column, columns, column_slopes = _weights(positions[i], _ZERO[0])
        by_mean[i] = slope = _along(curves, column, 1, column_slopes) * shrink
        by_log_sd = _along(curves, _KNOTS + column, 1, columns)
        by_sd[i] = by_log_sd / sd - slope * positions[i] * sd * shrink


@kernel
def log_probability(
    gradient: bool, count: np.ndarray, mean: np.ndarray, sd: np.ndarray, splines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log probability of a matrix of counts with one ``sd`` a row, and its derivatives."""
    if mean.shape != count.shape or len(sd) != len(count):
        raise ValueError("the arguments of the Poisson-lognormal differ in shape")
    height, width = count.shape
    count, mean = np.ascontiguousarray(count), np.ascontiguousarray(mean)
    table, curves = np.ascontiguousarray(splines).ravel(), np.empty(2 * _KNOTS)
    value, slopes = np.empty((height, width)), np.empty((2, height if gradient else 1, width))
    log_sd, positions, looked_up = np.empty(height), np.empty(width), np.empty(width, np.uint8)
    for j in range(height):
        log_sd[j] = log(sd[j])
    waiting, n_waiting = np.empty((2, count.size + 1), np.uint32), np.uint64(0)  # rows, columns
    for j in range(height):
        if width == 1:  # a curve of zeros for one cell costs more than the Laplace form
            waiting[0, j], waiting[1, j], n_waiting = j, 0, np.uint64(j + 1)
            continue
        shrink, tabulated = 1.0 / math.sqrt(1.0 + sd[j] ** 2), _LOG_SD[0] <= log_sd[j] <= _LOG_SD[1]
        for i in range(width):
            position = mean[j, i] * shrink
            inside = (position >= _ZERO[0]) & (position <= _ZERO[1])
            positions[i] = position if inside else _ZERO[1] if position > 0.0 else _ZERO[0]
            looked_up[i] = inside & tabulated & (count[j, i] == 0.0)
        before = n_waiting
        for i in range(width):  # with no branch, as zeros come unpredictably
            waiting[0, n_waiting], waiting[1, n_waiting] = j, i
            n_waiting += np.uint64(1 - looked_up[i])
        if n_waiting - before < width:
            row = value[j], slopes[0, j * gradient], slopes[1, j * gradient]
            _zeros(gradient, table, curves, positions, sd[j], log_sd[j], *row)

    work = np.ones(_SIZE)
    for start in range(0, n_waiting, _WIDTH):
        rows, columns = waiting[0, start:n_waiting], waiting[1, start:n_waiting]
        size = min(_WIDTH, len(rows))
        for k in range(size):
            r, c = rows[k], columns[k]
            work[_COUNT + k], work[_MEAN + k] = count[r, c], mean[r, c]
            work[_SD + k], work[_LOG_OF_SD + k] = sd[r], log_sd[r]
        _laplace(work, size)
        _correct(gradient, table, work, size)
        for k in range(size):
            value[rows[k], columns[k]] = work[_VALUE + k]
        for k in range(size * gradient):
            slopes[0, rows[k], columns[k]] = work[_BY_MEAN + k]
            slopes[1, rows[k], columns[k]] = work[_BY_LOG_SD + k] / work[_SD + k]
    return value, slopes[0], slopes[1]
