"""The log probability of a cell's reads when its taxon may be absent."""

import numpy as np

from omics_pymc.kernels.elementary import exp, log
from omics_pymc.kernels.jit import kernel


@kernel
def log_probability(
    gradient: bool, if_present: np.ndarray, log_odds: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``log(pi exp(if_present) + (1 - pi) [count = 0])``, with slopes in the first two."""
    n = len(count)
    if not len(if_present) == len(log_odds) == n:
        raise ValueError("the arguments of a cell that may be absent differ in length")
    if_present, log_odds = np.ascontiguousarray(if_present), np.ascontiguousarray(log_odds)
    count = np.ascontiguousarray(count)
    value, by_present, by_odds = np.empty(n), np.empty(n * gradient), np.empty(n * gradient)
    for i in range(n):
        # It is a difference of two softplus functions, which can share one logarithm.
        prior, joint, zero = log_odds[i], log_odds[i] + if_present[i], count[i] == 0.0
        above = 1.0 + exp(-abs(joint)) if zero else 1.0
        leading = max(joint, 0.0) if zero else joint
        value[i] = leading - max(prior, 0.0) + log(above / (1.0 + exp(-abs(prior))))
    for i in range(n * gradient):
        present = 1.0 / (1.0 + exp(-log_odds[i] - if_present[i])) if count[i] == 0.0 else 1.0
        by_present[i], by_odds[i] = present, present - 1.0 / (1.0 + exp(-log_odds[i]))
    return value, by_present, by_odds
