"""From a user's tables to a checked study."""

from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import align, numbers, refuse, require_columns
from paramedic_pymc.data import anchors, mocks, scales, totals
from paramedic_pymc.data.arguments import Options, Tables
from paramedic_pymc.data.completeness import check_sequenced
from paramedic_pymc.data.findings import Findings
from paramedic_pymc.data.runs import usable_runs
from paramedic_pymc.data.study import Study


class QpcrRules(Protocol):
    """What a qPCR model says of the values that it can take."""

    censors: ClassVar[bool]

    def check(self, qpcr: pd.DataFrame) -> None: ...


def prepare(
    tables: Tables, options: Options, qpcr_model: QpcrRules, training: Study | None = None
) -> Study:
    """Check the tables and match them up; for new samples, as the ``training`` study was."""
    names = ("counts", *scales.ANCHORS)
    notes = [note for name in names for note in Findings.of(getattr(tables, name)).notes]
    check_sequenced(tables, options.incomplete, notes)
    qpcr, loads, spike_ins = (_amounts(tables, name, options) for name in scales.ANCHORS)
    kinds = totals.kinds_of(loads, options.total_column, tables.counts.columns, notes)
    community, mock_runs = mocks.split_off(tables, options, notes)
    reads, batches = usable_runs(
        community, options, loads.groupby(level=0).mean().mean(axis=1), notes
    )
    sample_ids = reads.index.unique()
    if training is None:
        assays = anchors.match_assays(qpcr, spike_ins, options.assays, reads.columns, notes)
    else:
        assays = training.assays
        _require_known_assays(qpcr, spike_ins, training, notes)
    reads = anchors.merge_taxa(reads, assays)

    for name, values, shares in [
        ("qpcr", qpcr, anchors.read_shares(reads, assays)),
        ("spike_ins", spike_ins, None),
        *(("totals", loads[columns], None) for columns in kinds.values()),
    ]:
        if not _scale_is_known(tables, name, options, training):
            scales.refuse_other_scales(values, name, shares)
    qpcr_model.check(qpcr)

    qpcr = qpcr[qpcr.index.isin(sample_ids)]
    written = _written_limits(tables, options, qpcr_model.censors, notes)
    if training is None:
        limits = anchors.limits(qpcr, assays, options.detection_limit, written, qpcr_model.censors)
        qpcr, spike_ins = anchors.by_taxon(qpcr, assays), anchors.by_taxon(spike_ins, assays)
    else:
        _require_same_taxa(reads.columns, training.reads.columns)
        reads = reads[training.reads.columns]
        qpcr = anchors.by_taxon(qpcr, assays).reindex(columns=training.qpcr.columns)
        spike_ins = anchors.by_taxon(spike_ins, assays).reindex(columns=training.spike_ins.columns)
        limits = anchors.limits_for_new_samples(qpcr, training, written, qpcr_model.censors)
    qpcr_model.check(qpcr)  # again, as assays that are summed have been averaged
    spike_ins = anchors.added_amounts(spike_ins, sample_ids, notes)
    community_reads = reads.drop(columns=spike_ins.columns).sum(axis=1).groupby(level=0).sum()
    measured = anchors.usable_totals(totals.stacked(loads, kinds), community_reads, notes)
    total_kinds = measured["kind"].array.remove_unused_categories()
    if training is not None:
        total_kinds = totals.as_fitted(total_kinds, training.total_kinds)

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
    by_run = None if batches is None else _categories(batches, mock_runs, training)
    known = None
    if tables.mocks is not None and mock_runs is not None:
        of_mocks = None if by_run is None else pd.Categorical(mock_runs[1], by_run.categories)
        known = mocks.mocks_in(tables.mocks, mock_runs[0], of_mocks, assays)
    study = Study(
        sample_ids=sample_ids,
        reads=reads,
        batches=by_run,
        assays=assays,
        qpcr=qpcr,
        limits=limits,
        spike_ins=spike_ins,
        totals=measured["total"],
        total_kinds=total_kinds,
        totals_include_spike_ins=options.totals_include_spike_ins,
        covariates=covariates,
        design=design,
        log_conversion=_log_conversion(covariates, options.conversion),
        notes=tuple(notes),
        mocks=known,
    )
    if training is None and any(getattr(tables, name) is not None for name in scales.ANCHORS):
        anchors.require_scale(study)
    return study


def _amounts(tables: Tables, name: str, options: Options) -> pd.DataFrame:
    """An anchor's measurements on the linear scale, with NaN for those not made."""
    if (table := getattr(tables, name)) is None:
        return pd.DataFrame(index=pd.Index([], dtype="str", name="sample_id"), dtype=float)
    values = Findings().attach(table).drop(columns=options.batch or [], errors="ignore")
    return scales.to_linear(values, name, scales.scale_of(options.amounts, name))


def _scale_is_known(tables: Tables, name: str, options: Options, training: Study | None) -> bool:
    """Whether the user, an instrument, or as small amounts in a fit vouch for an anchor's scale."""
    fitted = np.array([]) if training is None else getattr(training, name).to_numpy()
    return bool(
        scales.scale_of(options.amounts, name) != "auto"
        or Findings.of(getattr(tables, name)).from_instrument
        or ((fitted > 0) & (fitted <= scales.LAST_CYCLE)).any()
        or is_restoring()
    )


def _written_limits(tables: Tables, options: Options, censors: bool, notes: list[str]) -> pd.Series:
    """The limits that cells of qpcr state, as in ``<100``, on the linear scale."""
    written = pd.Series(Findings.of(tables.qpcr).limits, dtype=float)
    if len(written) and not censors:
        notes.append(
            f"This qpcr_model has no detection limit, so the values of {listing(written.index)} "
            "that are below one count as 0."
        )
    return 10.0**written if scales.scale_of(options.amounts, "qpcr") == "log10" else written


def _categories(
    batches: pd.Index, mock_runs: tuple[pd.DataFrame, pd.Index] | None, training: Study | None
) -> pd.Categorical:
    if training is None or training.batches is None:
        every = batches if mock_runs is None else batches.append(mock_runs[1])
        return pd.Categorical(batches, every.unique().sort_values())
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
