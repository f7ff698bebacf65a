"""Which columns may be factors, and their levels."""

from math import prod

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.backend.terms import Term
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.parsing import MAX_TERMS
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import labels, refuse_respellings

_SIGN = "[-+\N{MINUS SIGN}]?"
_NUMERAL = rf"(?i)[$€£]?{_SIGN}(?:[.,]?[0-9][0-9.,' ]*(?:e[-+]?[0-9]+)? ?[%‰]?|inf(?:inity)?)"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MOMENT = (
    rf"(?i)(?:[0-9]{{1,4}}[-/. ]+(?:[0-9]{{1,2}}|{_MONTH})[-/., ]+[0-9]{{2,4}}"
    rf"|{_MONTH}\.? [0-9]{{1,2}},? [0-9]{{4}}|[0-9]+ days?(?= [0-9]+:))(?:[ T][0-9]+:.*)?"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]|[0-9]+:[0-9]{2}:[0-9]{2}"
)


def levels_of(column: pd.Series) -> pd.Index:
    """The values that occur: in a Categorical's own order, or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = column.cat.remove_unused_categories().cat.categories
        return present[~labels(present).duplicated()]
    return labels(column).unique().sort_values()


def level_codes(column: pd.Series, levels: pd.Index, name: str) -> np.ndarray:
    """Each value's position among the levels that a model was fitted to."""
    values = labels(column)
    codes = levels.get_indexer(values)
    if (codes < 0).any():
        raise InputError(
            f"Column {column.name!r} of {name} has levels that the model was not fitted to: "
            f"{listing(values[codes < 0].unique())}. Use one of {listing(levels, most=12)}."
        )
    return codes


def check_spelling(column: pd.Series, name: str) -> None:
    """Refuse a factor or a group, named without ``C()``, that letter case would split."""
    remedy = f"Spell them alike, or write C({column.name}) if they differ."
    refuse_respellings(labels(levels_of(column)), f"Column {column.name!r} of {name}", remedy)


def check_factors(term: Term, table: pd.DataFrame, name: str) -> None:
    """Refuse a term whose factors are constant, too large, or not meant to be factors."""
    sizes = []
    for part in term.parts:
        if part.column is None or (part.bare and is_numeric_dtype(table[part.column])):
            continue
        column = table[part.column]
        levels = labels(levels_of(column))
        sizes.append(len(levels))
        if len(levels) == 1:
            raise InputError(
                f"Column {column.name!r} of {name} is {levels[0]!r} in every row, so it is "
                "collinear with the intercept. Take it out of the formula."
            )
        if part.bare:
            if not (isinstance(column.dtype, pd.CategoricalDtype) or is_restoring()):
                _refuse_quantities(levels, part.column, name)
            check_spelling(column, name)
    if prod(sizes) > MAX_TERMS:
        raise InputError(
            f"The term {term.name!r} has {prod(sizes):,} levels in {name}; the limit is "
            f"{MAX_TERMS:,}. Write it as a group term, (1 | {term.name})."
        )


def _refuse_quantities(levels: pd.Index, column: str, name: str) -> None:
    """Refuse text that stands for numbers or dates, of which each value would become a level."""
    place, otherwise = f"Column {column!r} of {name}", f"or write C({column}) for categories."
    moments, numerals = (np.asarray(levels.str.fullmatch(p)) for p in (_MOMENT, _NUMERAL))
    if moments.mean() > 0.5:
        raise InputError(
            f"{place} holds dates or times, such as {levels[moments][0]!r}. Make a column of "
            f"numbers from them, such as days since the start, {otherwise}"
        )
    if numerals.all():
        if len(levels) == 2 and levels.str.fullmatch("0|[1-9][0-9]*").all():
            return  # made text on purpose, and one column either way
        raise InputError(
            f"{place} holds numbers written as text: {listing(levels, 3)}. Write them as plain "
            f"numbers, with no leading zero or sign of a unit, {otherwise}"
        )
    if numerals.mean() > 0.5:
        raise InputError(
            f"{place} mixes numbers with text: {listing(levels[~numerals])}. "
            f"Correct the text, {otherwise}"
        )
