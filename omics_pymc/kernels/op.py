"""The bridge from a numba kernel to a differentiable PyTensor Op."""

import copy
import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable
from pytensor.graph.rewriting.basic import node_rewriter

from omics_pymc.backend.linking import by_address, from_python
from omics_pymc.backend.ops import implement_in_numba, rewrite_after_merging


class KernelOp(Op):
    """An Op whose kernel computes an array of values and their derivatives in one pass.

    A subclass sets two class attributes:

    ``kernel``
        ``staticmethod`` of a numba function ``(gradient, *inputs) -> (value, *derivatives)``.
        Every result is a new float64 array with the shape of the first input. The derivatives are
        not read when ``gradient`` is false, so they may then be empty.
    ``differentiable``
        The positions of the inputs that the derivatives belong to. Such an input has the shape
        of the value or of its leading axes, or is a vector of one value that all entries share.

    A kernel with several values sets ``values``, and returns them first; then, for each
    differentiable input in turn, the derivative of each value.

    Calling the Op gives the value. Kernels do not check bounds, so they must check shapes.
    Their inputs are read-only and may be strided.
    """

    __props__: tuple[str, ...] = ("gradient",)
    default_output: int | None = 0
    values: ClassVar[int] = 1
    kernel: ClassVar[Callable[..., tuple[Any, ...]]]
    differentiable: ClassVar[tuple[int, ...]]

    def __init__(self, gradient: bool = True) -> None:
        self.gradient = gradient

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        for position in self.differentiable:
            tensors[position] = tensors[position].astype("float64")
        count = self.values * (1 + self.gradient * len(self.differentiable))
        outputs = [pt.tensor(dtype="float64", shape=tensors[0].type.shape) for _ in range(count)]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        kernel = from_python(self.kernel, node.inputs)
        results = kernel(self.gradient, *map(np.asarray, inputs))
        for output, result in zip(outputs, results, strict=False):
            output[0] = result

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0]] * len(node.outputs)

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        gradients = [grad_not_implemented(self, k, value) for k, value in enumerate(inputs)]
        used = [k for k, c in enumerate(cotangents) if not isinstance(c.type, DisconnectedType)]
        if max(used) >= self.values:
            return gradients  # no second derivatives
        if not self.gradient:
            outputs = self.with_gradient(True).make_node(*inputs).outputs
        for order, position in enumerate(self.differentiable, start=1):
            total = pt.add(*(cotangents[k] * outputs[order * self.values + k] for k in used))
            total = total.sum(tuple(range(inputs[position].ndim, total.ndim)))
            shared = inputs[position].type.shape == (1,)
            gradients[position] = total.sum(keepdims=True) if shared else total
        return gradients

    def with_gradient(self, gradient: bool) -> "KernelOp":
        """This Op with its derivative outputs switched on or off."""
        other = copy.copy(self)
        other.gradient = gradient
        return other


@node_rewriter([KernelOp])
def _skip_unused_derivatives(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    derivatives = node.outputs[node.op.values :]
    if not derivatives or any(fgraph.clients[output] for output in derivatives):
        return None
    values = node.op.with_gradient(False).make_node(*node.inputs).outputs
    return dict(zip(node.outputs, values, strict=False))


# By then a value and its gradient share one node.
rewrite_after_merging("skip_unused_derivatives", _skip_unused_derivatives)


@cache
def _source_digest(folder: Path) -> str:
    """PyTensor's cache ignores a kernel's code, so the key covers every file of kernels near it."""
    sources = [path.read_bytes() for path in sorted(folder.glob("*.py"))]
    kernels = [source for source in sources if b"@kernel" in source or b"@inline" in source]
    shared = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(kernels + shared)).hexdigest()


def _in_numba(op: KernelOp, node: Apply) -> tuple[Callable[..., Any], str]:
    source = inspect.unwrap(op.kernel)
    properties = tuple(getattr(op, name) for name in op.__props__)
    identity = (source.__module__, source.__qualname__, properties)
    digest = _source_digest(Path(inspect.getfile(source)).parent)
    key = hashlib.sha256(f"{identity}{digest}".encode()).hexdigest()
    call, count = by_address(op.kernel, node.inputs, key), op.values

    def value_and_derivatives(*inputs: Any) -> Any:
        return call(True, inputs)

    def value(*inputs: Any) -> Any:
        return call(False, inputs)[0]

    def values(*inputs: Any) -> Any:
        return call(False, inputs)[:count]

    return (value_and_derivatives if op.gradient else value if count == 1 else values), key


implement_in_numba(KernelOp, _in_numba)
