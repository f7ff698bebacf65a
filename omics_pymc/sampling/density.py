"""A model's log density, compiled into factors that give their terms element by element."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable, get_mode
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors, graph_replace
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

from omics_pymc.metropolis.target import Factor
from omics_pymc.sampling.layout import Layout

_BEFORE_FUSION = 48.5  # in PyTensor's order of rewrites; fusion writes numbers into the code
_UNIVERSAL = (0, 1, -1, 0.5, -0.5, np.inf, -np.inf, -np.log(2 * np.pi) / 2)


def compile_factors(model: pm.Model, layout: Layout) -> list[Factor]:
    """Compile one factor for all priors, with their Jacobians, and one for each other term."""
    terms = [pt.as_tensor(t, allow_xtensor_conversion=True) for t in model.logp(sum=False)]
    priors = len(model.free_RVs)
    groups = [terms[:priors], *([term] for term in terms[priors:])]
    flats = (pt.concatenate([term.ravel().astype("float64") for term in group]) for group in groups)
    return [Factor(*_on_vector(model, layout, flat)) for flat in flats]


def compile_gradient(model: pm.Model, layout: Layout) -> Callable[[np.ndarray], np.ndarray]:
    """Compile the gradient of the whole log density."""
    return _on_vector(model, layout, model.dlogp(model.free_RVs))[0]


def _on_vector(
    model: pm.Model, layout: Layout, output: Variable
) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Compile a graph of value variables as a function of the flat vector; say what it reads."""
    x, used = pt.dvector("x"), set(ancestors([output]))
    reads, views = np.zeros(len(layout.start), bool), {}
    for rv in model.free_RVs:
        if (value := model.rvs_to_values[rv]) in used:
            slot = layout.slots[rv.name]
            reads[slot.span] = True
            view = x[slot.span].reshape(slot.shape) if slot.shape else x[slot.offset]
            views[value] = value.type.filter_variable(view.astype(value.dtype))
    function = _compile(x, graph_replace(output, views), model.check_bounds)
    function(layout.start)  # numba compiles on the first call
    return function, reads


def _compile(x: Variable, output: Variable, check_bounds: bool) -> Callable[..., np.ndarray]:
    """Compile with the data as arguments, so that other data sets hit PyTensor's numba cache.

    The result calls numba directly, without the checks of a PyTensor function.
    """
    shared = [v for v in ancestors([output]) if isinstance(v, SharedVariable)]
    data = [variable.get_value() for variable in shared]
    graph = FunctionGraph([x, *shared], [output], clone=True)
    add_supervisor_to_fgraph(graph, [In(v) for v in graph.inputs], accept_inplace=True)
    mode = get_mode("NUMBA").including(
        "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
    )
    lift_numbers = graph_rewriter(lambda graph: data.extend(_lift_numbers(graph)))
    lift_numbers.name = "lift_numbers"
    mode.register((lift_numbers, _BEFORE_FUSION)).optimizer.rewrite(graph)
    data += _lift_arrays(graph)
    compiled = mode.linker.jit_compile(mode.linker.fgraph_convert(graph))
    return partial(_call, compiled, tuple(data))


def _call(compiled: Callable[..., Any], data: tuple[Any, ...], x: np.ndarray) -> np.ndarray:
    return compiled(x, *data)[0]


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
