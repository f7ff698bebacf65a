"""Tables as the models take them: ids and names as text, and numbers that have been checked."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from os import PathLike

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.files import read_file
from omics_pymc.io.grid import ONLY_BLANKS
from omics_pymc.io.headers import IDS, find, key
from omics_pymc.io.headers import label as label
from omics_pymc.io.saved import is_restoring

type Table = pd.DataFrame | str | PathLike[str]

SUM_LABEL = r"(?i)(?:grand )?(?:totals?|sum)(?:[ _]\w+)?:?"


def labels(values: pd.Series | pd.Index) -> pd.Index:
    """Apply `label` to each value. A missing value becomes the empty text."""
    codes, distinct = pd.factorize(values)
    return pd.Index([*map(label, distinct.tolist()), ""], dtype="str").take(codes)


def read_table(
    source: Table,
    name: str,
    *,
    id_column: str = "sample_id",
    require_ids: bool = True,
    unique: bool = True,
) -> pd.DataFrame:
    """Take a table from a frame or a file.

    Parameters
    ----------
    source : DataFrame or path
        Its ids are the column `id_column` if there is one, else a frame's index or a file's
        first column.
    name : str
        What error messages call the table.
    id_column : str
        The name of the result's index.
    require_ids : bool
        Whether to refuse a table whose only ids are row numbers. If not, a file's first column
        counts as ids only when it has no header or holds distinct text.
    unique : bool
        Whether to refuse ids that recur.

    Returns
    -------
    DataFrame
        A copy, with text for its ids and column names.
    """
    table = open_table(source, name, id_column if require_ids else None)
    from_file = not isinstance(source, pd.DataFrame)
    return with_checked_ids(
        table, name, id_column, from_file=from_file, required=require_ids, unique=unique
    )


def with_checked_ids(
    table: pd.DataFrame,
    name: str,
    id_column: str,
    *,
    from_file: bool,
    required: bool = True,
    unique: bool = True,
) -> pd.DataFrame:
    """Do what `read_table` does to a table that is already open."""
    table = with_ids(table, name, id_column, from_file=from_file, required=required)
    if unique and table.index.has_duplicates:
        raise InputError(
            f"{name} has duplicate ids: {listing(table.index[table.index.duplicated()].unique())}. "
            f"Give each row an id of its own, in a column {id_column!r} or a file's first column."
        )
    refuse_sum_row(table, name)
    table.attrs.pop(ONLY_BLANKS, None)
    return table.rename_axis(index=id_column, columns=None)


def open_table(
    source: Table, name: str, id_column: str | None = "sample_id", *, repeats: bool = False
) -> pd.DataFrame:
    """Copy a frame or read a file, and check its column names, before any ids are chosen.

    With `repeats`, a column may be there twice if it holds the same both times.
    """
    if isinstance(source, pd.DataFrame):
        table = source.copy()
    elif isinstance(source, str | PathLike):
        table = read_file(source, name, id_column)
    else:
        raise InputError(f"{name} must be a DataFrame or a path, not {type(source).__name__}.")
    if len(table) == 0:
        raise InputError(f"{name} has no rows. Give a header and at least one row of values.")
    table.columns = labels(table.columns.to_flat_index()).rename(table.columns.name)
    if table.columns.has_duplicates:
        again = table.columns.duplicated()
        repeated = table.columns[again].unique()
        if not repeats or any(table[c].nunique(axis=1, dropna=False).max() > 1 for c in repeated):
            raise InputError(
                f"{name} has duplicate columns: {listing(repeated)}. Give each a name of its own."
            )
        table = table.loc[:, ~again]
    return table


def with_ids(
    table: pd.DataFrame, name: str, id_column: str, *, from_file: bool, required: bool = True
) -> pd.DataFrame:
    """Move the ids of an opened table into its index, which keeps their header as its name."""
    header = id_column if id_column in table.columns else None
    if from_file and header is None:
        header = _id_header(table, id_column, required)

    if header is not None:
        ids = labels(table[header]).rename(header)
        table = table.drop(columns=[header, ""], errors="ignore")
        numbered = header == "" and _are_row_numbers(ids)
    elif isinstance(table.index, pd.MultiIndex):
        raise InputError(f"{name} has several index levels. Give it a {id_column!r} column.")
    else:
        ids = labels(table.index + 1 if from_file else table.index).rename(table.index.name)
        numbered = table.index.name is None and is_integer_dtype(table.index)
    if required and numbered:
        raise InputError(
            f"{name} has only row numbers for ids, and rows are never paired by position. "
            f"Give it a column of ids named {id_column!r}."
        )
    if (ids == "").any():
        rows = np.flatnonzero(ids == "") + 1
        raise InputError(
            f"{name} has no id in rows {listing(rows)} below its header. "
            "Name those rows, or remove them if they hold units or notes."
        )
    return table.set_axis(ids)


def _id_header(table: pd.DataFrame, id_column: str, required: bool) -> str | None:
    """Choose the column of a file that holds its ids."""
    first, named = table.columns[0], find(table.columns, (key(id_column),))
    if first == "" and len(table.columns) > 1:  # R's or pandas's row names
        row_names = labels(table[""])
        if named and row_names.equals(labels(table[named])) and not _are_row_numbers(row_names):
            return ""
        # Those of a table with a column of ids are its row numbers, or what a filter left of them.
        second = table.iloc[:, 1]
        headed = key(second.name) in (*IDS, "id", "cell", "barcode")
        headed |= _are_row_numbers(row_names) and not is_numeric_dtype(second)
        headed &= second.is_unique
        if required and not named and headed and row_names.str.fullmatch("0|[1-9][0-9]*").all():
            return str(second.name)
    return named or (first if required or _starts_with_ids(table) else None)


def _starts_with_ids(table: pd.DataFrame) -> bool:
    first = table.iloc[:, 0]
    return first.name == "" or (not is_numeric_dtype(first) and first.is_unique)


def _are_row_numbers(ids: pd.Index) -> bool:
    """Whether these are the numbers that pandas or R write for a table that has no ids."""
    return any(ids.equals(pd.RangeIndex(start, start + len(ids)).astype("str")) for start in (0, 1))


def refuse_sum_row(table: pd.DataFrame, name: str) -> None:
    """Refuse a spreadsheet's row of totals, which would pass for one more sample or taxon."""
    for row in np.flatnonzero(table.index.str.fullmatch(SUM_LABEL))[:1]:
        values = table.apply(pd.to_numeric, errors="coerce").astype(float)
        total = values.iloc[row]
        if len(table) > 2 and ((total > 0) & np.isclose(values.sum(), 2 * total, 1e-3)).any():
            raise InputError(
                f"In {name}, {table.index[row]!r} is the sum of the others. Remove those totals."
            )


