"""The log probability of a count together with a measurement below its detection limit.

A concentration below the limit usually expects far less than one read. The power series of
``exp(-exp(x))`` then converges at once, and each of its terms has a closed form. The other cells
go to quadrature.
"""

import math

import numpy as np

from omics_pymc.kernels import quadrature
from omics_pymc.kernels.elementary import exp
from omics_pymc.kernels.integrand import log_ndtr
from omics_pymc.kernels.jit import kernel

_TERMS = 6
_TOLERANCE = 1e-7  # on the last term, which bounds the error of an alternating series


@kernel
def _moments(
    order: int,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
    log_moment: np.ndarray,
    mills: np.ndarray,
) -> None:
    """``log E[exp((count + order) x) Phi((edge - x) / shape)]``, and its slope in ``edge``."""
    for i in range(len(count)):
        power, variance = count[i] + order, sd[i] * sd[i]
        scale = 1.0 / math.sqrt(variance + shape[i] * shape[i])
        log_mass, slope = log_ndtr((edge[i] - mean[i] - power * variance) * scale)
        log_moment[i] = power * (mean[i] + 0.5 * power * variance) + log_mass
        mills[i] = slope * scale


@kernel
def log_probability(
    gradient: bool,
    count: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    edge: np.ndarray,
    shape: np.ndarray,
) -> quadrature.Integrals:
    """The log probability, and its derivatives in ``mean``, ``sd``, ``edge`` and ``shape``."""
    n = len(count)
    if not len(mean) == len(sd) == len(edge) == len(shape) == n:
        raise ValueError("the arguments of a censored cell differ in length")
    count, mean, sd = (
        np.ascontiguousarray(count),
        np.ascontiguousarray(mean),
        np.ascontiguousarray(sd),
    )
    edge, shape = np.ascontiguousarray(edge), np.ascontiguousarray(shape)
    first, log_moment, mills, term = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    total, by_mean, by_sd = np.zeros(n), np.zeros(n), np.zeros(n)
    by_edge, by_shape = np.zeros(n), np.zeros(n)
    coefficient = 1.0
    for order in range(_TERMS):
        _moments(order, count, mean, sd, edge, shape, log_moment if order else first, mills)
        for i in range(n):
            term[i] = coefficient * exp(log_moment[i] - first[i]) if order else 1.0
            total[i] += term[i]
        coefficient /= -(order + 1)
        for i in range(n * gradient):
            power = count[i] + order
            pull = (edge[i] - mean[i] - power * sd[i] ** 2) / (sd[i] ** 2 + shape[i] ** 2)
            by_mean[i] += term[i] * (power - mills[i])
            by_sd[i] += term[i] * sd[i] * (power * power - mills[i] * (2 * power + pull))
            by_edge[i] += term[i] * mills[i]
            by_shape[i] -= term[i] * mills[i] * pull * shape[i]

    results = (
        first + np.log(total),
        by_mean / total,
        by_sd / total,
        by_edge / total,
        by_shape / total,
    )
    # With many reads or a very wide prior, the two parts of a log moment cancel.
    rest = np.flatnonzero(~((np.abs(term) < _TOLERANCE) & ((count + _TERMS) * sd < 1e3)))
    for i in range(n):
        if count[i] > 1.0:
            results[0][i] -= math.lgamma(count[i] + 1.0)
    exact = quadrature.probit(count[rest], mean[rest], sd[rest], edge[rest], shape[rest])
    for part in range(len(results)):
        for k in range(len(rest)):
            results[part][rest[k]] = exact[part][k]
    return results
