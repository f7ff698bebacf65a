"""A fitted model's graph, evaluated at posterior draws of variables on the model's own scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from omics_pymc.backend.columns import columns
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.draws import OverDraws, thin
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.collapsed import Collapsed
from paramedic_pymc.graph.literal import Literal
from paramedic_pymc.qpcr.base import QpcrModel


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that results are computed from. Arrays over taxa are in the arrangement's order."""

    study: Study
    arrangement: Arrangement
    qpcr_model: QpcrModel
    graph: Collapsed | Literal
    posterior: xr.Dataset
    seed: int

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains."""
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    @property
    def order(self) -> np.ndarray:
        """The position of each of the study's taxa."""
        return self.arrangement.taxa.get_indexer(self.study.taxa)

    def thinned(self, draws: int) -> Self:
        """This, at about so many of its draws."""
        return (
            self if draws >= self.n_draws else replace(self, posterior=thin(self.posterior, draws))
        )

    def values(self, name: str) -> np.ndarray:
        """A variable's draws, chains end to end, in the order of the graph's own labels."""
        model: pm.Model = self.graph.model
        dims = model.named_vars_to_dims.get(name, ())
        draws = self.posterior[name].transpose("chain", "draw", *dims, ...)
        for dim in {"taxon", "sequenced"} & set(dims):
            draws = draws.sel({dim: list(model.coords[dim])})
        return draws.to_numpy().reshape(-1, *draws.shape[2:])

    def function(
        self, tensors: Sequence[TensorVariable], inputs: Sequence[TensorVariable] = ()
    ) -> Callable[..., list[np.ndarray]]:
        """A function of ``inputs`` and a slice of ``draws``. Each result has draws on axis 0."""
        model = self.graph.model
        known = [v for v in model.free_RVs + model.deterministics if v.name in self.posterior]
        needed = set(ancestors(tensors, blockers=known))
        if lacking := [v.name for v in model.free_RVs if v in needed and v not in known]:
            raise InputError(
                f"The posterior lacks {listing(lacking)}, which the model needs. Define its "
                "subclass as it was when the model was fitted."
            )
        variables = [v for v in known if v in needed] or known[:1]
        over_draws = OverDraws(variables, tensors, inputs)
        values = [self.values(variable.name) for variable in variables]

        def evaluate(*arguments: Any, draws: slice = slice(None)) -> list[np.ndarray]:
            return over_draws([part[draws] for part in values], *arguments)

        return evaluate

    def by_sample(self, matrices: Sequence[TensorVariable]) -> Callable[..., list[np.ndarray]]:
        """``function`` for the columns of some samples, whose positions are its argument."""
        samples = pt.lvector("samples")
        return self.function([columns(matrix, samples) for matrix in matrices], [samples])
