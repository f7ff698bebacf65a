"""The integral of a cell's integrand, with its derivatives, by quadrature.

The integrand can be a wide bell that is cut off sharply on the right. The trapezoid rule runs over
``t`` in ``x = shoulder + stretch * sinh(t)``, which crowds the nodes where the cut begins.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.integrand import (
    END,
    LEFT,
    LOGISTIC,
    MEAN,
    MODE,
    PEAK_TILT,
    PLAIN,
    PROBIT,
    RATE,
    RIGHT,
    SD,
    SHOULDER,
    WIDTH,
    find_flank,
    find_mode,
    height,
    load,
    tilt,
)
from omics_pymc.kernels.jit import inline, kernel

(
    STRETCH, STEP, GROWTH, NODE,  # NODE is exp(t), and GROWTH is exp(STEP)
    MASS, FIRST, SECOND, BY_X, BY_SHAPE,  # running sums
    _SIZE,
) = range(END, END + 10 * WIDTH, WIDTH)  # fmt: skip

type Integrals = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def asinh(x: float) -> float:
    """The inverse hyperbolic sine, to absolute rounding error."""
    return math.copysign(log(abs(x) + math.sqrt(x * x + 1.0)), x)


@inline
def _sum_nodes(kind: int, cells: np.ndarray, size: int, nodes: int) -> None:
    find_mode(kind, cells, size)
    find_flank(kind, cells, size, LEFT, -1.0, 17.0, 30.0)
    find_flank(kind, cells, size, RIGHT, 1.0, 17.0, 30.0)
    find_flank(kind, cells, size, SHOULDER, 1.0, 2.0, 4.5)
    cells[MASS:] = 0.0
    for k in range(size):
        stretch = 0.5 * (cells[RIGHT + k] - cells[SHOULDER + k])
        first = asinh((cells[LEFT + k] - cells[SHOULDER + k]) / stretch)
        step = (math.asinh(2.0) - first) / nodes
        cells[STRETCH + k] = stretch
        cells[STEP + k] = step
        cells[GROWTH + k] = exp(step)
        cells[NODE + k] = exp(first + 0.5 * step)
    for _ in range(nodes):
        for k in range(size):
            up = cells[NODE + k]
            down = 1.0 / up
            offset = cells[SHOULDER + k] + cells[STRETCH + k] * 0.5 * (up - down)
            weight = exp(height(kind, cells, k, offset)) * 0.5 * (up + down)
            _, by_x, by_shape = tilt(kind, cells, k, cells[MODE + k] + offset)
            residual = cells[MODE + k] - cells[MEAN + k] + offset
            cells[NODE + k] = up * cells[GROWTH + k]
            cells[MASS + k] += weight
            cells[FIRST + k] += weight * residual
            cells[SECOND + k] += weight * residual * residual
            cells[BY_X + k] += weight * by_x
            cells[BY_SHAPE + k] += weight * by_shape


@inline
def _integrate(
    kind: int,
    nodes: int,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    copies: np.ndarray,
) -> Integrals:
    """The log integral, and its derivatives in ``mean``, ``sd``, ``edge`` and ``shape``."""
    n = len(count)
    if not len(mean) == len(sd) == len(edge) == len(shape) == len(copies) == n:
        raise ValueError("the arguments of a cell integral differ in length")
    value, by_mean, by_sd = np.empty(n), np.empty(n), np.empty(n)
    by_edge, by_shape = np.empty(n), np.empty(n)
    cells = np.empty(_SIZE)
    for start in range(0, n, WIDTH):
        size = min(WIDTH, n - start)
        padded = load(cells, start, size, count, mean, sd, edge, shape, copies)
        _sum_nodes(kind, cells, padded, nodes)
        for k in range(size):
            i, mass, mode, s = start + k, cells[MASS + k], cells[MODE + k], cells[SD + k]
            poisson = count[i] * mode - cells[RATE + k]
            poisson -= math.lgamma(count[i] + 1.0) if count[i] > 0.0 else 0.0
            area = mass * cells[STRETCH + k] * cells[STEP + k] / (s * math.sqrt(2 * math.pi))
            normal = -0.5 * ((mode - mean[i]) / s) ** 2
            value[i] = poisson + normal + cells[PEAK_TILT + k] + math.log(area)
            by_mean[i] = cells[FIRST + k] / (mass * s * s)
            by_sd[i] = (cells[SECOND + k] / (mass * s * s) - 1.0) / s
            by_edge[i] = -cells[BY_X + k] / mass
            by_shape[i] = cells[BY_SHAPE + k] / mass
    return value, by_mean, by_sd, by_edge, by_shape


@kernel
def plain(count: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> Integrals:
    """The Poisson-lognormal log probability: slow, and accurate enough to fill tables."""
    return _integrate(PLAIN, 80, count, mean, sd, count, count, count)


@kernel
def probit(
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
) -> Integrals:
    """The log probability of a count together with a measurement below its limit."""
    return _integrate(PROBIT, 24, count, mean, sd, edge, shape, count)


@kernel
def logistic(
    gradient: bool,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    copies: np.ndarray,
) -> Integrals:
    """The log probability of a count together with negative binomial ``copies``, without the
    binomial coefficient. This integrand can be cut off on both sides, so it gets more nodes."""
    return _integrate(LOGISTIC, 72, count, mean, sd, edge, shape, copies)
