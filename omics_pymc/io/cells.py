"""Tables of single cells, which many tools write with a row for each gene."""

from collections.abc import Iterable

import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.headers import GENE, find, key
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import Table, labels, open_table, with_checked_ids

BARCODE = "[ACGT]{12,}"
_SYMBOL = ("genesymbol", "symbol", "genename")


def read_cells(
    source: Table, name: str, *, require_ids: bool, known: Iterable[str] = ()
) -> pd.DataFrame:
    """Read a table as cells by features, whichever way it lies.

    Parameters
    ----------
    source : DataFrame or path
    name : str
        What error messages call the table.
    require_ids : bool
        As in `read_table`.
    known : iterable of str
        The cell ids of other tables.

    Returns
    -------
    DataFrame
        As from `read_table`.
    """
    table = open_table(source, name, "cell_id" if require_ids else None)
    from_file = not isinstance(source, pd.DataFrame)
    if _has_genes_in_rows(table, pd.Index(list(known), dtype="str")):
        table, from_file = _turned(table, name), False
    return with_checked_ids(table, name, "cell_id", from_file=from_file, required=require_ids)


def _has_genes_in_rows(table: pd.DataFrame, cells: pd.Index) -> bool:
    if "cell_id" in (*table.columns, table.index.name) or is_restoring():
        return False
    rows = _row_names(table)
    if (table.columns.isin(cells) | table.columns.str.contains(BARCODE)).mean() > 0.5:
        # Cells that are numbered may match features that are numbered.
        return labels(rows).isin(cells).mean() <= 0.5
    # A column 'gene' among cells, as in a CRISPR screen, repeats its values.
    return key(rows.name) in GENE and rows.is_unique


def _row_names(table: pd.DataFrame) -> pd.Index:
    numbered = isinstance(table.index, pd.RangeIndex) and table.index.name is None
    return pd.Index(table.iloc[:, 0]) if numbered else table.index


def _turned(table: pd.DataFrame, name: str) -> pd.DataFrame:
    genes = _row_names(table)
    about = [c for c in table.columns if c == genes.name or not is_numeric_dtype(table[c])]
    if stray := [c for c in about if c != genes.name and key(c) not in (*GENE, "description")]:
        raise InputError(
            f"{name} has a row for each gene, and text in the columns {listing(stray)}. "
            "Correct the text, or remove those columns if they are not cells."
        )
    if symbols := find(about, _SYMBOL):
        genes = table[symbols].fillna(pd.Series(genes, table.index))
    turned = table.drop(columns=about).set_axis(labels(genes)).T
    return open_table(turned, name)
