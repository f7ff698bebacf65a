"""Call a compiled kernel by its address, so that its callers compile quickly.

numba copies a callee's code into each caller and optimises it again. A kernel in a PyTensor graph
has four or five callers above it, so a large one is compiled that many times for every model.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.extending import intrinsic
from pytensor.graph import Variable


def from_python(kernel: Any, inputs: Sequence[Variable]) -> Callable[..., Any]:
    """The code that `by_address` calls, as a Python function ``(gradient, *inputs)``."""
    return _compile_for(kernel, inputs).entry_point


def _compile_for(kernel: Any, inputs: Sequence[Variable]) -> Any:
    """Compile ``kernel(gradient, *inputs)`` once for all arrays, whatever their layout."""
    return _compiled(kernel, tuple((v.dtype, v.ndim) for v in inputs))


@cache
def _compiled(kernel: Any, inputs: tuple[tuple[str, int], ...]) -> Any:
    arrays = (
        numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "A", readonly=True)
        for dtype, ndim in inputs
    )
    signature = (numba.boolean, *arrays)
    kernel.compile(signature)
    return kernel.overloads[signature]


def by_address(kernel: Any, inputs: Sequence[Variable], name: str) -> Callable[..., Any]:
    """A function ``(gradient, inputs)`` for other numba code, which knows the kernel by `name`."""
    symbol = f"kernel_{name}_{'_'.join(f'{v.dtype}x{v.ndim}' for v in inputs)}"
    stand_ins = [variable.type() for variable in inputs]  # without their graph

    def load() -> Any:
        compiled = _compile_for(kernel, stand_ins)
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        llvmlite.binding.add_symbol(symbol, address)
        return compiled

    @intrinsic
    def call(typing_context: Any, gradient: Any, given: Any) -> Any:
        compiled = load()  # again, for a worker process that compiles a pickled caller
        description = copy.copy(compiled.fndesc)
        description.mangled_name = symbol

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.cast(builder, builder.extract_value(arguments[1], k), given[k], array)
                for k, array in enumerate(compiled.signature.args[1:])
            ]
            values = [arguments[0], *values]
            return context.call_internal(builder, description, compiled.signature, values)

        return compiled.signature.return_type(numba.boolean, given), generate

    load()  # a caller that comes from the cache is never typed, and needs the symbol all the same
    return call