def numbers(
    table: pd.DataFrame,
    name: str,
    *,
    whole: bool = False,
    missing: bool = False,
    negative: bool = False,
) -> pd.DataFrame:
    """Convert a table to finite float64 values.

    Parameters
    ----------
    table : DataFrame
    name : str
        What error messages call the table.
    whole : bool
        Whether to refuse fractions.
    missing, negative : bool
        Whether to accept missing values, as NaN, and negative ones.
    """
    other = np.array([not is_numeric_dtype(dtype) for dtype in table.dtypes], dtype=bool)
    values = np.empty(table.shape)
    values[:, ~other] = table.loc[:, ~other].to_numpy(dtype=float, na_value=np.nan)
    cells = table.loc[:, other].to_numpy(dtype=object)
    parsed = pd.to_numeric(pd.Series(cells.ravel(), dtype=object), errors="coerce")
    values[:, other] = parsed.to_numpy(dtype=float, na_value=np.nan).reshape(cells.shape)

    absent = np.isnan(values)
    text = absent & table.notna().to_numpy(dtype=bool)
    refuse(table, text, f"{name} has text where numbers belong", "Correct or remove it.")
    refuse(table, np.isinf(values), f"{name} has infinite values", "Correct or remove them.")
    if not missing:
        remedy = "Fill them in (a count of none is 0), or remove those rows."
        refuse(table, absent, f"{name} has missing values", remedy)
    if not negative:
        remedy = "Give the values as measured, neither centred nor on a log scale."
        refuse(table, values < 0, f"{name} has negative values", remedy)
    if whole:
        remedy = "Give raw counts, not proportions or normalised values."
        refuse(table, np.floor(values) < values, f"{name} has fractional values", remedy)
    return pd.DataFrame(values, index=table.index, columns=table.columns, copy=False)


def refuse(table: pd.DataFrame, faulty: np.ndarray, problem: str, remedy: str) -> None:
    """Raise an error that shows the first few cells marked in `faulty`, if there are any."""
    if not faulty.any():
        return
    found = np.flatnonzero(faulty)
    places = []
    for row, column in zip(*np.unravel_index(found[:3], table.shape), strict=True):
        value = table.iat[row, column]
        shown = "" if pd.isna(value) else f" ({str(value)[:40]})"
        places.append(f"row {str(table.index[row])!r}, column {table.columns[column]!r}{shown}")
    more = f"; and {len(found) - 3} more" if len(found) > 3 else ""
    raise InputError(f"{problem}: {'; '.join(places)}{more}. {remedy}")


def refuse_respellings(names: pd.Index, place: str, remedy: str = "Spell them alike.") -> None:
    """Refuse names such as 'case', 'Case' and 'case.' side by side, which would split one group."""
    names = names.unique()
    plain = names.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if plain.has_duplicates and not is_restoring():
        alike = listing(names[plain.duplicated(keep=False)])
        raise InputError(f"{place} seems to spell one name in several ways: {alike}. {remedy}")


def require_columns(table: pd.DataFrame, columns: Iterable[str], name: str) -> None:
    """Refuse a table that lacks any of `columns`, and suggest what may have been meant."""
    lacking = [column for column in columns if column not in table.columns]
    if not lacking:
        return
    known = {str(column).casefold(): column for column in table.columns}
    close = get_close_matches(str(lacking[0]).casefold(), known, n=1)
    hint = f"Did you mean {known[close[0]]!r}? " if close else ""
    raise InputError(
        f"{name} has no column {listing(lacking)}. "
        f"{hint}Its columns are: {listing(table.columns, most=12) or 'none'}."
    )


def align(
    table: pd.DataFrame, ids: Sequence[str] | pd.Index, name: str, other: str, hint: str = ""
) -> pd.DataFrame:
    """Give the rows of `table`, whose ids are distinct, in the order of the `ids` of `other`."""
    wanted = pd.Index(ids, name=table.index.name)
    rows = table.index.get_indexer(wanted)
    if (rows < 0).any():
        raise InputError(
            f"{name} has no row for these ids of {other}: {listing(wanted[rows < 0].unique())}. "
            f"Its own ids are {listing(table.index, most=3)}. "
            f"Spell the ids alike in both tables, or remove those rows from {other}.{hint}"
        )
    return table.take(rows)
