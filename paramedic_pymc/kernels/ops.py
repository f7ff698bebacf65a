"""Differentiable PyTensor functions for a cell with its concentration integrated out."""

import numpy as np
from pytensor.tensor import TensorVariable

from omics_pymc.kernels import quadrature
from omics_pymc.kernels.op import KernelOp
from paramedic_pymc.kernels import absence, censored


class CensoredCell(KernelOp):
    """``(count, mean, sd, edge, shape)``, all vectors: the integral of
    ``Poisson(count | exp x) Normal(x | mean, sd) Phi((edge - x) / shape)``, in logs."""

    kernel = staticmethod(censored.log_probability)
    differentiable = (1, 2, 3, 4)


class NegativeBinomialCell(KernelOp):
    """``(count, mean, sd, edge, shape, copies)``, all vectors: the same with
    ``p ** copies * (1 - p) ** shape`` for ``Phi``, where ``p = expit(x - edge)``."""

    kernel = staticmethod(quadrature.logistic)
    differentiable = (1, 2, 3, 4)


class Absence(KernelOp):
    """``(if_present, log_odds, count)``, all vectors."""

    kernel = staticmethod(absence.log_probability)
    differentiable = (0, 1)


def with_absence(
    logp: TensorVariable, log_odds: TensorVariable, count: np.ndarray
) -> TensorVariable:
    """Mix the log probability of counts with a certain zero, given the log odds of presence."""
    return Absence()(logp.ravel(), log_odds.ravel(), count.ravel()).reshape(count.shape)
