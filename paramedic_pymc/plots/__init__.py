"""Plots of abundance results. Each takes a fit or one of its tables, and returns its axes."""

from paramedic_pymc.plots.amounts import (
    concentrations,
    efficiencies,
    proportions,
    sample,
    totals,
    with_measured,
    with_qpcr,
)
from paramedic_pymc.plots.changes import effects, load_effects, lost_at_scale_sd, parts
from paramedic_pymc.plots.checks import leave_one_assay_out
from paramedic_pymc.plots.courses import expected

__all__ = [
    "concentrations",
    "effects",
    "efficiencies",
    "expected",
    "leave_one_assay_out",
    "load_effects",
    "lost_at_scale_sd",
    "parts",
    "proportions",
    "sample",
    "totals",
    "with_measured",
    "with_qpcr",
]
