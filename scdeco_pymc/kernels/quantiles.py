"""Negative binomial quantiles, for drawing the small counts that most genes have."""

import math

import numpy as np

from omics_pymc.kernels.jit import kernel

LARGEST_SUMMED = 500


@kernel
def count_quantile(u: np.ndarray, mu: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Sum the probabilities up to `u`, giving up just past `LARGEST_SUMMED`."""
    counts = np.empty(len(u))
    for i in range(len(u)):
        failure = mu[i] / (mu[i] + alpha[i])
        mass = math.exp(-alpha[i] * math.log1p(mu[i] / alpha[i]))
        total, count = mass, 0
        while total < u[i] and count <= LARGEST_SUMMED:
            mass *= failure * (alpha[i] + count) / (count + 1)
            total += mass
            count += 1
        counts[i] = count
    return counts
