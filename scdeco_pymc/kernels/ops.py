"""The kernels as differentiable PyTensor functions of vectors, with one entry per cell."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from omics_pymc.kernels.op import KernelOp
from scdeco_pymc.kernels import copula, elementary, incomplete_beta, mixture


class Elementwise(KernelOp):
    """``exp``, ``log`` or the logistic function, several times faster than PyTensor's own."""

    kernel = staticmethod(elementary.elementwise)
    differentiable = (0,)


class BetaTails(KernelOp):
    """``(odds, a, b, options)`` to the three logs of `kernels.incomplete_beta.beta_tails`."""

    kernel = staticmethod(incomplete_beta.beta_tails)
    differentiable = (1, 2, 0)
    values = 3
    default_output = None


class CopulaLogp(KernelOp):
    """The log-likelihood of each cell, from the columns that `kernels.copula.cell_logp` lists."""

    kernel = staticmethod(copula.cell_logp)
    differentiable = (0, 1, 2, 3, 6, 7, 8, 9, 12)


class TwoCountsLogp(KernelOp):
    """The same for two Poisson counts of expression: see `kernels.mixture.counts_logp`."""

    kernel = staticmethod(mixture.counts_logp)
    differentiable = (1, 2, 4, 5, 6)


class CountAndIntervalLogp(KernelOp):
    """The same for one such count: see `kernels.mixture.count_and_interval_logp`."""

    kernel = staticmethod(mixture.count_and_interval_logp)
    differentiable = (1, 2, 3, 4, 5, 6, 9)


def vector(value: Any) -> TensorVariable:
    """A scalar or vector as a vector of floats."""
    return pt.atleast_1d(pt.as_tensor(value).astype("float64"))


def _elementwise(x: Any, function: int, otherwise: Any) -> TensorVariable:
    x = pt.as_tensor(x)
    return Elementwise()(x, np.int64(function)) if x.ndim == 1 else otherwise(x)


def exp(x: Any) -> TensorVariable:
    """The exponential."""
    return _elementwise(x, elementary.EXP, pt.exp)


def log(x: Any) -> TensorVariable:
    """The natural logarithm."""
    return _elementwise(x, elementary.LOG, pt.log)


def logistic(x: Any) -> TensorVariable:
    """``1 / (1 + exp(-x))``."""
    return _elementwise(x, elementary.LOGISTIC, pt.sigmoid)


def beta_tails(
    odds: Any, a: Any, b: Any, counts: bool = False, tails: bool = True
) -> list[TensorVariable]:
    """Logs of the probability below, the density at and the probability above each observation.

    `odds` has an entry for each cell; see `kernels.incomplete_beta.beta_tails`.
    """
    return BetaTails()(vector(odds), vector(a), vector(b), np.array([counts, tails]))[:3]
