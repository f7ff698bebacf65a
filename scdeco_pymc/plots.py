"""Plots of copula fits and screens. Each returns its axes."""

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from omics_pymc.errors import InputError, listing
from omics_pymc.plotting import (
    BLUE,
    COLOURS,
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
from omics_pymc.tables import label, labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scdeco_pymc.results import CopulaFit

MOST_BINS = 24
STYLES = list(zip(COLOURS, "osD^vP", ["-", "--", "-.", ":", (0, (6, 1)), (0, (1, 3))], strict=True))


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


def correlation(
    fit: "CopulaFit",
    covariate: str | None = None,
    by: str | None = None,
    at: Mapping[str, object] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot rho along a covariate with its band, or at each level of a factor with its interval.

    Parameters
    ----------
    fit : CopulaFit
    covariate : str, optional
        By default the first in the correlation's formula.
    by : str, optional
        A factor to draw each level of.
    at : dict, optional
        Values of the other covariates: by default their median or commonest level.
    prob : float
    ax : Axes, optional
    """
    ax, cells = axes(ax), covariates(fit)
    covariate = covariate or next(iter(cells), None)
    series = [None] if by is None else list(grid(fit, by)[by])
    if len(series) > len(STYLES):
        raise InputError(f"by={by!r} must be a factor of at most {len(STYLES)} levels. Use at=.")
    for number, (level, (colour, marker, line)) in enumerate(zip(series, cycle(STYLES))):
        fixed = dict(at or {}) | ({} if by is None else {by: level})
        rows = fit.correlation(grid(fit, covariate, fixed) if covariate else at, prob)
        style: dict[str, Any] = {"color": colour, "label": plain(f"{by} = {label(level)}")}
        if covariate and not levels(fit, covariate):
            x = rows[covariate]
            ax.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.2, linewidth=0)
            ax.plot(x, rows["estimate"], linestyle=line, **style)
            continue
        x = np.arange(len(rows)) + 0.1 * (number - (len(series) - 1) / 2)
        ax.vlines(x, rows["lower"], rows["upper"], color=colour)
        ax.plot(x, rows["estimate"], marker, **style)
        names = [plain(label(v), 24) for v in rows[covariate]] if covariate else ["all cells"]
        slanted: dict[str, Any] = (
            {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 45 else {}
        )
        ax.set_xticks(range(len(rows)), names, **slanted)
        ax.set_xlim(-0.5, len(rows) - 0.5)
    if covariate and not levels(fit, covariate):  # a rug shows where there are cells
        rug = cells[covariate].quantile(np.linspace(0, 1, min(len(cells), 200)), "nearest")
        ax.plot(
            rug, [0.02] * len(rug), "|", color=GREY, mew=0.5, transform=ax.get_xaxis_transform()
        )
    held = [f"{c} = {_short(rows[c].iloc[0])}" for c in cells if c not in (covariate, by)]
    note = f"  (at {plain(', '.join(held), 70)})" if held else ""
    ax.axhline(0, color=GREY, linewidth=0.7, linestyle=":")
    ax.set(xlabel=plain(covariate or "") + note, ylabel=f"rho, with {100 * prob:g}% interval")
    if by is not None:
        legend(ax)
    title(ax, " with ".join(plain(name, 32) for name in fit.builder.features), rows)
    return ax


def marginal_fit(
    fit: "CopulaFit",
    feature: str | None = None,
    predictive: xr.DataTree | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a feature's histogram against those of data sets drawn from the fit.

    Parameters
    ----------
    fit : CopulaFit
    feature : str, optional
        By default the first.
    predictive : DataTree, optional
        From ``fit.posterior_predictive()``, to draw it once for both features.
    ax : Axes, optional
    """
    features = fit.builder.features
    feature = feature or features[0]
    if feature not in features:
        raise InputError(
            f"There is no feature {feature!r} to plot. There are: {listing(features)}."
        )
    marginal = fit.builder.marginals[features.index(feature)]
    predictive = fit.posterior_predictive(100) if predictive is None else predictive
    observed = fit.builder.values[feature].to_numpy()
    drawn = predictive["posterior_predictive"]["y"].sel(feature=feature).to_numpy()
    edges = _bin_edges(observed, marginal.discrete, marginal.bounds[1])

    def shares(values: np.ndarray) -> np.ndarray:
        bins = np.searchsorted(edges[1:], values, side="right")
        return np.bincount(bins, minlength=len(edges)) / len(values)

    replicates = [shares(values) for values in drawn.reshape(-1, len(observed))]
    lower, middle, upper = np.quantile(replicates, [0.025, 0.5, 0.975], axis=0)
    ax, x = axes(ax), np.arange(len(edges))
    ax.bar(x, shares(observed), 0.9, color="#CFCFCF", label="observed")
    ax.vlines(x, lower, upper, color=BLUE)
    ax.plot(x, middle, "o", color=BLUE, markersize=3.5, label="model, with\n95% interval")
    names = [">0" if 0 < edge < 1e-300 else _short(edge) for edge in edges]
    ax.set_xticks(x, names, rotation=90, fontsize="small")
    ax.set(xlabel="Lowest value in each bin", ylabel="Share of cells")
    legend(ax)
    title(ax, f"{plain(feature)} under {plain(marginal.name)}", fit.mark(pd.DataFrame(index=[0])))
    return ax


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
        name = f"{name}: {chosen.sum():,} pairs"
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


def _bin_edges(values: np.ndarray, discrete: bool, bound: float) -> np.ndarray:
    """Give the lower edge of each bin. Zero, and one for rates, have bins of their own."""
    inner = values[(values != 0) & (values != bound)]
    if not inner.size:
        return np.unique(values)
    bins = int(np.clip(np.sqrt(inner.size), 6, MOST_BINS))
    low, median, high = np.quantile(inner, [0, 0.5, 0.99])
    if low > 0 and high > max(8 * median, 3 * bins * discrete):
        edges = np.geomspace(max(low, median / 30), high, bins)
    elif discrete:
        edges = np.arange(low, high + 1, np.ceil((high - low + 1) / bins))
    else:
        edges = np.linspace(low, high, bins)
    edges = np.ceil(edges) if discrete else edges
    if low > 0 and (values == 0).any():
        edges = np.array([0, 1 if discrete else np.nextafter(0, 1), *edges[1:]])
    elif low > 0:
        edges[0] = 0
    return np.unique([*edges, bound] if (values == bound).any() else edges)


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return str(value)
