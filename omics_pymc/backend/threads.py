"""Compile a graph to a function that several threads can call at once."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors

#: PyTensor's graphs and caches are not safe to build in several threads at once.
compiling = threading.Lock()


def compile_for_threads(inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
    """Compile a graph of vectors. A PyTensor function holds state, and the interpreter lock."""
    import pymc as pm

    shared = [v for v in ancestors(outputs) if isinstance(v, SharedVariable)]
    data = [variable.get_value() for variable in shared]
    givens = {variable: variable.type() for variable in shared}
    function = pm.compile(
        [*inputs, *givens.values()], outputs, mode="NUMBA", givens=givens, on_unused_input="ignore"
    )
    inner = function.vm.jit_fn
    released = numba.njit(nogil=True)(lambda *arrays: inner(*arrays))
    return lambda *arrays: released(*map(np.ascontiguousarray, arrays), *data)
