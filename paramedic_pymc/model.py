"""The builder of abundance models."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from omics_pymc.builder import ModelBuilder
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.run import Run
from omics_pymc.io.tables import Table
from paramedic_pymc import held_out, moves, unseen
from paramedic_pymc.data.arguments import Options, Tables
from paramedic_pymc.data.detection import DetectionLimit
from paramedic_pymc.data.inputs import prepare
from paramedic_pymc.data.readers import read_assays
from paramedic_pymc.data.study import Study
from paramedic_pymc.fit import ParamedicFit
from paramedic_pymc.graph import community
from paramedic_pymc.graph.collapsed import collapsed
from paramedic_pymc.graph.community import Community, Graph
from paramedic_pymc.graph.effects import effects
from paramedic_pymc.graph.efficiencies import equal_efficiencies, varying_efficiencies
from paramedic_pymc.graph.literal import literal
from paramedic_pymc.layout import Layout
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import QpcrModel
from paramedic_pymc.qpcr.counts import NegativeBinomialQpcr, PoissonQpcr
from paramedic_pymc.qpcr.robust import RobustQpcr
from paramedic_pymc.start import initial_values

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
        self.options = Options(
            formula=formula,
            batch=batch,
            assays={} if assays is None else read_assays(assays),
            detection_limit=(
                dict(detection_limit.items())
                if isinstance(detection_limit, Mapping | pd.Series)
                else detection_limit
            ),
            total_column=(
                total_column if isinstance(total_column, str | None) else tuple(total_column)
            ),
            totals_include_spike_ins=bool(totals_include_spike_ins),
            conversion=conversion,
            min_depth=min_depth,
            depth=depth,
            amounts=dict(amounts) if isinstance(amounts, Mapping) else amounts,
            incomplete=incomplete,
        )
        self.tables = Tables.read(counts, qpcr, samples, totals, spike_ins, self.options)
        self.study = prepare(self.tables, self.options, qpcr_model)
        self.layout = self._arrange(self.study)

    # Hooks for subclasses. Each is called inside the model's context.

    def efficiency_sd(self) -> TensorVariable:
        """The prior on ``sigma_e``, the standard deviation of log efficiency between taxa."""
        priors = self.priors
        return pt.sqrt(
            pm.InverseGamma("efficiency_variance", priors.alpha_sigma, priors.kappa_sigma)
        )

    def spread(self) -> TensorVariable:
        """The prior on each taxon's standard deviation of log concentration between samples."""
        centre, sd = self.priors.log_sd_centre(), self.priors.sigma_Sigma / 2
        return pt.exp(pm.Normal("log_spread", centre, sd, dims="taxon"))

    def predictor(self, own_effects: TensorVariable, samples: pd.DataFrame) -> TensorVariable:
        """What is added to each taxon's mean log concentration, as taxon by sample.

        ``own_effects`` is the formula's part, and ``samples`` has a row for each sample.
        """
        return own_effects

    def log_concentration(self, mean: TensorVariable, sd: TensorVariable) -> TensorVariable:
        """The variable ``log_mu``, sample by taxon, of the literal graph.

        Only a normal one can be integrated out, so a subclass that changes this is fitted on the
        literal graph, which samples well only when counts are low.
        """
        return pm.Normal("log_mu", mean, sd, dims=("sample_id", "taxon"))

    def build(self, collapse: bool | None = None) -> pm.Model:
        """Build the model: by default with the concentrations integrated out, if they can be.

        ``collapse=False`` gives the literal graph, from which prior predictive draws can be made.
        """
        return self.graph(collapse).model

    def graph(self, collapse: bool | None = None) -> Graph:
        """The model, with the tensors that results are computed from."""
        if collapse and not self._collapses:
            raise InputError("A subclass that changes log_concentration cannot be collapsed.")
        study, layout = self.study, self.layout
        with pm.Model(coords=layout.coords(study), check_bounds=False):
            prior = self._community()
            if self._collapses if collapse is None else collapse:
                return collapsed(study, layout, prior, self.qpcr_model)
            return literal(study, layout, prior, self.qpcr_model, self.log_concentration)

    @property
    def _collapses(self) -> bool:
        return type(self).log_concentration is ParamedicModel.log_concentration

    def _arrange(self, study: Study) -> Layout:
        return Layout.of(study, keep_unseen=not (self.priors.hierarchical and self._collapses))

    def _community(self) -> Community:
        study, layout, priors = self.study, self.layout, self.priors
        efficiencies = equal_efficiencies(layout)
        if self.efficiency:
            sigma_e = pm.Deterministic("sigma_e", pt.identity(self.efficiency_sd()))
            efficiencies = varying_efficiencies(study, layout, sigma_e, priors.sigma_xi)
        spread = self.spread()
        spreads = community.split_spread(layout, spread, self.qpcr_model.scatter(layout))
        terms = effects(study, layout, priors)
        intercept, apparent = community.intercepts(layout, priors, spread, efficiencies, terms)
        level_mean, level_sd = community.levels(study, layout, priors, terms)
        return Community(
            intercept=intercept,
            apparent_intercept=apparent,
            own_effects=self.predictor(terms.own, study.covariates),
            level_mean=level_mean,
            level_sd=level_sd,
            spreads=spreads,
            efficiencies=efficiencies,
            parameters=self.qpcr_model.parameters(layout, priors),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was dropped, merged or censored."""
        return self.study.notes + unseen.describe(self.study, self.layout)

    def describe(self) -> dict[str, str]:
        """The data and the model in words, by topic."""
        study = self.study
        anchors = {
            "qPCR assays": len(study.qpcr.columns),
            "spike-ins": len(study.spike_ins.columns),
            "measured totals": len(study.totals),
        }
        return {
            "Data": f"{len(study.sample_ids):,} samples, {len(study.taxa):,} taxa",
            "Anchors": ", ".join(f"{count:,} {kind}" for kind, count in anchors.items() if count),
            "Formula": self.options.formula,
            "qPCR model": _in_words(self.qpcr_model),
            "Priors": _in_words(self.priors),
            "Efficiencies": "vary between taxa" if self.efficiency else "are all equal",
            "Batches": "none" if study.batches is None else listing(study.batches.categories, 12),
        }

    def leave_one_assay_out(self, prob: float = 0.95, **fit_options: Any) -> held_out.HeldOut:
        """Hide each assay in turn, refit, and predict its values.

        ``fit_options`` go to ``fit``. The table's ``summary()`` scores the predictions beside the
        naive estimate.
        """
        return held_out.leave_one_assay_out(self, prob, fit_options)

    def for_study(self, study: Study, layout: Layout | None = None) -> Self:
        """This model, subclass and all, on other checked data."""
        other = copy.copy(self)
        other.study = study
        other.layout = layout or self._arrange(study)
        return other

    def start(self, model: pm.Model) -> dict[str, np.ndarray]:
        free = {variable.name for variable in model.free_RVs}
        values = initial_values(self.study, self.layout)
        return {name: value for name, value in values.items() if name in free}

    def moves(self, model: pm.Model) -> Sequence[Block | Slide]:
        return moves.scheme(model, self.study, self.layout)

    def default_sampler(self) -> str:
        # Metropolis needs independent taxa, and the literal multinomial couples them.
        return "metropolis" if self._collapses else "nuts"

    def nuts_options(self) -> dict[str, Any]:
        return {"target_accept": 0.85}

    def result(self, idata: xr.DataTree, run: Run) -> ParamedicFit:
        # PyMC's predictive draws pair a literal graph with its posterior by position.
        if self._collapses:
            posterior = unseen.extend(idata["posterior"].to_dataset(), self, run)
            idata = idata.copy()
            idata["posterior"] = xr.DataTree(posterior)
        return ParamedicFit(self, idata, run)

    def arguments(self) -> dict[str, object]:
        chosen = {
            "qpcr_model": self.qpcr_model,
            "priors": self.priors,
            "efficiency": self.efficiency,
        }
        return self.tables.as_arguments() | asdict(self.options) | chosen


def _in_words(settings: Priors | QpcrModel) -> str:
    values = (
        f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in vars(settings).items()
    )
    return ", ".join([type(settings).__name__, *values])
