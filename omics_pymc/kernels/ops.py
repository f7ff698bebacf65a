"""The Poisson-lognormal kernel as a differentiable PyTensor function."""

from functools import cache

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.kernels import poisson_lognormal
from omics_pymc.kernels.op import KernelOp


class PoissonLognormal(KernelOp):
    """``(count, mean, sd, splines)``: matrices of counts and means, with one sd a row."""

    kernel = staticmethod(poisson_lognormal.log_probability)
    differentiable = (1, 2)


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
