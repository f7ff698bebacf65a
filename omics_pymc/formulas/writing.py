"""Write formulas: spell parsed terms again, and let a formula's lines bend."""

from collections.abc import Iterable

import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.backend.terms import Term
from omics_pymc.formulas.parsing import BASES, columns_of, parse

_FEW_VALUES = 8  # a number with no more of them gets a level for each, in place of a spline
_SURFACE_COLUMNS = 6  # along each side of a product of splines


def spelt(term: Term) -> str:
    """A term as text that parses to it again."""
    texts = []
    for factor in term.factors:
        text = factor.name
        for column in set(factor.columns):
            text = text if column.isidentifier() else text.replace(column, f"`{column}`")
        texts.append(text)
    return ":".join(texts) or "1"


def group_term(terms: Iterable[str], factor: str) -> str:
    """``(1 + x | donor)``, from its spelt terms."""
    terms = list(terms)
    return f"({' + '.join(terms if '1' in terms else ['0', *terms])} | {factor})"


def smoothed(formula: str, table: pd.DataFrame, df: int) -> str:
    """The formula with a spline of `df` columns in place of each number, or else itself."""
    common, grouped = parse(formula)
    curves: dict[str, str] = {}
    written = []
    for term in common:
        surface = any(
            sum(bool(_number(factor, table)) for factor in other.factors) > 1
            and set(other.columns) & set(term.columns)
            for other in common
        )
        texts = []
        for factor in term.factors:
            if column := _number(factor, table):
                size = min(df, _SURFACE_COLUMNS) if surface else df
                texts.append(curves.setdefault(column, _curve(factor, table[column], size)))
            else:
                texts.append(spelt(factor))
        written.append(":".join(dict.fromkeys(texts)) or "1")
    if not curves or "1" not in written:
        return formula
    written = [text for text in written if text != "1"]
    for name in dict.fromkeys(spelt(group.factor) for group in grouped):
        own = (spelt(group.expr) for group in grouped if spelt(group.factor) == name)
        written.append(group_term(own, name))
    return "~ " + " + ".join(dict.fromkeys(written))


def _number(factor: Term, table: pd.DataFrame) -> str | None:
    """The column of more than two numbers that a term of one part is a function of."""
    (part,), columns = factor.parts, set(columns_of(factor))
    if len(columns) != 1 or (part.column and not part.bare):
        return None
    values = table[column := columns.pop()]
    return column if is_numeric_dtype(values) and values.nunique() > 2 else None


def _curve(factor: Term, values: pd.Series, df: int) -> str:
    column = str(values.name) if str(values.name).isidentifier() else f"`{values.name}`"
    if values.nunique() <= _FEW_VALUES:
        return f"C({column})"
    for call in factor.calls:
        if call.function in BASES:
            own = call.constants.get("df") or call.constants.get("degree")
            return spelt(factor) if isinstance(own, int) and own >= df else f"bs({column}, df={df})"
    monotone = all(call.function != "I" for call in factor.calls)  # as a log, which spreads knots
    return f"bs({spelt(factor) if monotone else column}, df={df})"
