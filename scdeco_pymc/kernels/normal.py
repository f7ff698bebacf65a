"""The standard normal distribution, accurate however far into its tails."""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log, polynomial, scaled_tail
from omics_pymc.kernels.jit import inline, kernel

#: Stands for an infinite bound, so that widths and products stay finite.
FAR = 1e8
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)

_ROOT_2PI = math.sqrt(2 * math.pi)
# Abramowitz & Stegun 26.2.23, good to 4.5e-4.
_START_ABOVE = (2.515517, 0.802853, 0.010328)
_START_BELOW = (1.0, 1.432788, 0.189269, 0.001308)


@inline
def tail_quantile(log_p: float) -> tuple[float, float]:
    """The ``z <= 0`` with ``log Phi(z) = log_p``, and its derivative by `log_p`.

    A rough start is refined by inverting the Taylor series of ``log Phi`` to third order.
    """
    t = math.sqrt(-2.0 * log_p)
    z = polynomial(t, _START_ABOVE) / polynomial(t, _START_BELOW) - t
    z = z if z < 0.0 else 0.0
    tail = scaled_tail(z)
    mills = _ROOT_2PI * tail
    step = (log_p + 0.5 * z * z - log(tail)) * mills
    hazard = 1.0 / mills
    second = z + hazard
    third = 1.0 + second * (2.0 * z + hazard)
    z += step * (1.0 + step * (second / 2.0 + step * third / 6.0))
    slope = mills * (1.0 + step * (second + step * third / 2.0))
    return (-FAR, 0.0) if log_p == -math.inf else (z, slope)


@kernel
def mean_density(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The log of the normal density averaged over each interval, which may be a point.

    Returns
    -------
    ndarray of shape (3, n)
        The value, and its derivatives by `low` and by `high`.
    """
    result = np.empty((3, len(low)))
    for i in range(len(low)):
        width, middle = high[i] - low[i], 0.5 * (high[i] + low[i])
        mirrored = middle > 0.0
        near, far = (-low[i], -high[i]) if mirrored else (high[i], low[i])
        fall = exp(-width * abs(middle))  # density at the far end over that at the near end
        near_tail, far_tail = scaled_tail(near), fall * scaled_tail(far)
        # An interval on one side of 0 keeps its mass in units of exp(-near**2 / 2).
        one_sided = near <= 0.0
        height = 1.0 if one_sided else exp(-0.5 * near * near)
        mass = near_tail - far_tail if one_sided else 1.0 - height * (near_tail + far_tail)
        per_width = 1.0 / width
        value = log(mass * per_width) - (0.5 * near * near if one_sided else 0.0)
        edge = height / (_ROOT_2PI * mass)
        by_near, by_far = edge - per_width, per_width - edge * fall
        by_low, by_high = (-by_near, -by_far) if mirrored else (by_far, by_near)

        if width * (1.0 + abs(middle)) < 1e-3:  # the two tails would cancel
            bend = width * (middle * middle - 1.0) * (1 / 12)
            value = 0.5 * (width * bend - middle * middle) - LOG_ROOT_2PI
            by_shift = 0.5 * middle * (width * width * (1 / 12) - 1.0)
            by_low, by_high = by_shift - bend, by_shift + bend
        result[0, i], result[1, i], result[2, i] = value, by_low, by_high
    return result
