"""Probabilities held as logs, and the link functions over arrays."""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log, polynomial
from omics_pymc.kernels.jit import inline, kernel

EXP, LOG, LOGISTIC = range(3)

_EXPM1_SERIES = tuple(1 / math.factorial(k + 1) for k in range(7))
_ROUNDING = 1e-300


@inline
def log_complement(x: float) -> tuple[float, float]:
    """``log(1 - exp(x))``, and its derivative."""
    probability = exp(x)
    rest = -x * polynomial(x, _EXPM1_SERIES) if x > -0.01 else 1.0 - probability
    rest = _ROUNDING if rest <= 0.0 else rest  # x can exceed 0 by rounding alone
    return log(rest), -probability / rest


@inline
def log_near_one(x: float, excess: float) -> float:
    """``log(x)``, given also ``x - 1`` without rounding error."""
    rounded = 1.0 + excess if excess > -0.5 else x
    return log(rounded) + ((excess - (rounded - 1.0)) / rounded if excess > -0.5 else 0.0)


@kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill `target` from the start of `source`. Slice assignment is far slower to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def spread(values: np.ndarray, row: np.ndarray, start: int, cells: int) -> None:
    """Fill `row` from ``values[start:]``, or with the one value that all the `cells` share."""
    if len(values) == cells:
        part = values[start:]
        for i in range(len(row)):
            row[i] = part[i]
    elif len(values) == 1:
        row[:] = values[0]
    else:
        raise ValueError("The observations and their parameters differ in length")


@kernel
def elementwise(gradient: bool, x: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A function of a vector, and its derivative. `kind` holds `EXP`, `LOG` or `LOGISTIC`."""
    value, slope = np.empty(len(x)), np.empty(len(x))
    copy(x, value)
    function = kind.item()
    if function == LOG:
        for i in range(len(x)):
            slope[i] = 1.0 / value[i]
            value[i] = log(value[i])
    elif function == EXP:
        for i in range(len(x)):
            value[i] = slope[i] = exp(value[i])
    else:
        for i in range(len(x)):
            odds = exp(-abs(value[i]))
            larger = 1.0 / (1.0 + odds)
            value[i] = larger if value[i] > 0.0 else odds * larger
            slope[i] = odds * larger * larger
    return value, slope
