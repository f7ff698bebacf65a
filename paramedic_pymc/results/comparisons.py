"""The settings of the covariates between which fold changes are taken."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import require_columns
from paramedic_pymc.data.study import Study

type Contrast = tuple[Mapping[str, object], Mapping[str, object]]

_POINTS_ON_A_CURVE = 9


@dataclass(frozen=True, eq=False)
class Comparison:
    """What one row of each taxon compares.

    Attributes
    ----------
    term : str
    settings : list of ndarray
        The study's design, with some covariates set. Of two, the first is the reference.
    labels : list of str
    units : float
        The units of the covariate between two settings. Estimates are for one unit.
    """

    term: str
    settings: list[np.ndarray]
    labels: list[str]
    units: float = 1.0


def of_terms(study: Study, joint: bool = False) -> list[Comparison]:
    """A comparison for each column of the design or, if ``joint``, for each factor or spline."""
    design = study.design
    if len(design.terms) == 1:
        raise InputError(
            f"The formula {design.formula!r} has no terms to report. Fit one such as '~ case'."
        )
    sources, comparisons = np.array(design.term_sources), []
    for column in range(1, len(sources)):
        siblings = np.flatnonzero(sources == sources[column])
        if not joint or len(siblings) == 1:
            comparisons.append(_of_column(study, column, siblings))
        elif column == siblings[0]:
            comparisons.append(_of_columns(study, siblings))
    return comparisons


def of_contrast(study: Study, contrast: Contrast) -> Comparison:
    """From the first setting to the second, with the samples' other covariates as they are."""
    if not (len(contrast) == 2 and all(isinstance(values, Mapping) for values in contrast)):
        raise InputError(
            f"contrast is {contrast!r}. Give two settings: ({{'diet': 'a'}}, {{'diet': 'b'}})."
        )
    if set(contrast[0]) != set(contrast[1]):
        raise InputError(
            f"The two settings of contrast name different columns: {listing(contrast[0])} and "
            f"{listing(contrast[1])}. Give a value of each in both."
        )
    labels = [", ".join(f"{key}[{value}]" for key, value in part.items()) for part in contrast]
    return Comparison(labels[1], [setting(study, part, "contrast") for part in contrast], labels)


def setting(study: Study, values: Mapping[str, object], name: str) -> np.ndarray:
    """The study's design if every sample had these values."""
    used = study.design.covariates(study.covariates)
    require_columns(used, values, "the formula")
    return study.design.transform(used.assign(**values), groups=False, name=name).matrix


def _of_column(study: Study, column: int, siblings: np.ndarray) -> Comparison:
    """A level against its reference, or a number over two standard deviations."""
    design = study.design
    before, units = design.matrix.copy(), design.scale[column]
    if np.isin(before[:, siblings], (0, 1)).all():
        before[:, siblings] = 0
    else:
        before[:, column] = design.centre[column] - units / 2
    after = before.copy()
    after[:, column] += units
    term = design.terms[column]
    return Comparison(term, [before, after], [design.term_references[column], term], units)


def _of_columns(study: Study, columns: np.ndarray) -> Comparison:
    """Every level of a factor, or evenly spaced points along a curve."""
    design = study.design
    source = design.term_sources[columns[0]]
    covariates = design.covariates(study.covariates, source).reset_index(drop=True)
    values = pd.DataFrame(design.matrix[:, columns])
    rows = covariates.loc[values.drop_duplicates().index].sort_values(list(covariates)).index
    if len(rows) > (count := max(_POINTS_ON_A_CURVE, len(columns) + 1)):
        rows = rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]
    settings = [design.matrix.copy() for _ in rows]
    for matrix, row in zip(settings, rows, strict=True):
        matrix[:, columns] = design.matrix[row, columns]
    return Comparison(source, settings, [":".join(covariates.astype(str).loc[row]) for row in rows])
