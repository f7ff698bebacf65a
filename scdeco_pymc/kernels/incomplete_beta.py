"""Both tails of the beta distribution in logs, with derivatives by its shapes.

The negative binomial's tails are incomplete beta functions, and the gamma's are their limit as one
shape grows, so this one kernel serves every built-in marginal. It takes the smaller tail from the
continued fraction of DiDonato & Morris (1992), at a cost that hardly depends on the count.
"""

import math

import numba
import numpy as np

from omics_pymc.kernels.elementary import log, log1p, polynomial
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.elementary import copy, log_complement, log_near_one, spread
from scdeco_pymc.kernels.normal import LOG_ROOT_2PI

_CHUNK = 512  # cells at a time, so that the working arrays stay in cache
_LANES = 32  # fractions that advance together until all have converged
_TOLERANCE = 1e-10
_MOST_TERMS = 1_000_000
#: The gamma is the beta's limit as its second shape grows.
GAMMA_LIMIT = 1e40

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_SLOPE = tuple((2 * k + 1) * c for k, c in enumerate(_STIRLING))
_RISING = (5040.0, 13068.0, 13132.0, 6769.0, 1960.0, 322.0, 28.0, 1.0)  # (z + 1) ... (z + 7)
_RISING_SLOPE = tuple(k * c for k, c in enumerate(_RISING))[1:]


@inline
def _gamma_remainder(z: float) -> tuple[float, float]:
    """``log Gamma(z) - z log z + z - log sqrt(2 pi)`` and its derivative, to full accuracy."""
    small = z < 8.0
    shifted = z + 8.0 if small else z
    inverse = 1.0 / shifted
    square = inverse * inverse
    value = inverse * polynomial(square, _STIRLING)
    slope = -0.5 * inverse - square * polynomial(square, _STIRLING_SLOPE)
    # Gamma(z) = Gamma(z + 8) / (z (z + 1) ... (z + 7)) brings a small z within Stirling's reach.
    rising = polynomial(z, _RISING)
    growth = shifted / z
    log_growth = log(growth)
    recurrence = growth / (rising * square * square * square * inverse) if small else 1.0
    value += z * log_growth + 0.5 * log(recurrence * recurrence * inverse) - (8.0 if small else 0.0)
    if small:
        slope += log_growth - 1.0 / z - polynomial(z, _RISING_SLOPE) / rising
    return value, slope


@inline
def _terms(m: float, a: float, b: float, x: float, y: float) -> tuple[float, ...]:
    """The fraction's `m`-th numerator and denominator, then their derivatives by `a` and by `b`."""
    u, v = 1.0 / (a + (2.0 * m - 1.0)), 1.0 / (a + (2.0 * m + 1.0))
    rise, total, share = a + (m - 1.0), a + b + (m - 1.0), (a + m) * v
    left, right = m * (b - m) * x * u, x * u * rise * total
    gap = a * y - b * x + 1.0 + m * (1.0 + y)
    return (
        left * right,
        m + left + share * gap,
        left * u * (x * (rise + total) - 2.0 * right),
        (m + 1.0) * v * v * gap + share * y - left * u,
        x * u * (m * right + left * rise),
        x * (m * u - share),
    )


