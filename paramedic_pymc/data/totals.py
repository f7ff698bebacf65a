"""Measured totals: their kinds, such as cell counts and 16S copies, and their replicates."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import refuse, require_columns

type TotalColumn = str | Sequence[str] | None

_REPLICATE = (
    r"(?i:[\W_]*(?:rep(?:licate)?|(?<![a-z])r)?[\W_]*(?:(?<![0-9])0?[0-9]|(?<![a-z0-9])[a-c])\)?)"
)
_OCCASION = r"(?i)(?:.*[\W_])?(?:day|week|month|year|hour|time|timepoint|visit|[dtvw])"


def named_kinds(columns: pd.Index, chosen: str | Sequence[str]) -> dict[str, list[str]]:
    """The column of each chosen name, or else its replicates: ``cells_1``, ``cells_2``, ..."""
    names = [chosen] if isinstance(chosen, str) else chosen
    return {
        name: [name]
        if name in columns
        else [c for c in columns if re.fullmatch(re.escape(name) + _REPLICATE, c)]
        for name in names
    }


def chosen_columns(table: pd.DataFrame, chosen: str | Sequence[str], every: bool) -> list[str]:
    """The columns to read. Unless `every` kind is needed, one will do."""
    kinds = named_kinds(table.columns, chosen)
    columns = [column for members in kinds.values() for column in members]
    if not kinds:
        raise InputError("total_column is empty. Name a column of totals.")
    if every or not columns:
        require_columns(table, [name for name, members in kinds.items() if not members], "totals")
    return list(dict.fromkeys(columns))


def kinds_of(
    values: pd.DataFrame, chosen: TotalColumn, taxa: pd.Index, notes: list[str]
) -> dict[str, list[str]]:
    """The columns of each kind of total. With none chosen, all must be replicates of one."""
    if chosen is not None:
        kinds = {
            k: members for k, members in named_kinds(values.columns, chosen).items() if members
        }
    elif len(values.columns) < 2:
        kinds = {column: [column] for column in values.columns}
    else:
        stem, *others = {re.sub(f"{_REPLICATE}$", "", column) for column in values.columns}
        alike = not (others or re.fullmatch(_OCCASION, stem) or values.columns.isin(taxa).any())
        if not (is_restoring() or (alike and _agree(values))):
            raise InputError(
                f"totals has the columns {listing(values.columns)}. Set total_column to one, or to "
                "a list if they are different kinds of total, such as cell counts and 16S copies. "
                "Replicates are named like 'cells_1' and 'cells_2', and chosen as 'cells'."
            )
        kinds = {stem or "total": list(values.columns)}
    notes += [
        f"The columns {listing(members)} of totals are replicates."
        for members in kinds.values()
        if len(members) > 1
    ]
    return kinds


def stacked(values: pd.DataFrame, kinds: dict[str, list[str]]) -> pd.DataFrame:
    """A row for each measurement, indexed by sample, with its ``total`` and ``kind``."""
    remedy = "Leave the cell empty where a total could not be measured."
    refuse(values, values.to_numpy() == 0, "totals has values of 0 or not detected", remedy)
    columns = [column for members in kinds.values() for column in members]
    kind = np.repeat(list(kinds), [len(members) * len(values) for members in kinds.values()])
    table = pd.DataFrame(
        {"total": values[columns].to_numpy().ravel("F"), "kind": pd.Categorical(kind, list(kinds))},
        index=values.index[np.tile(np.arange(len(values)), len(columns))],
    )
    return table.dropna()


def as_fitted(kinds: pd.Categorical, fitted: pd.Categorical) -> pd.Categorical:
    """Give new samples' totals the kinds that a model was calibrated to."""
    if len(fitted.categories) == 1 and len(kinds.categories) == 1:
        return kinds.rename_categories(fitted.categories)
    if len(fitted) and len(unknown := kinds.categories.difference(fitted.categories)):
        raise InputError(
            f"The model was not fitted to the totals {listing(unknown)}, so it cannot calibrate "
            f"them. Give {listing(fitted.categories)}."
        )
    return kinds.set_categories(fitted.categories)


def _agree(values: pd.DataFrame) -> bool:
    """Whether columns are typically within threefold of each other."""
    logs = np.log(values.where(values > 0)).dropna(thresh=2)
    return bool(logs.empty or (logs.max(axis=1) - logs.min(axis=1)).median() < np.log(3))
