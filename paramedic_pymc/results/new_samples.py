"""A posterior for samples that a fit has not seen.

The fit's draws stay as they are. A chain over the new samples' own variables takes a few sweeps at
each of them in turn.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from omics_pymc.inference.metropolis.step import AdaptiveMetropolis
from paramedic_pymc.moves import declarations
from paramedic_pymc.results.fitted import Fitted

_LOCAL_DIMS = {"sample_id", "further_run", "measured_cell"}
_TUNING_STEPS, _SWEEPS = 200, 5


def with_new_samples(new: Fitted) -> Fitted:
    """Replace the posterior's per-sample variables by those of the graph's new samples."""
    model, fitted, seed = new.graph.model, new.posterior, new.seed
    dims = model.named_vars_to_dims
    local = [
        variable
        for variable in model.free_RVs
        if variable.name not in fitted or _LOCAL_DIMS & set(dims.get(variable.name, ()))
    ]
    held = {
        model.rvs_to_values[variable].name: _transformed(
            model, variable, new.values(variable.name).astype(float), "forward"
        )
        for variable in model.free_RVs
        if variable not in local
    }
    start = declarations(model).starts
    point = {
        model.rvs_to_values[variable].name: start.get(
            variable.name, np.zeros([len(model.coords[dim]) for dim in dims[variable.name]])
        )
        for variable in local
    }
    shape = fitted.sizes["chain"], fitted.sizes["draw"]
    n_draws, rng = shape[0] * shape[1], np.random.default_rng([seed, 6])
    point |= {name: values[0] for name, values in held.items()}
    step = AdaptiveMetropolis(
        [model.rvs_to_values[variable] for variable in local],
        moves=declarations(model).scheme(model, local),
        model=model,
        initial_point=point,
        sweeps=_SWEEPS,
        rng=rng,
    )
    step.setup_chain(rng, _TUNING_STEPS, n_draws)
    points = []
    for draw in range(-_TUNING_STEPS, n_draws):
        if draw == 0:
            step.stop_tuning()
        point, _ = step.step(
            point | {name: values[draw % n_draws] for name, values in held.items()}
        )
        points.append(point)

    posterior = fitted.drop_dims(_LOCAL_DIMS, errors="ignore")
    for variable in local:
        name = model.rvs_to_values[variable].name
        values = np.stack([point[name] for point in points[_TUNING_STEPS:]])
        values = _transformed(model, variable, values, "backward")
        labelled = xr.DataArray(
            values.reshape(*shape, *values.shape[1:]),
            dims=("chain", "draw", *dims[variable.name]),
            coords={dim: list(model.coords[dim]) for dim in dims[variable.name]},
        )
        posterior[variable.name] = labelled
    return replace(new, posterior=posterior)


def _transformed(
    model: pm.Model, variable: pt.TensorVariable, values: np.ndarray, direction: str
) -> np.ndarray:
    """Take draws to the unconstrained space ("forward"), or from it."""
    if (transform := model.rvs_to_transforms[variable]) is None:
        return values
    moved = getattr(transform, direction)(pt.as_tensor(values), *variable.owner.inputs)
    return moved.eval(mode="FAST_COMPILE")
