"""What a table's rows stand for: samples, their runs, or taxa."""

from collections.abc import Iterable, Mapping

import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.headers import SAMPLE, TAXON, find, key
from omics_pymc.io.tables import Table, labels, with_ids


def indexed(table: pd.DataFrame, source: Table, name: str) -> pd.DataFrame:
    """Index a table by its row ids, whose header may tell whether they are samples or taxa."""
    in_frame = isinstance(source, pd.DataFrame)
    first = find(table.columns, ("otuid", "featureid")) or next(iter(table.columns), "")
    taxa_first = key(first) in TAXON and (not in_frame or table.index.dtype.kind == "i")
    table = with_ids(table, name, first if taxa_first else "sample_id", from_file=not in_frame)
    return table.rename_axis(index=table.index.name or "id")


def find_sample_ids(counts: pd.DataFrame, anchors: Mapping[str, pd.DataFrame]) -> pd.Index:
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


def has_samples_in_columns(table: pd.DataFrame, sample_ids: Iterable[str], name: str) -> bool:
    """Judge by the ids of the study's other tables, or else by the header of the row ids."""
    ids = pd.Index(list(sample_ids), dtype="str").unique()
    rows, columns = (int(ids.isin(axis).sum()) for axis in table.axes)
    if rows > 2 * columns or columns > 2 * rows:
        return columns > rows
    if _declared(table) or not rows:
        return _declared(table) < 0
    raise _unclear(name)


def with_kept(values: pd.DataFrame, kept: pd.DataFrame, name: str) -> pd.DataFrame:
    """Put the columns that tell a sample's rows apart, such as a batch, first and as text."""
    for position, column in enumerate(kept.columns):
        text = labels(kept[column])
        if len(lacking := kept.index[text == ""]):
            raise InputError(f"{name} has no {column!r} in rows {listing(lacking)}. Fill it in.")
        values.insert(position, column, text.array)
    return values


def _declared(table: pd.DataFrame) -> int:
    """Give 1 if the headers say that rows are samples, -1 if that they are taxa, else 0."""
    rows, columns = key(table.index.name), key(table.columns.name)
    return (rows in SAMPLE or columns in TAXON) - (rows in TAXON or columns in SAMPLE)


def _unclear(name: str) -> InputError:
    return InputError(
        f"The ids do not show whether the rows of {name} are samples or taxa. "
        "Head its column of ids 'sample_id' if they are samples, or 'taxon' if they are taxa."
    )
