"""Reduce a table of counts to its samples and taxa."""

from collections.abc import Iterable, Sequence

import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.grid import ONLY_BLANKS
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import numbers, open_table
from paramedic_pymc.data import not_taxa
from paramedic_pymc.data.findings import Findings
from paramedic_pymc.data.nested import without_ancestors
from paramedic_pymc.data.orientation import has_samples_in_columns, with_kept

_FEW_READS = 50


def tidy_counts(
    table: pd.DataFrame,
    name: str,
    sample_ids: pd.Index,
    keep: Sequence[str],
    samples: pd.DataFrame | None,
    taxa: Sequence[str],
) -> pd.DataFrame:
    """Make a table of reads or proportions samples by taxa, and leave out all else.

    It is turned round if `sample_ids` are its column names. The columns in `keep`, such as a
    batch, come first as text, and an id may recur once for each of their values. `taxa` are names
    that are known to be taxa. The result's `Findings` say what was left out.
    """
    findings, only_blanks = Findings.of(table), table.attrs.get(ONLY_BLANKS, False)
    table, notes = Findings().attach(table), findings.notes
    if not is_restoring():
        table = _samples_by_taxa(table, name, sample_ids, [*keep, *taxa], samples, notes)
    table = table.rename_axis(index="sample_id", columns=None)
    kept = [column for column in keep if column in table.columns]
    reads = table.drop(columns=kept)
    if reads.columns.empty:
        raise InputError(f"{name} has ids but no taxa. Separate columns by commas or tabs.")
    reads = numbers(_blanks_as_zeros(reads, name, notes) if only_blanks else reads, name)
    if not is_restoring():
        reads = without_ancestors(reads, name, notes)
        reads = _without(reads, reads.columns[not_taxa.sums(reads)], taxa, "sums", name, notes)
        if (summed := not_taxa.sums(reads.T) & ~reads.index.isin(sample_ids)).any():
            notes.append(_left_out("sums", reads.index[summed], name))
            reads, table = reads[~summed], table[~summed]
    reads = with_kept(reads, table[kept], name)
    if (twice := reads[kept].reset_index().duplicated().to_numpy()).any():
        where = f" within one {kept[0]!r}" if kept else ""
        raise InputError(
            f"{name} has duplicate ids{where}: {listing(reads.index[twice].unique())}. "
            "Add up those rows, or give them ids of their own."
        )
    return findings.attach(reads)


def _samples_by_taxa(
    table: pd.DataFrame,
    name: str,
    sample_ids: pd.Index,
    spared: Sequence[str],
    samples: pd.DataFrame | None,
    notes: list[str],
) -> pd.DataFrame:
    """Turn a table if need be, and leave out the columns that describe its rows."""
    if has_samples_in_columns(table, sample_ids, name):
        asides = not_taxa.about_taxa(table, name)
        return open_table(_without(table, asides, sample_ids, "annotations", name, notes).T, name)
    asides = not_taxa.about_samples(table, samples)
    asides += not_taxa.after_lineages(table.drop(columns=asides), spared, name)
    return _without(table, asides, spared, "covariates or ids", name, notes)


def _without(
    table: pd.DataFrame,
    columns: Iterable[str],
    spared: Iterable[str],
    what: str,
    name: str,
    notes: list[str],
) -> pd.DataFrame:
    known = set(spared)
    if dropped := [column for column in columns if column not in known]:
        if len(dropped) == len(table.columns):
            raise InputError(
                f"{name} holds no reads, only {what}: {listing(dropped)}. Give a table of reads "
                "whose taxa are not columns of samples too."
            )
        notes.append(_left_out(what, dropped, name))
    return table.drop(columns=dropped)


def _left_out(what: str, names: Sequence[str], name: str) -> str:
    return f"In {name}, these are {what}, not reads, and are left out: {listing(names, 20)}."


def _blanks_as_zeros(table: pd.DataFrame, name: str, notes: list[str]) -> pd.DataFrame:
    """Fill the blanks of a file that writes no zeros, unless a whole sample is blank."""
    values = numbers(table, name, missing=True)
    blank = values.isna().to_numpy()
    if not blank.any() or blank.all(axis=1).any() or (values == 0).any(axis=None):
        return values
    if blank.sum() == 1 and values.loc[:, blank.any(axis=0)].min(axis=None) > _FEW_READS:
        return values  # more likely a slip than the only zero, of a taxon that is never rare
    notes.append(f"{name} has no zeros, so its blank cells ({blank.sum():,}) are taken as 0.")
    return values.fillna(0)
