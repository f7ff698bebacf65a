"""Where to put the trapezoid rule's nodes along the latent of a Poisson count.

A count is ``(table, y, log_mu)``, with the table of its `expression`. Its log probability is
concave in the latent, so it lies below its tangent at the integrand's peak. That bounds the range
that matters, whatever the other feature shows. The spacing follows from the sharpest bend in it.
"""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp
from omics_pymc.kernels.jit import inline, kernel
from scdeco_pymc.kernels.expression import curve, rough_latent

type Count = tuple[np.ndarray, float, float]

#: Nodes follow the integrand down to exp(-_DEPTH) of its peak: `REACH` standard deviations.
_DEPTH = 16.0
REACH = math.sqrt(2 * _DEPTH)
#: The spacing shrinks with ``sqrt(1 - rho**2)``, so this stands for any stronger correlation.
LARGEST_RHO = 1 - 5e-7
_MOST_NODES = 200_000
_MOST_STEPS = 200

#: Rows of the nodes: the latent, the log probability of the count, and its derivatives by the
#: latent, by log mu and by alpha.
Z, LOG_POISSON, BY_Z, BY_LOG_MU, BY_ALPHA = range(5)


@inline
def poisson(count: Count, z: float) -> tuple[float, float, float]:
    """The log probability at `z` less its constant, its slope, and its downward curvature."""
    table, y, log_mu = count
    t, slope, bend, _ = curve(table, z)
    rate = exp(log_mu + t)
    curvature = rate * slope * slope + (rate - y) * bend
    return y * (log_mu + t) - rate, (y - rate) * slope, max(curvature, 0.0)


@inline
def log_factorial(y: float) -> float:
    return math.lgamma(y + 1.0) if y > 1.0 else 0.0


@inline
def _as_normal(count: Count) -> tuple[float, float]:
    """The centre and precision of a normal observation that says about as much."""
    table, y, log_mu = count
    z = rough_latent(table, math.log(max(y, 0.5)) - log_mu)
    return z, max(y, 0.5 * (z < 0.0)) * curve(table, z)[1] ** 2


@kernel
def joint_peak(first: Count, second: Count, rho: float) -> tuple[float, float]:
    """The latents' mode given two counts, by Newton's method with halving."""
    p = 1.0 / ((1.0 - rho) * (1.0 + rho))
    (centre1, bend1), (centre2, bend2) = _as_normal(first), _as_normal(second)
    pull1, pull2 = centre1 * bend1, centre2 * bend2
    z1 = z2 = 0.0
    height = -math.inf
    for _ in range(_MOST_STEPS):
        per_volume = 1.0 / (bend1 * bend2 + p * (1.0 + bend1 + bend2))
        step1 = ((p + bend2) * pull1 + p * rho * pull2) * per_volume
        step2 = ((p + bend1) * pull2 + p * rho * pull1) * per_volume
        close = height > -math.inf and step1 * pull1 + step2 * pull2 < 0.01
        for _ in range(_MOST_STEPS):
            a, b = z1 + step1, z2 + step2
            (log1, slope1, bend1), (log2, slope2, bend2) = poisson(first, a), poisson(second, b)
            reached = log1 + log2 - 0.5 * (a * a + p * (b - rho * a) ** 2)
            if close or reached > height:
                break
            step1, step2 = 0.5 * step1, 0.5 * step2
        z1, z2, height = a, b, reached
        pull1, pull2 = slope1 - p * (a - rho * b), slope2 - p * (b - rho * a)
        if not max(abs(pull1), abs(pull2)) > 0.1:
            break
    return z1, z2


@kernel
def peak_beside(count: Count, low: float, high: float, rho: float) -> tuple[float, float]:
    """The latents' mode given a count, and that the other latent lies between two bounds."""
    p = 1.0 / ((1.0 - rho) * (1.0 + rho))
    centre, bend = _as_normal(count)
    z, other, height = 0.0, 0.0, -math.inf
    pull, bend = centre * bend, bend + 1.0
    for _ in range(_MOST_STEPS):
        step = pull / bend
        for _ in range(_MOST_STEPS):
            a = z + step
            log_poisson, slope, bend = poisson(count, a)
            other = min(max(rho * a, low), high)
            reached = log_poisson - 0.5 * (a * a + p * (other - rho * a) ** 2)
            if reached > height or abs(step * pull) < 1e-6:
                break
            step *= 0.5
        z, height = a, reached
        pull = slope - a + p * rho * (other - rho * a)
        bend += 1.0 + (p * rho * rho if other != rho * a else 0.0)
        if not pull * pull > 1e-3 * bend:
            break
    return z, other


