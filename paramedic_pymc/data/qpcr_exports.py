"""qPCR as laboratories and instruments report it."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.headers import SAMPLE, TARGET, find, key
from omics_pymc.io.tables import labels, numbers, refuse_respellings

NOT_DETECTED = (
    r"(?i)undet(?:ermined|ected|\.)?|neg(?:ative|\.)?|n\.?d\.?|not detected|no c[tq]|bdl"
    r"|(?:<|below) ?(?:l\.?o\.?d\.?|dl)|< ?\d[\d.,]*(?:e\+?\d+)?"
)
QUANTITY = ("quantity", "startingquantitysq", "sq", "qty", "copies", "concentration", "value")
CYCLES = ("ct", "cq", "cp", "c\N{CYRILLIC SMALL LETTER TE}", "ctmean", "cqmean", "ctvalue")
CONTROL = r"(?i)standard|std(?:-\d+)?|ntc(?:-\d+)?|nrt|(?:pos|neg) ctrl(?:-\d+)?"
CYCLE_RANGE = (5, 45)


def from_long(table: pd.DataFrame, name: str, keep: Sequence[str]) -> pd.DataFrame | None:
    """Spread a table with one well per row to one column per target. Give None if it is wide."""
    if key(table.index.name) in SAMPLE and table.index.name not in table.columns:
        table = table.reset_index()
    sample, target = find(table.columns, SAMPLE), find(table.columns, TARGET)
    quantity, cycles = find(table.columns, QUANTITY), find(table.columns, CYCLES)
    if cycles and (quantity is None or table[quantity].isna().all()):
        raise _cycles_error(name, f"it has the column {cycles!r} and no quantities")
    if sample is None or target is None:
        return None
    kept = [column for column in keep if column in table.columns]
    others = table.columns.drop([sample, target, *kept, ""], errors="ignore")
    if quantity is None and len(others) != 1:
        raise InputError(
            f"{name} has a row for each {target!r}, but which of {listing(others)} holds the "
            "amounts is unclear. Head that column 'quantity'."
        )
    quantity = quantity or others[0]
    _refuse_cycle_headers([quantity], name)

    wells = table[_sample_wells(table)]
    values = wells[quantity].astype(object)
    if cycles:  # an instrument leaves the quantity empty where nothing amplified
        values = values.mask(values.isna() & labels(wells[cycles]).str.fullmatch(NOT_DETECTED), 0)
    if (labels(wells[target]) == "").all():  # Bio-Rad then tells assays apart by their dye
        target = find(table.columns, ("fluor",)) or target
    keys = pd.DataFrame({column: labels(wells[column]) for column in (sample, *kept, target)})
    unnamed = (keys[[sample, target]] == "").any(axis=1).to_numpy()
    if (lost := unnamed & values.notna().to_numpy()).any():
        raise InputError(
            f"{name} has quantities with no {sample!r} or no {target!r}: "
            f"{listing(values[lost])}. Name those wells, or remove them."
        )
    keys, values = keys[~unnamed], values[~unnamed]
    refuse_respellings(pd.Index(keys[target]), f"Column {target!r} of {name}")
    replicate = keys.groupby(list(keys.columns)).cumcount()
    rows = pd.MultiIndex.from_arrays([keys[sample], *(keys[column] for column in kept), replicate])
    row, distinct = rows.factorize()
    column, targets = pd.factorize(keys[target])
    limits.check_shape(len(distinct), len(targets))
    cells = np.full((len(distinct), len(targets)), np.nan, dtype=object)
    cells[row, column] = values.to_numpy()
    wide = pd.DataFrame(cells, distinct.get_level_values(0).rename("sample_id"), targets)
    return wide.assign(**{c: distinct.get_level_values(i + 1) for i, c in enumerate(kept)})


def quantities(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Convert a wide table to numbers: 0 where not detected, NaN where not measured."""
    if table.columns.empty:
        raise InputError(f"{name} has ids but no values. Separate columns by commas or tabs.")
    _refuse_cycle_headers(list(table.columns), name)
    table = table.copy()
    for column in table.columns:
        if not is_numeric_dtype(table[column]):
            text = labels(table[column])
            cells = table[column].astype(object).mask(text == "")
            table[column] = cells.mask(text.str.fullmatch(NOT_DETECTED), 0)
    table = numbers(table, name, missing=True)

    values = table.to_numpy()
    found = np.unique(values[values > 0])
    low, high = CYCLE_RANGE
    if len(found) >= 5 and low <= found[0] and found[-1] <= high and (found % 1).any():
        raise _cycles_error(
            name,
            f"every value lies between {found[0]:g} and {found[-1]:g}",
            " If they are logarithms, undo the log; if they are amounts, use a smaller unit.",
        )
    return table


def _sample_wells(table: pd.DataFrame) -> np.ndarray:
    """Mark the wells that are neither standards, nor controls, nor omitted by the operator."""
    chosen = np.ones(len(table), dtype=bool)
    if role := find(table.columns, ("task", "content")):
        chosen &= ~labels(table[role]).str.fullmatch(CONTROL)
    if omit := find(table.columns, ("omit",)):
        chosen &= labels(table[omit]).str.lower() != "true"
    return chosen


def _refuse_cycle_headers(headers: list[str], name: str) -> None:
    # Upper-case CT is left to the values, as it also abbreviates Chlamydia trachomatis.
    marked = [header for header in headers if {"Ct", "Cq", "cq"} & set(re.split(r"[\W_]", header))]
    if marked:
        raise _cycles_error(name, f"it has the columns {listing(marked)}")


def _cycles_error(name: str, evidence: str, otherwise: str = "") -> InputError:
    return InputError(
        f"{name} seems to hold cycle thresholds (Ct or Cq), not quantities: {evidence}. "
        f"Convert them to copies with each assay's standard curve.{otherwise}"
    )
