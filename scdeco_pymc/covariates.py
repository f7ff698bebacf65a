"""The covariates of a correlation, and the values at which to show it."""

from collections.abc import Mapping
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.tables import Table, labels, open_table

#: A table of covariates, or a mapping such as ``{"Group": "Post"}`` or ``{"x": [0, 1, 2]}``.
type Covariates = Table | Mapping[str, Any] | pd.Series


def covariate_table(given: Covariates, design: Design, name: str) -> pd.DataFrame:
    """The columns of `given` that a design reads."""
    if isinstance(given, Mapping | pd.Series):
        columns = {key: np.atleast_1d(value) for key, value in given.items()}
        try:
            given = pd.DataFrame(
                dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
            )
        except ValueError:
            raise InputError(f"The entries of {name} differ in length.") from None
        given = given if columns else pd.DataFrame(index=[0])
    table = open_table(given, name, "cell_id")
    if "cell_id" in table and isinstance(given, str | PathLike):
        table = table.set_index("cell_id")
    return table[[column for column in design.columns if column in table]]


def levels(design: Design, cells: pd.DataFrame, column: str) -> list[object] | None:
    """The values of a factor, its reference first, or of a number that has only two; else None."""
    values = cells[column].drop_duplicates()
    if names := design.factors.get(column):
        by_name = dict(zip(labels(values), values, strict=True))
        ordered = sorted(names, key=lambda name: name != design.references.get(column))
        return [by_name[name] for name in ordered if name in by_name]
    discrete = len(values) <= 2 or not pd.api.types.is_numeric_dtype(values)
    return sorted(values) if discrete else None


def grid(
    design: Design, cells: pd.DataFrame, covariate: str, at: Mapping[str, object] | None = None
) -> pd.DataFrame:
    """Span one covariate's range, with the others at `at`, or their median or commonest level."""
    cells = design.covariates(cells)
    if covariate not in cells or not set(at or ()) <= set(design.columns):
        raise InputError(
            f"rho does not depend on {listing({covariate, *(at or ())} - set(cells))}. "
            f"Its covariates are: {listing(cells) or 'none'}."
        )
    typical = {
        c: cells[c].mode()[0] if levels(design, cells, c) else cells[c].median() for c in cells
    }
    return pd.DataFrame(
        typical | dict(at or {}) | {covariate: _span(design, cells, covariate, 100)}
    )


def settings(design: Design, cells: pd.DataFrame) -> pd.DataFrame:
    """Every combination of the factors' levels, along a grid of each number."""
    cells = design.covariates(cells)
    numbers = sum(levels(design, cells, column) is None for column in cells)
    points = {1: 25, 2: 9}.get(numbers, 3)
    spans = [_span(design, cells, column, points) for column in cells]
    return pd.DataFrame(list(product(*spans)), columns=cells.columns)


def _span(design: Design, cells: pd.DataFrame, column: str, points: int) -> Any:
    values = cells[column]
    return levels(design, cells, column) or np.linspace(values.min(), values.max(), points)
