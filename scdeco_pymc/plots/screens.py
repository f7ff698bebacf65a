"""Plots of a screen's results."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from omics_pymc.errors import InputError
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

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def volcano(
    results: pd.DataFrame, term: str | None = None, fdr: float = DISCOVERY, ax: "Axes | None" = None
) -> "Axes":
    """Plot each pair's change in correlation against its p-value, numbering the top discoveries."""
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
    title(ax, plain(term), rows)
    return ax


def heat_map(
    results: pd.DataFrame, term: str | None = None, fdr: float = DISCOVERY, ax: "Axes | None" = None
) -> "Axes":
    """Plot the estimates among the 30 features of the surest pairs. Dots mark discoveries."""
    from matplotlib import colormaps

    rows, term = _tested(results, term)
    names = pd.Index(
        pd.unique(rows.sort_values("p_value")[["feature1", "feature2"]].to_numpy().ravel())
    )
    shown = names[:MOST_LABELS]
    rows = rows[rows["feature1"].isin(shown) & rows["feature2"].isin(shown)]
    i, j = shown.get_indexer(rows["feature1"]), shown.get_indexer(rows["feature2"])
    estimate, q = np.full((2, len(shown), len(shown)), np.nan)
    estimate[i, j] = estimate[j, i] = rows["estimate"]
    q[i, j] = q[j, i] = rows["q_value"]
    order = hierarchy.leaves_list(hierarchy.linkage(pdist(np.nan_to_num(estimate)), "average"))

    ax, reach = axes(ax, (7, 6)), rows["estimate"].abs().max()
    colours = colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    image = ax.imshow(
        estimate[np.ix_(order, order)], colours, vmin=-reach, vmax=reach, interpolation="none"
    )
    ax.plot(
        *np.nonzero(q[np.ix_(order, order)] <= fdr),
        "o",
        ms=3.5,
        mfc="black",
        mec="white",
        mew=0.5,
    )
    ticks = [plain(name, 20) for name in shown[order]]
    ax.set_xticks(range(len(shown)), ticks, rotation=90, fontsize="x-small")
    ax.set_yticks(range(len(shown)), ticks, fontsize="x-small")
    ax.set_xlabel(f"Dots: q ≤ {fdr:g}. Grey: not tested.", fontsize="small")
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label="Estimate (tau)")
    title(ax, f"{plain(term)}: {len(shown)} of {len(names):,} features", rows)
    return ax


def _tested(results: pd.DataFrame, term: str | None) -> tuple[pd.DataFrame, str]:
    """Select one term's pairs that have a result; by default the first that is no intercept."""
    terms = sorted(results["term"].unique(), key=lambda name: name == "Intercept")
    term = term or next(iter(terms), "")
    rows = rows_of(results, "term", term).dropna(subset=["estimate", "p_value"])
    if rows.empty:
        raise InputError(f"No pair has a result for {term!r}. The column 'status' says why.")
    return rows.reset_index(drop=True), term