@inline
def _fractions(cells: np.ndarray, size: int, gradient: bool) -> None:
    """Sum the fractions of ``x**a y**b / (B(a, b) I_x(a, b))`` by Steed's method.

    The rows of `cells` are a, b, x, y, then room for the sum, its last step and the ratio of the
    last two denominators, each followed by its derivatives by a and b.
    """
    a, b, x, y = cells[0], cells[1], cells[2], cells[3]
    total, total_a, total_b = cells[4], cells[5], cells[6]
    step, step_a, step_b = cells[7], cells[8], cells[9]
    ratio, ratio_a, ratio_b = cells[10], cells[11], cells[12]
    for i in range(size):
        top, bottom, top_a, bottom_a, top_b, bottom_b = _terms(1.0, a[i], b[i], x[i], y[i])
        r = 1.0 / bottom
        ratio[i], ratio_a[i], ratio_b[i] = r, -r * r * bottom_a, -r * r * bottom_b
        step[i] = top * r
        step_a[i], step_b[i] = top_a * r + top * ratio_a[i], top_b * r + top * ratio_b[i]
        v, gap = 1.0 / (a[i] + 1.0), a[i] * y[i] - b[i] * x[i] + 1.0
        total[i] = a[i] * v * gap + step[i]
        total_a[i] = v * (v * gap + a[i] * y[i]) + step_a[i]
        total_b[i] = step_b[i] - a[i] * v * x[i]

    for term in range(2, _MOST_TERMS):
        m, moving = float(term), False
        if gradient:
            for i in range(size):
                top, bottom, top_a, bottom_a, top_b, bottom_b = _terms(m, a[i], b[i], x[i], y[i])
                carry = top * ratio[i]
                carry_a = top_a * ratio[i] + top * ratio_a[i]
                carry_b = top_b * ratio[i] + top * ratio_b[i]
                r = 1.0 / (bottom + carry)
                r_a, r_b = -r * r * (bottom_a + carry_a), -r * r * (bottom_b + carry_b)
                by_a = -(carry_a * r + carry * r_a) * step[i] - carry * r * step_a[i]
                by_b = -(carry_b * r + carry * r_b) * step[i] - carry * r * step_b[i]
                ratio_a[i], step_a[i], ratio_b[i], step_b[i] = r_a, by_a, r_b, by_b
                total_a[i] += by_a
                total_b[i] += by_b
                # At a whole b the fraction ends early, but its derivative by b does not.
                moving |= abs(by_a) + abs(by_b) > _TOLERANCE * abs(total[i])
        for i in range(size):
            top, bottom = _terms(m, a[i], b[i], x[i], y[i])[:2]
            carry = top * ratio[i]
            ratio[i] = 1.0 / (bottom + carry)
            step[i] *= -carry * ratio[i]
            total[i] += step[i]
            moving |= abs(step[i]) > _TOLERANCE * abs(total[i])
        if not moving:
            return
    total[:] = math.nan


@inline
def _is_upper(a: float, b: float, odds: float) -> bool:
    """Whether the upper tail's fraction is the one that converges fast."""
    return a + 2.0 < (b + 2.0) * odds


@inline
def _split(odds: float) -> tuple[float, float]:
    """``x`` and ``y = 1 - x``."""
    y = 1.0 / (1.0 + odds)
    return odds * y, y


@inline
def _density(given: np.ndarray, size: int, counts: bool, out: np.ndarray) -> None:
    """Fill the density's rows of `out`, from ``x**a y**b / B(a, b)`` in deviance form."""
    a, b, odds = given[0], given[1], given[2]
    at, by_a, by_b, by_odds = out[1], out[4], out[7], out[10]
    for i in range(size):
        x, y = _split(odds[i])
        gap, per_a, per_b = a[i] * y - b[i] * x, 1.0 / a[i], 1.0 / b[i]
        log_x = log_near_one(x * (a[i] + b[i]) * per_a, -gap * per_a)
        log_y = log_near_one(y * (a[i] + b[i]) * per_b, gap * per_b)
        at[i] = a[i] * log_x + b[i] * log_y - LOG_ROOT_2PI
        by_a[i], by_b[i], by_odds[i] = log_x, log_y, gap / odds[i]
    for i in range(size if counts else 0):
        at[i] -= log(b[i])

    z, rest, slope = np.empty(size), np.empty(size), np.empty(size)
    for of_a, of_b, sign in ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (0.0, 1.0, -1.0)):
        first, varies = of_a * a[0] + of_b * b[0], False
        for i in range(size):
            z[i] = of_a * a[i] + of_b * b[i]
            varies |= not abs(z[i] - first) <= 1e-15 * first
        for i in range(size if varies else min(size, 1)):  # often one of the three is constant
            rest[i], slope[i] = _gamma_remainder(z[i])
        if size and not varies:
            rest[:], slope[:] = rest[0], slope[0]
        for i in range(size):
            at[i] += sign * rest[i]
            by_a[i] += sign * of_a * slope[i]
            by_b[i] += sign * of_b * slope[i]


