"""A hierarchical model's log-likelihood as a function of its effects, and a quadratic near it."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor import config, shared
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor.random.op import RandomVariable
from scipy import optimize

from omics_pymc.backend.graphs import to_numba
from omics_pymc.inference.layout import Layout

# Precisions that tell apart what the likelihood cannot, as group effects and an intercept. Effects
# are scaled to about 1, but another variable may lie dozens of units from its start.
_EFFECT_RIDGE, _OTHER_RIDGE = 2.0, 0.001
_STEP = 1e-4


class CutLikelihood:
    """The log-likelihood, cut from the priors at the group effects and the other free variables.

    Attributes
    ----------
    cut : TensorVariable
        The vector that it is a function of, as a graph of the model's value variables.
    start : ndarray
        That vector where sampling starts, with effects of 0.
    ridge : ndarray
        How firmly each entry is held to the start, in the search for a mode.
    """

    def __init__(self, model: pm.Model, layout: Layout, effects: Mapping[str, float]) -> None:
        terms, named = model.observed_RVs + model.potentials, [model[name] for name in effects]
        reached = set(ancestors(terms, blockers=named + model.free_RVs))
        free = [rv for rv in model.free_RVs if rv in reached and rv not in named]
        starts = [
            np.zeros([len(model.coords[d]) for d in model.named_vars_to_dims[n]]) for n in effects
        ]
        n_effects = sum(start.size for start in starts)
        starts += [layout.start[layout.slots[rv.name].positions] for rv in free]
        self.start = np.concatenate([np.ravel(start) for start in starts])
        self.ridge = np.where(np.arange(len(self.start)) < n_effects, _EFFECT_RIDGE, _OTHER_RIDGE)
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


class Quadratic:
    """A concave quadratic near a likelihood, by its slope and downward curvature at a centre.

    It starts near the likelihood's mode, which the curvature at the start helps to find.
    """

    def __init__(self, likelihood: CutLikelihood, cores: int) -> None:
        self._cores = cores
        self._function, start, ridge = likelihood.with_gradient, likelihood.start, likelihood.ridge
        self._centre, self._slope = np.empty((2, len(start)))
        self._curvature = np.empty((len(start), len(start)))
        self.expand_among(start[None])
        if not self.finite:
            return
        bends, axes = np.linalg.eigh(self._curvature + np.diag(ridge))
        basis, height = axes / np.sqrt(bends), likelihood.value(start)

        def depth(z: np.ndarray) -> tuple[float, np.ndarray]:
            both = self._function(start + (move := basis @ z))
            if not np.isfinite(both).all():
                return 1e30, np.zeros_like(z)
            pull = ridge * move
            return height - both[0] + pull @ move / 2, (pull - both[1:]) @ basis

        options = {"gtol": 0.03, "maxiter": 200, "maxcor": 30}
        found = optimize.minimize(depth, 0 * start, jac=True, method="L-BFGS-B", options=options)
        self.expand_among((start + basis @ found.x)[None])

    def expand_among(self, points: np.ndarray) -> None:
        """Take the likelihood's curvature at the points' mean, and its average slope over them."""
        self._centre[:] = centre = points.mean(axis=0)
        nearby = centre + _STEP * np.eye(len(centre))
        with ThreadPoolExecutor(self._cores) as pool:
            slopes = np.array([*pool.map(self._function, [centre, *nearby, *points])])[:, 1:]
        self._slope[:] = slopes[-len(points) :].mean(axis=0)
        changes = slopes[0] - slopes[1 : -len(points)]
        self._curvature[:] = (changes + changes.T) / (2 * _STEP)
        if self.finite:
            bends, axes = np.linalg.eigh(self._curvature)
            self._curvature[:] = axes * np.abs(bends) @ axes.T

    @property
    def finite(self) -> bool:
        """Whether the likelihood could be expanded."""
        return bool(np.isfinite(self._curvature).all() and np.isfinite(self._slope).all())

    def __call__(self, vector: Any) -> Any:
        """Its value at an array, or at a tensor. Compiled code follows later expansions."""
        parts: list[Any] = [self._centre, self._slope, self._curvature]
        if isinstance(vector, pt.TensorVariable):
            parts = [shared(part, borrow=True) for part in parts]
        centre, slope, curvature = parts
        move = vector - centre
        return (move * (slope - move @ curvature / 2)).sum()
