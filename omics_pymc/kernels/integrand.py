"""A cell's integrand, and the searches that find where its mass lies.

With ``x`` the log of the expected count, the integrand is ``Poisson(count | exp x)`` times
``Normal(x | mean, sd)`` times one of three tilts:

========  =========================================================================
PLAIN     1
PROBIT    ``Phi((edge - x) / shape)``: a measurement lay below a detection limit
LOGISTIC  ``p ** copies * (1 - p) ** shape`` with ``p = expit(x - edge)``: negative binomial
========  =========================================================================

It is log-concave, so bisection finds its mode and its flanks. Cells are the columns of a table
with the rows named below. Every loop runs over cells, innermost, so that it vectorises, and a
cell's result never depends on the other cells.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log, log1p, scaled_tail
from omics_pymc.kernels.jit import inline, kernel

PLAIN, PROBIT, LOGISTIC = range(3)

# Cells are worked on this many at a time, to stay in the first-level cache. A flat table with a
# fixed row length also lets the compiler see that its rows do not overlap.
WIDTH = 64
(
    COUNT, MEAN, SD, EDGE, SHAPE, COPIES,  # inputs
    MODE, RATE, PEAK_TILT, LOCAL_SD,  # set by find_mode
    LOW, HIGH, LEFT, RIGHT, SHOULDER,  # scratch, and offsets from the mode
    END,
) = range(0, 16 * WIDTH, WIDTH)  # fmt: skip

_MOST_STEPS = 80


@kernel
def load(
    cells: np.ndarray,
    start: int,
    size: int,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    copies: np.ndarray,
) -> int:
    """Copy a run of cells in, repeat the last to fill whole vectors, and return that length."""
    padded = (size + 7) // 8 * 8
    for k in range(padded):
        i = start + min(k, size - 1)
        cells[COUNT + k], cells[MEAN + k], cells[SD + k] = count[i], mean[i], sd[i]
        cells[EDGE + k], cells[SHAPE + k], cells[COPIES + k] = edge[i], shape[i], copies[i]
    return padded


@inline
def log_ndtr(z: float) -> tuple[float, float]:
    """The log of the standard normal distribution function, and its derivative."""
    tail, bell = scaled_tail(z), exp(-0.5 * z * z)
    mass = tail if z < 0.0 else 1.0 - tail * bell
    mills = (1.0 if z < 0.0 else bell) / (math.sqrt(2 * math.pi) * mass)
    return log(mass) - (0.5 * z * z if z < 0.0 else 0.0), mills


@inline
def tilt(kind: int, cells: np.ndarray, k: int, x: float) -> tuple[float, float, float]:
    """The log of the tilt, and its derivatives in ``x`` and in ``shape``."""
    shape = cells[SHAPE + k]
    if kind == PROBIT:
        z = (cells[EDGE + k] - x) / shape
        log_mass, mills = log_ndtr(z)
        return log_mass, -mills / shape, -mills * z / shape
    if kind == LOGISTIC:
        z = x - cells[EDGE + k]
        odds = exp(-abs(z))
        softplus = log1p(odds)
        log_p = (z if z < 0.0 else 0.0) - softplus
        log_q = (0.0 if z < 0.0 else -z) - softplus
        copies = cells[COPIES + k]
        slope = (copies - shape * odds if z < 0.0 else copies * odds - shape) / (1.0 + odds)
        return copies * log_p + shape * log_q, slope, log_q
    return 0.0, 0.0, 0.0


@inline
def height(kind: int, cells: np.ndarray, k: int, offset: float) -> float:
    """The log integrand at an offset from the mode, less its value at the mode."""
    mode, sd = cells[MODE + k], cells[SD + k]
    poisson = cells[COUNT + k] * offset - (exp(mode + offset) - cells[RATE + k])
    normal = -offset * (mode - cells[MEAN + k] + 0.5 * offset) / (sd * sd)
    return poisson + normal + tilt(kind, cells, k, mode + offset)[0] - cells[PEAK_TILT + k]


@inline
def slope(kind: int, cells: np.ndarray, k: int, x: float) -> float:
    """The derivative of the log integrand."""
    sd = cells[SD + k]
    normal = (cells[MEAN + k] - x) / (sd * sd)
    return cells[COUNT + k] - exp(x) + normal + tilt(kind, cells, k, x)[1]


@inline
def _local_sd(kind: int, cells: np.ndarray, k: int, x: float) -> float:
    """One over the root of a bound on the curvature near ``x``."""
    sd, shape = cells[SD + k], cells[SHAPE + k]
    curvature = exp(x) + 1.0 / (sd * sd) + 1.0
    if kind == PROBIT:
        curvature += 1.0 / (shape * shape)
    if kind == LOGISTIC:
        curvature += shape
    return 1.0 / math.sqrt(curvature)


@inline
def find_mode(kind: int, cells: np.ndarray, size: int) -> None:
    """Place each mode to within a fraction of the integrand's narrowest feature."""
    for k in range(size):
        # The mode lies among the points where the three factors peak or start to fall.
        mean, count, copies = cells[MEAN + k], cells[COUNT + k], cells[COPIES + k]
        poisson = log(count if count > 1.0 else 1.0)
        tilted = mean
        if kind == PROBIT:
            tilted = cells[EDGE + k] - 4.0 * cells[SHAPE + k]
        if kind == LOGISTIC:
            tilted = cells[EDGE + k] + log((copies if copies > 1.0 else 1.0) / cells[SHAPE + k])
        cells[LOW + k] = min(mean, poisson, tilted) - cells[SD + k]
        cells[HIGH + k] = max(mean, poisson, tilted)
    for _ in range(_MOST_STEPS):
        unsettled = 0
        for k in range(size):
            low, high = cells[LOW + k], cells[HIGH + k]
            middle = 0.5 * (low + high)
            wide = high - low > 0.5 * _local_sd(kind, cells, k, middle)
            rising = slope(kind, cells, k, middle) > 0.0
            cells[LOW + k] = middle if wide & rising else low
            cells[HIGH + k] = middle if wide & (not rising) else high
            unsettled += wide
        if unsettled == 0:
            break
    for k in range(size):
        mode = 0.5 * (cells[LOW + k] + cells[HIGH + k])
        cells[MODE + k] = mode
        cells[RATE + k] = exp(mode)
        cells[PEAK_TILT + k] = tilt(kind, cells, k, mode)[0]
        cells[LOCAL_SD + k] = _local_sd(kind, cells, k, mode)


@inline
def find_flank(
    kind: int, cells: np.ndarray, size: int, row: int, side: float, least: float, most: float
) -> None:
    """Store in ``row`` an offset on one ``side`` where the log integrand has fallen by an amount
    between ``least`` and ``most``."""
    for k in range(size):
        cells[LOW + k] = 0.1 * cells[LOCAL_SD + k]
        cells[HIGH + k] = (1.0 + math.sqrt(2.0 * most)) * cells[SD + k]
    for _ in range(_MOST_STEPS):
        unsettled = 0
        for k in range(size):
            low, high = cells[LOW + k], cells[HIGH + k]
            middle = math.sqrt(low * high)
            fall = -height(kind, cells, k, side * middle)
            cells[LOW + k] = middle if fall < least else low
            cells[HIGH + k] = middle if fall > most else high
            unsettled += (fall < least) | (fall > most)
        if unsettled == 0:
            break
    for k in range(size):
        cells[row + k] = side * math.sqrt(cells[LOW + k] * cells[HIGH + k])
