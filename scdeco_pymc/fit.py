"""`CopulaFit`: the tables that a fitted copula gives."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import ancestors

from omics_pymc.errors import InputError, listing
from omics_pymc.fit import Fit
from omics_pymc.formulas.design import Design
from omics_pymc.inference.draws import OverDraws, interval, thin
from scdeco_pymc.covariates import Covariates, covariate_table
from scdeco_pymc.graph.patterns import distinct_rows
from scdeco_pymc.graph.predictors import Predictor

if TYPE_CHECKING:
    from scdeco_pymc.model import CopulaModel

_BLOCK = 4_000_000  # draws times rows that are held at a time


class CopulaFit(Fit):
    """The posterior of a `CopulaModel`.

    Its posterior holds ``beta1``, ``beta2``, ``eta1``, ``eta2``, ``alpha1``, ``alpha2`` and
    ``tau``, on the covariates' own scale. Tables give the median as ``estimate``, and the
    equal-tailed interval of probability `prob` as ``lower`` and ``upper``.
    """

    builder: "CopulaModel"

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the parameters, under scDECO's names: ``eta10``, ``beta21``, ``tau1``, ...

        ``term`` names each coefficient's covariate, and ``reference`` the level that it is compared
        with. The spreads of group effects follow, as ``tau_1|donor_sd``.

        Parameters
        ----------
        prob : float
            Of the intervals.

        Returns
        -------
        DataFrame
            ``term``, ``estimate``, ``lower``, ``upper`` and ``reference``, by parameter.
        """
        rows: list[tuple[str, str, str, np.ndarray]] = []
        for predictor in self.builder.predictors:
            if predictor is self.builder.correlation:
                rows += [(m.alpha, "", "", self._draws(m.alpha)) for m in self._sampled_margins()]
            design = predictor.design
            if predictor.name in self.idata["posterior"]:
                names = [f"{predictor.name}{k}" for k in range(len(design.terms))]
                draws = self._draws(predictor.name).T
                rows += zip(names, design.terms, design.term_references, draws, strict=True)
        for predictor in self.builder.predictors:
            for term in predictor.design.groups:
                if (name := f"{predictor.effect_name(term)}_sd") in self.idata["posterior"]:
                    rows.append((name, term.name, "", self._draws(name)))
        parameters, terms, references, columns = zip(*rows, strict=True)
        table = {"term": terms, **interval(np.transpose(columns), prob), "reference": references}
        return self.mark(pd.DataFrame(table, index=pd.Index(parameters, name="parameter")))

    def group_effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each group's departure from the common terms: ``parameter, term, level``.

        Parameters
        ----------
        prob : float
            Of the intervals.

        Returns
        -------
        DataFrame
        """
        tables = [
            pd.DataFrame(
                {"parameter": predictor.name, "term": term.name, "level": term.levels}
                | interval(self._draws(predictor.effect_name(term)), prob)
            )
            for predictor in self.builder.predictors
            for term in predictor.design.groups
        ]
        empty = pd.DataFrame(columns=["parameter", "term", "level", "estimate", "lower", "upper"])
        return self.mark(pd.concat(tables, ignore_index=True) if tables else empty)

    def correlation(self, new_data: Covariates | None = None, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate rho, the correlation of the latent normals, beside the covariates that set it.

        Parameters
        ----------
        new_data : table or mapping, optional
            By default, each distinct row of the fitted cells' covariates. With a grouping column,
            such as the donor, rho is that group's; without, it is a typical group's.
        prob : float
            Of the intervals.

        Returns
        -------
        DataFrame
            The covariates, ``estimate``, ``lower`` and ``upper``.
        """
        common = self.builder.correlation.design.transform(self.builder.cells, groups=False)
        if new_data is None:
            table = self.builder.cells[list(common.columns)]
            if common.columns:
                table = table.drop_duplicates().sort_values(list(common.columns))
            new_data = table[: None if common.columns else 1].reset_index(drop=True)
        table = self._covariates(new_data, "new_data")
        first, rows = distinct_rows(np.column_stack([np.zeros(len(table)), table.astype(str)]))
        blocks = self._blocks(table.iloc[first])
        found = pd.concat(pd.DataFrame(interval(self._rho(b, "new_data"), prob)) for b in blocks)
        return self.mark(pd.concat([table, found.iloc[rows].set_axis(table.index)], axis=1))

    def correlation_draws(self, new_data: Covariates) -> xr.DataArray:
        """Draws of rho for each row of `new_data`, with dims ``(chain, draw, row)``.

        Parameters
        ----------
        new_data : table or mapping

        Returns
        -------
        xarray.DataArray
        """
        table = self._covariates(new_data, "new_data")
        posterior = self.idata["posterior"]
        coords = {"chain": posterior["chain"].to_numpy(), "draw": posterior["draw"].to_numpy()}
        draws = self._rho(table, "new_data").reshape(*map(len, coords.values()), len(table))
        return xr.DataArray(draws, coords | {"row": table.index.to_numpy()}, name="rho")

    def contrast(self, a: Covariates, b: Covariates, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate rho at the covariates `b` less rho at `a`, with ``probability_positive``.

        Each has one row, or they have equally many. ``fit.contrast({"Group": "Pre"},
        {"Group": "Post"})`` is the change after treatment.

        Parameters
        ----------
        a, b : table or mapping
        prob : float
            Of the intervals.

        Returns
        -------
        DataFrame
        """
        before, after = self._covariates(a, "a"), self._covariates(b, "b")
        if len(before) != len(after) and 1 not in (len(before), len(after)):
            raise InputError(
                f"a has {len(before)} rows and b has {len(after)}. "
                "Give them equally many, or give one of them a single row."
            )
        difference = self._rho(after, "b") - self._rho(before, "a")
        table = interval(difference, prob) | {"probability_positive": (difference > 0).mean(axis=0)}
        index = after.index if len(after) >= len(before) else before.index
        return self.mark(pd.DataFrame(table, index=index))

    def posterior_predictive(self, draws: int = 400, random_seed: int | None = None) -> xr.DataTree:
        """About `draws` of the posterior with replicated data, for ``az.plot_ppc_dist`` and kin.

        Parameters
        ----------
        draws : int
        random_seed : int, optional
            By default, the fit's.

        Returns
        -------
        xarray.DataTree
        """
        log = logging.getLogger("pymc.sampling.forward")  # it announces what it samples
        was_disabled, log.disabled = log.disabled, True
        try:
            return pm.sample_posterior_predictive(
                self._thinned(draws),
                self.builder.build(),
                extend_inferencedata=True,
                random_seed=self.run.seed if random_seed is None else random_seed,
                progressbar=False,
                compile_kwargs={"mode": "FAST_COMPILE"},  # the work is in whole-array calls
            )
        finally:
            log.disabled = was_disabled

    def log_likelihood(self, draws: int = 2000) -> xr.DataTree:
        """About `draws` of the posterior with each cell's log-likelihood, for ``az.loo``.

        Parameters
        ----------
        draws : int

        Returns
        -------
        xarray.DataTree
        """
        model = self.builder.build()
        return pm.compute_log_likelihood(self._thinned(draws), model=model, progressbar=False)

    def loo(self, draws: int = 2000) -> Any:
        """ArviZ's leave-one-cell-out estimate of predictive accuracy, for ``az.compare``.

        Parameters
        ----------
        draws : int
            About how many to use.

        Returns
        -------
        arviz_stats.ELPDData
        """
        import arviz_stats  # slow to import

        return arviz_stats.loo(self.log_likelihood(draws), pointwise=True)

    def _thinned(self, draws: int) -> xr.DataTree:
        kept = thin(self.idata["posterior"].to_dataset(), draws)["draw"].to_numpy()
        return self.idata.sel(draw=kept).copy()

    def _sampled_margins(self) -> list[Any]:
        """A subclass may have fixed an alpha, or given it a dimension."""
        posterior = self.idata["posterior"]
        margins = self.builder.margins
        return [m for m in margins if m.alpha in posterior and posterior[m.alpha].ndim == 2]

    def _draws(self, name: str) -> np.ndarray:
        values = self.idata["posterior"][name].to_numpy()
        return values.reshape(-1, *values.shape[2:])

    def _covariates(self, given: Covariates, name: str) -> pd.DataFrame:
        """The columns of `given` that the correlation's formula reads."""
        return covariate_table(given, self.builder.correlation.design, name)

    def _blocks(self, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
        step = max(1, _BLOCK // (self.run.chains * self.run.draws))
        return (table.iloc[start : start + step] for start in range(0, len(table), step))

    def _rho(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """Draws by rows, through the builder's own predictor, which a subclass may have changed."""
        predictor = self.builder.correlation
        with pm.Model() as model:
            linear = self.builder.linear_predictor(predictor.at(_coded(predictor, table, name)))
        posterior = self.idata["posterior"]
        named = [v for v in model.free_RVs + model.deterministics if v.name in posterior]
        variables = [v for v in ancestors([linear], blockers=named) if v in named]
        shape = (self.run.chains * self.run.draws, len(table))
        if not variables:  # as in "~ 0"
            return np.broadcast_to(predictor.link.inverse(linear.eval(mode="FAST_COMPILE")), shape)
        evaluate = OverDraws(variables, [pt.atleast_1d(linear)])
        (values,) = evaluate([self._draws(variable.name) for variable in variables])
        return np.broadcast_to(predictor.link.inverse(values), shape)


def _coded(predictor: Predictor, table: pd.DataFrame, name: str) -> Design:
    """Code new rows, with group terms if they name their groups."""
    fitted = predictor.design
    common = fitted.transform(table, groups=False, name=name)
    grouping = {column for term in fitted.groups for column in term.factor.split(":")}
    if not grouping.intersection(table.columns).difference(common.columns):
        return common
    design = fitted.transform(table, name=name)
    for term, known in zip(design.groups, fitted.groups, strict=True):
        if unseen := term.levels[len(known.levels) :]:
            raise InputError(
                f"{name} has levels of {term.factor!r} that were not fitted: {listing(unseen)}. "
                "Leave that column out to get a typical group's correlation."
            )
    return design