@kernel
def flanks(count: Count, peak: float) -> tuple[float, float, float]:
    """Offsets from the peak beyond which the integrand is negligible, and the curvature there."""
    value, slope, curvature = poisson(count, peak)
    left = right = 0.0
    for side in (-1.0, 1.0):
        near, far = 0.0, REACH
        d = min(1.1 * REACH / math.sqrt(1.0 + curvature), far)
        for _ in range(_MOST_STEPS):
            there, slope_there, _ = poisson(count, peak + side * d)
            fall = value + slope * side * d - there + 0.5 * d * d
            rate = side * (slope - slope_there) + d
            if fall < _DEPTH:  # the fall is convex, so its tangent overshoots
                near, far = d, min(far, d + (_DEPTH - fall) / rate)
            else:
                far = d - ((fall - _DEPTH) / rate if fall < 1e3 else 0.0)
            if 0.8 * _DEPTH < fall < 1.5 * _DEPTH or not far - near > 0.05 * far:
                break
            d -= math.log(fall / _DEPTH) * fall / rate
            d = d if near < d < far else 0.5 * (near + far)
        left, right = right, side * far
    return left, right, curvature


@inline
def narrowed(
    left: float, right: float, other_left: float, other_right: float, rho: float
) -> tuple[float, float]:
    """Trim one latent's flanks to what the other's flanks leave possible."""
    slack = REACH * math.sqrt((1.0 - rho) * (1.0 + rho))
    low, high = min(rho * other_left, rho * other_right), max(rho * other_left, rho * other_right)
    return max(left, low - slack), min(right, high + slack)


@kernel
def place(
    count: Count, low: float, high: float, curvature: float, rho: float
) -> tuple[np.ndarray, float]:
    """Evenly spaced nodes from `low` to `high`, and their spacing, which is NaN on failure.

    The rule's error is the integrand's Fourier transform at ``2 pi / spacing``. It has a normal
    part, and a slower one from where the count's probability is cut off.
    """
    table, y, log_mu = count
    cut = rough_latent(table, math.log(0.5 * max(y, 1.0)) - log_mu)
    t, slope, _, _ = curve(table, min(max(cut, low), high))
    sharpness = slope * slope * min(max(1.0 + (log_mu + t) / 16.0, 0.0), 1.0)
    precision = curvature + 1.0 / ((1.0 - rho) * (1.0 + rho))
    needed = (high - low) * math.sqrt(32.0 * precision + 100.0 * sharpness) / (2 * math.pi)
    sound = 0.0 < needed < _MOST_NODES
    n = int(needed) + 1 if sound else 1
    spacing = (high - low) / n if sound else math.nan

    nodes = np.empty((5, n))
    for k in range(n):
        nodes[Z, k] = low + (k + 0.5) * spacing
        nodes[LOG_POISSON, k], nodes[BY_Z, k], _, nodes[BY_ALPHA, k] = curve(table, nodes[Z, k])
    for k in range(n):
        log_rate = log_mu + nodes[LOG_POISSON, k]
        rate = exp(log_rate)
        nodes[LOG_POISSON, k], nodes[BY_LOG_MU, k] = y * log_rate - rate, y - rate
        nodes[BY_Z, k] *= y - rate
        nodes[BY_ALPHA, k] *= y - rate
    return nodes, spacing


@kernel
def place_beside(count: Count, low: float, high: float, rho: float) -> tuple[np.ndarray, float]:
    """`place`, when the other latent lies between two bounds."""
    peak, other = peak_beside(count, low, high, rho)
    left, right, curvature = flanks(count, peak)
    left, right = narrowed(left, right, max(low - other, -REACH), min(high - other, REACH), rho)
    return place(count, peak + left, peak + right, curvature, rho)
