"""The scale on which amounts are written, and how to tell logs and cycle thresholds from copies."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import refuse

type Amounts = str | Mapping[str, str]

ANCHORS = ("qpcr", "totals", "spike_ins")
SCALES = ("auto", "linear", "log10")
LARGEST_AMOUNT = 1e18  # far above any real load, and within what an integer holds
LAST_CYCLE = 45
_FAR_BELOW = 1 / 300  # of the copies for each read that other assays give
_STRAY = 1e-3  # a share of reads that may come from other samples
_CODES = (50, 55, 60, 99, 100, 999, 1000, 9999)  # that stand for no amplification
_LOG_HEADER = r"(?i)(?:.*[\W_])?(?:log|lg|ln)(?:10|2|e)?(?:[\W_].*)?|log(?:10|2).*"


def scale_of(amounts: Amounts, name: str) -> str:
    """What the ``amounts`` argument says of one table."""
    by_table = amounts if isinstance(amounts, Mapping) else dict.fromkeys(ANCHORS, amounts)
    if not all(table in ANCHORS and scale in SCALES for table, scale in by_table.items()):
        raise InputError(
            f"amounts is {amounts!r}. Give {listing(SCALES)}, or a dict with one of those for any "
            f"of {listing(ANCHORS)}."
        )
    return by_table.get(name, "auto")


def to_linear(values: pd.DataFrame, name: str, scale: str) -> pd.DataFrame:
    """Undo a logarithm, and refuse what is too large to be an amount."""
    if scale != "log10":
        problem = f"{name} has values above {LARGEST_AMOUNT:g}"
        refuse(values, values.to_numpy() > LARGEST_AMOUNT, problem, "Check their units.")
        return values
    remedy = "If only some tables hold logs, name them, as in amounts={'totals': 'log10'}."
    too_large = values.to_numpy() > np.log10(LARGEST_AMOUNT)
    refuse(values, too_large, f"{name} has values too large to be logs to base 10", remedy)
    return 10.0**values


def refuse_other_scales(values: pd.DataFrame, name: str, shares: pd.DataFrame | None) -> None:
    """Ask about amounts that could be logs or cycle thresholds.

    Parameters
    ----------
    values : DataFrame
    name : str
    shares : DataFrame or None
        For qPCR, the share of the reads that each assay's taxon has in each sample.
    """
    found = values.to_numpy()
    found = _without_code(found[found > 0])
    if not len(found):
        return
    if found.max() > LAST_CYCLE:
        _refuse_mixed_scales(values, name, shares)
        return
    if marked := [column for column in values.columns if re.fullmatch(_LOG_HEADER, column)]:
        evidence = f"it has the columns {listing(marked)}"
    elif _could_be_logs(found, of_loads=shares is None) and not _follow(values, shares):
        evidence = f"its values lie between {found.min():g} and {found.max():g}"
    else:
        return
    raise InputError(
        f"{name} may hold logarithms or cycle thresholds (Ct or Cq), not amounts: {evidence}. Set "
        "amounts='log10' for logs to base 10, or amounts='linear' if they are amounts. Convert "
        "cycle thresholds to copies with each assay's standard curve."
    )


def _refuse_mixed_scales(values: pd.DataFrame, name: str, shares: pd.DataFrame | None) -> None:
    """Ask about small columns among large ones, if their headers or their reads belie them."""
    small = values.max() <= LAST_CYCLE
    suspect = values.columns.str.fullmatch(_LOG_HEADER)
    if shares is not None:
        shares = shares.reindex(index=values.index, columns=values.columns)
        loads = values.where(values > 0) / shares.where(shares > _STRAY)
        relative = loads.div(loads.loc[:, ~small].median(axis=1), axis=0)
        suspect |= (relative.count() >= 3) & (relative.median() < _FAR_BELOW)
    if len(mixed := values.columns[small & suspect]):
        raise InputError(
            f"{listing(mixed)} of {name} may hold logarithms or cycle thresholds, beside other "
            f"columns that hold amounts: no value there is above {LAST_CYCLE}. Write all columns "
            "on one scale, or set amounts='linear' if they are."
        )


def _without_code(found: np.ndarray) -> np.ndarray:
    if len(found) and (top := found.max()) % 1 == 0:
        is_top = found == top
        if top in _CODES or (is_top.sum() > 1 and top > LAST_CYCLE):
            return found[~is_top]
    return found


def _could_be_logs(found: np.ndarray, of_loads: bool) -> bool:
    distinct = np.unique(found)
    if not (distinct % 1).any():  # small counts, unless all are as large as rounded cycles
        return len(distinct) >= 5 and distinct[0] >= 10
    if np.median(found) < 2:  # as logs, a handful of copies
        return False
    # Loads may all be alike, as when a spike-in is added, but do not span dozens of decades.
    return bool(found.max() <= 8 * found.min()) if of_loads else len(distinct) >= 3


def _follow(values: pd.DataFrame, shares: pd.DataFrame | None) -> bool:
    """Whether values rise in proportion to the reads, as neither logs nor cycles can."""
    if shares is None:
        return False
    x, y = shares.reindex(index=values.index, columns=values.columns), values
    seen = (x > 0) & (y > 0)
    logs = (np.log(table.where(seen)) for table in (x, y))
    x, y = ((table - table.mean()).to_numpy()[seen] for table in logs)
    if (freedom := len(x) - seen.any().sum() - 1) < 4 or not x.any():
        return False
    slope = x @ y / (x @ x)
    error = np.sqrt(np.sum((y - slope * x) ** 2) / freedom / (x @ x))
    return bool(slope - 2.5 * error > 0.45)  # for logs it is 1 / ln(copies)
