"""Linear predictors, and the coordinates in which their coefficients are easiest to sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from omics_pymc.formulas.design import Design, GroupTerm
from scdeco_pymc.graph.patterns import distinct_rows
from scdeco_pymc.marginals.links import Link


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor of one parameter, with what its prior needs to know.

    Attributes
    ----------
    name : str
        Of its coefficients in the posterior: ``"beta1"``, ``"eta2"``, ``"tau"``.
    design : Design
    link : Link
    centre, sd, group_sd : float
        The prior's centre for the predictor, its standard deviation for coefficients, and its
        scale for the spread of group effects.
    level : float
        A rough estimate of the predictor less its offset, from which sampling starts.
    information : float
        Roughly, the Fisher information about the predictor in one cell.
    standardise : bool
        Whether the prior applies to standardised covariates.
    offset : ndarray or None
    repeats : bool
        Whether to compute it once for each distinct row of covariates.
    new_design : Design or None
        The rows to compute it for, when they are not those that were fitted.
    """

    name: str
    design: Design
    link: Link
    centre: float
    sd: float
    group_sd: float
    level: float
    information: float
    standardise: bool
    offset: np.ndarray | None = None
    repeats: bool = False
    new_design: Design | None = None

    @property
    def dim(self) -> str:
        """The dimension of the coefficients."""
        return f"{self.name}_term"

    @property
    def scaling(self) -> np.ndarray:
        """The matrix that takes coefficients of standardised covariates to their own scale."""
        if not self.standardise:
            return np.eye(len(self.design.terms))
        matrix = np.diag(1 / self.design.scale)
        if self.design.has_intercept:
            matrix[0] -= self.design.centre / self.design.scale
        return matrix

    def constant(self, value: float) -> np.ndarray:
        """The coefficients that come nearest to giving every cell `value`.

        Parameters
        ----------
        value : float

        Returns
        -------
        ndarray
        """
        matrix = self.design.matrix
        if self.design.has_intercept:
            return value * np.eye(matrix.shape[1])[0]
        return np.linalg.lstsq(matrix, np.full(len(matrix), value))[0]

    def start(self) -> dict[str, np.ndarray]:
        """Initial coefficients, under both names that they may be sampled by.

        Returns
        -------
        dict
        """
        own = self.constant(self.level)
        return {self.name: own, f"{self.name}_scaled": np.linalg.solve(self.scaling, own)}

    def effect_name(self, term: GroupTerm) -> str:
        """The name of a group term's effects in the posterior, such as ``"tau_1|donor"``.

        Parameters
        ----------
        term : GroupTerm

        Returns
        -------
        str
        """
        return f"{self.name}_{term.key}"

    def at(self, design: Design) -> Self:
        """The same predictor for other rows.

        Parameters
        ----------
        design : Design

        Returns
        -------
        Predictor
        """
        return replace(self, new_design=design, offset=None, repeats=False)

    def inputs(self) -> np.ndarray:
        """Everything about a cell that the predictor reads, as columns.

        Returns
        -------
        ndarray
        """
        grouped = [part for term in self.design.groups for part in (term.index, term.values)]
        offset = [] if self.offset is None else [self.offset]
        return np.column_stack([self.design.matrix, *grouped, *offset])

    def combine(
        self, coefficients: TensorVariable, effects: Sequence[TensorVariable]
    ) -> TensorVariable:
        """The predictor of each cell, or a scalar if it is the same for all.

        Parameters
        ----------
        coefficients : TensorVariable
        effects : sequence of TensorVariable
            One for each group term.

        Returns
        -------
        TensorVariable
        """
        design = self.new_design or self.design
        groups = design.groups
        if design.terms in ((), ("Intercept",)):
            total = coefficients.sum()
            if not groups and self.offset is None:
                return total
        rows, patterns = distinct_rows(self.inputs()) if self.repeats else (slice(None), None)
        if design.terms not in ((), ("Intercept",)):
            total = coefficients @ np.ascontiguousarray(design.matrix[rows].T)
        for term, effect in zip(groups, effects, strict=False):
            total += effect[term.index[rows]] * term.values[rows]
        if self.offset is not None:
            total += self.offset[rows]
        return total if patterns is None else total[patterns]


def normal_coefficients(predictor: Predictor) -> TensorVariable:
    """Coefficients on the covariates' own scale, with independent normal priors once scaled."""
    name, scaling = predictor.name, predictor.scaling
    centre = np.linalg.solve(scaling, predictor.constant(predictor.centre))
    if not predictor.standardise:
        return pm.Normal(name, centre, predictor.sd, dims=predictor.dim)
    scaled = pm.Normal(f"{name}_scaled", centre, predictor.sd, dims=predictor.dim)
    return pm.Deterministic(name, pt.dot(scaling, scaled), dims=predictor.dim)


def normal_effects(predictor: Predictor, term: GroupTerm) -> TensorVariable:
    """Group effects ``N(0, sd**2)``, with a half-normal prior on `sd`.

    A group with many cells samples best centred, and one with few best non-centred. So each effect
    is sampled in units of about its posterior width given `sd`, which does not change the model.
    """
    name, dim = predictor.effect_name(term), term.dim
    pm.modelcontext(None).add_coord(dim, term.levels)
    indicator = np.isin(term.values, (0, 1)).all()
    unit = 1.0 if indicator or not predictor.standardise else np.sqrt(np.mean(term.values**2))
    sd = pm.HalfNormal(f"{name}_sd", predictor.group_sd / unit)
    information = predictor.information * np.bincount(term.index, term.values**2)
    shrinkage = pt.sqrt(1 + sd**2 * information)
    standard = pm.Normal(f"{name}_standard", 0, shrinkage, dims=dim)
    return pm.Deterministic(name, standard * sd / shrinkage, dims=dim)
