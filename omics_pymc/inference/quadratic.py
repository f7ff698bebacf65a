"""A hierarchical model's log-likelihood as a function of its effects, and a quadratic near it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor.random.op import RandomVariable
from scipy import optimize

from omics_pymc.backend.graphs import to_numba
from omics_pymc.inference.layout import Layout

_RIDGE = 2.0  # a precision that tells apart what the likelihood cannot, as effects and intercept
_STEP = 1e-4


class CutLikelihood:
    """The log-likelihood, cut from the priors at the group effects and the other free variables.

    Attributes
    ----------
    cut : TensorVariable
        The vector that it is a function of, as a graph of the model's value variables.
    start : ndarray
        That vector where sampling starts, with effects of 0.
    """

    def __init__(self, model: pm.Model, layout: Layout, effects: Mapping[str, float]) -> None:
        terms, named = model.observed_RVs + model.potentials, [model[name] for name in effects]
        reached = set(ancestors(terms, blockers=named + model.free_RVs))
        free = [rv for rv in model.free_RVs if rv in reached and rv not in named]
        starts = [
            np.zeros([len(model.coords[d]) for d in model.named_vars_to_dims[n]]) for n in effects
        ]
        starts += [layout.start[layout.slots[rv.name].positions] for rv in free]
        self.start = np.concatenate([np.ravel(start) for start in starts])
        scaled = [
            v / size
            for v, size in zip(model.replace_rvs_by_values(named), effects.values(), strict=True)
        ]
        self.cut = pt.concatenate(
            [v.ravel() for v in scaled + [model.rvs_to_values[rv] for rv in free]]
        )

        vector, offset, views = pt.dvector("cut"), 0, {}
        for variable, start in zip(named + free, starts, strict=True):
            view = (
                vector[offset : offset + start.size].reshape(start.shape)
                if start.shape
                else vector[offset]
            )
            offset += start.size
            if variable.name in effects:
                view = view * effects[variable.name]
            elif transform := model.rvs_to_transforms[variable]:
                view = transform.backward(view, *variable.owner.inputs)
            views[variable] = variable.type.filter_variable(view)
        total = pt.zeros(())
        for old, new in zip(terms, graph_replace(terms, views, strict=False), strict=True):
            total += (
                new if old in model.potentials else pm.logp(new, model.rvs_to_values[old])
            ).sum()
        if any(v.owner and isinstance(v.owner.op, RandomVariable) for v in ancestors([total])):
            raise NotImplementedError("the likelihood reads a variable that was not cut")
        total = rewrite_pregrad(total)
        self._value = self._compiled(model, vector, total[None])
        self.with_gradient = self._compiled(
            model, vector, pt.concatenate([total[None], pt.grad(total, vector)])
        )

    def value(self, vector: np.ndarray) -> float:
        """The log-likelihood alone. `with_gradient` gives it and then its gradient."""
        return float(self._value(vector)[0])

    @config.change_flags(numba__fastmath=False)  # as for every density
    def _compiled(self, model: pm.Model, vector: Any, output: Any) -> Callable[..., np.ndarray]:
        function, data = to_numba(vector, output, model.check_bounds)
        function(self.start, *data)
        return lambda values: function(np.ascontiguousarray(values), *data)[0]


@dataclass(frozen=True)
class Quadratic:
    """A concave quadratic, by its height, slope and downward curvature at a centre."""

    centre: np.ndarray
    height: float
    slope: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, likelihood: CutLikelihood) -> "Quadratic":
        """Expand a likelihood near its mode, which the curvature at the start helps to find."""
        function, start = likelihood.with_gradient, likelihood.start
        first = cls._at(function, start)
        if not first.finite:
            return first
        bends, axes = np.linalg.eigh(first.curvature)
        basis = axes / np.sqrt(bends + _RIDGE)

        def depth(z: np.ndarray) -> tuple[float, np.ndarray]:
            both = function(start + (move := basis @ z))
            if not np.isfinite(both).all():
                return 1e30, np.zeros_like(z)
            return first.height - both[0] + _RIDGE * move @ move / 2, (
                _RIDGE * move - both[1:]
            ) @ basis

        options = {"gtol": 0.03, "maxiter": 200, "maxcor": 30}
        found = optimize.minimize(depth, 0 * start, jac=True, method="L-BFGS-B", options=options)
        return cls._at(function, start + basis @ found.x)

    @classmethod
    def _at(cls, function: Callable[[np.ndarray], np.ndarray], centre: np.ndarray) -> "Quadratic":
        both = function(centre)
        changes = np.array([both - function(centre + h) for h in _STEP * np.eye(len(centre))])
        curvature = (changes[:, 1:] + changes[:, 1:].T) / (2 * _STEP)
        if np.isfinite(curvature).all():
            bends, axes = np.linalg.eigh(curvature)
            curvature = axes * np.abs(bends) @ axes.T
        return cls(centre, both[0], both[1:], curvature)

    @property
    def finite(self) -> bool:
        """Whether the likelihood could be expanded."""
        return bool(np.isfinite(self.curvature).all())

    def __call__(self, vector: Any) -> Any:
        """Its value at an array or a tensor."""
        move = vector - self.centre
        return self.height + (move * (self.slope - move @ self.curvature / 2)).sum()
