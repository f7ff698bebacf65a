"""Checks on what gives a study its scale: qPCR, spike-ins and totals."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import require_columns
from paramedic_pymc.data.detection import DetectionLimit, censoring_limits, stated_floors
from paramedic_pymc.data.study import Study

type Assays = dict[str, tuple[str, ...]]


def taxon_name(members: Sequence[str]) -> str:
    """The name of the taxon that several columns of reads are summed into."""
    return " + ".join(members)


def leave_out(columns: Sequence[str], reason: str, notes: list[str]) -> None:
    """Report measurements that cannot be used, now and in the fit's notes."""
    notes.append(f"{reason}, so they are left out: {listing(columns, len(columns))}.")
    warnings.warn(notes[-1], stacklevel=2)


def match_assays(
    qpcr: pd.DataFrame, spike_ins: pd.DataFrame, given: Assays, taxa: pd.Index, notes: list[str]
) -> Assays:
    """Find the columns of reads that each assay and each spike-in covers."""
    if len(both := qpcr.columns.intersection(spike_ins.columns)):
        raise InputError(
            f"{listing(both)} appear in both qpcr and spike_ins. A spike-in's amount is known: "
            "give either the designed or the measured amounts, as spike_ins."
        )
    assays = {c: given.get(c, (c,)) for c in (*qpcr.columns, *spike_ins.columns)}
    unmatched = []
    for column, members in assays.items():
        if not (lacking := [taxon for taxon in members if taxon not in taxa]):
            continue
        if column in given or column in spike_ins.columns:
            source = "assays" if column in given else "spike_ins"
            raise InputError(
                f"{source} names the taxon {listing(lacking)}, which has no column in counts. "
                f"Spell it as counts does, or map {column!r} to its column with assays=."
            )
        unmatched.append(column)
    if unmatched and len(unmatched) == len(qpcr.columns):
        raise InputError(
            f"No column of qpcr ({listing(unmatched)}) is a taxon of counts ({listing(taxa, 3)}). "
            "Map each assay to its taxa with assays=. A broad-range assay belongs in totals=."
        )
    if unmatched:
        leave_out(unmatched, "These assays have no column of reads (assays= maps names)", notes)
    assays = {column: members for column, members in assays.items() if column not in unmatched}
    parts: dict[tuple[str, ...], list[str]] = {}
    for column in qpcr.columns.intersection(list(assays), sort=False):
        parts.setdefault(assays[column], []).append(column)
    spiked = [assays[column] for column in spike_ins.columns]
    covered = pd.Index([taxon for members in (*parts, *spiked) for taxon in members])
    if covered.has_duplicates:
        raise InputError(
            f"Several assays cover {listing(covered[covered.duplicated()].unique())}. Keep one of "
            "them. qPCR assays are summed only if they cover exactly the same taxa."
        )
    for column, members in assays.items():
        if len(members) > 1:
            notes.append(f"The assay {column!r} covers {listing(members, 20)}, which are summed.")
    notes += [
        f"The assays {listing(columns, 20)} are summed, as the parts of {taxon_name(members)!r}, "
        "in the samples that have them all."
        for members, columns in parts.items()
        if len(columns) > 1
    ]
    return assays


def merge_taxa(reads: pd.DataFrame, assays: Assays) -> pd.DataFrame:
    """Sum the taxa that one assay covers, in the place of the first."""
    for members in dict.fromkeys(assays.values()):
        if len(members) > 1:
            require_columns(reads, members, "counts")
            if (name := taxon_name(members)) in reads.columns:
                raise InputError(f"counts has both {name!r} and its parts. Remove one of them.")
            total = reads[list(members)].sum(axis=1)
            reads = reads.drop(columns=list(members[1:])).rename(columns={members[0]: name})
            reads[name] = total
    return reads


def read_shares(reads: pd.DataFrame, assays: Assays) -> pd.DataFrame:
    """Sample by assay: its taxon's share of the merged reads."""
    assayed = reads.reindex(columns=[taxon_name(members) for members in assays.values()])
    shares = assayed.div(reads.sum(axis=1), axis=0).set_axis(list(assays), axis=1)
    return shares[~shares.index.duplicated()]


def by_taxon(table: pd.DataFrame, assays: Assays) -> pd.DataFrame:
    """Keep the columns that have reads, under the names of their taxa.

    The assays of one taxon are summed. Their replicates are not paired, so each is averaged first.
    """
    names = pd.Series({c: taxon_name(assays[c]) for c in table.columns if c in assays}, dtype="str")
    first = names.drop_duplicates()
    summed = table[first.index].set_axis(pd.Index(first.array), axis=1)
    for taxon in names[names.duplicated()].unique():
        parts = table[names.index[names == taxon]].groupby(level=0).mean()
        total = parts.sum(axis=1, skipna=False).reindex(table.index)
        summed[taxon] = np.where(table.index.duplicated(), np.nan, total)
    return summed


