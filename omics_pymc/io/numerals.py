"""Numbers as people write them: with either decimal mark, and with thousands in groups."""

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BELOW = "(?:<=?|\N{LESS-THAN OR EQUAL TO}) ?"  # before a detection limit
POINT_GROUP = rf"(?:{BELOW})?[+-]?[1-9][0-9]{{0,2}}\.[0-9]{{3}}"  # 1.234, or else 1234

_SIGN, _EXPONENT = rf"(?:{BELOW})?[+-]?", r"(?:[eE][+-]?[0-9]+)?"
_WITH_POINT = _SIGN + r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]*)(?:\.[0-9]+)?" + _EXPONENT
_WITH_COMMA = _SIGN + r"(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]+)?" + _EXPONENT
_WITH_SPACES = _SIGN + r"[1-9][0-9]{0,2}(?:[ '][0-9]{3})+(?:[.,][0-9]+)?"


def mixes_groups_with_units(texts: pd.Series, cells: np.ndarray) -> bool:
    """Whether a column has both 850 and 7.106, in a table where nothing is written like 7106."""
    small, grouped, large = (
        texts.str.fullmatch(pattern).to_numpy()
        for pattern in (r"[1-9][0-9]{0,2}", POINT_GROUP, r"[0-9]{4,}")
    )
    return bool(
        grouped.any()
        and (both := small[cells].any(axis=0) & grouped[cells].any(axis=0)).any()
        and not large[cells[:, both]].any()
    )


def plain_numbers(texts: pd.Series, chosen: np.ndarray, usual: str) -> pd.Series:
    """Respell numbers with a decimal point and no grouping, by one reading for the whole table.

    Parameters
    ----------
    texts : Series
    chosen : ndarray of bool
        Those that are values, not ids.
    usual : str
        The marks, of ``.`` and ``,``, that may be taken as in ``1,234.5`` if no number shows more.
    """
    unusual = texts.str.contains("[0-9][, '][0-9]|^\N{MINUS SIGN}|\\.[0-9]{3}\\.")
    if "." in usual and not (chosen & unusual).any():
        return texts
    texts = texts.str.replace("^\N{MINUS SIGN}", "-", regex=True)
    found = texts[chosen & texts.str.contains("[0-9][., '][0-9]")]
    spaced = found.str.fullmatch(_WITH_SPACES)
    found = found.mask(spaced, found.str.replace("[ ']", "", regex=True))
    point, comma = found.str.fullmatch(_WITH_POINT), found.str.fullmatch(_WITH_COMMA)
    has_point, has_comma = (point & ~comma).any(), (comma & ~point).any()
    either = found[point & comma & found.str.contains("[.,]")]
    if has_point == has_comma:
        doubtful = either[has_comma | ~either.str[-4].isin(list(usual))]
        if len(doubtful):
            raise InputError(
                f"numbers such as {listing(doubtful, most=3)} could have either a decimal mark or "
                "a thousands separator. Save them with a decimal point and no separator, as "
                "comma-separated text or as numbers in .xlsx"
            )
    as_comma = comma & (~point | (has_comma and not has_point))
    plain = found.str.replace(",", "").mask(
        as_comma, found.str.replace(".", "").str.replace(",", ".")
    )
    texts.update(plain[point | comma])
    return texts
