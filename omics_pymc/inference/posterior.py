"""From flat unconstrained draws to named variables, and from those to ArviZ's groups."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from omics_pymc.inference.draws import OverDraws
from omics_pymc.inference.layout import Layout


class BackTransform:
    """Computes the Deterministics, and the free variables but ``coordinates``, from flat draws."""

    def __init__(self, model: pm.Model, layout: Layout, coordinates: Collection[str] = ()) -> None:
        variables = [v for v in model.free_RVs + model.deterministics if v.name not in coordinates]
        self._names = [variable.name for variable in variables]
        self._layout = layout
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._evaluate = OverDraws(values, model.replace_rvs_by_values(variables))

    def __call__(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Turn an array (chain, draw, position) into arrays (chain, draw, ...), by name."""
        parts = list(self._layout.split(draws.reshape(-1, draws.shape[-1])).values())
        with np.errstate(all="ignore"):
            found = dict(zip(self._names, self._evaluate(parts), strict=True))
        return {name: v.reshape(*draws.shape[:2], *v.shape[1:]) for name, v in found.items()}


def to_datatree(
    model: pm.Model, posterior: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]
) -> xr.DataTree:
    """Label draws and sampler statistics, and put the model's data beside them."""
    groups = {
        "posterior": _label(model, posterior, ("chain", "draw")),
        "sample_stats": _label(model, stats, ("chain", "draw")),
        "observed_data": _label(model, find_observations(model), ()),
        "constant_data": _label(model, find_constants(model), ()),
    }
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data})


def _label(model: pm.Model, arrays: Mapping[str, Any], leading: tuple[str, ...]) -> xr.Dataset:
    variables, coords = {}, {}
    for name, values in arrays.items():
        named = model.named_vars_to_dims.get(name) or [None] * (np.ndim(values) - len(leading))
        dims = (*leading, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)))
        variables[name] = (dims, values)
        for dim, length in zip(dims, np.shape(values), strict=True):
            labels = model.coords.get(dim)
            coords[dim] = np.arange(length) if labels is None else pd.Index(labels).to_numpy()
    return xr.Dataset(variables, coords)


def summary_safe(posterior: xr.Dataset) -> xr.Dataset:
    """Arrange variables so that ``az.summary`` puts each value under its own label.

    ArviZ labels a variable in the order of its own dimensions, but reads its values in the order
    in which dimensions first appear in the whole data set. The two must agree. Moving matrices
    ahead of vectors is nearly always enough; what still disagrees is transposed.
    """
    names = list(posterior.data_vars)
    for order in (names, sorted(names, key=lambda name: -posterior[name].ndim)):
        dims = list(dict.fromkeys(dim for name in order for dim in posterior[name].dims))
        own_orders = (list(posterior[name].dims) for name in order)
        if all(own == sorted(own, key=dims.index) for own in own_orders):
            break
    return posterior[order].assign_coords(posterior.coords).transpose(*dims, ...)
