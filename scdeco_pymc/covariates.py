"""The covariates of a fitted correlation, and the values at which to show it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import labels

if TYPE_CHECKING:
    from scdeco_pymc.fit import CopulaFit


def covariates(fit: "CopulaFit") -> pd.DataFrame:
    """Give the fitted cells' columns that rho depends on, without the grouping columns."""
    cells = fit.builder.cells
    return cells[list(fit.builder.correlation.design.transform(cells[:1], groups=False).columns)]


def levels(fit: "CopulaFit", column: str) -> list[object] | None:
    """Give the values of a covariate that is a factor or has only two. A number has None."""
    values = fit.builder.cells[column].drop_duplicates()
    if names := fit.builder.correlation.design.factors.get(column):
        by_name = dict(zip(labels(values), values, strict=True))
        return [by_name[name] for name in names]
    discrete = len(values) <= 2 or not pd.api.types.is_numeric_dtype(values)
    return sorted(values) if discrete else None


def grid(fit: "CopulaFit", covariate: str, at: Mapping[str, object] | None = None) -> pd.DataFrame:
    """Span one covariate's range, with the others at `at`, or their median or commonest level."""
    cells = covariates(fit)
    known = fit.builder.correlation.design.columns
    if covariate not in cells or not set(at or ()) <= set(known):
        raise InputError(
            f"rho does not depend on {listing({covariate, *(at or ())} - set(cells))}. "
            f"Its covariates are: {listing(cells) or 'none'}."
        )
    typical = {c: cells[c].mode()[0] if levels(fit, c) else cells[c].median() for c in cells}
    span = levels(fit, covariate) or np.linspace(
        cells[covariate].min(), cells[covariate].max(), 100
    )
    return pd.DataFrame(typical | dict(at or {}) | {covariate: span})
