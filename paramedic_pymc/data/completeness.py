"""Samples that some of a study's tables lack."""

from collections.abc import Sequence

import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import align, require_columns
from paramedic_pymc.data.arguments import Tables
from paramedic_pymc.data.scales import ANCHORS

_HINT = " incomplete='drop' leaves such samples out."


def check_sequenced(tables: Tables, incomplete: str, notes: list[str]) -> None:
    """Refuse or list the samples that counts lacks."""
    if incomplete not in ("error", "drop"):
        raise InputError(f"incomplete is {incomplete!r}. Give 'error' or 'drop'.")
    ids = tables.counts.index
    for name in (*ANCHORS, "samples") if incomplete == "drop" else ANCHORS:
        if (table := getattr(tables, name)) is None:
            continue
        unknown, overlaps = table.index.difference(ids), table.index.isin(ids).any()
        if len(unknown) and (incomplete == "error" or not overlaps):
            raise InputError(
                f"{name} has ids that counts lacks: {listing(unknown)}. The ids of counts are "
                f"{listing(ids, 3)}. Spell the ids alike in both tables, or remove those rows."
                f"{_HINT if overlaps else ''}"
            )
        _note(f"of {name} that counts lacks", unknown, notes)


def complete_samples(
    counts: pd.DataFrame,
    samples: pd.DataFrame | None,
    needed: Sequence[str],
    incomplete: str,
    notes: list[str],
) -> pd.DataFrame:
    """The rows of counts whose sample has a row of `samples`, with all the `needed` columns."""
    if samples is None:
        return counts
    require_columns(samples, needed, "samples")
    ids, used = counts.index.unique(), samples.loc[:, samples.columns.isin(needed)]
    missing = used.isna() | used.isin([""])
    lacking = missing.index[missing.any(axis=1)].intersection(ids)
    if incomplete == "error":
        align(samples, ids, "samples", "counts", _HINT if ids.isin(samples.index).any() else "")
        if len(lacking):
            raise InputError(
                f"samples has missing values for {listing(lacking)}, in the columns "
                f"{listing(missing.columns[missing.loc[lacking].any()])}. Fill them in, or do "
                f"without those columns.{_HINT}"
            )
    _note("that samples lacks", ids.difference(samples.index), notes)
    _note("with a missing covariate", lacking, notes)
    if not (kept := counts.index.isin(samples.index.difference(lacking))).any():
        raise InputError(f"No sample has all of {listing(needed)}. Use fewer columns of samples.")
    return counts[kept]


def _note(which: str, ids: pd.Index, notes: list[str]) -> None:
    if len(ids):
        notes.append(f"Samples {which} ({len(ids)}) are left out: {listing(ids, len(ids))}.")