@inline
def _tails(
    given: np.ndarray, size: int, upper: bool, counts: bool, gradient: bool, out: np.ndarray
) -> None:
    """Fill the tails' rows of `out` from the density's, where the same tail is the smaller."""
    a, b, odds = given[0], given[1], given[2]
    sums, lanes = np.empty((3, size)), np.empty((13, _LANES))
    for start in range(0, size, _LANES):
        width = min(_LANES, size - start)
        a_, b_, odds_ = a[start:], b[start:], odds[start:]
        for i in range(width):
            x, y = _split(odds_[i])
            lanes[0, i], lanes[1, i] = (b_[i] + counts, a_[i]) if upper else (a_[i], b_[i])
            lanes[2, i], lanes[3, i] = (y, x) if upper else (x, y)
        _fractions(lanes, width, gradient)
        for row in range(3):
            copy(lanes[4 + row], sums[row, start : start + width])

    small, large = (2, 0) if upper else (0, 2)
    ratio, slope = np.empty(size), np.empty(size)
    for i in range(size):
        # The smaller tail over the density. P(Y > b) starts from the mass of b + 1.
        lead = ((a[i] + b[i]) / (1.0 + odds[i]) if upper else b[i]) if counts else 1.0
        ratio[i] = lead / sums[0, i]
        out[small, i] = out[large, i] = out[1, i] + log(ratio[i])
    for i in range(size if counts else 0):
        out[large, i] = out[1, i] + log(1.0 + ratio[i])
    for i in range(size):
        out[large, i], slope[i] = log_complement(out[large, i])

    for row in range(3, 12 if gradient else 0, 3):
        of_small, of_at, of_large = out[row + small], out[row + 1], out[row + large]
        of_sum = sums[2 if (row == 3) == upper else 1]
        of_lead = 1.0 if counts and upper and row == 3 else 0.0
        for i in range(size):
            tail = of_at[i] - of_sum[i] / sums[0, i] + of_lead / (a[i] + b[i])
            if row == 9:  # a tail's derivative by log(odds) is its front
                tail = (-sums[0, i] if upper else sums[0, i]) / odds[i]
            of_small[i] = tail
            of_large[i] = slope[i] * (tail + counts * (of_at[i] - tail) / (1.0 + ratio[i]))


@inline
def _at_zero(given: np.ndarray, size: int, counts: bool, gradient: bool, out: np.ndarray) -> None:
    """Fill the rows of `out` for observations of 0."""
    out[:, :size] = 0.0
    out[: 1 if counts else 2, :size] = -math.inf
    if not counts:
        return
    a, odds = given[0], given[2]
    for i in range(size):
        log_x = -log1p(1.0 / odds[i])
        out[1, i] = a[i] * log_x
        out[2, i], slope = log_complement(a[i] * log_x)
        if gradient:
            by_odds = a[i] / (odds[i] * (1.0 + odds[i]))
            out[4, i], out[5, i] = log_x, slope * log_x
            out[10, i], out[11, i] = by_odds, slope * by_odds


@kernel
def beta_tails(
    gradient: bool, odds: np.ndarray, a: np.ndarray, b: np.ndarray, options: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The logs of the probability below, the density at, and the probability above an observation.

    Parameters
    ----------
    odds : ndarray of shape (n,)
        ``x / (1 - x)``, which keeps both ends of (0, 1) accurate.
    a, b : ndarray of shape (n,) or (1,)
    options : ndarray of two bools, `counts` and `tails`
        With `counts`, the observation is the count `b` from a negative binomial of size `a` and
        success probability ``x``. Otherwise it is ``log(odds)``, for ``x ~ Beta(a, b)``.
        Without `tails`, only the density is computed.

    Returns
    -------
    tuple of 12 arrays
        Below, at and above; then their derivatives by `a`, by `b` and by `odds`.
    """
    n, counts, tails = len(odds), options[0], options[1]
    rows = 12 if gradient else 3
    out = np.empty((rows, n))
    given, chosen, found = np.empty((3, _CHUNK)), np.empty((3, _CHUNK)), np.empty((12, _CHUNK))
    places = np.empty((3, _CHUNK), np.uint64)  # unsigned spares the test for negative indices
    for start in range(0, n, _CHUNK):
        size = min(_CHUNK, n - start)
        for row, column in enumerate((a, b, odds)):
            spread(column, given[row, :size], start, n)
        # List zeros, lower tails and upper tails apart: fractions of a kind are about equally long.
        zeros = lower = upper = np.uint64(0)
        for i in range(size):
            zero = given[1 if counts else 2, i] == 0.0
            high = tails & _is_upper(given[0, i], given[1, i], given[2, i])
            places[0, zeros] = places[1, lower] = places[2, upper] = i
            zeros += np.uint64(zero)
            lower += np.uint64((not zero) & (not high))
            upper += np.uint64((not zero) & high)
        for kind, listed in enumerate((zeros, lower, upper)):
            where, count = places[kind], numba.int64(listed)
            for row in range(3):
                for i in range(count):
                    chosen[row, i] = given[row, where[i]]
            if kind == 0:
                _at_zero(chosen, count, counts, gradient, found)
            else:
                _density(chosen, count, counts, found)
                if tails:
                    _tails(chosen, count, kind == 2, counts, gradient, found)
            for row in range(0 if tails else 1, rows, 1 if tails else 3):
                target = out[row, start:]
                for i in range(count):
                    target[where[i]] = found[row, i]
    d = out[3:] if gradient else np.empty((9, 0))
    return out[0], out[1], out[2], d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7], d[8]
