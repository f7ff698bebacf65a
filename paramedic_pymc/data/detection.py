"""Detection limits of qPCR assays."""

import math
from collections.abc import Mapping
from numbers import Real

import pandas as pd

from omics_pymc.errors import InputError, listing

type DetectionLimit = str | float | Mapping[str, float] | pd.Series | None


def find_floors(qpcr: pd.DataFrame) -> pd.Series:
    """Find, for each assay, a value that the laboratory reports in place of "not detected".

    It is the assay's smallest value, and is not 0. Among the assays with that smallest value, it
    occurs in at least three cells, more than twice as often as any other value, and beside at
    least five other values. Designed ties, as in a mock community, fail the last two tests.
    """
    smallest = qpcr.min()
    floors = pd.Series(0.0, index=qpcr.columns)
    for value in smallest[smallest > 0].unique():
        assays = smallest.index[smallest == value]
        cells = qpcr[assays].stack().dropna().rename("value").reset_index().drop_duplicates()
        ties = cells["value"].value_counts()
        others = ties.drop(value)
        if len(others) >= 5 and ties[value] >= 3 and ties[value] > 2 * others.max():
            floors[assays] = value
    return floors


def stated_floors(qpcr: pd.DataFrame, detection_limit: DetectionLimit) -> pd.Series:
    """Turn the ``detection_limit`` argument into one number an assay, 0 where there is none."""
    if isinstance(detection_limit, str) and detection_limit == "auto":
        return find_floors(qpcr)
    if isinstance(detection_limit, Mapping | pd.Series):
        given = {str(assay): limit for assay, limit in detection_limit.items()}
        if unknown := [assay for assay in given if assay not in qpcr.columns]:
            raise InputError(
                f"detection_limit names {listing(unknown)}, which qpcr lacks. "
                f"Its assays are {listing(qpcr.columns, 12)}."
            )
        floors = find_floors(qpcr).to_dict() | given
    else:
        floors = dict.fromkeys(qpcr.columns, detection_limit)
    for limit in floors.values():
        if not (limit is None or (isinstance(limit, Real) and 0 <= float(limit) < math.inf)):
            raise InputError(
                f"detection_limit has the value {limit!r}. Give 'auto', None, a number that is "
                "not negative, or a dict from assays to such numbers."
            )
    return pd.Series(floors, index=qpcr.columns, dtype=float).fillna(0.0)


def censoring_limits(qpcr: pd.DataFrame, floors: pd.Series, least: float) -> pd.Series:
    """Complete the floors: without one, a zero lies just below the smallest positive value.

    For an assay that has none, that is `least`, the smallest of any assay.
    """
    smallest = qpcr.where(qpcr > 0).min()
    has_zeros = (qpcr == 0).any()
    below = smallest.fillna(least).fillna(0.0) * (1 - 1e-9)
    return floors.where((floors > 0) | ~has_zeros, below)
