"""From a user's tables to a checked study."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.tables import Table, align, labels, numbers, refuse, require_columns
from paramedic_pymc.data import anchors
from paramedic_pymc.data.detection import DetectionLimit
from paramedic_pymc.data.readers import read_study
from paramedic_pymc.data.study import Study
from paramedic_pymc.qpcr.base import QpcrModel

MOST_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class Tables:
    """A user's tables, read but not yet checked against each other."""

    counts: pd.DataFrame
    qpcr: pd.DataFrame | None
    samples: pd.DataFrame | None
    totals: pd.DataFrame | None
    spike_ins: pd.DataFrame | None

    @classmethod
    def read(
        cls,
        counts: Table,
        qpcr: Table | None,
        samples: Table | None,
        totals: Table | None,
        spike_ins: Table | None,
        batch: str | None,
        total_column: str | None,
    ) -> Self:
        """Read each table that was given."""
        keep = () if batch is None else (batch,)
        sources = {"qpcr": qpcr, "totals": totals, "spike_ins": spike_ins}
        columns = {"totals": None if total_column is None else [total_column]}
        reads, amounts, sheet = read_study(counts, sources, samples, keep=keep, columns=columns)
        return cls(reads, samples=sheet, **{name: amounts.get(name) for name in sources})

    def as_arguments(self) -> dict[str, object]:
        """The tables by the names of their arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class Options:
    """The arguments of ``ParamedicModel`` that say how to take the tables."""

    formula: str
    batch: str | None
    assays: dict[str, tuple[str, ...]]
    detection_limit: DetectionLimit
    total_column: str | None
    totals_include_spike_ins: bool
    conversion: str | None
    min_depth: float


def prepare(
    tables: Tables, options: Options, qpcr_model: QpcrModel, training: Study | None = None
) -> Study:
    """Check the tables and match them up; for new samples, as the ``training`` study was."""
    notes: list[str] = []
    reads, batches = _runs(tables, options.batch)
    for name in ("qpcr", "totals", "spike_ins"):
        _require_known_samples(getattr(tables, name), reads.index, name)
    qpcr = anchors.amounts(tables.qpcr, "qpcr", options.batch)
    spike_ins = anchors.amounts(tables.spike_ins, "spike_ins", options.batch)
    qpcr_model.check(qpcr)

    kept = _order_runs(reads, options.min_depth, notes)
    reads = reads.take(kept)
    sample_ids = reads.index.unique()
    if training is None:
        assays = anchors.match_assays(qpcr, spike_ins, options.assays, reads.columns, notes)
    else:
        assays = training.assays
        _require_known_assays(qpcr, spike_ins, training, notes)
    reads = anchors.merge_taxa(reads, assays)

    qpcr = qpcr[qpcr.index.isin(sample_ids)]
    if training is None:
        limits = anchors.limits(qpcr, assays, options.detection_limit, qpcr_model.censors)
        qpcr, spike_ins = anchors.by_taxon(qpcr, assays), anchors.by_taxon(spike_ins, assays)
    else:
        _require_same_taxa(reads.columns, training.reads.columns)
        reads = reads[training.reads.columns]
        qpcr = anchors.by_taxon(qpcr, assays).reindex(columns=training.qpcr.columns)
        spike_ins = anchors.by_taxon(spike_ins, assays).reindex(columns=training.spike_ins.columns)
        limits = anchors.limits_for_new_samples(qpcr, training, qpcr_model.censors)
    spike_ins = anchors.added_amounts(spike_ins, sample_ids, notes)
    community_reads = reads.drop(columns=spike_ins.columns).sum(axis=1).groupby(level=0).sum()
    total_column = None if training and tables.totals is None else options.total_column
    totals = anchors.totals(tables.totals, total_column, options.batch)
    totals = anchors.usable_totals(totals, community_reads, notes)

    covariates = pd.DataFrame(index=sample_ids)
    if tables.samples is not None:
        covariates = align(tables.samples, sample_ids, "samples", "counts")
    design = (
        _design(options.formula, covariates)
        if training is None
        else training.design.transform(covariates, name="samples")
    )
    notes += anchors.describe(qpcr, limits, sample_ids)
    if len(empty := community_reads.index[community_reads == 0]):
        notes.append(f"Samples with no reads rest on their other data alone: {listing(empty)}.")
    study = Study(
        sample_ids=sample_ids,
        reads=reads,
        batches=None if batches is None else _categories(batches[kept], training),
        assays=assays,
        qpcr=qpcr,
        limits=limits,
        spike_ins=spike_ins,
        totals=totals,
        totals_include_spike_ins=options.totals_include_spike_ins,
        covariates=covariates,
        design=design,
        log_conversion=_log_conversion(covariates, options.conversion),
        notes=tuple(notes),
    )
    if training is None:
        anchors.require_scale(study)
    return study


def _runs(tables: Tables, batch: str | None) -> tuple[pd.DataFrame, pd.Index | None]:
    """The reads of each run, and its batch."""
    counts = tables.counts
    if counts.size > MOST_CELLS:
        raise InputError(
            f"counts has {counts.size:,} cells, and the limit is {MOST_CELLS:,}. "
            "Sum the taxa to a higher rank, or pool the rare ones in one column."
        )
    if batch is None:
        return counts, None
    if batch in counts.columns:
        return counts.drop(columns=batch), labels(counts[batch])
    if tables.samples is None:
        raise InputError(f"batch is {batch!r}, which must be a column of counts or of samples.")
    require_columns(tables.samples, [batch], "samples")
    column = align(tables.samples[[batch]], counts.index, "samples", "counts")
    batches = labels(column[batch])
    refuse(
        column, np.asarray(batches == "")[:, None], "samples has missing batches", "Fill them in."
    )
    return counts, batches


def _order_runs(reads: pd.DataFrame, min_depth: float, notes: list[str]) -> np.ndarray:
    """The rows to keep: each deep enough sample's deepest run, then any others with reads."""
    if not (isinstance(min_depth, Real) and min_depth >= 0):
        raise InputError(f"min_depth is {min_depth!r}. Give a number of reads, such as 1000.")
    runs = pd.DataFrame({"id": reads.index, "depth": reads.to_numpy().sum(axis=1)})
    shallow = runs.groupby("id")["depth"].transform("sum") < min_depth
    if shallow.all():
        raise InputError(f"No sample in counts has {min_depth:g} reads. Lower min_depth.")
    if len(dropped := runs["id"][shallow].unique()):
        names = listing(dropped, len(dropped))
        notes.append(
            f"Samples with fewer than {min_depth:g} reads ({len(dropped)}) are dropped: {names}."
        )
    runs = runs[~shallow]
    deepest = runs.groupby("id", sort=False)["depth"].idxmax().to_numpy()
    return np.concatenate([deepest, runs.drop(deepest).query("depth > 0").index])


