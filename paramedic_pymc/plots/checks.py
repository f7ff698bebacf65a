"""Plots that check a model against its own data."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from omics_pymc.presentation.plotting import (
    BLUE,
    GREY,
    VERMILION,
    axes,
    legend,
    log_scale,
    plain,
    rows_of,
    title,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def leave_one_assay_out(
    table: pd.DataFrame, taxon: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the predictions of hidden qPCR values against those values, where they were detected.

    Parameters
    ----------
    table : DataFrame
        From ``ParamedicModel.leave_one_assay_out``.
    taxon : str, optional
        By default every assay.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    rows = table if taxon is None else rows_of(table, "taxon", taxon)
    rows = rows[rows["detected"] & (rows["reads"] > 0)]
    ax = axes(ax, (6.5, 4.6))
    ax.set(xlabel="Hidden qPCR value", ylabel="Prediction")
    covered = rows["observed"].between(rows["lower"], rows["upper"])
    dense = len(rows) > 300
    for chosen, colour, marker, label in (
        (covered, BLUE, "o", "interval covers it"),
        (~covered, VERMILION, "s", "interval misses it"),
    ):
        part = rows[chosen]
        style: dict[str, Any] = {"color": colour, "rasterized": dense}
        ax.vlines(part["observed"], part["lower"], part["upper"], alpha=0.2, lw=1, **style)
        ax.plot(part["observed"], part["estimate"], marker, ms=3.5 - dense, label=label, **style)
    naive = rows["naive"].where(rows["naive"] > 0)
    ax.plot(
        rows["observed"], naive, "x", color=GREY, ms=3, mew=0.7, label="naive", rasterized=dense
    )
    ends = rows["observed"].agg(["min", "max"])
    ax.plot(ends, ends, color="black", linewidth=0.8, label="equal")
    log_scale(ax, "x")
    log_scale(ax, "y")
    legend(ax)
    name = "All assays" if taxon is None else plain(taxon)
    title(ax, f"{name}: {covered.sum():,} of {len(rows):,} values with reads covered", table)
    return ax
