"""The kernels that both models use, as differentiable PyTensor functions."""

from functools import cache

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.backend.linking import from_python
from omics_pymc.kernels import poisson_lognormal, vectors
from omics_pymc.kernels.op import KernelOp


class PoissonLognormal(KernelOp):
    """``(count, mean, sd, splines)``: matrices of counts and means, with one sd a row."""

    kernel = staticmethod(poisson_lognormal.log_probability)
    differentiable = (1, 2)


class LogSum(KernelOp):
    """``log(exp(x) + exp(y))``, of two vectors."""

    kernel = staticmethod(vectors.log_sums)
    differentiable = (0, 1)


class LogNormalCdf(KernelOp):
    """``log(Phi(x))``, of a vector."""

    kernel = staticmethod(vectors.log_normal_cdfs)
    differentiable = (0,)


log_sum, log_normal_cdf = LogSum(), LogNormalCdf()


@cache
def _splines() -> TensorVariable:
    # Shared, because PyTensor does not cache a graph that holds a constant this large.
    return pytensor.shared(poisson_lognormal.tables(), name="poisson_lognormal_splines")


def log_poisson_lognormal(count: TensorLike, mean: TensorLike, sd: TensorLike) -> TensorVariable:
    """The log of the integral of ``Poisson(count | exp x) Normal(x | mean, sd)`` over ``x``.

    ``count`` and ``mean`` are both vectors or both matrices, and ``sd`` has one entry a row.
    """
    count, mean = pt.as_tensor(count).astype("float64"), pt.as_tensor(mean)
    if count.ndim == 1:
        return PoissonLognormal()(count[:, None], mean[:, None], sd, _splines())[:, 0]
    return PoissonLognormal()(count, mean, sd, _splines())


def log_chance_of_zero(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The Poisson-lognormal's log probability of 0, for an array with one ``sd`` a row."""
    inputs = pt.dmatrix(), pt.dmatrix(), pt.dvector(), _splines()
    arrays = np.zeros(mean.shape), mean.astype(float), sd.astype(float), poisson_lognormal.tables()
    return from_python(PoissonLognormal.kernel, inputs)(False, *arrays)[0]
