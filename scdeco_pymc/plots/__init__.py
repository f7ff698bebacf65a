"""Plots of copula fits, screens and correlations. Each returns its axes."""

from scdeco_pymc.plots.correlations import curves, matrix
from scdeco_pymc.plots.fits import correlation, marginal_fit
from scdeco_pymc.plots.screens import changes, heat_map, ranking, volcano

__all__ = [
    "changes",
    "correlation",
    "curves",
    "heat_map",
    "marginal_fit",
    "matrix",
    "ranking",
    "volcano",
]
