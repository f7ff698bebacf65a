"""Parse a formula into terms that are safe to evaluate.

A formula may come from someone else's saved fit, and `formulae` calls whatever a formula names.
So only the functions listed here can be reached, and nothing in a formula can ask for unbounded
work.
"""

from types import SimpleNamespace

import numpy as np

from omics_pymc.backend.terms import CONTRASTS, FACTORS, Call, Formula, Term, lexemes, resolve
from omics_pymc.errors import InputError

MAX_LENGTH = 2000
MAX_BASIS = 50  # columns of one spline or polynomial
MAX_TERMS = 1000

MATHS = {n: getattr(np, n) for n in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")}
BASES = ("bs", "cr", "cc", "poly")
OF_NUMBERS = (*MATHS, "center", "scale", "standardize", *BASES)
FUNCTIONS = (*OF_NUMBERS, "I", *FACTORS, *CONTRASTS)
NAMESPACE = {**MATHS, "np": SimpleNamespace(**MATHS)}


def parse(formula: str) -> Formula:
    """Parse a formula that has no left side, with or without its ``~``."""
    if not isinstance(formula, str) or len(formula) > MAX_LENGTH:
        raise InputError(
            f"A formula must be text of at most {MAX_LENGTH} characters, such as '~ group + age'."
        )
    text = formula.strip().removeprefix("~")
    try:
        _check_signs(lexemes(text))
        return resolve(text, most_products=MAX_TERMS // 4)
    except InputError as error:
        raise InputError(f"Cannot read the formula {formula!r}: {error}.") from None
    except Exception as error:  # formulae has no error class of its own for a bad formula
        raise InputError(
            f"Cannot read the formula {formula!r}: {str(error).rstrip('.')}. Write it like "
            "'~ group + age + (1 | subject)', with backticks round a name that has spaces or "
            "signs: '~ `body site`'."
        ) from error


def formula_columns(formula: str) -> list[str]:
    """List the table columns that a formula reads, those of its group terms included."""
    common, grouped = parse(formula)
    terms = [*common, *(term for group in grouped for term in group)]
    return list(dict.fromkeys(column for term in terms for column in columns_of(term)))


def columns_of(term: Term) -> list[str]:
    """List the table columns that a term reads, refusing any function that is not permitted."""
    for call in term.calls:
        _check_call(call)
    return term.columns


def _check_signs(signs: list[str]) -> None:
    if "~" in signs:
        raise ValueError("it must have nothing to the left of '~'")
    if "knots" in signs and signs[signs.index("knots") + 1] == "=":
        raise InputError(
            "knots cannot be listed. Give the number of columns, as in bs(time, df=5), and the "
            "knots go at the quantiles"
        )
    if "[" in signs:
        raise InputError(
            "it cannot hold a list or brackets. A reference level is chosen with "
            "T(column, 'level'), and the order of levels with a pandas Categorical"
        )


def _check_call(call: Call) -> None:
    if call.function == "offset":
        raise InputError(
            f"A formula cannot hold {call.text}. For single cells, give the column of sequencing "
            "depths as depth=, or one on the link scale as offset=. An abundance model takes each "
            "sample's depth from its reads, and a dilution or mass as conversion=."
        )
    if call.function not in FUNCTIONS and call.function.removeprefix("np.") not in MATHS:
        raise InputError(
            f"A formula cannot call {call.function!r}. Compute that as a column of the table, or "
            f"use one of: {', '.join(FUNCTIONS)}."
        )
    if call.function == "cc" and "period" not in call.constants:
        raise InputError(
            f"{call.text} needs the length of its cycle, as in cc(hour, period=24, df=4)."
        )
    for key in call.constants.keys() & {"df", "degree"}:
        size = call.constants[key]
        if not isinstance(size, int) or size > MAX_BASIS:
            raise InputError(f"In {call.text}, {key} must be a whole number up to {MAX_BASIS}.")
