"""Plots of a screen's results."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from omics_pymc.errors import InputError
from omics_pymc.io.tables import require_columns
from omics_pymc.presentation.plotting import (
    BLUE,
    DISCOVERY,
    GREY,
    MOST_LABELS,
    VERMILION,
    axes,
    legend,
    plain,
    rows_of,
    title,
)
from scdeco_pymc.screening.hits import level_column, row_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CHANGES = 15


def changes(
    results: pd.DataFrame, term: str | None = None, fdr: float = DISCOVERY, ax: "Axes | None" = None
) -> "Axes":
    """Plot the 15 surest changes, each as a line from rho at the reference to rho at the level.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned, or `screen_sets`.
    term : str, optional
        By default every term.
    fdr : float
        The largest q-value of a discovery.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    rows = results if term is None else rows_of(results, "term", term)
    if (rows := rows.dropna(subset="p_value").nsmallest(MOST_CHANGES, "p_value")).empty:
        raise InputError("No row has a result to plot. The column 'status' says why.")
    ax, y, found = axes(ax), np.arange(len(rows)), (rows["q_value"] <= fdr).to_numpy()
    before, after = rows["rho_reference"].fillna(0).to_numpy(), rows["rho_level"].to_numpy()
    stronger = np.abs(after) > np.abs(before)
    ax.plot(before, y, "o", color=GREY, mfc="white", ms=5, zorder=3, label="reference")
    for chosen, colour, marker, name in (
        (found & stronger, VERMILION, "^", "stronger"),
        (found & ~stronger, BLUE, "v", "weaker"),
        (~found, GREY, "o", f"q > {fdr:g}"),
    ):
        if chosen.any():
            ax.hlines(y[chosen], before[chosen], after[chosen], color=colour, linewidth=1.4)
            ax.plot(after[chosen], y[chosen], marker, color=colour, ms=6, label=name)
    terms = rows["term"].astype("str")
    names = row_names(rows) + (", " + terms if terms.nunique() > 1 else "")
    _label_rows(ax, names)
    ax.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
    ax.set(xlabel="Average strength of rho" if "set1" in rows else "rho")
    legend(ax)
    title(ax, plain(terms.iloc[0]) if terms.nunique() == 1 else "The surest changes", rows)
    return ax


