"""Plots of copula fits and screens. Each returns its axes."""

from scdeco_pymc.plots.fits import correlation, marginal_fit
from scdeco_pymc.plots.screens import heat_map, volcano

__all__ = ["correlation", "heat_map", "marginal_fit", "volcano"]
