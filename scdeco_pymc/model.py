"""`CopulaModel`: how the correlation of two features depends on covariates."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from omics_pymc.builder import ModelBuilder
from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design, GroupTerm
from omics_pymc.formulas.parsing import formula_columns
from omics_pymc.inference.metropolis.moves import Block
from omics_pymc.inference.run import Run
from omics_pymc.inference.transforms import ReciprocalSoftplus
from omics_pymc.io.tables import Table
from scdeco_pymc.arguments import Pair, column_name, pair, two_features
from scdeco_pymc.data.dataset import (
    Data,
    Dataset,
    common_cells,
    mean_offset,
    measured,
)
from scdeco_pymc.data.depth import AUTO, DepthFinder, empty_cells, is_count
from scdeco_pymc.fit import CopulaFit
from scdeco_pymc.graph.distribution import GaussianCopula
from scdeco_pymc.graph.margin import Margin
from scdeco_pymc.graph.patterns import distinct_rows, per_pattern
from scdeco_pymc.graph.predictors import Predictor, normal_coefficients, normal_effects
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import as_marginals
from scdeco_pymc.marginals.links import CORRELATION
from scdeco_pymc.means import mean_formula
from scdeco_pymc.priors import Priors

_MOST_FOR_METROPOLIS = 50  # parameters; beyond them a joint proposal is seldom accepted
_CELLS_FOR_GUIDE = 10  # for each parameter; with fewer the likelihood is far from normal


class CopulaModel(ModelBuilder[CopulaFit]):
    """Two features of single cells, joined by a Gaussian copula whose rho follows covariates.

    This is scDECO's model (Ma, Davis & Ho 2023), with ``rho = tanh(x' tau / 2)``. A subclass may
    override `coefficients`, `group_effects`, `alpha`, `linear_predictor` or `likelihood`.

    Parameters
    ----------
    data : table, list of tables, AnnData or MuData
        Cells in rows. Several tables or modalities are matched by cell id.
    features : pair of str
        In a MuData, ``"modality:name"`` chooses among features of the same name.
    marginals : str, Marginal or a pair, optional
        PLN, PG, NB, GA, Beta or OIBeta, or one with dropout: ZIPLN, ZIPG, ZINB, ZIGA, ZIBeta or
        ZOIBeta. None is PLN, under which rho is the correlation of expression behind two counts.
    cells : table, optional
        Covariates, when they are not in `data`.
    layer : str or pair, optional
        Of an AnnData or MuData; None is ``X``.
    correlation : str
        A formula, such as ``"~ Group + (Group | donor)"`` or ``"~ bs(pseudotime, df=5)"``.
    mean : str or pair, optional
        None follows `correlation`, with a spline for each number along which the feature's mean
        bends, or a shift in means would pass for correlation. The published priors get no spline.
    dropout : str or pair
    depth : str, None or a pair
        A column of sequencing depths. For counts with no `offset`, ``"auto"`` takes a usual column
        such as ``total_counts``, else the cells' sums over enough features, else none.
    offset : str or pair, optional
        A column that is added to the mean's predictor as it is.
    priors : Priors

    Attributes
    ----------
    values, cells : DataFrame
        The two features, and the covariates that the model reads.
    notes : list of str
        What was left out.
    margins : pair of Margin
    correlation : Predictor

    Raises
    ------
    InputError
        For input that the model cannot use.

    Examples
    --------
    >>> from scdeco_pymc import simulate
    >>> model = CopulaModel(simulate(), ("y1", "y2"), ("ZINB", "ZIGA"), correlation="~ x")
    >>> [predictor.name for predictor in model.predictors]
    ['eta1', 'eta2', 'beta1', 'beta2', 'tau']
    """

    samplers = ("nuts", "metropolis", "guided", "laplace")

    def __init__(
        self,
        data: Data,
        features: Sequence[str],
        marginals: Pair[str | Marginal | None] = None,
        cells: Table | None = None,
        layer: Pair[str | None] = None,
        correlation: str = "~ 1",
        mean: Pair[str | None] = None,
        dropout: Pair[str] = "~ 1",
        depth: Pair[str | None] = AUTO,
        offset: Pair[str | None] = None,
        priors: Priors = Priors(),  # noqa: B008 (frozen)
    ) -> None:
        self.features, self.marginals = two_features(features), as_marginals(marginals)
        if not isinstance(priors, Priors):
            raise InputError(f"priors must be a scdeco_pymc.Priors, not {type(priors).__name__}.")
        self.priors = priors
        means, dropouts = list(pair(mean, "mean")), list(pair(dropout, "dropout"))
        depths = [column_name(column, "depth") for column in pair(depth, "depth")]
        offsets = [column_name(column, "offset") for column in pair(offset, "offset")]
        used = [correlation, *filter(None, means)]
        used += [dropouts[k] for k in (0, 1) if self.marginals[k].shares]
        columns = [column for formula in used for column in formula_columns(formula)]

        layers = pair(layer, "layer")
        datasets = {name: Dataset.of(data, cells, name, "data") for name in dict.fromkeys(layers)}
        dataset = datasets[layers[0]]
        sources = [datasets[layers[k]].locate([self.features[k]])[0] for k in (0, 1)]
        ids = common_cells(sources)
        self.values = pd.concat(
            [measured(sources[k], [self.features[k]], ids, self.marginals[k]) for k in (0, 1)],
            axis=1,
        )
        finder = DepthFinder(dataset, columns)
        for k in (0, 1):
            if depths[k] == AUTO and offsets[k]:  # which stands for the depth
                depths[k] = None
            depths[k] = finder.column(depths[k], sources[k], self.features[k], self.marginals[k])
        self.cells = dataset.covariates([*columns, *filter(None, depths + offsets)], ids)
        empty, note = empty_cells(self.cells)
        self.notes = [note] if note else []
        if note:
            warnings.warn(note, stacklevel=2)
            self.values, self.cells = self.values[~empty], self.cells[~empty]

        table = dataset.covariates_name
        design = cache(partial(Design.from_formula, table=self.cells, name=table))
        design(correlation)
        y = self.values.to_numpy().T
        shifts = [
            mean_offset(self.cells, depths[k], offsets[k], self.marginals[k], table) for k in (0, 1)
        ]
        for k in (k for k in (0, 1) if means[k] is None):
            means[k] = correlation
            if priors != Priors.published():
                means[k] = mean_formula(correlation, self.cells, y[k], self.marginals[k], shifts[k])
        self._options: dict[str, Any] = {
            "correlation": correlation,
            "mean": means,
            "dropout": dropouts,
            "depth": depths,
            "offset": offsets,
        }
        self.margins = tuple(
            Margin.of(
                k + 1,
                self.features[k],
                self.marginals[k],
                y[k],
                {"mu": design(means[k])}
                | {share: design(dropouts[k]) for share in self.marginals[k].shares},
                shifts[k],
                priors,
            )
            for k in (0, 1)
        )
        self.correlation = Predictor(
            "tau",
            design(correlation),
            CORRELATION,
            centre=0.0,
            sd=priors.correlation_sd,
            group_sd=priors.correlation_group_sd,
            level=0.0,
            information=0.2,  # 1 / 4 for normal data, and less for counts
            standardise=priors.standardise,
        )

    @property
    def predictors(self) -> list[Predictor]:
        """Every linear predictor, in the order of scDECO's results."""
        shares = [m.predictors[name] for m in self.margins for name in m.marginal.shares]
        return [*shares, *(margin.predictors["mu"] for margin in self.margins), self.correlation]

    def describe(self) -> dict[str, str]:
        """The model in words, by label, for reports.

        Returns
        -------
        dict
        """
        lines = {"Cells": f"{len(self.values):,}"}
        for k, margin in enumerate(self.margins):
            parts = [margin.marginal.name]
            for name, predictor in margin.predictors.items():
                parts.append(f"{'mean' if name == 'mu' else name} {predictor.design.formula}")
            shifts = [f"{n} {c}" for n in ("depth", "offset") if (c := self._options[n][k])]
            parts += shifts or ["no depth"] * is_count(margin.marginal)
            lines[f"Feature {margin.number}"] = f"{margin.feature}: {'; '.join(parts)}"
        return lines | {"Correlation": self.correlation.design.formula, "Priors": str(self.priors)}

    def coefficients(self, predictor: Predictor) -> TensorVariable:
        """Hook: make the variable ``predictor.name``, with the dimension ``predictor.dim``.

        Parameters
        ----------
        predictor : Predictor

        Returns
        -------
        TensorVariable
        """
        return normal_coefficients(predictor)

    def group_effects(self, predictor: Predictor, term: GroupTerm) -> TensorVariable:
        """Hook: make the variable ``predictor.effect_name(term)``, with an entry for each level.

        Parameters
        ----------
        predictor : Predictor
        term : GroupTerm

        Returns
        -------
        TensorVariable
        """
        return normal_effects(predictor, term)

    def alpha(self, margin: Margin) -> TensorVariable:
        """Hook: make the variable ``margin.alpha``.

        Parameters
        ----------
        margin : Margin

        Returns
        -------
        TensorVariable
        """
        if self.priors.log_alpha_sd is None:
            return pm.Gamma(margin.alpha, margin.marginal.vague_prior, margin.marginal.vague_prior)
        centre = np.log(self.priors.alpha_centre or margin.typical_alpha)
        y, sd, options = self.values.iloc[:, margin.number - 1], self.priors.log_alpha_sd, {}
        if is_count(margin.marginal) and y.mean() < 1:
            # Few counts measure 1 / alpha, with about this error. Its log has a long, flat tail.
            error = np.sqrt(2 / len(y)) / y.mean()
            options["default_transform"] = ReciprocalSoftplus(error / sd)
        return pm.LogNormal(margin.alpha, centre, sd, **options)

    def linear_predictor(self, predictor: Predictor) -> TensorVariable:
        """Hook: the predictor of each cell, on the link scale. Results are computed with it too.

        Parameters
        ----------
        predictor : Predictor

        Returns
        -------
        TensorVariable
            A vector, or a scalar that all cells share.
        """
        design = predictor.design
        pm.modelcontext(None).add_coord(predictor.dim, design.terms)
        coefficients = self.coefficients(predictor) if design.terms else pt.zeros(0)
        effects = [self.group_effects(predictor, term) for term in design.groups]
        return predictor.combine(coefficients, effects)

    def likelihood(self, observed: np.ndarray, **parameters: Any) -> TensorVariable:
        """Hook: make the observed variable ``y``, from the keywords of `GaussianCopula`.

        Parameters
        ----------
        observed : ndarray of shape (cells, 2)
        **parameters

        Returns
        -------
        TensorVariable
        """
        return GaussianCopula(
            "y", self.marginals, **parameters, observed=observed, dims=("cell", "feature")
        )

    def build(self) -> pm.Model:
        """Build the PyMC model. Its observed variable ``y`` has dims ``(cell, feature)``.

        Returns
        -------
        pymc.Model
        """
        values = self.values.to_numpy(copy=True)
        inputs = np.column_stack([values, *(predictor.inputs() for predictor in self.predictors)])
        repeats = len(distinct_rows(inputs)[0]) < 0.7 * len(values)

        def parameter(predictor: Predictor) -> TensorVariable:
            linear = self.linear_predictor(replace(predictor, repeats=repeats))
            return per_pattern(predictor.link.symbolic_inverse, linear)

        with pm.Model(coords={"cell": self.values.index, "feature": self.features}) as model:
            first, second = (
                {name: parameter(predictor) for name, predictor in margin.predictors.items()}
                | {"alpha": self.alpha(margin)}
                for margin in self.margins
            )
            both = {name: (first.get(name), second.get(name)) for name in first | second}
            rho = parameter(self.correlation)
            self.likelihood(values, **both, rho=rho)
        return model

    def start(self, model: pm.Model) -> dict[str, np.ndarray]:
        """Start each predictor flat, at the data's rough level.

        Parameters
        ----------
        model : pymc.Model
            From `build`.

        Returns
        -------
        dict
            Values of free variables, by name.
        """
        values = {margin.alpha: np.array(margin.typical_alpha) for margin in self.margins}
        for predictor in self.predictors:
            values |= predictor.start()
        return {rv.name: values[rv.name] for rv in model.free_RVs if rv.name in values}

    def published_moves(self, model: pm.Model) -> list[Block]:
        """scDECO's own scheme: one margin at a time, then the correlation.

        Return it from `moves` in a subclass, or pass it to `omics_pymc.AdaptiveMetropolis`.

        Parameters
        ----------
        model : pymc.Model
            From `build`.

        Returns
        -------
        list of Block
        """
        parts = [(m.alpha, *(p.name for p in m.predictors.values())) for m in self.margins]
        names = [rv.name for rv in model.free_RVs]
        blocks = [[name for name in names if name.startswith(part)] for part in (*parts, "tau")]
        return [Block(block) for block in blocks if block]

    def default_sampler(self) -> str:
        """Metropolis while the posterior is close to normal, and with group effects a guide.

        NUTS serves models that are too large for those.

        Returns
        -------
        str
        """
        designs = [predictor.design for predictor in self.predictors]
        size = 2 + sum(len(design.terms) for design in designs)
        effects = sum(len(term.levels) for design in designs for term in design.groups)
        if not effects and size <= _MOST_FOR_METROPOLIS:
            return "metropolis"
        return "guided" if (size + effects) * _CELLS_FOR_GUIDE <= len(self.values) else "nuts"

    def effect_sizes(self, model: pm.Model) -> dict[str, float]:
        """Each group effect, whose size is in inverse proportion to its covariate's.

        Parameters
        ----------
        model : pymc.Model
            From `build`.

        Returns
        -------
        dict
        """
        sizes = {
            predictor.effect_name(term): float(np.mean(term.values**2) ** -0.5)
            for predictor in self.predictors
            for term in predictor.design.groups
        }
        return {name: size for name, size in sizes.items() if name in model.named_vars_to_dims}

    def result(self, idata: xr.DataTree, run: Run) -> CopulaFit:
        """Wrap draws in a `CopulaFit`.

        Parameters
        ----------
        idata : xarray.DataTree
        run : Run

        Returns
        -------
        CopulaFit
        """
        return CopulaFit(self, idata, run)

    def arguments(self) -> dict[str, object]:
        """The checked columns and the options, from which the same model can be made.

        Returns
        -------
        dict
        """
        return {
            "data": self.values,
            "features": self.features,
            "marginals": self.marginals,
            "cells": self.cells if len(self.cells.columns) else None,
            "priors": self.priors,
        } | self._options
