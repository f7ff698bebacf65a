"""Checks on what gives a study its scale: qPCR, spike-ins and totals."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import numbers, refuse, require_columns
from paramedic_pymc.data.detection import DetectionLimit, censoring_limits, stated_floors
from paramedic_pymc.data.study import Study

type Assays = dict[str, tuple[str, ...]]

# Far above any real load, and within what an integer holds.
LARGEST_AMOUNT = 1e18


def amounts(table: pd.DataFrame | None, name: str, batch: str | None) -> pd.DataFrame:
    """A table's measurements as numbers, with NaN for those not made."""
    if table is None:
        return pd.DataFrame(index=pd.Index([], dtype="str", name="sample_id"), dtype=float)
    values = numbers(table.drop(columns=batch or [], errors="ignore"), name, missing=True)
    problem = f"{name} has values above {LARGEST_AMOUNT:g}"
    refuse(values, values.to_numpy() > LARGEST_AMOUNT, problem, "Check their units.")
    return values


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
    covered = pd.Index([taxon for members in assays.values() for taxon in members])
    if covered.has_duplicates:
        raise InputError(
            f"Several assays cover {listing(covered[covered.duplicated()].unique())}. "
            "Keep one assay for each taxon, or give the others as replicate rows of it."
        )
    for column, members in assays.items():
        if len(members) > 1:
            notes.append(f"The assay {column!r} covers {listing(members, 20)}, which are summed.")
    return assays


def merge_taxa(reads: pd.DataFrame, assays: Assays) -> pd.DataFrame:
    """Sum the taxa that one assay covers, in the place of the first."""
    for members in assays.values():
        if len(members) > 1:
            require_columns(reads, members, "counts")
            if (name := taxon_name(members)) in reads.columns:
                raise InputError(f"counts has both {name!r} and its parts. Remove one of them.")
            total = reads[list(members)].sum(axis=1)
            reads = reads.drop(columns=list(members[1:])).rename(columns={members[0]: name})
            reads[name] = total
    return reads


def by_taxon(table: pd.DataFrame, assays: Assays) -> pd.DataFrame:
    """Keep the columns that have reads, under the names of their taxa."""
    names = {column: taxon_name(assays[column]) for column in table.columns if column in assays}
    return table[list(names)].rename(columns=names)


def limits(qpcr: pd.DataFrame, assays: Assays, stated: DetectionLimit, censors: bool) -> pd.Series:
    """Each assayed taxon's detection limit."""
    if censors:
        found = censoring_limits(qpcr, stated_floors(qpcr, stated))
    elif stated is None or (isinstance(stated, str) and stated == "auto"):
        found = pd.Series(0.0, index=qpcr.columns)
    else:
        raise InputError("This qpcr_model has no detection limit. Use qpcr_model='robust'.")
    return by_taxon(found.to_frame().T, assays).iloc[0]


def limits_for_new_samples(qpcr: pd.DataFrame, training: Study, censors: bool) -> pd.Series:
    """The training limits, and new ones for assays that show their first zeros."""
    if not censors:
        return training.limits
    return censoring_limits(pd.concat([training.qpcr, qpcr]), training.limits)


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


def totals(table: pd.DataFrame | None, column: str | None, batch: str | None) -> pd.Series:
    """The measured totals, without the missing ones."""
    if table is None:
        if column is not None:
            raise InputError(f"total_column is {column!r}, but there is no table of totals.")
        return pd.Series(index=pd.Index([], dtype="str"), dtype=float)
    candidates = table.columns.drop(batch or [], errors="ignore")
    if column is None and len(candidates) != 1:
        raise InputError(f"totals has the columns {listing(candidates)}. Set total_column to one.")
    column = candidates[0] if column is None else column
    require_columns(table, [column], "totals")
    values = amounts(table[[column]], "totals", None)
    remedy = "Leave the cell empty where a total could not be measured."
    refuse(values, values.to_numpy() == 0, "totals has values of 0 or not detected", remedy)
    return values[column].dropna()


def usable_totals(measured: pd.Series, depth: pd.Series, notes: list[str]) -> pd.Series:
    """The totals of the samples that were kept and have reads to divide them among taxa."""
    measured = measured[measured.index.isin(depth.index)]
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


def require_scale(study: Study) -> None:
    """Refuse a study in which only the priors would decide the scale, or an effect on it."""
    if not len(study.taxa):
        raise InputError("counts has no taxa besides the spike-ins. Give the whole table of reads.")
    detected = study.detected.notna()
    has_total = study.sample_ids.isin(study.totals.index)
    if not (len(detected.columns) or has_total.any()):
        raise InputError(
            "The model has no anchor: reads alone give proportions, and nothing identifies their "
            "scale. Give qpcr, totals or spike_ins."
        )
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
