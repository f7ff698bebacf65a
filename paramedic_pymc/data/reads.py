"""From what a table of counts holds, which may be estimates or proportions, to whole reads."""

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import numbers

_DEEPEST = 2e9  # more reads than the typical sample of any study has
_LARGEST_LOG = 30


def as_reads(counts: pd.DataFrame, totals: pd.Series, notes: list[str]) -> pd.DataFrame:
    """Take counts as reads, unless their values, or their likeness to `totals`, deny it."""
    fractional = counts.to_numpy() % 1 > 0
    if not is_restoring():
        if kind := _other_kind(counts, totals):
            raise InputError(
                f"counts seems to hold {kind}, not reads, and the model needs to know how many "
                "reads lie behind each value. Give the raw counts, or set depth= to the column of "
                "samples that has each one's reads, or to their number if it is the same in all."
            )
        # An estimator leaves fractions all over. In few rows or columns they are something else.
        rows, columns = (
            fractional.any(axis).sum() / max(counts.any(axis=axis).sum(), 1) for axis in (1, 0)
        )
        if min(rows, columns) < 0.5 or fractional.any(axis=0).sum() < 2:
            numbers(counts, "counts", whole=True)
    if fractional.any():
        notes.append("counts has fractions, which are taken as estimated reads and rounded.")
    return counts.round()


def from_shares(counts: pd.DataFrame, depth: np.ndarray, notes: list[str]) -> pd.DataFrame:
    """Divide each row's `depth` reads among its taxa."""
    values = counts.to_numpy()
    sums = values.sum(axis=1)
    # Proportions of some of the taxa keep their meaning. Other values are relative to their sum.
    whole = _whole(values)
    per_unit = depth / (whole or np.where(sums > 0, sums, 1))
    note = "Reads are the shares in counts times each sample's depth, rounded."
    if whole and (coarse := rounding_step(values) * np.median(per_unit)) > 2:
        note += (
            f" The shares were themselves rounded to about {coarse:.0f} reads, which the intervals "
            "of rare taxa do not allow for."
        )
    notes.append(note)
    return counts.mul(per_unit, axis=0).round()


def rounding_step(values: np.ndarray) -> float:
    """The largest power of ten, up to 1, of which all values are multiples."""
    distinct = np.unique(values)
    exact = (d for d in range(9) if np.allclose(distinct, distinct.round(d), rtol=1e-7, atol=0))
    return 10.0 ** -next(exact, 9)


def _whole(values: np.ndarray) -> float | None:
    """What proportions are parts of, such as 1, 100 or a million. None if they are not such."""
    sums = values.sum(axis=1)
    if not len(sums := sums[sums > 0]):
        return None
    integers = (values % 1 == 0).all()
    rounding = rounding_step(values) * (1 + np.sqrt(values.shape[1]))
    for whole in (1, 100, 1e3, 1e4, 1e5, 1e6):
        slack = min(max(rounding, whole * 1e-4), whole * 0.15)
        if sums.max() > whole + slack:
            continue
        complete = sums.min() >= whole - slack
        if not integers:  # some taxa may have been filtered out
            return whole if complete or whole <= 100 or sums.min() > 0.9e6 else None
        if whole == 100:
            return whole if len(sums) > 2 and np.median(sums) >= 90 else None
        # Rounding errs both ways. Rarefied reads never exceed their depth.
        return whole if complete and len(sums) > 2 and sums.max() > whole else None
    return None


def _other_kind(counts: pd.DataFrame, totals: pd.Series) -> str | None:
    values = counts.to_numpy()
    if whole := _whole(values):
        return f"proportions (each sample's sum to {whole:,.0f} at most)"
    if not values.any():
        return None
    integers = (values % 1 == 0).all()
    if integers and values.max() == 1 and values.sum() >= 10:
        return "presence and absence (it has only 0 and 1)"
    if not integers and values.max() < _LARGEST_LOG:
        return f"logarithms or other transformed values (the largest is {values.max():.3g})"
    if _are_scaled(values):
        return "normalised counts or concentrations (each sample's are multiples of one number)"
    sums = counts.sum(axis=1)
    typical, smallest = sums.median(), values[values > 0].min()
    # Deep sequencing always finds something rare.
    deep = typical > (1e8 if integers else 1e5)
    if typical > _DEEPEST or (deep and smallest > 20):
        return f"concentrations (a typical sample's sum is {typical:.3g})"
    # Reads that were rarefied in proportion to the totals are reads still, but far fewer.
    measured = totals.reindex(sums.index).dropna()
    if measured.nunique() > 3 and np.allclose(sums[sums.index.isin(measured.index)], measured, 0.1):
        return "concentrations (its sums are the measured totals)"
    return None


def _are_scaled(values: np.ndarray) -> bool:
    """Whether most samples' smallest values come in steps, of some size other than one read."""
    steps = []
    for row in (rows := values[:50]):
        smallest = np.unique(row[row > 0])[:6]
        step = np.diff(smallest, prepend=0).min(initial=np.inf)
        if len(smallest) == 6 and np.allclose(smallest / step, (smallest / step).round(), 0, 0.1):
            steps.append(step)
    return len(steps) > max(3, len(rows) / 2) and np.median(np.abs(np.log(steps))) > 0.1
