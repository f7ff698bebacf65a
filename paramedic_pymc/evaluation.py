"""Evaluating tensors of a graph at posterior draws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from omics_pymc.inference.draws import OverDraws


def values_of(model: pm.Model, posterior: xr.Dataset, variable: TensorVariable) -> np.ndarray:
    """A variable's draws, chains end to end, in the order of the model's own labels."""
    dims = model.named_vars_to_dims.get(variable.name, ())
    draws = posterior[variable.name].transpose("chain", "draw", *dims, ...)
    if "taxon" in dims:
        draws = draws.sel(taxon=list(model.coords["taxon"]))
    return draws.to_numpy().reshape(-1, *draws.shape[2:])


class Evaluator:
    """Evaluates tensors of a model at all the draws of a posterior."""

    def __init__(self, model: pm.Model, posterior: xr.Dataset) -> None:
        self.n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        self._variables = model.free_RVs
        self._values = [values_of(model, posterior, variable) for variable in model.free_RVs]

    def function(
        self, tensors: Sequence[TensorVariable], inputs: Sequence[TensorVariable] = ()
    ) -> Callable[..., list[np.ndarray]]:
        """A function of ``inputs`` and a slice of ``draws``. Each result has draws on axis 0."""
        over_draws = OverDraws(self._variables, tensors, inputs)

        def evaluate(*arguments: Any, draws: slice = slice(None)) -> list[np.ndarray]:
            return over_draws([values[draws] for values in self._values], *arguments)

        return evaluate


def columns(matrix: TensorVariable, chosen: TensorVariable) -> TensorVariable:
    """``matrix[:, chosen]``, selecting before sums and products so that the rest is not computed.

    A matrix with one column stays as it is, to be broadcast.
    """
    node = matrix.owner
    if matrix.type.broadcastable[1]:
        return matrix
    if node is not None and isinstance(node.op, Elemwise):
        return node.op(*(columns(part, chosen) for part in node.inputs))
    if node is not None and isinstance(getattr(node.op, "core_op", node.op), Dot):
        return node.inputs[0] @ node.inputs[1][:, chosen]
    return matrix[:, chosen]
