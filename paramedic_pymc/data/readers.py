"""The tables of an abundance study, with samples in rows however they were laid out."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.headers import find, key
from omics_pymc.io.tables import Table, label, labels, open_table, read_table, refuse_respellings
from paramedic_pymc.data import not_taxa, qpcr_exports
from paramedic_pymc.data.count_exports import open_counts
from paramedic_pymc.data.counts import tidy_counts
from paramedic_pymc.data.findings import Findings
from paramedic_pymc.data.orientation import (
    find_sample_ids,
    has_samples_in_columns,
    indexed,
    with_kept,
)

type Choice = Callable[[pd.DataFrame], list[str]]


def read_study(
    counts: Table,
    anchors: Mapping[str, Table | None],
    samples: Table | None = None,
    *,
    keep: Sequence[str] = (),
    columns: Mapping[str, Choice] | None = None,
    logs: Sequence[str] = (),
    taxa: Iterable[str] = (),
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
        By an anchor's name, a function from its table to the only columns to read.
    logs : sequence of str
        The anchors that hold logarithms.
    taxa : iterable of str
        Names that are known to be taxa, besides those of the assays.

    Returns
    -------
    counts, anchors, samples
        As from `tidy_counts`, `read_qpcr` and `read_table`.
    """
    opened = open_counts(counts, "counts", keep)
    wide = {
        name: _open_quantities(source, name, keep)
        for name, source in anchors.items()
        if source is not None
    }
    sheet = None if samples is None else read_table(samples, "samples")
    sample_ids = find_sample_ids(opened, wide) if sheet is None else sheet.index
    assayed = [n for name in wide.keys() - {"totals"} for axis in wide[name].axes for n in axis]
    reads = tidy_counts(opened, "counts", sample_ids, keep, sheet, [*taxa, *assayed])
    quantities = {
        name: read_qpcr(
            table,
            name,
            keep=keep,
            sample_ids=reads.index,
            columns=(columns or {}).get(name),
            logs=name in logs,
        )
        for name, table in wide.items()
    }
    return reads, quantities, sheet


def read_qpcr(
    source: Table,
    name: str,
    *,
    keep: Sequence[str] = (),
    sample_ids: Iterable[str] = (),
    columns: Choice | None = None,
    logs: bool = False,
) -> pd.DataFrame:
    """Read quantities (qPCR, totals or spike-ins), wide or long, as samples by assays.

    Parameters
    ----------
    source : DataFrame or path
    name, keep, sample_ids
        As in `tidy_counts`.
    columns : callable, optional
        From the table to the only assays to read.
    logs : bool
        Whether the values are logarithms. They stay so.

    Returns
    -------
    DataFrame
        The kept columns, then float64 quantities: 0 (as a logarithm, -inf) where not detected and
        NaN where not measured. Replicates are rows with the same id.
    """
    table, ids = _open_quantities(source, name, keep), list(sample_ids)
    findings = Findings.of(table)
    if has_samples_in_columns(table, ids, name):
        asides = [c for c in table.columns if key(c) in (*not_taxa.NOTES, *not_taxa.TAXONOMY)]
        table = table.drop(columns=[c for c in asides if c not in ids]).T
    else:
        words = [c for c in table.columns if not is_numeric_dtype(table[c])]
        asides = [c for c in words if key(c) in not_taxa.NOTES or not_taxa.repeats_ids(table[c])]
        table = table.drop(columns=[c for c in asides if c not in keep])
    table = read_table(table.rename_axis(index="sample_id", columns=None), name, unique=False)
    kept = [column for column in keep if column in table.columns]
    values = table.drop(columns=kept) if columns is None else table[columns(table)]
    values = qpcr_exports.quantities(values, name, findings, logs)
    return findings.attach(with_kept(values, table[kept], name))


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


def _open_quantities(source: Table, name: str, keep: Sequence[str]) -> pd.DataFrame:
    table = open_table(source, name, repeats=True)
    wide = qpcr_exports.from_long(table, name, keep)
    return indexed(table, source, name) if wide is None else wide
