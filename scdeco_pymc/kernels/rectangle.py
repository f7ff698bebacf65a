"""The Gaussian copula's density averaged over a rectangle of the latent normals.

A table of cells has the rows ``low1, high1, low2, high2, rho``. Mehler's series serves most cells
at a few multiplications a term; quadrature serves the rest, at any correlation and in any tail.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.normal import FAR, LOG_ROOT_2PI, mean_density

_LANES = 32
_MOST_TERMS = 1200  # beyond which quadrature is faster
_LOG_ERROR = math.log(1e-7)  # a bound, some hundred times the error itself
_SMALLEST_SUM = 0.01  # a smaller sum has lost too many digits
_SMALLEST_LOG_MASS = -25.0

_DEPTH = 26.0  # quadrature follows the integrand down to exp(-_DEPTH) of its peak
_MOST_PANELS = 8
_NODES, _WEIGHTS = (np.ascontiguousarray(a) for a in np.polynomial.legendre.leggauss(16))


@inline
def edge_weight(bound: float, log_mass: float) -> float:
    """The normal density at a bound, over the mass of its interval."""
    return exp(-0.5 * bound * bound - LOG_ROOT_2PI - log_mass)


@kernel
def by_series(cells: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
    """Sum ``rho**k h1[k] h2[k]``, where ``h[k] = E[He_k(Z) | interval] / sqrt(k!)``; NaN if unsafe.

    The squares of ``h`` add up to ``1 / mass`` (Parseval), which bounds what is left unsummed.
    """
    n = cells.shape[1]
    result = np.empty(n)
    # For each bound: itself, and its last two weighted Hermite polynomials. Then rho, rho**k, sum.
    work = np.empty((15, _LANES))
    needed = np.empty(n)
    for i in range(n):
        both = log_mass[0, i] + log_mass[1, i]
        terms = (_LOG_ERROR + 0.5 * both) / log(abs(cells[4, i]))
        needed[i] = terms if (terms < _MOST_TERMS) & (both > _SMALLEST_LOG_MASS) else -1.0

    for start in range(0, n, _LANES):
        size = min(_LANES, n - start)
        for bound in range(4):
            z, mass = cells[bound, start:], log_mass[bound // 2, start:]
            for i in range(size):
                work[bound, i], work[4 + bound, i] = z[i], 0.0
                work[8 + bound, i] = edge_weight(z[i], mass[i])
        most = 0.0
        for i in range(size):
            work[12, i], work[13, i], work[14, i] = cells[4, start + i], 1.0, 1.0
            most = max(most, needed[start + i])

        for k in range(1, int(most) + 1, 2):  # two terms at a time, for half the loads and stores
            per_k, per_next = 1.0 / k, 1.0 / (k + 1)
            rise, fall = math.sqrt(per_k), math.sqrt(1.0 - per_k)
            next_rise, next_fall = math.sqrt(per_next), math.sqrt(1.0 - per_next)
            for i in range(size):
                odd = (work[8, i] - work[9, i]) * (work[10, i] - work[11, i])
                for bound in range(4):
                    edge, last = work[bound, i], work[8 + bound, i]
                    work[4 + bound, i] = between = edge * rise * last - fall * work[4 + bound, i]
                    work[8 + bound, i] = edge * next_rise * between - next_fall * last
                even = (work[4, i] - work[5, i]) * (work[6, i] - work[7, i])
                power = work[13, i] * work[12, i]
                work[13, i] = power * work[12, i]
                work[14, i] += power * per_k * odd + work[13, i] * per_next * even

        logs, wanted = result[start:], needed[start:]
        for i in range(size):
            safe = (wanted[i] >= 0.0) & (work[14, i] > _SMALLEST_SUM)
            logs[i] = log(work[14, i]) if safe else math.nan
    return result


@inline
def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


@kernel
def log_probability(low1: float, high1: float, low2: float, high2: float, rho: float) -> float:
    """The log probability of one rectangle, by quadrature.

    With ``Z1, Z2 = c U + d V, c U - d V`` for independent U and V, the integral over U is an
    interval's mass. What is left is smooth in V however strong the correlation, but for two kinks.
    The pieces between the kinks and the peak get Gauss-Legendre nodes where they matter.
    """
    if rho < 0.0:
        low2, high2, rho = -high2, -low2, -rho
    c, d = math.sqrt(0.5 * (1.0 + rho)), math.sqrt(0.5 * (1.0 - rho))
    z1, z2 = _clip(0.0, low1, high1), _clip(0.0, low2, high2)
    if abs(z1) > abs(z2):
        z2 = _clip(rho * z1, low2, high2)
    else:
        z1 = _clip(rho * z2, low1, high1)
    peak = (z1 - z2) / (2.0 * d)
    height = 0.5 * (peak * peak + ((z1 + z2) / (2.0 * c)) ** 2)
    kinks = ((low1 - low2) / (2.0 * d), (high1 - high2) / (2.0 * d))

    count = len(_NODES)
    v, weight = np.empty(6 * _MOST_PANELS * count), np.empty(6 * _MOST_PANELS * count)
    used = 0
    for direction in (-1.0, 1.0):
        end = (low1 - high2 if direction < 0.0 else high1 - low2) / (2.0 * d)
        near, far = (min(kinks), max(kinks)) if direction > 0.0 else (max(kinks), min(kinks))
        begin = peak
        for stop in (near, far, end):
            length = (stop - begin) * direction
            if length <= 0.0:
                continue
            # Follow the nearest u to 0 along the piece, for how fast the integrand falls.
            inner = begin + direction * min(0.5 * length, 1.0)
            first = d if inner > kinks[0] else -d
            last = d if inner < kinks[1] else -d
            u_low = max(low1 - d * begin, low2 + d * begin) / c
            u_high = min(high1 - d * begin, high2 + d * begin) / c
            u = _clip(0.0, u_low, u_high)
            slope = max(direction * (begin + u * (first if u > 0.0 else last) / c), 0.0)
            left = _DEPTH - (0.5 * (begin * begin + u * u) - height)
            if left > 0.0:
                length = min(length, 2.0 * left / (slope + math.sqrt(slope**2 + 2.0 * left)))
                # Far out, the mass over U changes quickly where its interval closes.
                panels = min(1 + int(length * (1.0 + abs(u)) * d / (12.0 * c)), _MOST_PANELS)
                half = 0.5 * length / panels
                for panel in range(panels):
                    for k in range(count):
                        v[used + k] = begin + direction * half * (2 * panel + 1.0 + _NODES[k])
                        weight[used + k] = half * _WEIGHTS[k]
                    used += count
            begin = stop

    low, high = np.empty(used), np.empty(used)
    for k in range(used):
        low[k] = max(low1 - d * v[k], low2 + d * v[k], -FAR) / c
        high[k] = min(high1 - d * v[k], high2 + d * v[k], FAR) / c
    inner_density = mean_density(low, high)[0]
    for k in range(used):
        weight[k] *= (high[k] - low[k]) * exp(inner_density[k] - 0.5 * v[k] * v[k] + height)
    total = 0.0
    for k in range(used):
        total += weight[k]
    return log(total) - height - LOG_ROOT_2PI
