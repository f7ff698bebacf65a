"""The kernels as differentiable PyTensor functions of vectors, with one entry per cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from omics_pymc.linking import by_address, compile_for
from omics_pymc.ops import KernelOp, _funcify
from scdeco_pymc.kernels import copula, elementary, incomplete_beta


class _CellOp(KernelOp):
    """A kernel that also takes vectors of length one, as values that every cell shares."""

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        entry = compile_for(self.kernel, node.inputs).entry_point
        results = entry(self.gradient, *map(np.asarray, inputs))
        for output, result in zip(outputs, results, strict=False):
            output[0] = result

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        gradients = super().pullback(inputs, outputs, cotangents)
        for k in self.differentiable:
            if inputs[k].type.shape == (1,) and isinstance(gradients[k], TensorVariable):
                gradients[k] = gradients[k].sum(keepdims=True)
        return gradients


class Elementwise(_CellOp):
    """``exp``, ``log`` or the logistic function, several times faster than PyTensor's own."""

    kernel = staticmethod(elementary.elementwise)
    differentiable = (0,)


class BetaTails(_CellOp):
    """``(odds, a, b, options)`` to the three logs of `kernels.incomplete_beta.beta_tails`."""

    kernel = staticmethod(incomplete_beta.beta_tails)
    differentiable = (1, 2, 0)
    values = 3
    default_output = None


class CopulaLogp(_CellOp):
    """The log-likelihood of each cell, from the columns that `kernels.copula.cell_logp` lists."""

    kernel = staticmethod(copula.cell_logp)
    differentiable = (0, 1, 2, 3, 6, 7, 8, 9, 12)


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


@register_funcify_and_cache_key(_CellOp)
def _by_address(op: _CellOp, node: Apply, **kwargs: Any) -> Any:
    key = _funcify(op, node)[1] + "a"
    call, count = by_address(op.kernel, node.inputs, key), op.values

    @numba_njit
    def value_and_derivatives(*inputs: Any) -> Any:
        return call(True, inputs)

    @numba_njit
    def value(*inputs: Any) -> Any:
        return call(False, inputs)[0]

    @numba_njit
    def values(*inputs: Any) -> Any:
        return call(False, inputs)[:count]

    return (value_and_derivatives if op.gradient else value if count == 1 else values), key
