"""A cell's expression as a function of its latent normal.

The curve is ``t(z) = log(expression / mean)``. It is a line for a lognormal, and for a gamma a
spline through exact quantiles. Either is kept as a table of polynomial pieces, so that one
quadrature serves both.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp
from omics_pymc.kernels.integrand import log_ndtr
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.incomplete_beta import GAMMA_LIMIT, beta_tails

LOGNORMAL, GAMMA = range(2)

# Knots are evenly spaced in the middle, and geometrically out to a tail probability of exp(-1e6).
_MIDDLE, _PER_UNIT, _GROWTH, _OUTER = 8, 6, 1.08, 70
_TAIL = _MIDDLE * _GROWTH ** np.arange(1, _OUTER + 1)
_KNOTS = np.r_[-_TAIL[::-1], np.linspace(-_MIDDLE, _MIDDLE, 2 * _MIDDLE * _PER_UNIT + 1), _TAIL]
_POWER_LAW = -40.0  # below this log, a gamma's distribution function is a power


@kernel
def _gamma_knots(alpha: float) -> np.ndarray:
    """At each knot: t and two derivatives by z, then dt / d alpha and its derivative by z."""
    n = len(_KNOTS)
    x, most, target, hazard = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    upper, odds, knots = np.empty(n, np.bool_), np.empty(n), np.empty((5, n))
    for k in range(n):  # x is the log of a gamma variable of rate 1
        z = _KNOTS[k]
        least = (log_ndtr(z)[0] + math.lgamma(alpha + 1.0)) / alpha
        upper[k] = z > 0.0 and least > -3.0
        target[k], hazard[k] = log_ndtr(-z if upper[k] else z)
        rise = max(z, 0.0)
        most[k] = math.log(alpha + rise * math.sqrt(alpha) + 0.5 * rise * rise)
        root = 1.0 - 1.0 / (9.0 * alpha) + z / (3.0 * math.sqrt(alpha))  # Wilson and Hilferty
        start = math.log(alpha * root**3) if root > 0.0 and least > -3.0 else least
        x[k] = min(max(start, least), most[k])

    shape, limit, options = np.full(1, alpha), np.full(1, GAMMA_LIMIT), np.array([False, True])
    settled = False
    for _ in range(60):
        for k in range(n):
            odds[k] = exp(max(x[k], _POWER_LAW)) / GAMMA_LIMIT
        tails = beta_tails(settled, odds, shape, limit, options)
        largest = 0.0
        for k in range(n):
            side, sign = (2, -1.0) if upper[k] else (0, 1.0)
            beyond = min(x[k] - _POWER_LAW, 0.0)
            slope = sign * exp(tails[1][k] - tails[side][k])  # of the log tail with x
            step = (target[k] - tails[side][k] - alpha * beyond) / slope
            x[k] = min(x[k] + step, most[k])
            rate = sign * hazard[k] / slope
            largest = max(largest, abs(step / rate))
            if settled:
                by_alpha = -(tails[3 + side][k] + beyond) / slope
                pull = alpha - exp(x[k])  # the slope of x's log density
                knots[0, k], knots[1, k] = x[k] - math.log(alpha), rate
                knots[2, k] = -rate * (_KNOTS[k] + pull * rate)
                knots[3, k] = by_alpha - 1.0 / alpha
                knots[4, k] = -rate * (tails[4][k] + beyond + pull * by_alpha)
        if settled:
            return knots
        settled = not largest > 1e-5
    knots[:] = math.nan
    return knots


@kernel
def _lognormal_knots(alpha: float) -> np.ndarray:
    sd = math.sqrt(math.log1p(1.0 / alpha))
    by_alpha = -0.5 / (sd * alpha * (1.0 + alpha))
    knots = np.zeros((5, len(_KNOTS)))
    for k, z in enumerate(_KNOTS):
        knots[0, k], knots[1, k] = sd * (z - 0.5 * sd), sd
        knots[3, k], knots[4, k] = (z - sd) * by_alpha, by_alpha
    return knots


@kernel
def tabulate(shape: int, alpha: float) -> np.ndarray:
    """The curve of a `LOGNORMAL` or `GAMMA` whose squared coefficient of variation is 1 / alpha.

    A row holds a piece's start, its quintic for t, and its cubic for dt / d alpha. The first and
    the last piece are lines.
    """
    table = np.zeros((len(_KNOTS) + 1, 11))
    if not 0.0 < alpha < math.inf:
        table[:] = math.nan
        return table
    knots = _gamma_knots(alpha) if shape == GAMMA else _lognormal_knots(alpha)
    for piece in range(len(table)):
        k, row = max(piece - 1, 0), table[piece]
        row[0], row[1], row[2] = _KNOTS[k], knots[0, k], knots[1, k]
        row[7], row[8] = knots[3, k], knots[4, k]
        if 0 < piece < len(_KNOTS) and shape == GAMMA:
            h = _KNOTS[k + 1] - _KNOTS[k]
            row[3] = 0.5 * knots[2, k]
            # What the Taylor polynomial misses at the far end: in value, slope and curvature.
            a = (knots[0, k + 1] - row[1] - h * (row[2] + h * row[3])) / h**3
            b = (knots[1, k + 1] - row[2] - h * knots[2, k]) / h**2
            c = (knots[2, k + 1] - knots[2, k]) / h
            row[4] = 10 * a - 4 * b + 0.5 * c
            row[5], row[6] = (7 * b - 15 * a - c) / h, (6 * a - 3 * b + 0.5 * c) / h**2
            a, b = (knots[3, k + 1] - row[7] - h * row[8]) / h**2, (knots[4, k + 1] - row[8]) / h
            row[9], row[10] = 3 * a - b, (b - 2 * a) / h
    return table


@inline
def _piece(z: float) -> np.uint64:
    if abs(z) < _MIDDLE:
        return np.uint64(int((z + _MIDDLE) * _PER_UNIT) + _OUTER + 1)
    steps = math.log(abs(z) / _MIDDLE) / math.log(_GROWTH)
    outward = int(steps) if steps < _OUTER else _OUTER  # NaN too
    return np.uint64(_OUTER - outward if z < 0.0 else len(_KNOTS) - _OUTER + outward)


@inline
def curve(table: np.ndarray, z: float) -> tuple[float, float, float, float]:
    """t, its first and second derivative by z, and its derivative by alpha."""
    k = _piece(z)
    d = z - table[k, 0]
    c2, c3, c4, c5 = table[k, 3], table[k, 4], table[k, 5], table[k, 6]
    return (
        table[k, 1] + d * table[k, 2] + d * d * ((c2 + d * c3) + d * d * (c4 + d * c5)),
        table[k, 2] + d * (2 * c2 + d * (3 * c3 + d * (4 * c4 + d * 5 * c5))),
        2 * c2 + d * (6 * c3 + d * (12 * c4 + d * 20 * c5)),
        table[k, 7] + d * (table[k, 8] + d * (table[k, 9] + d * table[k, 10])),
    )


@inline
def rough_latent(table: np.ndarray, t: float) -> float:
    """Nearly the z at which the curve reaches `t`."""
    k, size = 0, len(table)
    while size > 1:
        half = size // 2
        k += half if table[k + half, 1] <= t else 0
        size -= half
    return table[k, 0] + (t - table[k, 1]) / table[k, 2]
