"""The plot of a taxon's mean concentration along a covariate."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import require_columns
from omics_pymc.presentation.plotting import COLOURS, axes, legend, log_scale, plain, rows_of, title
from paramedic_pymc.plots.rows import Result, by_abundance, table_of
from paramedic_pymc.results import settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from paramedic_pymc.data.study import Study

_LINES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv"


def expected(
    result: Result,
    taxon: str | None = None,
    covariate: str | None = None,
    ax: "Axes | None" = None,
    *,
    by: str | None = None,
    rank: str | None = None,
) -> "Axes":
    """Plot a taxon's mean concentration along a number with its band, or at each level of a factor.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
        Of a table from ``fit.expected``, each setting of the other covariates gets a line.
    taxon : str, optional
        By default the most abundant.
    covariate : str, optional
        By default the one with the most values.
    ax : Axes, optional
    by : str, optional
        A factor of the fit, each of whose levels gets a line.
    rank : str, optional
        Sum a fit's taxa to this rank.

    Returns
    -------
    Axes
    """
    if isinstance(result, pd.DataFrame):
        table = table_of(result, "expected", rank)
    else:
        table = result.expected(_grid(result.builder.study, covariate, by), rank=rank)
    taxon = by_abundance(table)[0] if taxon is None else taxon
    rows = rows_of(table, "taxon", taxon)
    known = rows.loc[:, :"taxon"].drop(columns=["taxon", "rank"], errors="ignore")
    covariate = covariate or _most_varied(known, by)
    require_columns(known, filter(None, (covariate, by)), "the table")
    others = [column for column in known if column != covariate and known[column].nunique() > 1]
    lines = list(rows.groupby(others, sort=False, observed=True)) if others else [((), rows)]
    values = known[covariate].drop_duplicates()
    is_curve = is_numeric_dtype(values) and len(values) > 2

    ax, styles = axes(ax), zip(cycle(COLOURS), cycle(_LINES), cycle(_MARKERS))
    for k, ((key, line), (colour, dashes, marker)) in enumerate(zip(lines, styles, strict=False)):
        label = ", ".join(
            f"{plain(c, 20)} = {plain(v, 20)}" for c, v in zip(others, key, strict=True)
        )
        if is_curve:
            line = line.sort_values(covariate)
            x = line[covariate]
            ax.fill_between(x, line["lower"], line["upper"], color=colour, alpha=0.18, lw=0)
            ax.plot(x, line["estimate"], dashes, color=colour, label=label)
        else:
            dodge = 0.4 * (k - (len(lines) - 1) / 2) / len(lines)
            at = pd.Index(values).get_indexer(pd.Index(line[covariate])) + dodge
            ax.vlines(at, line["lower"], line["upper"], color=colour)
            ax.plot(at, line["estimate"], marker, color=colour, label=label)
    if not is_curve:
        ax.set_xticks(np.arange(len(values)), [plain(value, 18) for value in values])
        ax.set_xlim(-0.5, len(values) - 0.5)
    ax.set(xlabel=plain(covariate), ylabel="Mean concentration")
    log_scale(ax, "y")
    if others:
        legend(ax)
    title(ax, plain(taxon, 70), table)
    return ax


def _grid(study: "Study", covariate: str | None, by: str | None) -> pd.DataFrame:
    along = covariate or _most_varied(study.design.covariates(study.covariates), by)
    grid = settings.grid(study, [along] if by is None else [along, by])
    if by is not None and settings.is_number(study, by):
        raise InputError(
            f"by is {by!r}, a number. Give a factor, or plot fit.expected() at a few of its values."
        )
    return grid


def _most_varied(covariates: pd.DataFrame, by: str | None) -> str:
    if (counts := covariates.nunique().drop([by], errors="ignore")).empty:
        raise InputError(
            f"There is no covariate to plot along. There are: {listing(covariates) or 'none'}."
        )
    return str(counts.idxmax())
