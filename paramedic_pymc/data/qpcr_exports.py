"""qPCR as laboratories and instruments report it."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.headers import SAMPLE, TARGET, find, key
from omics_pymc.io.numerals import NUMBER
from omics_pymc.io.tables import labels, numbers, refuse, refuse_respellings
from paramedic_pymc.data.findings import Findings

_LIMIT = r"(?:l\.?l?\.?o\.?[dq]\.?|[dq]l|(?:the )?(?:limit|detection|quanti)[a-z ]*)"
_BELOW = "(?:<=?|\N{LESS-THAN OR EQUAL TO}|below|under|less than) ?"
STATED_LIMIT = rf"(?i)^{_BELOW}(?:{_LIMIT}[ (:=]*)?({NUMBER})\)?(?: [^0-9]*)?$"
NOT_DETECTED = (
    r"(?i)undet(?:ermined|ected|ectable|\.)?|neg(?:ative|\.)?|n[./]?d\.?|b(?:[dq]l|l?lo?[dq])"
    r"|no[nt][- ]?detect(?:ed|able|s)?|no[- ]?(?:c[tqp]|amp(?:lification|\.)?|signal)"
    rf"|(?:{_BELOW})?{_LIMIT}"
)
QUANTITY = ("quantity", "startingquantitysq", "sq", "qty", "copies", "concentration",
            "conccopies\N{GREEK SMALL LETTER MU}l", "conccopiesul", "conc", "value")  # fmt: skip
CYCLES = ("ct", "cq", "cp", "c\N{CYRILLIC SMALL LETTER TE}", "ctmean", "cqmean", "ctvalue")
ROLES = ("task", "content", "sampletype", "targettype")
CONTROL = (
    r"(?i)(?:ch[0-9])?(?:standard|std|ntc|nrt|(?:pos|neg)(?:itive|ative)?[ _]?(?:ctrl|control))"
    r"(?:-\d+)?"
)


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
    findings = Findings(from_instrument=bool(find(table.columns, ("well", "wellposition"))))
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
    if cycles:
        values = _with_non_detects(values, wells[cycles][~unnamed], keys[target], findings)
    refuse_respellings(pd.Index(keys[target]), f"Column {target!r} of {name}")
    replicate = keys.groupby(list(keys.columns)).cumcount()
    rows = pd.MultiIndex.from_arrays([keys[sample], *(keys[column] for column in kept), replicate])
    row, distinct = rows.factorize()
    column, targets = pd.factorize(keys[target])
    limits.check_shape(len(distinct), len(targets))
    cells = np.full((len(distinct), len(targets)), np.nan, dtype=object)
    cells[row, column] = values.to_numpy()
    wide = pd.DataFrame(cells, distinct.get_level_values(0).rename("sample_id"), targets)
    batches = {c: distinct.get_level_values(i + 1) for i, c in enumerate(kept)}
    return findings.attach(wide.assign(**batches))


def quantities(table: pd.DataFrame, name: str, findings: Findings, logs: bool) -> pd.DataFrame:
    """Convert a wide table to numbers, and add the limits that it states to `findings`."""
    if table.columns.empty:
        raise InputError(f"{name} has ids but no values. Separate columns by commas or tabs.")
    _refuse_cycle_headers(list(table.columns), name)
    table, absent = table.copy(), np.zeros(table.shape, dtype=bool)
    for j, column in enumerate(table.columns):
        if is_numeric_dtype(table[column]):
            absent[:, j] = logs and table[column].isin([-np.inf])
            continue
        text = labels(table[column])
        stated = text.str.extract(STATED_LIMIT, expand=False).astype(float)
        if stated.notna().any():
            findings.limits[column] = float(stated.max())
        absent[:, j] = stated.notna() | text.str.fullmatch(NOT_DETECTED)
        absent[:, j] |= logs and text.str.lower() == "-inf"
        table[column] = table[column].astype(object).mask(text == "")
    table = numbers(table.mask(absent), name, missing=True, negative=True)
    negative = table.to_numpy() < 0
    if not logs:
        remedy = "Give the amounts as measured, or set amounts='log10' if they are logarithms."
        refuse(table, negative, f"{name} has negative values", remedy)
        return table.mask(absent, 0.0)
    # Among logs, 0 is how "none" is usually written, unless amounts below 1 occur too.
    return table.mask(absent | ((table == 0) & ~negative.any()), -np.inf)


def _with_non_detects(
    values: pd.Series, cycles: pd.Series, targets: pd.Series, findings: Findings
) -> pd.Series:
    """Mark the wells in which nothing amplified, whose quantity an instrument leaves empty."""
    text, empty = labels(cycles), values.isna().to_numpy()
    silent = text.str.fullmatch(NOT_DETECTED) | ((text == "") & findings.from_instrument)
    # Of a target with no standard curve, the non-detects alone would be read.
    uncalibrated = pd.Index(targets[empty & ~silent & (text != "")]).difference(targets[~empty])
    if len(uncalibrated):
        findings.notes.append(
            f"These targets have cycle thresholds but no quantities: {listing(uncalibrated)}."
        )
    return values.mask(empty & silent & ~targets.isin(uncalibrated).to_numpy(), "ND")


def _sample_wells(table: pd.DataFrame) -> np.ndarray:
    """Mark the wells that are neither standards, nor controls, nor omitted by the operator."""
    chosen = np.ones(len(table), dtype=bool)
    for role in (column for column in table.columns if key(column) in ROLES):
        chosen &= ~labels(table[role]).str.fullmatch(CONTROL)
    if omit := find(table.columns, ("omit",)):
        chosen &= labels(table[omit]).str.lower() != "true"
    return chosen


def _refuse_cycle_headers(headers: list[str], name: str) -> None:
    # Upper-case CT is left to the values, as it also abbreviates Chlamydia trachomatis.
    marked = [header for header in headers if {"Ct", "Cq", "cq"} & set(re.split(r"[\W_]", header))]
    if marked:
        raise _cycles_error(name, f"it has the columns {listing(marked)}")


def _cycles_error(name: str, evidence: str) -> InputError:
    return InputError(
        f"{name} seems to hold cycle thresholds (Ct or Cq), not quantities: {evidence}. "
        "Convert them to copies with each assay's standard curve."
    )
