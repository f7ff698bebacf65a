"""Plots of a copula fit."""

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import label
from omics_pymc.presentation.plotting import (
    BLUE,
    COLOURS,
    GREY,
    axes,
    legend,
    plain,
    title,
)
from scdeco_pymc.covariates import grid, levels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scdeco_pymc.fit import CopulaFit

MOST_BINS = 24
STYLES = list(zip(COLOURS, "osD^vP", ["-", "--", "-.", ":", (0, (6, 1)), (0, (1, 3))], strict=True))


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

    Returns
    -------
    Axes
    """
    ax, design = axes(ax), fit.builder.correlation.design
    cells = design.covariates(fit.builder.cells)
    covariate = covariate or next(iter(cells), None)
    series = [None] if by is None else list(grid(design, cells, by)[by])
    if len(series) > len(STYLES):
        raise InputError(f"by={by!r} must be a factor of at most {len(STYLES)} levels. Use at=.")
    for number, (level, (colour, marker, line)) in enumerate(zip(series, cycle(STYLES))):
        fixed = dict(at or {}) | ({} if by is None else {by: level})
        rows = fit.correlation(grid(design, cells, covariate, fixed) if covariate else at, prob)
        style: dict[str, Any] = {"color": colour, "label": plain(f"{by} = {label(level)}")}
        if covariate and not levels(design, cells, covariate):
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
    if covariate and not levels(design, cells, covariate):  # a rug shows where there are cells
        rug = cells[covariate].quantile(np.linspace(0, 1, min(len(cells), 200)), "nearest")
        ax.plot(
            rug, [0.02] * len(rug), "|", color=GREY, mew=0.5, transform=ax.get_xaxis_transform()
        )
    held = [f"{c} = {short(rows[c].iloc[0])}" for c in cells if c not in (covariate, by)]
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

    Returns
    -------
    Axes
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
    names = [">0" if 0 < edge < 1e-300 else short(edge) for edge in edges]
    ax.set_xticks(x, names, rotation=90, fontsize="small")
    ax.set(xlabel="Lowest value in each bin", ylabel="Share of cells")
    legend(ax)
    title(ax, f"{plain(feature)} under {plain(marginal.name)}", fit.mark(pd.DataFrame(index=[0])))
    return ax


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


def short(value: object) -> str:
    """A covariate's value, with few digits."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return str(value)
