"""Compile a PyTensor graph to a bare numba function, with its data as arguments.

``pytensor.function`` would write the data into the code, so each data set would compile afresh.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.compile import Mode, SharedVariable, get_mode
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

_CHECK_BOUNDS = {
    True: "local_check_parameter_to_ninf_switch",
    False: "local_remove_check_parameter",
}
_BEFORE_FUSION = 48.5  # in PyTensor's order of rewrites; fusion writes numbers into the code
_UNIVERSAL = (0, 1, -1, 0.5, -0.5, np.inf, -np.inf, -np.log(2 * np.pi) / 2)


@config.change_flags(traceback__limit=0)  # recording where each node was made takes a tenth
def to_numba(x: Variable, output: Variable, check_bounds: bool) -> tuple[Any, tuple[Any, ...]]:
    """Return ``function`` and ``data``, such that ``function(x, *data)[0]`` is the output."""
    mode = get_mode("NUMBA").including(_CHECK_BOUNDS[check_bounds])
    try:
        return _compile(x, output, mode)
    except ValueError:  # PyTensor 3.4 cannot link a sum over one entry that it made a scalar
        return _compile(x, output, mode.excluding("scalarize"))


def _compile(x: Variable, output: Variable, mode: Mode) -> tuple[Any, tuple[Any, ...]]:
    shared = [v for v in ancestors([output]) if isinstance(v, SharedVariable)]
    data = [variable.get_value(borrow=True) for variable in shared]
    graph = FunctionGraph([x, *shared], [output], clone=True)
    add_supervisor_to_fgraph(graph, [In(v) for v in graph.inputs], accept_inplace=True)
    lift_numbers = graph_rewriter(lambda graph: data.extend(_lift_numbers(graph)))
    lift_numbers.name = "lift_numbers"
    mode.register((lift_numbers, _BEFORE_FUSION)).optimizer.rewrite(graph)
    data += _lift_arrays(graph)
    function, key = mode.linker.fgraph_convert(graph)
    options = {"final_function": True, "cache": key is not None, "nogil": True}
    return numba_njit(function.py_func, **options), tuple(data)


def _lift_numbers(graph: FunctionGraph) -> list[Any]:
    """Turn the single numbers of elementwise operations into arguments, and return their values."""
    numbers, arguments = [], {}
    for node in graph.toposort():
        for position, constant in enumerate(node.inputs if isinstance(node.op, Elemwise) else ()):
            if _is_data(constant) and constant.data.size == 1:
                if constant not in arguments:
                    graph.add_input(number := ScalarType(constant.dtype)())
                    arguments[constant] = pt.shape_padleft(pt.as_tensor(number), constant.ndim)
                    numbers.append(constant.data.flat[0])
                graph.change_node_input(node, position, arguments[constant])
    return numbers


def _lift_arrays(graph: FunctionGraph) -> list[Any]:
    """Turn the remaining data, indices and lengths into arguments, and return their values."""
    constants = dict.fromkeys(v for node in graph.toposort() for v in node.inputs if _is_data(v))
    for constant in constants:
        graph.add_input(argument := constant.type())
        graph.replace(constant, argument)
    return [c.data if c.ndim == 0 else np.array(c.data, order="C") for c in constants]


def _is_data(variable: Variable) -> bool:
    """Whether a constant may differ between data sets, unlike those that formulas are made of."""
    if not (isinstance(variable, Constant) and isinstance(variable.type, TensorType | ScalarType)):
        return False
    values = np.asarray(variable.data)
    return values.size > 1 or not np.isin(values, _UNIVERSAL).all()
