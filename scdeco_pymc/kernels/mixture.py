"""The log-likelihood of each cell when a feature is a Poisson count of its expression.

The latent of such a count is integrated out by the trapezoid rule. Beside an interval or a point
that is one sum. Beside another count it is a double sum, whose inner part is a polynomial.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.copula import given_point
from scdeco_pymc.kernels.elementary import spread
from scdeco_pymc.kernels.expression import tabulate
from scdeco_pymc.kernels.latent import HIGH, LOG_DENSITY, LOW, intervals, pull_back
from scdeco_pymc.kernels.nodes import (
    BY_ALPHA,
    BY_LOG_MU,
    BY_Z,
    LARGEST_RHO,
    LOG_POISSON,
    REACH,
    Count,
    Z,
    flanks,
    joint_peak,
    log_factorial,
    narrowed,
    place,
    place_beside,
    poisson,
)
from scdeco_pymc.kernels.normal import LOG_ROOT_2PI, mean_density

_LANES = 32  # nodes that share a centre; with more, the polynomial would overflow


@kernel
def _smooth(weights: np.ndarray, source: tuple, target: tuple, rho: float) -> np.ndarray:
    """At each target ``u``, sum ``weights * exp(-(v - rho u)**2 / (2 - 2 rho**2))`` over sources.

    Both are grids: ``(first, spacing, size)``. So the cross term is a power of one number.
    """
    per_sd = 1.0 / math.sqrt((1.0 - rho) * (1.0 + rho))
    step, stride = source[1] * per_sd, rho * target[1] * per_sd
    sums, work = np.empty(target[2] + _LANES), np.empty(2 * _LANES + source[2])
    middle = 0.5 * (_LANES - 1)
    for start in range(0, target[2], _LANES):
        origin = (source[0] - rho * target[0]) * per_sd - (start + middle) * stride
        reach = middle * abs(stride) + REACH
        first = max(math.ceil((-reach - origin) / step), 0)
        size = min(math.floor((reach - origin) / step) + 1, source[2]) - first
        origin += first * step
        band, part = weights[first:], sums[start:]
        for k in range(size):
            work[2 * _LANES + k] = band[k] * exp(-0.5 * (origin + k * step) ** 2)
        for lane in range(_LANES):
            work[lane], work[_LANES + lane] = 0.0, exp((lane - middle) * stride * step)
        for k in range(size):
            coefficient = work[2 * _LANES + size - 1 - k]
            for lane in range(_LANES):
                work[lane] = work[lane] * work[_LANES + lane] + coefficient
        for lane in range(_LANES):
            shift = (lane - middle) * stride
            part[lane] = work[lane] * exp(shift * (origin - 0.5 * shift)) if size > 0 else 0.0
    return sums


@kernel
def _tilted(nodes: np.ndarray, peak: float, height: float, slope: float) -> np.ndarray:
    """A count's probability over its tangent at the peak; then that times a normal about it."""
    weights = np.empty((2, nodes.shape[1]))
    for k in range(nodes.shape[1]):
        d = nodes[Z, k] - peak
        weights[0, k] = exp(nodes[LOG_POISSON, k] - height - slope * d)
        weights[1, k] = weights[0, k] * exp(-0.5 * d * d)
    return weights


@inline
def _sums(nodes: np.ndarray, weights: np.ndarray, others: np.ndarray) -> tuple[float, ...]:
    """The total weight, and the weighted derivatives by the latent, by log mu and by alpha."""
    total = by_z = by_log_mu = by_alpha = 0.0
    for k in range(nodes.shape[1]):
        weight = weights[k] * others[k]
        total += weight
        by_z += weight * nodes[BY_Z, k]
        by_log_mu += weight * nodes[BY_LOG_MU, k]
        by_alpha += weight * nodes[BY_ALPHA, k]
    return total, by_z, by_log_mu, by_alpha


@kernel
def _two_counts(first: Count, second: Count, rho: float, gradient: bool) -> tuple[float, ...]:
    """The log probability, then its derivatives by log mu and alpha of each, and by rho."""
    z1, z2 = joint_peak(first, second, rho)
    (left1, right1, bend1), (left2, right2, bend2) = flanks(first, z1), flanks(second, z2)
    left1, right1 = narrowed(left1, right1, left2, right2, rho)
    left2, right2 = narrowed(left2, right2, left1, right1, rho)
    nodes1, h1 = place(first, z1 + left1, z1 + right1, bend1, rho)
    nodes2, h2 = place(second, z2 + left2, z2 + right2, bend2, rho)
    if math.isnan(h1 + h2):
        return math.nan, 0.0, 0.0, 0.0, 0.0, 0.0
    grid1, grid2 = (left1 + h1 / 2, h1, nodes1.shape[1]), (left2 + h2 / 2, h2, nodes2.shape[1])

    # Moving the normal's centre to the peak tilts each count's probability, and keeps it near 1.
    p = 1.0 / ((1.0 - rho) * (1.0 + rho))
    slope1, slope2 = p * (z1 - rho * z2), p * (z2 - rho * z1)
    height1, height2 = poisson(first, z1)[0], poisson(second, z2)[0]
    weights1, weights2 = _tilted(nodes1, z1, height1, slope1), _tilted(nodes2, z2, height2, slope2)
    total, _, by_mu1, by_alpha1 = _sums(
        nodes1, weights1[1], _smooth(weights2[0], grid2, grid1, rho)
    )
    value = height1 - log_factorial(first[1]) + height2 - log_factorial(second[1])
    value += log(total * h1 * h2 * math.sqrt(p) / (2 * math.pi)) - 0.5 * (z1 * slope1 + z2 * slope2)
    if not gradient:
        return value, 0.0, 0.0, 0.0, 0.0, 0.0

    _, _, by_mu2, by_alpha2 = _sums(nodes2, weights2[1], _smooth(weights1[0], grid1, grid2, rho))
    for k in range(grid2[2]):  # the derivative by rho is the mixed one by both latents (Plackett)
        weights2[0, k] *= nodes2[BY_Z, k]
    by_rho = _sums(nodes1, weights1[1], _smooth(weights2[0], grid2, grid1, rho))[1]
    per = 1.0 / total
    return value, by_mu1 * per, by_alpha1 * per, by_mu2 * per, by_alpha2 * per, by_rho * per


