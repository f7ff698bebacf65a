"""A model's log density, compiled: as factors that give each term, or whole with its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.compile import Mode, SharedVariable, get_mode
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors, graph_replace
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

from omics_pymc.inference.layout import Layout
from omics_pymc.inference.target import Factor

type WithGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

_CHECK_BOUNDS = {
    True: "local_check_parameter_to_ninf_switch",
    False: "local_remove_check_parameter",
}
_BEFORE_FUSION = 48.5  # in PyTensor's order of rewrites; fusion writes numbers into the code
_UNIVERSAL = (0, 1, -1, 0.5, -0.5, np.inf, -np.inf, -np.log(2 * np.pi) / 2)


def compile_factors(model: pm.Model, layout: Layout) -> list[Factor]:
    """Compile one factor for all priors, with their Jacobians, and one for each other term."""
    terms = [pt.as_tensor(t, allow_xtensor_conversion=True) for t in model.logp(sum=False)]
    priors = len(model.free_RVs)
    groups = [terms[:priors], *([term] for term in terms[priors:])]
    flats = (pt.concatenate([term.ravel().astype("float64") for term in group]) for group in groups)
    return [Factor(Compiled(model, layout, flat), reads(model, layout, flat)) for flat in flats]


def compile_gradient(model: pm.Model, layout: Layout) -> WithGradient:
    """Compile the whole log density and its gradient, which share most of their work."""
    logp = rewrite_pregrad(model.logp())
    slopes = pt.grad(logp, [model.rvs_to_values[rv] for rv in model.free_RVs])
    parts = (pt.as_tensor(part, allow_xtensor_conversion=True) for part in (logp, *slopes))
    joined = Compiled(model, layout, pt.concatenate([p.ravel().astype("float64") for p in parts]))

    def logp_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        both = joined(x)
        return both[0], both[1:]

    return logp_and_gradient


def reads(model: pm.Model, layout: Layout, output: Variable) -> np.ndarray:
    """Mark the positions of the variables that a graph of value variables depends on."""
    used, marks = set(ancestors([output])), np.zeros(len(layout.start), bool)
    for rv in model.free_RVs:
        marks[layout.slots[rv.name].span] = model.rvs_to_values[rv] in used
    return marks


class Compiled:
    """A graph of a model's value variables, as a function of the flat vector.

    It calls numba directly, without the checks of a PyTensor function. Data are passed as
    arguments, so that other data sets hit PyTensor's cache.
    """

    # Fast math gains nothing here, and rounds differently once the code comes from the cache.
    @config.change_flags(numba__fastmath=False)
    def __init__(self, model: pm.Model, layout: Layout, output: Variable) -> None:
        self._source = model, layout, output
        x, views = pt.dvector("x"), {}
        for rv in model.free_RVs:
            value, slot = model.rvs_to_values[rv], layout.slots[rv.name]
            view = x[slot.span].reshape(slot.shape) if slot.shape else x[slot.offset]
            views[value] = value.type.filter_variable(view.astype(value.dtype))
        output = graph_replace(output, views, strict=False)
        mode = get_mode("NUMBA").including(_CHECK_BOUNDS[model.check_bounds])
        try:
            self.function, self._data = _compile(x, output, mode)
        except ValueError:  # PyTensor 3.4 cannot link a sum over one entry that it made a scalar
            self.function, self._data = _compile(x, output, mode.excluding("scalarize"))
        self(layout.start)  # numba compiles on the first call

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.function(x, *self._data)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, self._source  # another process gets the code from the cache

    def __deepcopy__(self, memo: object) -> "Compiled":
        return self


def _compile(x: Variable, output: Variable, mode: Mode) -> tuple[Any, tuple[Any, ...]]:
    """Return a numba function, and the data that it takes after ``x``."""
    shared = [v for v in ancestors([output]) if isinstance(v, SharedVariable)]
    data = [variable.get_value() for variable in shared]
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
