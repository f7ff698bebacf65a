"""The tables of an abundance study, with samples in rows however they were laid out."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.headers import MOTHUR_HEADER, SAMPLE, TAXON, find, key
from omics_pymc.io.tables import (
    Table,
    label,
    labels,
    numbers,
    open_table,
    read_table,
    refuse_respellings,
    refuse_sum_row,
    require_columns,
    with_ids,
)
from paramedic_pymc.data import qpcr_exports as qpcr

NOTES = ("remarks", "remark", "notes", "note", "comments", "comment", "description")
RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "genus", "species")
TAXONOMY = ("taxonomy", "taxon", "consensuslineage", "lineage", "sequence", "confidence", *RANKS)


def read_study(
    counts: Table,
    anchors: Mapping[str, Table | None],
    samples: Table | None = None,
    *,
    keep: Sequence[str] = (),
    columns: Mapping[str, Sequence[str] | None] | None = None,
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame], pd.DataFrame | None]:
    """Read a study's tables together, so that any of them may have samples in columns.

    Parameters
    ----------
    counts, samples : DataFrame or path
    anchors : dict
        qPCR, totals and spike-ins under the names that error messages use. None is skipped.
    keep : sequence of str
        Columns, such as a batch, to pass through wherever they occur.
    columns : dict, optional
        The only columns to read of an anchor, by the anchor's name.

    Returns
    -------
    counts, anchors, samples
        As from `read_counts`, `read_qpcr` and `read_table`.
    """
    reads = _open_counts(counts, "counts")
    wide = {
        name: _open_quantities(source, name, keep)
        for name, source in anchors.items()
        if source is not None
    }
    sheet = None if samples is None else read_table(samples, "samples")
    sample_ids = _sample_ids(reads, wide) if sheet is None else sheet.index
    reads = read_counts(reads, "counts", sample_ids=sample_ids, keep=keep)
    quantities = {
        name: read_qpcr(
            table, name, keep=keep, sample_ids=reads.index, columns=(columns or {}).get(name)
        )
        for name, table in wide.items()
    }
    return reads, quantities, sheet


def read_counts(
    source: Table, name: str, *, sample_ids: Iterable[str], keep: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a table of reads as samples by taxa.

    Parameters
    ----------
    source : DataFrame or path
    name : str
        What error messages call the table.
    sample_ids : iterable of str
        The ids of the study's other tables. If they are this table's column names, it is turned
        round, and its columns of taxonomy are left out.
    keep : sequence of str
        Columns, such as a batch, to pass through as text if the table has them. An id may then
        recur, once for each of their values.

    Returns
    -------
    DataFrame
        The kept columns, then whole numbers as float64.
    """
    table = _samples_in_rows(_open_counts(source, name), sample_ids, name)
    kept = [column for column in keep if column in table.columns]
    table = read_table(table, name, unique=not kept)
    reads = numbers(table.drop(columns=kept), name, whole=True)
    if reads.columns.empty:
        raise InputError(f"{name} has ids but no taxa. Separate columns by commas or tabs.")
    refuse_sum_row(reads.T, name)
    reads = _with_kept(reads, table[kept], name)
    if (twice := reads[kept].reset_index().duplicated().to_numpy()).any():
        raise InputError(
            f"{name} has duplicate ids within one {kept[0]!r}: {listing(reads.index[twice])}. "
            "Add up those rows, or give them ids of their own."
        )
    return reads