@kernel
def _count_beside(count: Count, low: float, high: float, rho: float) -> tuple[float, ...]:
    """The log of the count's probability times the other latent's mean density in its interval.

    Its derivatives follow: by log mu, alpha, `low`, `high` and `rho`.
    """
    nodes, spacing = place_beside(count, low, high, rho)
    n = nodes.shape[1]
    given = given_point(nodes[Z], np.full(n, low), np.full(n, high), np.full(n, rho))
    weights, top = np.empty(n), -math.inf
    for k in range(n):
        weights[k] = given[0, k] + nodes[LOG_POISSON, k] - 0.5 * nodes[Z, k] ** 2
        top = max(top, weights[k])
    for k in range(n):
        weights[k] = exp(weights[k] - top)
    total = by_mu = by_alpha = by_low = by_high = by_rho = 0.0
    for k in range(n):
        total += weights[k]
        by_mu += weights[k] * nodes[BY_LOG_MU, k]
        by_alpha += weights[k] * nodes[BY_ALPHA, k]
        by_low += weights[k] * given[2, k]
        by_high += weights[k] * given[3, k]
        by_rho += weights[k] * given[4, k]
    value = top + log(total * spacing) - LOG_ROOT_2PI - log_factorial(count[1])
    per = 1.0 / total
    return value, by_mu * per, by_alpha * per, by_low * per, by_high * per, by_rho * per


@inline
def _bounded(rho: float) -> float:
    return min(max(rho, -LARGEST_RHO), LARGEST_RHO)


@kernel
def counts_logp(
    gradient: bool,
    y1: np.ndarray,
    mu1: np.ndarray,
    alpha1: np.ndarray,
    y2: np.ndarray,
    mu2: np.ndarray,
    alpha2: np.ndarray,
    rho: np.ndarray,
    shapes: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The log probability of each cell's two counts, whose expression has these two `shapes`.

    `y1` has an entry for each cell; the others may have one that all share. The derivatives that
    follow are by mu and alpha of each count, then by rho.
    """
    n = len(y1)
    cells, out = np.empty((7, n)), np.empty((6, n))
    for row, column in enumerate((y1, mu1, alpha1, y2, mu2, alpha2, rho)):
        spread(column, cells[row], 0, n)
    table1 = table2 = np.empty((0, 0))
    for i in range(n):
        if i == 0 or cells[2, i] != cells[2, i - 1]:
            table1 = tabulate(shapes[0], cells[2, i])
        if i == 0 or cells[5, i] != cells[5, i - 1]:
            table2 = tabulate(shapes[1], cells[5, i])
        first = table1, cells[0, i], log(cells[1, i])
        second = table2, cells[3, i], log(cells[4, i])
        for row, found in enumerate(_two_counts(first, second, _bounded(cells[6, i]), gradient)):
            out[row, i] = found
        out[1, i] /= cells[1, i]
        out[3, i] /= cells[4, i]
    return out[0], out[1], out[2], out[3], out[4], out[5]


@kernel
def count_and_interval_logp(
    gradient: bool,
    y: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    below: np.ndarray,
    at: np.ndarray,
    above: np.ndarray,
    dropout: np.ndarray,
    atom: np.ndarray,
    zero: np.ndarray,
    rho: np.ndarray,
    shape: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The log-likelihood of each cell's count, and of a feature given by its table (see `latent`).

    The derivatives that follow are by mu, alpha, below, at, above, dropout and rho.
    """
    n = len(y)
    cells, out = np.empty((10, n)), np.empty((6, n))
    for row, column in enumerate((below, at, above, dropout, atom, zero, y, mu, alpha, rho)):
        spread(column, cells[row], 0, n)
    latent = intervals(cells)
    alone, table = mean_density(latent[LOW], latent[HIGH]), np.empty((0, 0))
    for i in range(n):
        if i == 0 or cells[8, i] != cells[8, i - 1]:
            table = tabulate(shape[0], cells[8, i])
        count = table, cells[6, i], log(cells[7, i])
        found = _count_beside(count, latent[LOW, i], latent[HIGH, i], _bounded(cells[9, i]))
        out[0, i] = found[0] - alone[0, i] + latent[LOG_DENSITY, i]
        out[1, i], out[2, i], out[5, i] = found[1] / cells[7, i], found[2], found[5]
        out[3, i], out[4, i] = found[3] - alone[1, i], found[4] - alone[2, i]
    by = pull_back(cells, latent, out[3], out[4])
    return out[0], out[1], out[2], by[0], by[1], by[2], by[3], out[5]
