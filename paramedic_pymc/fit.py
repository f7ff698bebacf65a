"""The results of an abundance model, as tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from omics_pymc.errors import InputError, listing
from omics_pymc.fit import Fit
from omics_pymc.inference.draws import interval
from omics_pymc.inference.run import Run
from omics_pymc.io.tables import Table, labels
from omics_pymc.storage.files import SavedFit
from paramedic_pymc import format_1
from paramedic_pymc.data.arguments import Tables
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.inputs import prepare
from paramedic_pymc.data.taxonomy import groups_at
from paramedic_pymc.results import comparisons, differential, load, predictive, tables
from paramedic_pymc.results.amounts import Amounts
from paramedic_pymc.results.fitted import Fitted
from paramedic_pymc.results.groups import Grouping, Groups
from paramedic_pymc.results.means import Means
from paramedic_pymc.results.new_samples import with_new_samples
from paramedic_pymc.results.recovery import FEWEST_DRAWS, Recovery

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel

MOST_VALUES = 250_000_000  # 2 GB of draws in one array
_WIDENED_BYTES = 200_000_000


class ParamedicFit(Fit):
    """A fitted abundance model.

    Tables hold the posterior median as ``estimate``, and an equal-tailed interval of probability
    ``prob`` as ``lower`` and ``upper``. They summarise the same draws each time.

    Parameters
    ----------
    builder : ParamedicModel
    idata : xarray.DataTree
    run : Run
    """

    builder: "ParamedicModel"

    def __init__(self, builder: "ParamedicModel", idata: xr.DataTree, run: Run) -> None:
        super().__init__(builder, idata, run)
        # Draws are kept to single precision. Sums of them are better in double, if there is room.
        posterior = self.idata["posterior"]
        if posterior.nbytes < _WIDENED_BYTES:
            for name, draws in list(posterior.data_vars.items()):
                if draws.dtype == np.float32:
                    posterior[str(name)] = draws.astype(float)
                    posterior[str(name)].encoding["dtype"] = "float32"

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was dropped, merged or censored."""
        return self.builder.notes

    def concentrations(
        self, groups: Grouping | None = None, prob: float = 0.95, *, rank: str | None = None
    ) -> pd.DataFrame:
        """Estimate every taxon in every sample, in the units of the anchors.

        Parameters
        ----------
        groups : dict or Series, optional
            Maps taxa to, say, genera, whose draws are summed. A taxon that it does not name
            stands alone.
        prob : float
        rank : str, optional
            Sum the taxa to this rank of the model's taxonomy, such as "family".

        Returns
        -------
        DataFrame
            A row for each ``sample_id`` and ``taxon``. ``naive`` is the estimate that ignores
            efficiency, where a sample has one. ``assayed`` says whether qPCR measured that cell.
        """
        self._require_units()
        return self.mark(self._amounts.concentrations(self._groups(groups, rank), prob))

    def proportions(
        self, groups: Grouping | None = None, prob: float = 0.95, *, rank: str | None = None
    ) -> pd.DataFrame:
        """Estimate every taxon's share of every sample, corrected for efficiency.

        Parameters
        ----------
        groups, prob, rank
            As in ``concentrations``.

        Returns
        -------
        DataFrame
            A row for each ``sample_id`` and ``taxon``. ``naive`` is the share of the reads.
        """
        return self.mark(self._amounts.proportions(self._groups(groups, rank), prob))

    def expected(
        self,
        new_samples: Table,
        groups: Grouping | None = None,
        prob: float = 0.95,
        *,
        rank: str | None = None,
    ) -> pd.DataFrame:
        """Estimate each taxon's mean concentration at some covariates, as along a time course.

        Parameters
        ----------
        new_samples : DataFrame or path
            A row for each setting. Means are over the study's subjects, and over its values of any
            covariate that this table lacks.
        groups, prob, rank
            As in ``concentrations``.

        Returns
        -------
        DataFrame
            The covariates that were used, and a row for each ``taxon`` at each setting.
        """
        self._require_units()
        summed = self._groups(groups, rank)
        return self.mark(tables.expected(self._means, new_samples, summed, prob))

    def totals(self, prob: float = 0.95) -> pd.DataFrame:
        """Estimate the sum of each sample's concentrations, without spike-ins.

        Parameters
        ----------
        prob : float

        Returns
        -------
        DataFrame
            A row for each ``sample_id``.
        """
        self._require_units()
        ids, draws = self.builder.study.sample_ids, self._amounts.total_draws()
        return self.mark(pd.DataFrame({"sample_id": ids, **interval(draws, prob)}))

    def concentration_draws(
        self, samples: Sequence[str] | None = None, taxa: Sequence[str] | None = None
    ) -> xr.DataArray:
        """Draw the concentrations, at 1,000 to 4,000 posterior draws.

        Parameters
        ----------
        samples, taxa : sequence of str, optional
            By default, all of them.

        Returns
        -------
        xarray.DataArray
            ``mu``, with dims chain, draw, sample_id and taxon.
        """
        self._require_units()
        study, posterior = self.builder.study, self._recovery.fitted.posterior
        rows = _positions(study.sample_ids, samples, "samples")
        columns = _positions(study.taxa, taxa, "taxa")
        shape = posterior.sizes["chain"], posterior.sizes["draw"], len(rows), len(columns)
        _limit_size(shape, "Choose fewer with samples= or taxa=.")
        draws = self._recovery.each_sample(lambda _, d: np.exp(d.log_mu[:, columns]), rows)
        coords = {
            "chain": posterior["chain"],
            "draw": posterior["draw"],
            "sample_id": study.sample_ids[rows],
            "taxon": study.taxa[columns],
        }
        attrs = {} if self.converged else {"warning": self.verdict}
        values = np.stack(draws, axis=1).reshape(shape)
        return xr.DataArray(values, coords, tuple(coords), name="mu", attrs=attrs)

    def qpcr_intervals(
        self, kind: str = "quantile", prob: float = 0.95, taxa: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Predict what one qPCR assay of each taxon would measure in each extract.

        Parameters
        ----------
        kind : "quantile" or "wald"
            "wald" gives the mean, plus and minus a multiple of the standard deviation, cut at 0.
            For Poisson qPCR that variance is ``mean + sd**2`` of the concentration.
        prob : float
        taxa : sequence of str, optional

        Returns
        -------
        DataFrame
            A row for each ``sample_id`` and ``taxon``.
        """
        self._require_units()
        summaries = {"quantile": interval, "wald": tables.wald}
        if kind not in summaries:
            raise InputError(f"kind is {kind!r}. Choose from {listing(summaries)}.")
        names = self.builder.study.taxa
        columns, assay = _positions(names, taxa, "taxa"), predictive.Assay(self._recovery)
        found = self._recovery.each_sample(
            lambda sample, drawn: summaries[kind](assay(sample, drawn.log_mu)[:, columns], prob)
        )
        return self.mark(tables.by_cell(self.builder.study.sample_ids, names[columns], found))

    def discordant(self, threshold: float = 0.5) -> pd.DataFrame:
        """List the cells whose reads and qPCR disagree.

        Parameters
        ----------
        threshold : float
            The least probability of that.

        Returns
        -------
        DataFrame
            ``sample_id``, ``taxon`` and ``probability``, surest first.
        """
        if not self.builder.qpcr_model.discordant_share():
            raise InputError("This model has no discordant cells. Fit qpcr_model='robust'.")
        study, cells = self.builder.study, self._recovery.measurements
        table = pd.DataFrame(
            {
                "sample_id": study.sample_ids[cells.cell_sample],
                "taxon": self._fitted.arrangement.taxa[cells.cell_taxon],
                "probability": self._recovery.discordant,
            }
        )
        table = table[table["probability"] >= threshold]
        return self.mark(table.sort_values("probability", ascending=False, ignore_index=True))

    def efficiencies(self, prob: float = 0.95, relative: bool = False) -> pd.DataFrame:
        """Estimate each taxon's sequencing efficiency, spike-ins included.

        Parameters
        ----------
        prob : float
        relative : bool
            Divide by the geometric mean of the measured taxa, as the data fix only their ratios.

        Returns
        -------
        DataFrame
            A row for each ``taxon``, and ``batch`` if there are any. ``prior_only`` marks the taxa
            that nothing measures.
        """
        if not self.builder.efficiency:
            raise InputError("The efficiency-naive model has no efficiencies. Fit efficiency=True.")
        return self.mark(tables.efficiencies(self._fitted, prob, relative))

    def effects(
        self,
        prob: float = 0.95,
        contrast: comparisons.Contrast | None = None,
        null_interval: float = differential.NULL_INTERVAL,
        *,
        part: str | None = None,
        rank: str | None = None,
        groups: Grouping | None = None,
        joint: bool = False,
    ) -> pd.DataFrame:
        """Estimate the log fold changes of mean concentration, absences included.

        Parameters
        ----------
        prob : float
        contrast : pair of dicts, optional
            In place of the terms, the change from one setting of covariates to another:
            ``({"diet": "low"}, {"diet": "high"})``.
        null_interval : float
            The largest log fold change that counts as none, between levels or over two standard
            deviations of a number.
        part : "abundance" or "presence", optional
            Estimate and test only the change where a taxon is present, or only the log odds ratio
            of its presence.
        rank, groups
            Sum taxa, as in ``concentrations``.
        joint : bool
            Give a factor or a spline one row for each taxon: the surest rise between two of its
            values, from ``reference`` to ``level``.

        Returns
        -------
        DataFrame
            A row for each ``taxon`` and ``term``. ``local_fdr`` is the probability that the taxon
            has no change of either kind, or one in the other direction. ``q_value`` is its mean
            over the taxa that are at least as certain for that term. ``n_present`` counts the
            samples in which the taxon was seen, and ``reads`` its reads. With no anchor,
            ``lost_at_scale_sd`` is the ``scale_sd`` at which a discovery's q-value passes 0.05.
        """
        compared = self._comparisons(contrast, joint)
        summed = None if groups is None and rank is None else self._groups(groups, rank)
        options = null_interval, prob, self.builder.scale_sd
        return self.mark(differential.effects(self._means, compared, part, summed, *options))

    def load_effects(
        self, prob: float = 0.95, contrast: comparisons.Contrast | None = None
    ) -> pd.DataFrame:
        """Estimate the log fold changes of the total load.

        Parameters
        ----------
        prob : float
        contrast : pair of dicts, optional
            As in ``effects``.

        Returns
        -------
        DataFrame
            A row for each ``term``.
        """
        self._require_units()
        compared, rng = self._comparisons(contrast), np.random.default_rng([self.run.seed, 7])
        log_totals = np.log(self._amounts.total_draws())
        draws = load.coefficients(rng, log_totals, self.builder.study.design)
        steps = [(c.settings[1] - c.settings[0]).mean(axis=0) / c.units for c in compared]
        table = pd.DataFrame(
            {"term": [c.term for c in compared], **interval(draws @ np.transpose(steps), prob)}
        )
        return self.mark(table.assign(reference=[c.labels[0] for c in compared]))

    def posterior_predictive(self, draws: int = 200) -> xr.DataTree:
        """Replicate the measurements, for ArviZ's checks.

        Parameters
        ----------
        draws : int

        Returns
        -------
        xarray.DataTree
            Replicated ``reads`` and ``qpcr`` beside the observed ones.
        """
        _limit_size((draws, self.builder.study.reads.size), "Ask for fewer draws.")
        recovery = Recovery(self._fitted.thinned(draws))
        groups = predictive.posterior_predictive(recovery)
        return xr.DataTree.from_dict(groups | {"posterior": recovery.fitted.posterior})

    def predict(
        self,
        counts: Table,
        samples: Table | None = None,
        qpcr: Table | None = None,
        *,
        totals: Table | None = None,
        spike_ins: Table | None = None,
        groups: Grouping | None = None,
        prob: float = 0.95,
        rank: str | None = None,
    ) -> pd.DataFrame:
        """Estimate the concentrations in new samples of the same taxa, without refitting.

        Reads alone say little about a sample's total, so their intervals are wide. Any anchor of
        a kind that the model was fitted with narrows them.

        Parameters
        ----------
        counts, samples, qpcr, totals, spike_ins : DataFrame or path
            As for the model. Here ``samples`` comes before ``qpcr``.
        groups, prob, rank
            As in ``concentrations``.

        Returns
        -------
        DataFrame
            As from ``concentrations``.
        """
        self._require_units()
        builder, fitted = self.builder, self._fitted.thinned(FEWEST_DRAWS)
        summed = self._groups(groups, rank)
        if totals is not None and not fitted.arrangement.has_totals:
            raise InputError("The model was fitted without totals, so it cannot calibrate them.")
        options = builder.options
        given = Tables.read(counts, qpcr, samples, totals, spike_ins, options, builder.study)
        _refuse_anchors_as_samples(given, builder.tables)
        study = prepare(given, options, builder.qpcr_model, builder.study)
        graph = builder.stored_graph(study, fitted.arrangement)
        fitted = with_new_samples(replace(fitted, study=study, graph=graph))
        table = Amounts(Recovery(fitted, new=True)).concentrations(summed, prob)
        table.attrs["notes"] = study.notes
        return self.mark(table)

    @classmethod
    def restore(cls, saved: SavedFit) -> Self:
        if saved.format_version > 1:
            return super().restore(saved)
        builder = replace(saved, arguments=saved.arguments | format_1.ARGUMENTS).builder()
        idata = format_1.migrate(saved.idata, builder.study, builder.priors)
        return cls(builder, idata, saved.run)

    def _require_units(self) -> None:
        if not self.builder.study.is_anchored:
            raise InputError(
                "With no anchor, concentrations and totals have no units. Use proportions() or "
                "effects(), or fit with qpcr, totals or spike_ins."
            )

    def _groups(self, groups: Grouping | None, rank: str | None) -> Groups:
        if groups is not None and rank is not None:
            raise InputError("groups and rank both say how to sum the taxa. Give one of them.")
        study = self.builder.study
        if rank is not None:
            groups = groups_at(self.builder.taxonomy, rank)
        return Groups.each_alone(study) if groups is None else Groups.of(study, groups)

    def _comparisons(
        self, contrast: comparisons.Contrast | None, joint: bool = False
    ) -> list[comparisons.Comparison]:
        study = self.builder.study
        terms = comparisons.of_terms(study, joint)
        return terms if contrast is None else [comparisons.of_contrast(study, contrast)]

    @cached_property
    def _fitted(self) -> Fitted:
        builder, study = self.builder, self.builder.study
        arrangement = Arrangement.restored(study, self.idata["constant_data"].to_dataset())
        graph = builder.stored_graph(study, arrangement)
        posterior = self.idata["posterior"].to_dataset()
        if not posterior.indexes["taxon"].equals(study.taxa):  # a literal graph has its own order
            posterior = posterior.sel(taxon=study.taxa)
        return Fitted(study, arrangement, builder.qpcr_model, graph, posterior, self.run.seed)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self._fitted)

    @cached_property
    def _amounts(self) -> Amounts:
        return Amounts(self._recovery)

    @cached_property
    def _means(self) -> Means:
        return Means(self._fitted)


def _refuse_anchors_as_samples(new: Tables, fitted: Tables) -> None:
    """The constructor takes ``qpcr`` where ``predict`` takes ``samples``, so they get swapped."""
    if new.samples is None:
        return
    covariates = new.samples.columns.difference(
        [] if fitted.samples is None else fitted.samples.columns
    )
    for name in ("qpcr", "totals", "spike_ins"):
        anchor = getattr(fitted, name) if getattr(new, name) is None else None
        if anchor is not None and len(misplaced := covariates.intersection(anchor.columns)):
            raise InputError(
                f"samples has {listing(misplaced)}, which the model knows as columns of {name} and "
                f"would ignore there. Pass that table by name, as {name}=."
            )


def _positions(known: pd.Index, chosen: Sequence[str] | None, name: str) -> np.ndarray:
    if chosen is None:
        return np.arange(len(known))
    wanted = labels(pd.Index([chosen] if isinstance(chosen, str) else list(chosen)))
    if not len(wanted) or len(unknown := wanted.difference(known)):
        lacking = listing(unknown) if len(wanted) else "nothing"
        raise InputError(f"{name} names {lacking}. Choose from {listing(known)}.")
    return known.get_indexer(wanted)


def _limit_size(shape: Sequence[int], remedy: str) -> None:
    if (size := np.prod(shape, dtype=float)) > MOST_VALUES:
        raise InputError(f"That is {size:,.0f} values, and the limit is {MOST_VALUES:,}. {remedy}")
