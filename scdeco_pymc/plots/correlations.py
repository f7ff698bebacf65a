"""Plots of what `correlations` returns."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from omics_pymc.errors import InputError
from omics_pymc.io.tables import label, require_columns
from omics_pymc.presentation.plotting import GREY, axes, legend, plain, title
from scdeco_pymc.plots.fits import STYLES
from scdeco_pymc.plots.screens import clustered_image
from scdeco_pymc.screening.correlations import setting_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_FEATURES = 60


def curves(
    table: pd.DataFrame,
    pair: tuple[str, str] | None = None,
    covariate: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot one pair's rho along a covariate, with a line for each group or donor.

    Parameters
    ----------
    table : DataFrame
        What `correlations` returned.
    pair : pair of str, optional
        By default the first in a table of donors, and otherwise the one whose rho ranges most.
    covariate : str, optional
        By default the last.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    require_columns(
        table, ("feature1", "feature2", "rho", "se", *filter(None, [covariate])), "table"
    )
    pairs, settings = table.groupby(["feature1", "feature2"], sort=False), setting_columns(table)
    if pair is None:
        spans = (pairs["rho"].max() - pairs["rho"].min()).fillna(-1)
        pair = spans.index[0] if table.attrs.get("each_donor") else spans.idxmax()
    if not (key := next((k for k in (tuple(pair), tuple(pair)[::-1]) if k in pairs.groups), None)):
        raise InputError(f"table has no rows for {pair!r}.")
    rows, ax = pairs.get_group(key), axes(ax)
    covariate = covariate or (settings[-1] if settings else "feature1")
    others = [column for column in settings if column != covariate]
    continuous = is_float_dtype(rows[covariate]) and rows[covariate].nunique() > 2
    places = pd.Index(rows[covariate].unique())
    lines = list(rows.groupby(others, sort=False)) if others else [((), rows)]
    for number, ((values, line), (colour, marker, style)) in enumerate(zip(lines, cycle(STYLES))):
        name = plain(", ".join(map(label, values)), 24)
        marker = STYLES[(number + number // len(STYLES)) % len(STYLES)][1] if number else marker
        low, high = (np.clip(line["rho"] + sign * 1.96 * line["se"], -1, 1) for sign in (-1, 1))
        if continuous:
            ax.fill_between(line[covariate], low, high, color=colour, alpha=0.2, linewidth=0)
            ax.plot(line[covariate], line["rho"], color=colour, linestyle=style, label=name)
            continue
        x = places.get_indexer(line[covariate]) + 0.3 * ((number + 0.5) / len(lines) - 0.5)
        ax.vlines(x, low, high, color=colour, alpha=0.5)
        ax.plot(x, line["rho"], color=colour, marker=marker, linewidth=0.8, label=name)
        ax.set_xticks(
            range(len(places)),
            [plain(label(v), 20) for v in places],
            rotation=90 * (len(places) > 6),
        )
    ax.axhline(0, color=GREY, linewidth=0.7, linestyle=":")
    ax.set(xlabel=plain(covariate) * bool(settings), ylabel="rho, with 95% interval")
    if 1 < len(lines) <= 12:
        legend(ax)
    title(ax, " with ".join(plain(name, 32) for name in key), rows)
    return ax


def matrix(
    rho: pd.DataFrame, name: str = "", like: pd.DataFrame | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot a matrix of correlations among its first 60 features, clustered.

    Parameters
    ----------
    rho : DataFrame
        One of `correlation_matrices`.
    name : str
        The plot's title.
    like : DataFrame, optional
        Another matrix to cluster by, so that several groups' plots share one order.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    shown, ax = rho.iloc[:_MOST_FEATURES, :_MOST_FEATURES], axes(ax, (7, 6))
    pattern = (rho if like is None else like).reindex_like(shown).to_numpy()
    clustered_image(ax, shown.to_numpy(), shown.index, 1.0, "rho", pattern)
    cut = f" ({len(shown)} of {len(rho):,} features)" * (len(shown) < len(rho))
    title(ax, plain(name) + cut, pd.DataFrame())
    return ax
