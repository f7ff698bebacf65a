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
_ZERO = (-8.5, 2.5)
_MARGIN = 8  # knots beyond each end, where the spline's boundary condition fades
_KNOTS = round((_LOG_SD[1] - _LOG_SD[0]) / _SPACING) + 2 * _MARGIN + 1

_SMALL_COUNTS = np.arange(32.0)
_LOG_POISSON_AT_MEAN = (
    special.xlogy(_SMALL_COUNTS, _SMALL_COUNTS) - _SMALL_COUNTS - special.gammaln(_SMALL_COUNTS + 1)
)

# The mean and variance of the log of a gamma variable, with shape 1 for a count of 0.
_LOG_GAMMA_MOMENTS = special.polygamma([[0], [1]], np.maximum(_SMALL_COUNTS, 1))

type Weights = tuple[float, float, float, float]


@cache
def tables() -> np.ndarray:
    """Cubic B-spline coefficients: the log of the Laplace factor, then the log chance of a zero."""
    grid = (np.arange(_KNOTS) - _MARGIN) * _SPACING
    sd = np.exp(_LOG_SD[0] + grid)[:, None]

    def log_probability(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
        flat = [np.broadcast_to(part, mean.shape).flatten() for part in (count, mean, sd)]
        return quadrature.plain(*flat)[0].reshape(mean.shape)

    # Any count gives the same factor. With count = rate, the mean is the mode. Past a rate of 1e6
    # the factor is 1, and rounding would swamp it.
    log_omega = 2 * np.sinh(_LAPLACE[0] + grid)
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


@inline
def _log_omega(total: float) -> float:
    """Solve ``y + exp(y) = total`` by two of Halley's steps from a close start."""
    softplus = max(total, 0.0) + log(1.0 + exp(-abs(total)))
    y = total - softplus * (1.0 - log(1.0 + softplus) / (2.0 + softplus))
    y = log(total - log(total)) if total > 3.0 else y
    for _ in range(2):
        omega = exp(y)
        step = (y + omega - total) / (1.0 + omega)
        y -= step / (1.0 - 0.5 * step * omega / (1.0 + omega))
    return y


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


# Rows of the work table for cells that need the Laplace form.
_WIDTH = 64
(
    _COUNT, _MEAN, _SD, _LOG_OF_SD, _VALUE, _BY_MEAN, _BY_LOG_SD, _COLUMN, _COLUMN_SLOPE, _SIZE
) = range(0, 10 * _WIDTH, _WIDTH)  # fmt: skip


@kernel
def _laplace(work: np.ndarray, size: int) -> None:
    """The Laplace approximation, its derivatives, and where to look its correction up."""
    for k in range((size + 7) // 8 * 8):
        count, variance, log_sd = work[_COUNT + k], work[_SD + k] ** 2, work[_LOG_OF_SD + k]
        log_omega = _log_omega(work[_MEAN + k] + variance * count + 2 * log_sd)
        omega, mode = exp(log_omega), log_omega - 2 * log_sd
        # count - rate, in whichever form does not cancel
        excess = (mode - work[_MEAN + k]) / variance if omega > 1.0 else count - omega / variance
        log_count = log(max(count, 1.0))
        share = excess / max(count, 1.0)
        deviance = -excess - count * (mode - log_count)
        series = count * share * share * (1 / 2 + share * (1 / 3 + share * (1 / 4 + share / 5)))
        deviance = series if (abs(share) < 1e-3) & (count > 0.0) else deviance
        inverse = 1.0 / max(count, 1.0)
        stirling = -0.5 * (log_count + math.log(2 * math.pi)) - inverse * (
            1 / 12 - inverse**2 / 360
        )
        quadratic = variance * excess * excess
        damping = 1.0 / (1.0 + omega)
        by_total = -0.5 * omega * damping * damping
        value = 0.5 * (log(damping) - quadratic) - deviance
        work[_VALUE + k] = value + (stirling if count >= len(_SMALL_COUNTS) else 0.0)
        work[_BY_MEAN + k] = excess + by_total
        work[_BY_LOG_SD + k] = quadratic + by_total * 2 * (variance * count + 1.0)
        work[_COLUMN + k] = asinh(0.5 * log_omega)
        work[_COLUMN_SLOPE + k] = damping / math.sqrt(log_omega * log_omega + 4.0)


@kernel
def _finish(
    gradient: bool,
    table: np.ndarray,
    work: np.ndarray,
    places: np.ndarray,
    size: int,
    value: np.ndarray,
    by_mean: np.ndarray,
    by_sd: np.ndarray,
) -> None:
    """Evaluate the waiting cells, and write each to its place."""
    _laplace(work, size)
    for k in range(size):
        count, sd, log_sd = work[_COUNT + k], work[_SD + k], work[_LOG_OF_SD + k]
        total, mean_slope, sd_slope = work[_VALUE + k], work[_BY_MEAN + k], work[_BY_LOG_SD + k]
        if 0 <= count < len(_SMALL_COUNTS):
            total += _LOG_POISSON_AT_MEAN[int(count)]
        if log_sd > _LOG_SD[1]:
            total, mean_slope, sd_slope = _wide(count, work[_MEAN + k], sd)
        elif log_sd >= _LOG_SD[0] and _LAPLACE[0] <= work[_COLUMN + k] <= _LAPLACE[1]:
            row, rows, row_slopes = _weights(log_sd, _LOG_SD[0])
            column, columns, column_slopes = _weights(work[_COLUMN + k], _LAPLACE[0])
            corner = row * _KNOTS + column
            total += _spline(table, corner, rows, columns)
            if gradient:
                by_total = _spline(table, corner, rows, column_slopes) * work[_COLUMN_SLOPE + k]
                mean_slope += by_total
                sd_slope += _spline(table, corner, row_slopes, columns)
                sd_slope += by_total * 2 * (sd * sd * count + 1.0)
        value[places[k]] = total
        if gradient:
            by_mean[places[k]], by_sd[places[k]] = mean_slope, sd_slope / sd


@kernel
def log_probability(
    gradient: bool, count: np.ndarray, mean: np.ndarray, sd: np.ndarray, splines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log probability of a matrix of counts with one ``sd`` a row, and its derivatives."""
    if mean.shape != count.shape or len(sd) != len(count):
        raise ValueError("the arguments of the Poisson-lognormal differ in shape")
    height, width = count.shape
    kept = height * gradient
    value, by_mean, by_sd = np.empty(count.size), np.empty(kept * width), np.empty(kept * width)
    table = np.ascontiguousarray(splines).ravel()
    work, places, waiting = np.ones(_SIZE), np.empty(_WIDTH, np.int64), 0
    curve, by_log_sd = np.zeros(_KNOTS), np.zeros(_KNOTS)
    for j in range(height):
        log_sd = math.log(sd[j])
        shrink = 1.0 / math.sqrt(1.0 + sd[j] * sd[j])
        lowest, highest = math.inf, -math.inf
        for i in range(width):
            lowest, highest = min(lowest, mean[j, i] * shrink), max(highest, mean[j, i] * shrink)
        lowest, highest = max(lowest, _ZERO[0]), min(highest, _ZERO[1])
        tabulated = _LOG_SD[0] <= log_sd <= _LOG_SD[1] and lowest <= highest
        if tabulated:  # the row's zeros share one curve through the table
            row, rows, row_slopes = _weights(log_sd, _LOG_SD[0])
            first, last = _weights(lowest, _ZERO[0])[0], _weights(highest, _ZERO[0])[0] + 4
            for knot in range(first, last):
                curve[knot] = _along(table, (_KNOTS + row) * _KNOTS + knot, _KNOTS, rows)
            for knot in range(first, last * gradient):
                by_log_sd[knot] = _along(table, (_KNOTS + row) * _KNOTS + knot, _KNOTS, row_slopes)
        for i in range(width):
            place, position = np.uint64(j * width + i), mean[j, i] * shrink
            if count[j, i] == 0.0 and tabulated and lowest <= position <= highest:
                column, columns, column_slopes = _weights(position, _ZERO[0])
                value[place] = _along(curve, column, 1, columns)
                if gradient:
                    slope = _along(curve, column, 1, column_slopes) * shrink
                    by_mean[place] = slope
                    by_sd[place] = _along(by_log_sd, column, 1, columns) / sd[j]
                    by_sd[place] -= slope * position * sd[j] * shrink
                continue
            work[_COUNT + waiting], work[_MEAN + waiting] = count[j, i], mean[j, i]
            work[_SD + waiting], work[_LOG_OF_SD + waiting] = sd[j], log_sd
            places[waiting] = place
            waiting += 1
            if waiting == _WIDTH:
                _finish(gradient, table, work, places, waiting, value, by_mean, by_sd)
                waiting = 0
    _finish(gradient, table, work, places, waiting, value, by_mean, by_sd)
    return value.reshape(height, width), by_mean.reshape(kept, width), by_sd.reshape(kept, width)