def limits(
    qpcr: pd.DataFrame, assays: Assays, given: DetectionLimit, written: pd.Series, censors: bool
) -> pd.Series:
    """Each assayed taxon's detection limit, never below one `written` in a cell, as ``<100``."""
    if not censors:
        if not (given is None or (isinstance(given, str) and given == "auto")):
            raise InputError("This qpcr_model has no detection limit. Use qpcr_model='robust'.")
        return pd.Series(0.0, index=by_taxon(qpcr, assays).columns)
    floors = _summed(np.fmax(stated_floors(qpcr, given), written.reindex(qpcr.columns)), assays)
    return censoring_limits(by_taxon(qpcr, assays), floors, qpcr.where(qpcr > 0).min().min())


def limits_for_new_samples(
    qpcr: pd.DataFrame, training: Study, written: pd.Series, censors: bool
) -> pd.Series:
    """The training limits, or any higher that are written, and new ones for first zeros."""
    if not censors:
        return training.limits
    floors = np.fmax(training.limits, _summed(written, training.assays).reindex(qpcr.columns))
    both = pd.concat([training.qpcr, qpcr])
    return censoring_limits(both, floors, both.where(both > 0).min().min())


def _summed(by_assay: pd.Series, assays: Assays) -> pd.Series:
    return by_taxon(by_assay.to_frame().T, assays).iloc[0]


def added_amounts(spike_ins: pd.DataFrame, sample_ids: pd.Index, notes: list[str]) -> pd.DataFrame:
    """Sample by spike-in, with NaN where none, or an unknown amount, was added."""
    if spike_ins.index.has_duplicates:
        repeated = spike_ins.index[spike_ins.index.duplicated()].unique()
        raise InputError(f"spike_ins has duplicate ids: {listing(repeated)}. Keep one row each.")
    added = spike_ins.where(spike_ins > 0).reindex(sample_ids)
    if len(lacking := sample_ids[added.isna().any(axis=1)]):
        notes.append(
            "A spike-in's reads are not used where its amount is missing or 0, in these samples "
            f"({len(lacking)}): {listing(lacking)}."
        )
    return added


def usable_totals(measured: pd.DataFrame, depth: pd.Series, notes: list[str]) -> pd.DataFrame:
    """The totals of the samples that were kept and have reads to divide them among taxa."""
    measured = measured[measured.index.isin(depth.index)]
    if len(measured) and len(lacking := depth.index.difference(measured.index)):
        notes.append(f"Samples without a total ({len(lacking)}): {listing(lacking)}.")
    unread = depth[measured.index].to_numpy() == 0
    if unread.any():
        leave_out(list(measured.index[unread]), "These samples' totals have no reads", notes)
    return measured[~unread]


def describe(qpcr: pd.DataFrame, found: pd.Series, sample_ids: pd.Index) -> list[str]:
    """Say which values are censored, and which samples have no qPCR."""
    notes = [
        f"qPCR values of {taxon!r} at or below its detection limit of {found[taxon]:.6g} ({count}) "
        "are censored."
        for taxon, count in (qpcr <= found).sum().items()
        if count and found[taxon] > 0
    ]
    unmeasured = sample_ids.difference(qpcr.dropna(how="all").index)
    if len(qpcr.columns) and len(unmeasured):
        notes.append(f"Samples without qPCR ({len(unmeasured)}): {listing(unmeasured)}.")
    return notes


NO_ANCHOR = (
    "The model has no anchor: reads alone give proportions, and nothing identifies their scale. "
    "Give qpcr, totals or spike_ins. Or say with scale_sd how far the typical taxon may have "
    "changed, as the standard deviation of its log fold change: 0.1 if hardly at all, 1 if perhaps "
    "severalfold. Every fold change then carries that doubt."
)


def require_scale(study: Study) -> None:
    """Refuse a study in which only the priors would decide the scale, or an effect on it."""
    if not len(study.taxa):
        raise InputError("counts has no taxa besides the spike-ins. Give the whole table of reads.")
    detected = study.detected.notna()
    has_total = study.sample_ids.isin(study.totals.index)
    if not study.is_anchored:
        raise InputError(NO_ANCHOR)
    linked = detected & (study.sample_reads[detected.columns] > 0)
    if len(detected.columns) and not linked.any(axis=None):
        raise InputError(
            "Nothing identifies the scale: no sample has both reads and a detected amount of "
            f"{listing(detected.columns)}. Check that assays= names the right columns of counts."
        )
    anchored = study.scaled_design[detected.any(axis=1) | has_total]
    for end, term in enumerate(study.design.terms, start=1):
        if np.linalg.matrix_rank(anchored[:, :end]) < end:
            raise InputError(
                f"Nothing identifies the scale of {term!r}: it does not vary, apart from the other "
                "terms, among the samples that have qPCR, a total or a spike-in. Measure samples "
                "at each of its values, or take it out of the formula."
            )
