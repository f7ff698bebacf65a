"""Tables of covariates at which mean concentrations are wanted."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import Table, open_table, require_columns
from paramedic_pymc.data.study import Study

_POINTS = 25


def is_number(study: Study, column: str) -> bool:
    """Whether a covariate has values between those that were seen."""
    values = study.covariates[column]
    return column not in study.design.factors and is_numeric_dtype(values) and values.nunique() > 2


def read_settings(study: Study, new_samples: Table) -> pd.DataFrame:
    """The columns of a user's table that the formula reads."""
    given = open_table(new_samples, "new_samples", None)
    known = study.design.covariates(study.covariates).columns
    if not (settings := given.filter(known).reset_index(drop=True)).size:
        raise InputError(
            f"new_samples has {len(given)} rows, and the columns {listing(given.columns)}. Give "
            f"values of some of the formula's covariates: {listing(known) or 'it has none'}."
        )
    return settings


def grid(study: Study, columns: Sequence[str]) -> pd.DataFrame:
    """Every combination of some covariates: each level of a factor, and a number's whole range."""
    known = study.design.covariates(study.covariates)
    require_columns(known, columns, "the formula")
    spans = {
        column: np.linspace(known[column].min(), known[column].max(), _POINTS)
        if is_number(study, column)
        else known[column].drop_duplicates().sort_values()
        for column in columns
    }
    return pd.DataFrame(list(product(*spans.values())), columns=list(spans))