def read_qpcr(
    source: Table,
    name: str,
    *,
    keep: Sequence[str] = (),
    sample_ids: Iterable[str] = (),
    columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read quantities (qPCR, totals or spike-ins), wide or long, as samples by assays.

    Parameters
    ----------
    source, name, keep, sample_ids
        As in `read_counts`.
    columns : sequence of str, optional
        The only assays to read.

    Returns
    -------
    DataFrame
        The kept columns, then float64 quantities: 0 where not detected and NaN where not
        measured. Replicates are rows with the same id.
    """
    table = _samples_in_rows(_open_quantities(source, name, keep), sample_ids, name)
    table = read_table(table, name, unique=False)
    kept = [column for column in keep if column in table.columns]
    if columns is not None:
        require_columns(table, columns, name)
    values = table.drop(columns=kept) if columns is None else table[list(columns)]
    return _with_kept(qpcr.quantities(values, name), table[kept], name)


def read_assays(source: Table | Mapping[str, str | Iterable[str]]) -> dict[str, tuple[str, ...]]:
    """Read which taxa each assay measures, from a dict or an (assay, taxon) table."""
    pairs: Iterable[tuple[object, object]]
    if isinstance(source, Mapping):
        pairs = [
            (assay, taxon)
            for assay, taxa in source.items()
            for taxon in (list(taxa) or [""] if pd.api.types.is_list_like(taxa) else [taxa])
        ]
    else:
        table = open_table(source, "assays")
        if key(table.index.name) == "assay":
            table = table.reset_index()
        found = [find(table.columns, (header,)) for header in ("assay", "taxon")]
        if None in found:
            raise InputError(
                "assays needs the columns 'assay' and 'taxon', with a row for each taxon that an "
                f"assay measures. Its columns are: {listing(table.columns)}."
            )
        pairs = zip(*(labels(table[column]) for column in found), strict=True)
    assays: dict[str, dict[str, None]] = {}
    for assay, taxon in pairs:
        if None in (assay, taxon) or "" in (assay, taxon):
            raise InputError(
                f"assays pairs {assay or taxon!r} with nothing. Give both an assay and a taxon."
            )
        assays.setdefault(label(assay), {})[label(taxon)] = None
    refuse_respellings(pd.Index(list(assays), dtype="str"), "assays")
    return {assay: tuple(taxa) for assay, taxa in assays.items()}


def _open_counts(source: Table, name: str) -> pd.DataFrame:
    table = open_table(source, name)
    if list(table.columns[:3]) == MOTHUR_HEADER:
        if table["label"].nunique() > 1:
            raise InputError(
                f"{name} holds several mothur clusterings: {listing(table['label'].unique())}. "
                "Keep the rows of one label."
            )
        table = table.drop(columns=["label", "numOtus"]).rename(columns={"Group": "sample_id"})
    return _indexed(table, source, name)


def _open_quantities(source: Table, name: str, keep: Sequence[str]) -> pd.DataFrame:
    table = open_table(source, name)
    wide = qpcr.from_long(table, name, keep)
    return _indexed(table, source, name) if wide is None else wide


def _indexed(table: pd.DataFrame, source: Table, name: str) -> pd.DataFrame:
    """Index a table by its row ids, whose header may tell whether they are samples or taxa."""
    in_frame = isinstance(source, pd.DataFrame)
    first = find(table.columns, ("otuid", "featureid")) or next(iter(table.columns), "")
    taxa_first = key(first) in TAXON and (not in_frame or table.index.dtype.kind == "i")
    indexed = with_ids(table, name, first if taxa_first else "sample_id", from_file=not in_frame)
    return indexed.rename_axis(index=indexed.index.name or "id")


def _declared(table: pd.DataFrame) -> int:
    """Give 1 if the headers say that rows are samples, -1 if that they are taxa, else 0."""
    rows, columns = key(table.index.name), key(table.columns.name)
    return (rows in SAMPLE or columns in TAXON) - (rows in TAXON or columns in SAMPLE)


def _sample_ids(counts: pd.DataFrame, anchors: Mapping[str, pd.DataFrame]) -> pd.Index:
    """Tell samples from taxa when there is no table of samples to say."""
    # A bare "Sample" in the corner of a count table may as well describe its header row.
    trusted = [] if key(counts.index.name) in ("sample", "samples") else [counts]
    for table in (*anchors.values(), *trusted):
        if side := _declared(table):
            return table.index if side > 0 else table.columns
    for name, table in anchors.items():
        # An anchor covers most of the samples but few of the taxa.
        by_rows, by_columns = (max(a.isin(ids).mean() for a in counts.axes) for ids in table.axes)
        if by_columns > 0.9 and by_rows < 0.5 and len(table.columns) > len(table):
            return table.columns
        if by_columns > by_rows and counts.index.isin(table.columns).mean() == by_columns:
            raise _unclear(name)
        return table.index
    return pd.Index([])


def _unclear(name: str) -> InputError:
    return InputError(
        f"The ids do not show whether the rows of {name} are samples or taxa. "
        "Head its column of ids 'sample_id' if they are samples, or 'taxon' if they are taxa."
    )


def _samples_in_rows(table: pd.DataFrame, sample_ids: Iterable[str], name: str) -> pd.DataFrame:
    ids = pd.Index(list(sample_ids), dtype="str").unique()
    rows, columns = (int(ids.isin(axis).sum()) for axis in table.axes)
    if rows > 2 * columns or columns > 2 * rows:
        turned = columns > rows
    elif _declared(table) or not rows:
        turned = _declared(table) < 0
    else:
        raise _unclear(name)
    wordy = table.columns[[not is_numeric_dtype(dtype) for dtype in table.dtypes]]
    asides = [c for c in wordy if key(c) in NOTES]
    if turned:
        asides = [c for c in table.columns if key(c) in (*NOTES, *TAXONOMY)]
    table = table.drop(columns=[c for c in asides if c not in ids])
    return (table.T if turned else table).rename_axis(index="sample_id", columns=None)


def _with_kept(values: pd.DataFrame, kept: pd.DataFrame, name: str) -> pd.DataFrame:
    for position, column in enumerate(kept.columns):
        text = labels(kept[column])
        if (text == "").any():
            lacking = listing(kept.index[np.asarray(text == "")])
            raise InputError(f"{name} has no {column!r} in rows {lacking}. Fill it in.")
        values.insert(position, column, text.array)
    return values
