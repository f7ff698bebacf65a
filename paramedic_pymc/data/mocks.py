"""Mock communities: samples whose proportions are known."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import Table, numbers, read_table
from paramedic_pymc.data import not_taxa
from paramedic_pymc.data.anchors import taxon_name
from paramedic_pymc.data.arguments import Options, Tables
from paramedic_pymc.data.count_exports import open_counts
from paramedic_pymc.data.orientation import has_samples_in_columns
from paramedic_pymc.data.reads import rounding_step
from paramedic_pymc.data.runs import usable_runs
from paramedic_pymc.data.study import Mocks

_MOST_ROUNDING = 0.025  # seven equal parts, written as 0.14, sum to 0.98


def read_mocks(source: Table, counts: pd.DataFrame) -> pd.DataFrame:
    """Read the known proportions of some samples.

    Parameters
    ----------
    source : DataFrame or path
        Shares or percentages: wide, either way round, or long. A blank is 0.
    counts : DataFrame
        As from `tidy_counts`.

    Returns
    -------
    DataFrame
        Mock sample by taxon, in the order of `counts`, for the taxa that `source` names. Each row
        sums to 1.
    """
    table = open_counts(source, "mocks")
    if is_restoring():
        return table
    if has_samples_in_columns(table, counts.index, "mocks"):
        asides = not_taxa.about_taxa(table, "mocks")
        table = table.drop(columns=[c for c in asides if c not in counts.index]).T
    table = read_table(table.rename_axis(index="sample_id", columns=None), "mocks")
    for kind, named, known in [
        ("samples", table.index, counts.index),
        ("taxa", table.columns, counts.columns),
    ]:
        if len(unknown := named.difference(known, sort=False)):
            raise InputError(
                f"mocks has {kind} that counts lacks: {listing(unknown)}. Those of counts are "
                f"{listing(known, 3)}. Spell them alike in both tables. A member of a mock that "
                "got no reads needs a column of zeros in counts."
            )
    shares = numbers(table, "mocks", missing=True).fillna(0)
    rows, columns = (axis.unique() for axis in counts.axes)
    shares = shares.loc[rows[rows.isin(shares.index)], columns[columns.isin(shares.columns)]]
    return _summing_to_one(shares)


def split_off(
    tables: Tables, options: Options, notes: list[str]
) -> tuple[Tables, tuple[pd.DataFrame, pd.Index | None] | None]:
    """The tables without the mocks' reads, and those runs with their batches."""
    if tables.mocks is None:
        return tables, None
    is_mock = tables.counts.index.isin(tables.mocks.index)
    if is_mock.all():
        raise InputError("mocks names every sample of counts, which leaves none to estimate.")
    notes.append(
        f"Mock communities ({len(tables.mocks)}) teach the efficiencies of their taxa, and are in "
        f"no table of results: {listing(tables.mocks.index)}."
    )
    # A mock has no covariates, so it needs a row of samples only for its batch or depth.
    named = [name for name in (options.batch, options.depth) if isinstance(name, str)]
    sheet = None if all(name in tables.counts.columns for name in named) else tables.samples
    own = replace(tables, counts=tables.counts[is_mock], samples=sheet)
    plain = replace(options, formula="~ 1", conversion=None)
    runs = usable_runs(own, plain, pd.Series(dtype=float), notes)
    return replace(tables, counts=tables.counts[~is_mock]), runs


def mocks_in(
    shares: pd.DataFrame,
    reads: pd.DataFrame,
    batches: pd.Categorical | None,
    assays: Mapping[str, tuple[str, ...]],
) -> Mocks:
    """Match the shares from `read_mocks` to their runs, by the taxa as assays merge them."""
    merged = {taxon: taxon_name(members) for members in assays.values() for taxon in members}
    shares, reads = (t.rename(columns=merged).T.groupby(level=0).sum().T for t in (shares, reads))
    shares = shares.loc[reads.index]
    shares = shares.loc[:, shares.any()]
    reads = reads[shares.columns].where(shares.to_numpy() > 0, 0)
    if len(unread := reads.index[~reads.any(axis=1)]):
        raise InputError(
            f"The mocks {listing(unread)} have no reads of any of their members. Check their rows "
            "in mocks, or remove those samples."
        )
    return Mocks(reads, shares, batches)


def _summing_to_one(shares: pd.DataFrame) -> pd.DataFrame:
    sums = shares.sum(axis=1)
    whole = 100 if abs(sums.median() / 100 - 1) <= _MOST_ROUNDING else 1
    rounding = (shares > 0).sum(axis=1) * rounding_step(shares.to_numpy()) / 2
    wrong = np.abs(sums - whole) > np.clip(rounding, 1e-3 * whole, _MOST_ROUNDING * whole)
    if wrong.any():
        raise InputError(
            f"The shares in mocks must sum to {whole}, but do not for "
            f"{listing(sums.index[wrong])}: the first sums to {sums[wrong].iloc[0]:.4g}. "
            "Give every member of each mock, as a part of the whole."
        )
    return shares.div(sums, axis=0)
