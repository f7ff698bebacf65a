"""Exact draws from a cell's normalised integrand.

The tangents at a point on each flank of a log-concave density form a tent above it, from which
rejection sampling accepts about two proposals in three.
"""

import numpy as np

from omics_pymc.kernels.elementary import exp
from omics_pymc.kernels.integrand import (
    END,
    LEFT,
    LOGISTIC,
    MODE,
    PLAIN,
    PROBIT,
    RIGHT,
    WIDTH,
    find_flank,
    find_mode,
    height,
    load,
    slope,
)
from omics_pymc.kernels.jit import inline, kernel

APEX, TOP, RISE, FALL, _SIZE = range(END, END + 5 * WIDTH, WIDTH)
_MOST_PROPOSALS = 10_000


@inline
def _draw(
    kind: int,
    rng: np.random.Generator,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    copies: np.ndarray,
) -> np.ndarray:
    draws = np.empty(len(count))
    cells = np.empty(_SIZE)
    for start in range(0, len(count), WIDTH):
        size = min(WIDTH, len(count) - start)
        padded = load(cells, start, size, count, mean, sd, edge, shape, copies)
        find_mode(kind, cells, padded)
        find_flank(kind, cells, padded, LEFT, -1.0, 0.25, 1.5)
        find_flank(kind, cells, padded, RIGHT, 1.0, 0.25, 1.5)
        for k in range(padded):
            left, right = cells[LEFT + k], cells[RIGHT + k]
            rise = slope(kind, cells, k, cells[MODE + k] + left)
            fall = -slope(kind, cells, k, cells[MODE + k] + right)
            left_at_mode = height(kind, cells, k, left) - rise * left
            right_at_mode = height(kind, cells, k, right) + fall * right
            apex = (right_at_mode - left_at_mode) / (rise + fall)
            cells[APEX + k], cells[TOP + k] = apex, left_at_mode + rise * apex
            cells[RISE + k], cells[FALL + k] = rise, fall
        for k in range(size):
            rise, fall = cells[RISE + k], cells[FALL + k]
            for _ in range(_MOST_PROPOSALS):
                # The difference of two exponential variables has the tent as its density.
                step = rng.standard_exponential() / fall - rng.standard_exponential() / rise
                tent = cells[TOP + k] + min(rise * step, -fall * step)
                offset = cells[APEX + k] + step
                if rng.standard_exponential() > tent - height(kind, cells, k, offset):
                    draws[start + k] = cells[MODE + k] + offset
                    break
            else:
                raise ValueError("a concentration's conditional distribution is not finite")
    return draws


@kernel
def plain(
    rng: np.random.Generator, count: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """Draw the log expected count of Poisson-lognormal cells."""
    draws = np.empty(len(count))
    pending = np.ones(len(count), np.bool_)
    for i in range(len(count)):
        # Most cells are zeros of rare taxa, where the prior itself is a good proposal.
        if count[i] == 0.0 and mean[i] < 0.0:
            for _ in range(3):
                draws[i] = mean[i] + sd[i] * rng.standard_normal()
                if rng.standard_exponential() > exp(draws[i]):
                    pending[i] = False
                    break
    rest = np.flatnonzero(pending)
    counts = count[rest]
    draws[rest] = _draw(PLAIN, rng, counts, mean[rest], sd[rest], counts, counts, counts)
    return draws


@kernel
def probit(
    rng: np.random.Generator,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
) -> np.ndarray:
    """Draw it for cells with a measurement below its limit."""
    return _draw(PROBIT, rng, count, mean, sd, edge, shape, count)


@kernel
def logistic(
    rng: np.random.Generator,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    copies: np.ndarray,
) -> np.ndarray:
    """Draw it for cells with a negative binomial measurement."""
    return _draw(LOGISTIC, rng, count, mean, sd, edge, shape, copies)