def ranking(ranked: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Plot the scores of the 15 features whose correlations change most.

    Parameters
    ----------
    ranked : DataFrame
        What `rank_features` returned.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    require_columns(ranked, ("feature", "score", "gains", "losses"), "ranked")
    rows, ax = ranked.head(MOST_CHANGES), axes(ax)
    bars = ax.barh(np.arange(len(rows)), rows["score"], 0.7, color=BLUE)
    counts = zip(rows["gains"], rows["losses"], strict=True)
    texts = [f"{up} stronger, {down} weaker" * bool(up + down) for up, down in counts]
    ax.bar_label(bars, texts, padding=3, fontsize="x-small")
    keys = rows.iloc[:, : rows.columns.get_loc("score")].astype("str")
    _label_rows(
        ax, keys.loc[:, (keys.nunique() > 1) | (keys.columns == "feature")].agg(", ".join, axis=1)
    )
    ax.margins(x=0.25)
    ax.set(xlabel="Score")
    return ax


def _label_rows(ax: "Axes", names: pd.Series) -> None:
    ax.set_yticks(range(len(names)), [plain(name, 48) for name in names], fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def volcano(
    results: pd.DataFrame, term: str | None = None, fdr: float = DISCOVERY, ax: "Axes | None" = None
) -> "Axes":
    """Plot each pair's change in correlation against its p-value, numbering the top discoveries.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned; after one with ``by``, the rows of one level.
    term : str, optional
        By default the first.
    fdr : float
        The largest q-value of a discovery.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    rows, term = _tested(results, term)
    ax = axes(ax)
    height = -np.log10(rows["p_value"].clip(lower=np.finfo(float).tiny))
    found = rows["q_value"] <= fdr
    for chosen, colour, marker, name in (
        (~found, GREY, ".", f"q > {fdr:g}"),
        (found & (rows["estimate"] > 0), VERMILION, "^", "rises"),
        (found & (rows["estimate"] <= 0), BLUE, "v", "falls"),
    ):
        style = {"color": colour, "ms": 4, "mew": 0, "alpha": 0.7, "rasterized": chosen.sum() > 500}
        name = f"{name}: {chosen.sum():,}"
        ax.plot(rows["estimate"][chosen], height[chosen], marker, label=name, **style)
    for rank, (row, pair) in enumerate(rows[found].nsmallest(5, "p_value").iterrows(), start=1):
        place = pair["estimate"], height[row]
        ax.annotate(str(rank), place, xytext=(3, 2), textcoords="offset points", fontsize="small")
        names = f"{rank}. {plain(pair['feature1'], 14)}, {plain(pair['feature2'], 14)}"
        ax.plot([], [], " ", label=names)
    ax.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
    ax.set(xlabel="Estimate (tau)", ylabel="\N{MINUS SIGN}log10 p")
    legend(ax)
    title(ax, _heading(rows, term), rows)
    return ax


def heat_map(
    results: pd.DataFrame, term: str | None = None, fdr: float = DISCOVERY, ax: "Axes | None" = None
) -> "Axes":
    """Plot the estimates among the 30 features of the surest pairs. Dots mark discoveries.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned; after one with ``by``, the rows of one level.
    term : str, optional
        By default the first.
    fdr : float
        The largest q-value of a discovery.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    rows, term = _tested(results, term)
    names = pd.Index(
        pd.unique(
            rows.nsmallest(MOST_LABELS**2, "p_value")[["feature1", "feature2"]].to_numpy().ravel()
        )
    )
    shown = names[:MOST_LABELS]
    rows = rows[rows["feature1"].isin(shown) & rows["feature2"].isin(shown)]
    i, j = shown.get_indexer(rows["feature1"]), shown.get_indexer(rows["feature2"])
    estimate, q = np.full((2, len(shown), len(shown)), np.nan)
    estimate[i, j] = estimate[j, i] = rows["estimate"]
    q[i, j] = q[j, i] = rows["q_value"]
    ax = axes(ax, (7, 6))
    reach = rows["estimate"].abs().max()
    order = clustered_image(ax, estimate, shown, reach, "Estimate (tau)", estimate)
    ax.plot(
        *np.nonzero(q[np.ix_(order, order)] <= fdr),
        "o",
        ms=3.5,
        mfc="black",
        mec="white",
        mew=0.5,
    )
    ax.set_xlabel(f"Dots: q ≤ {fdr:g}. Grey: not tested.", fontsize="small")
    title(ax, f"{_heading(rows, term)}: the {len(shown)} features of the surest pairs", rows)
    return ax


def clustered_image(
    ax: "Axes", values: np.ndarray, names: pd.Index, reach: float, scale: str, like: np.ndarray
) -> np.ndarray:
    """Draw a symmetric matrix with similar rows of `like` together, and return their order."""
    from matplotlib import colormaps

    order = hierarchy.leaves_list(hierarchy.linkage(pdist(np.nan_to_num(like)), "average"))
    colours = colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    image = ax.imshow(
        values[np.ix_(order, order)], colours, vmin=-reach, vmax=reach, interpolation="none"
    )
    ticks, size = [plain(name, 20) for name in names[order]], 7 if len(names) <= MOST_LABELS else 5
    ax.set_xticks(range(len(names)), ticks, rotation=90, fontsize=size)
    ax.set_yticks(range(len(names)), ticks, fontsize=size)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label=scale)
    return order


def _heading(rows: pd.DataFrame, term: str) -> str:
    return ", ".join(plain(name) for name in (*rows[level_column(rows)].iloc[0], term))


def _tested(results: pd.DataFrame, term: str | None) -> tuple[pd.DataFrame, str]:
    """Select one term's pairs that have a result; by default the first that is no intercept."""
    terms = sorted(results["term"].unique(), key=lambda name: name == "Intercept")
    term = term or next(iter(terms), "")
    rows = rows_of(results, "term", term).dropna(subset=["estimate", "p_value"])
    if rows.empty:
        raise InputError(f"No pair has a result for {term!r}. The column 'status' says why.")
    for column in level_column(rows):
        if rows[column].nunique() > 1:
            raise InputError(f"results has several levels of {column!r}. Give the rows of one.")
    return rows.reset_index(drop=True), term
