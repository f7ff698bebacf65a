"""The builder of abundance models."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pandas.api.types import is_list_like
from pytensor.tensor import TensorVariable

from omics_pymc.builder import ModelBuilder
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.run import Run
from omics_pymc.io.tables import Table
from paramedic_pymc.data.anchors import NO_ANCHOR
from paramedic_pymc.data.arguments import Options, Tables
from paramedic_pymc.data.arrangement import Arrangement, rare_taxa
from paramedic_pymc.data.detection import DetectionLimit
from paramedic_pymc.data.inputs import prepare
from paramedic_pymc.data.mocks import read_mocks
from paramedic_pymc.data.readers import read_assays
from paramedic_pymc.data.rough import Rough
from paramedic_pymc.data.study import Study
from paramedic_pymc.data.taxonomy import Taxonomy, find_taxonomy, read_taxonomy
from paramedic_pymc.fit import ParamedicFit
from paramedic_pymc.graph.collapsed import Collapsed, collapsed
from paramedic_pymc.graph.community import Community, sampled_community, stored_community
from paramedic_pymc.graph.literal import Literal, literal
from paramedic_pymc.graph.spreads import lognormal_spread
from paramedic_pymc.moves import Role, declarations, declare
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import QpcrModel
from paramedic_pymc.qpcr.counts import NegativeBinomialQpcr, PoissonQpcr
from paramedic_pymc.qpcr.robust import RobustQpcr
from paramedic_pymc.results import description, held_out, rare

QPCR_MODELS: dict[str, QpcrModel] = {
    "robust": RobustQpcr(),
    "poisson": PoissonQpcr(),
    "negative_binomial": NegativeBinomialQpcr(),
}


class ParamedicModel(ModelBuilder[ParamedicFit]):
    """Absolute abundance of every taxon, from reads and at least one anchor of scale.

    Log concentrations are normal about each taxon's mean. Reads are multinomial in concentration
    times the taxon's efficiency (Williamson, Hughes and Willis 2022, Biometrics 78:1181).
    Samples are matched by id and taxa by name.

    Parameters
    ----------
    counts : DataFrame or path
        Reads, sample by taxon.
    qpcr : DataFrame or path, optional
        Concentrations of some taxa. An id may recur, for replicates; a sample may be absent.
    samples : DataFrame or path, optional
        The columns that ``formula``, ``batch`` and ``conversion`` name.
    formula : str
        Effects on log concentration, for each taxon: ``"~ case + age + (1 | subject)"``.
    qpcr_model : "robust", "poisson", "negative_binomial" or QpcrModel
    priors : Priors
    efficiency : bool
        False gives the efficiency-naive model.
    batch : str, optional
        A column of ``counts``, where a sample may recur, or of ``samples``.
    assays : dict, DataFrame or path, optional
        The taxon or taxa that a column of ``qpcr`` or ``spike_ins`` covers, if named otherwise.
        qPCR assays that cover the same taxon are summed.
    detection_limit : "auto", number, dict by assay, or None
        qPCR values at or below it are censored. "auto" looks for a repeated smallest value.
    totals : DataFrame or path, optional
        Measured total loads, in its only column or in replicates: ``cells_1``, ``cells_2``.
    total_column : str or list of str, optional
        The column of ``totals``, or one for each kind of total. The first kind sets the unit.
    spike_ins : DataFrame or path, optional
        Amounts added to each sample, with a column for each spiked taxon.
    presence : bool, optional
        Whether a taxon may be absent from a sample, with a chance that follows ``formula``. By
        default it may, except under ``Priors.published()``.
    taxonomy : DataFrame or path, optional
        Taxa by ranks, or their lineages, for results at a ``rank``. By default, what ``counts``
        has in itself or in its taxa's names.
    mocks : DataFrame or path, optional
        The known proportions in some samples of ``counts``, sample by taxon. They teach
        efficiencies, and are no part of the community.
    scale_sd : float, optional
        With no anchor, the prior standard deviation of the log change that all taxa share, for
        each term.
    totals_include_spike_ins : bool
        Whether the totals were measured after spiking.
    conversion : str, optional
        A column of ``samples`` that multiplies amounts per extract into the amounts to model and
        report, such as dilution over mass.
    min_depth : int
        Samples with fewer reads are dropped, and listed in ``notes``.
    depth : str or number, optional
        If ``counts`` holds proportions: the column of ``samples`` with each one's reads.
    amounts : "auto", "linear", "log10", or a dict of those by table
        How ``qpcr``, ``totals`` and ``spike_ins`` are written. "auto" takes them as linear, and
        asks if they could be logs.
    incomplete : "error" or "drop"
        What becomes of samples that ``counts`` or ``samples`` lacks, or that miss a covariate.

    Raises
    ------
    InputError
        If the tables or options cannot be used. Nothing has been compiled by then.

    Examples
    --------
    >>> from paramedic_pymc import simulate
    >>> data = simulate(n_samples=12, n_taxa=8, n_assayed=3, random_seed=1)
    >>> ParamedicModel(data.counts, data.qpcr).build()["beta_0"].eval().shape
    (8,)
    """

    metropolis_tune = 500

    def __init__(
        self,
        counts: Table,
        qpcr: Table | None = None,
        samples: Table | None = None,
        formula: str = "~ 1",
        qpcr_model: str | QpcrModel = "robust",
        priors: Priors = Priors(),  # noqa: B008 - frozen
        efficiency: bool = True,
        batch: str | None = None,
        assays: Mapping[str, str | Sequence[str]] | Table | None = None,
        detection_limit: DetectionLimit = "auto",
        totals: Table | None = None,
        total_column: str | Sequence[str] | None = None,
        spike_ins: Table | None = None,
        *,
        presence: bool | None = None,
        taxonomy: Taxonomy | None = None,
        mocks: Table | None = None,
        scale_sd: float | None = None,
        totals_include_spike_ins: bool = False,
        conversion: str | None = None,
        min_depth: int = 0,
        depth: str | float | None = None,
        amounts: str | Mapping[str, str] = "auto",
        incomplete: str = "error",
    ) -> None:
        if isinstance(qpcr_model, str):
            qpcr_model = QPCR_MODELS.get(qpcr_model.lower().replace("-", "_"), qpcr_model)
        if not isinstance(qpcr_model, QpcrModel):
            raise InputError(
                f"qpcr_model is {qpcr_model!r}. Give {listing(QPCR_MODELS)}, or a QpcrModel object."
            )
        if not isinstance(priors, Priors):
            raise InputError(f"priors is {priors!r}. Give Priors(...) or Priors.published(...).")
        self.qpcr_model, self.priors, self.efficiency = qpcr_model, priors, bool(efficiency)
        columns: Any = total_column
        columns = tuple(columns) if is_list_like(columns) else columns
        self.options = Options(
            formula=formula,
            batch=batch,
            assays={} if assays is None else read_assays(assays),
            detection_limit=(
                dict(detection_limit.items())
                if isinstance(detection_limit, Mapping | pd.Series)
                else detection_limit
            ),
            total_column=columns,
            totals_include_spike_ins=bool(totals_include_spike_ins),
            conversion=conversion,
            min_depth=min_depth,
            depth=depth,
            amounts=dict(amounts) if isinstance(amounts, Mapping) else amounts,
            incomplete=incomplete,
        )
        self.tables = Tables.read(counts, qpcr, samples, totals, spike_ins, self.options)
        if mocks is not None:
            if not self.efficiency:
                raise InputError("Mocks teach efficiencies, so they need efficiency=True.")
            self.tables = replace(self.tables, mocks=read_mocks(mocks, self.tables.counts))
        self.study = study = prepare(self.tables, self.options, qpcr_model)
        self.presence, self.scale_sd = self._has_presence(presence), _stated_scale(scale_sd, study)
        self.taxonomy = (
            find_taxonomy(counts, study.taxa, study.assays)
            if taxonomy is None
            else read_taxonomy(taxonomy, study.taxa, study.assays)
        )

    # Hooks for subclasses. Each is called inside the model's context.

    def efficiency_sd(self) -> TensorVariable:
        """Make the prior on ``sigma_e``, the standard deviation of log efficiency between taxa.

        Returns
        -------
        scalar tensor
        """
        priors = self.priors
        variance = pm.InverseGamma("efficiency_variance", priors.alpha_sigma, priors.kappa_sigma)
        return pt.sqrt(declare(variance, Role.EFFICIENCY_VARIANCE))

    def spread(self) -> TensorVariable:
        """Make the prior on each taxon's standard deviation of log concentration between samples.

        Returns
        -------
        vector over taxa
        """
        return lognormal_spread(self.priors)

    def predictor(self, own_effects: TensorVariable, samples: pd.DataFrame) -> TensorVariable:
        """Make what is added to each taxon's mean log concentration.

        Parameters
        ----------
        own_effects : taxon by sample, or taxon by 1
            The formula's part.
        samples : DataFrame
            A row for each sample.

        Returns
        -------
        taxon by sample
        """
        return own_effects

    def log_concentration(self, mean: TensorVariable, sd: TensorVariable) -> TensorVariable:
        """Make the variable ``log_mu`` of the literal graph.

        Only a normal one can be integrated out, so a subclass that changes this is fitted on the
        literal graph, which samples well only when counts are low.

        Parameters
        ----------
        mean : sample by taxon
        sd : vector over taxa

        Returns
        -------
        sample by taxon
        """
        return pm.Normal("log_mu", mean, sd, dims=("sample_id", "taxon"))

    def build(self, collapse: bool | None = None) -> pm.Model:
        """Build the model.

        Parameters
        ----------
        collapse : bool, optional
            By default the concentrations are integrated out, if they can be. False gives the
            literal graph, from which prior predictive draws can be made.

        Returns
        -------
        pymc.Model
        """
        if collapse and not self._collapses:
            raise InputError("A subclass that changes log_concentration cannot be collapsed.")
        collapse = self._collapses if collapse is None else collapse
        study, arrangement = self.study, self.arrangement
        rough = Rough.of(study, arrangement)
        with pm.Model(coords=arrangement.coords(study), check_bounds=False):
            community = sampled_community(self, study, arrangement, rough, collapse)
            return self._likelihood(study, arrangement, rough, community, collapse).model

    def stored_graph(self, study: Study, arrangement: Arrangement) -> Collapsed | Literal:
        """Build the graph that results come from, on variables that a posterior holds.

        Parameters
        ----------
        study : Study
            The one that was fitted, or new samples.
        arrangement : Arrangement
            Of the fit.

        Returns
        -------
        Collapsed or Literal
        """
        rough = Rough.of(study, arrangement)
        with pm.Model(coords=arrangement.coords(study), check_bounds=False):
            community = stored_community(self, study, arrangement)
            return self._likelihood(study, arrangement, rough, community, self._collapses)

    def _likelihood(
        self,
        study: Study,
        arrangement: Arrangement,
        rough: Rough,
        community: Community,
        collapse: bool,
    ) -> Collapsed | Literal:
        if collapse:
            return collapsed(study, arrangement, rough, community, self.qpcr_model)
        return literal(study, arrangement, community, self.qpcr_model, self.log_concentration)

    @property
    def _collapses(self) -> bool:
        return type(self).log_concentration is ParamedicModel.log_concentration

    def _has_presence(self, asked: bool | None) -> bool:
        if asked not in (None, True, False):
            raise InputError(f"presence is {asked!r}. Give True, False or None.")
        if asked and not self._collapses:
            raise InputError(
                "A subclass that changes log_concentration is fitted on the literal graph, which "
                "cannot sum out absence. Pass presence=False."
            )
        return self.priors.hierarchical and self._collapses if asked is None else bool(asked)

    @cached_property
    def arrangement(self) -> Arrangement:
        """The taxa that are sampled, in the graph's order."""
        leaves_out = self.priors.hierarchical and self._collapses
        taxa = rare_taxa(self.study, self.presence) if leaves_out else self.study.taxa[:0]
        return Arrangement.of(self.study, taxa)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was dropped, merged or censored."""
        return self.study.notes + rare.describe(self.study, self.arrangement)

    def describe(self) -> dict[str, str]:
        """Put the data and the model in words.

        Returns
        -------
        dict
            Text by topic.
        """
        return {
            **description.of_data(self.study, self.scale_sd, self.taxonomy),
            "Formula": self.options.formula,
            **description.of_model(
                self.study, self.qpcr_model, self.priors, self.efficiency, self.presence
            ),
        }

    def leave_one_assay_out(
        self, prob: float = 0.95, *, assays: str | Sequence[str] | None = None, **fit_options: Any
    ) -> held_out.HeldOut:
        """Hide each assay in turn, refit, and predict its values.

        Parameters
        ----------
        prob : float
        assays : str or sequence of str, optional
            Those to hide, by their columns of ``qpcr`` or their taxa. By default, all.
        **fit_options
            For ``fit``.

        Returns
        -------
        HeldOut
            Its ``summary()`` scores the predictions beside the naive estimate.
        """

        def predict(study: Study, taxon: str) -> pd.DataFrame:
            return self._on(study).fit(**fit_options).qpcr_intervals(prob=prob, taxa=[taxon])

        return held_out.leave_one_assay_out(self.study, assays, predict, prob)

    def _on(self, study: Study) -> Self:
        """This model, subclass and all, on other checked data."""
        other = copy.copy(self)
        other.study = study
        vars(other).pop("arrangement", None)
        return other

    def start(self, model: pm.Model) -> dict[str, np.ndarray]:
        return declarations(model).starts

    def moves(self, model: pm.Model) -> Sequence[Block | Slide]:
        return declarations(model).scheme(model, model.free_RVs)

    def coordinates(self, model: pm.Model) -> Collection[str]:
        # PyMC's predictive draws from a literal graph need all its variables.
        return declarations(model).coordinates if self._collapses else ()

    def default_sampler(self) -> str:
        # Metropolis needs independent taxa, and the literal multinomial couples them.
        return "metropolis" if self._collapses else "nuts"

    def nuts_options(self) -> dict[str, Any]:
        return {"target_accept": 0.85}

    def result(self, idata: xr.DataTree, run: Run) -> ParamedicFit:
        idata, design = idata.copy(), self.study.design
        if self._collapses:  # PyMC pairs a literal graph with its posterior by position
            posterior = idata["posterior"].to_dataset()
            # Single precision would lose an intercept that lies far from the covariates' values.
            if (abs(design.centre) < 100 * design.scale).all():
                posterior = posterior.map(_in_single_precision)
            posterior = rare.extend(posterior, self.study, self.arrangement, run.seed)
            # ArviZ needs one order of dims throughout, which the first variables decide.
            first = sorted(posterior, key=lambda name: "taxon" not in posterior[name].dims)
            idata["posterior"] = xr.DataTree(posterior[first])
        own = idata["constant_data"].to_dataset() if "constant_data" in idata else xr.Dataset()
        idata["constant_data"] = xr.DataTree(own.merge(self.arrangement.constants()))
        return ParamedicFit(self, idata, run)

    def arguments(self) -> dict[str, object]:
        chosen = {
            "qpcr_model": self.qpcr_model,
            "priors": self.priors,
            "efficiency": self.efficiency,
            "presence": self.presence,
            "taxonomy": self.taxonomy,
            "scale_sd": self.scale_sd,
        }
        return self.tables.as_arguments() | asdict(self.options) | chosen


def _in_single_precision(draws: xr.DataArray) -> xr.DataArray:
    """Unless some draw is beyond its range, as an efficiency from a wide prior can be."""
    with np.errstate(over="ignore"):
        single = draws.astype(np.float32)
    return single if np.allclose(single, draws, rtol=1e-6, atol=0) else draws


def _stated_scale(scale_sd: float | None, study: Study) -> float | None:
    if scale_sd is None:
        if study.is_anchored or (study.mocks is not None and len(study.design.terms) == 1):
            return None
        raise InputError(NO_ANCHOR)
    if study.is_anchored:
        raise InputError("scale_sd stands in for an anchor, and this model has one. Leave it out.")
    if isinstance(scale_sd, bool) or not (isinstance(scale_sd, Real) and 0 < scale_sd < np.inf):
        raise InputError(f"scale_sd is {scale_sd!r}. Give a positive number, such as 0.5.")
    return float(scale_sd)
