"""A model's log density, compiled: as factors that give each term, or whole with its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.graph import Variable, ancestors, graph_replace

from omics_pymc.backend.graphs import to_numba
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.target import Factor

type WithGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

_FEW_PARAMETERS = 100  # whose priors cost less than calling several functions does
_HYPERPARAMETER_RATIO = 3


def compile_factors(model: pm.Model, layout: Layout) -> list[Factor]:
    """Compile the priors, with their Jacobians, as a few factors, and each other term as one."""
    terms = [pt.as_tensor(t, allow_xtensor_conversion=True) for t in model.logp(sum=False)]
    count = len(model.free_RVs)
    groups = [*_grouped(model, layout, terms[:count]), *([term] for term in terms[count:])]
    flats = (pt.concatenate([term.ravel().astype("float64") for term in group]) for group in groups)
    return [Factor(Compiled(model, layout, flat), reads(model, layout, flat)) for flat in flats]


def _grouped(model: pm.Model, layout: Layout, priors: list[Variable]) -> list[list[Variable]]:
    """Group priors so that a move evaluates few that it does not change.

    Vectors along one dimension go together, and each matrix goes alone. A hyperparameter joins
    the largest variable whose prior it enters.
    """
    if len(layout.start) < _FEW_PARAMETERS:
        return [priors]
    slots = list(layout.slots.values())
    sizes = np.array([slot.positions.size for slot in slots])
    read = [reads(model, layout, prior) for prior in priors]
    keys = [name if len(slot.shape) > 1 else slot.dims for name, slot in layout.slots.items()]
    for k in reversed(range(len(slots))):
        children = sizes * [marks[slots[k].span].any() for marks in read]
        if children.max() > _HYPERPARAMETER_RATIO * sizes[k]:
            keys[k] = keys[children.argmax()]
    groups: dict[object, list[Variable]] = {}
    for key, prior in zip(keys, priors, strict=True):
        groups.setdefault(key, []).append(prior)
    return list(groups.values())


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
        self.function, self._data = to_numba(x, output, model.check_bounds)
        self(layout.start)  # numba compiles on the first call

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.function(x, *self._data)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, self._source  # another process gets the code from the cache

    def __deepcopy__(self, memo: object) -> "Compiled":
        return self