def _categories(batches: pd.Index, training: Study | None) -> pd.Categorical:
    if training is None or training.batches is None:
        return pd.Categorical(batches)
    known = training.batches.categories
    if len(unknown := batches.difference(known)):
        raise InputError(
            f"The model was not fitted to the batches {listing(unknown)}, so their efficiencies "
            "are unknown. Fit the new samples together with the old."
        )
    return pd.Categorical(batches, known)


def _design(formula: str, covariates: pd.DataFrame) -> Design:
    design = Design.from_formula(formula, covariates, "samples")
    if not design.has_intercept:
        raise InputError(
            f"The formula {formula!r} has no intercept, but every taxon has one, beta_0. Keep it, "
            "and compare levels with fit.effects(contrast=...)."
        )
    return design


def _log_conversion(covariates: pd.DataFrame, column: str | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(covariates))
    require_columns(covariates, [column], "samples")
    factors = numbers(covariates[[column]], "samples")
    remedy = "It multiplies amounts per extract, so it must be positive."
    refuse(factors, factors.to_numpy() == 0, "samples has a conversion of 0", remedy)
    return np.log(factors[column].to_numpy())


def _require_known_samples(table: pd.DataFrame | None, ids: pd.Index, name: str) -> None:
    if table is not None and len(unknown := table.index.difference(ids)):
        raise InputError(
            f"{name} has ids that counts lacks: {listing(unknown)}. The ids of counts are "
            f"{listing(ids, 3)}. Spell the ids alike in both tables, or remove those rows."
        )


def _require_known_assays(
    qpcr: pd.DataFrame, spike_ins: pd.DataFrame, training: Study, notes: list[str]
) -> None:
    for table, known in ((qpcr, training.qpcr), (spike_ins, training.spike_ins)):
        names = {c: anchors.taxon_name(training.assays.get(c, ())) for c in table.columns}
        if unknown := [column for column, name in names.items() if name not in known.columns]:
            anchors.leave_out(unknown, "The model was not fitted to these assays", notes)


def _require_same_taxa(taxa: pd.Index, fitted: pd.Index) -> None:
    if len(lacking := fitted.difference(taxa)):
        raise InputError(
            f"counts lacks taxa that the model was fitted to: {listing(lacking)}. "
            "Add their columns, with zeros if they had no reads."
        )
    if len(extra := taxa.difference(fitted)):
        raise InputError(
            f"counts has taxa that the model was not fitted to: {listing(extra)}. "
            "Remove their columns, or fit the new samples together with the old."
        )
