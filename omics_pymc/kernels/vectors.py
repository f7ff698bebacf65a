"""Functions of vectors with their derivatives, several times faster than PyTensor's own."""

import numpy as np

from omics_pymc.kernels.elementary import log_sum
from omics_pymc.kernels.integrand import log_ndtr
from omics_pymc.kernels.jit import kernel


@kernel
def log_sums(
    gradient: bool, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``log(exp(x) + exp(y))``."""
    if len(x) != len(y):
        raise ValueError("the terms of a sum differ in length")
    value, by_x, by_y = np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):  # the inputs may be strided, and then no loop over them vectorises
        by_x[i], by_y[i] = x[i], y[i]
    for i in range(len(x)):
        value[i], share = log_sum(by_x[i], by_y[i])
        by_x[i], by_y[i] = 1.0 - share, share
    return value, by_x, by_y


@kernel
def log_normal_cdfs(gradient: bool, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``log(Phi(x))``."""
    value, slope = np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):
        slope[i] = x[i]
    for i in range(len(x)):
        value[i], slope[i] = log_ndtr(slope[i])
    return value, slope
