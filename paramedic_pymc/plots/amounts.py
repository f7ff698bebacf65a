"""Plots of how much there is of each taxon, and of how well it is sequenced."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from omics_pymc.presentation.plotting import (
    BLUE,
    GREY,
    MOST_LABELS,
    VERMILION,
    axes,
    forest,
    forest_size,
    legend,
    log_scale,
    plain,
    rows_of,
    title,
)
from paramedic_pymc.plots.rows import Result, by_abundance, share, table_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from paramedic_pymc.fit import ParamedicFit


def with_qpcr(table: pd.DataFrame, fit: "ParamedicFit") -> pd.DataFrame:
    """Add to a fit's concentrations their mean ``qpcr``, or the ``limit`` it fell below.

    Parameters
    ----------
    table : DataFrame
        From ``fit.concentrations``.
    fit : ParamedicFit

    Returns
    -------
    DataFrame
    """
    study = fit.builder.study
    undetected = study.mean_qpcr.notna() & study.detected[study.qpcr.columns].isna()
    columns = {
        "qpcr": study.detected[study.qpcr.columns],
        "limit": (undetected * study.limits).where(undetected),
    }
    factor = np.exp(study.log_conversion)
    cells = pd.DataFrame({key: v.mul(factor, axis=0).stack() for key, v in columns.items()})
    if cells.empty:
        return table
    return table.join(cells, on=["sample_id", "taxon"])


def concentrations(
    result: Result, taxon: str | None = None, ax: "Axes | None" = None, *, rank: str | None = None
) -> "Axes":
    """Plot one taxon in every sample, with its intervals, its qPCR and the naive estimate.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
        A table from ``concentrations`` or ``predict`` shows qPCR once it has been through
        `with_qpcr`. To plot several taxa of a large fit, compute that table once.
    taxon : str, optional
        By default the most abundant.
    ax : Axes, optional
    rank : str, optional
        Sum a fit's taxa to this rank.

    Returns
    -------
    Axes
    """
    table = _concentrations(result, rank)
    taxon = by_abundance(table)[0] if taxon is None else taxon
    ax = _across_samples(rows_of(table, "taxon", taxon), "qpcr", "qPCR", ax)
    ax.set_ylabel("Concentration")
    title(ax, plain(taxon, 70), table)
    return ax


def proportions(
    result: Result, taxon: str | None = None, ax: "Axes | None" = None, *, rank: str | None = None
) -> "Axes":
    """Plot one taxon's share of every sample, with its intervals and its share of the reads.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    taxon : str, optional
        By default the most abundant.
    ax : Axes, optional
    rank : str, optional
        Sum a fit's taxa to this rank.

    Returns
    -------
    Axes
    """
    table = table_of(result, "proportions", rank=rank)
    taxon = by_abundance(table)[0] if taxon is None else taxon
    ax = _across_samples(rows_of(table, "taxon", taxon), "naive", "share of reads", ax)
    ax.set_ylabel("Proportion")
    title(ax, plain(taxon, 70), table)
    return ax


def totals(result: Result, ax: "Axes | None" = None) -> "Axes":
    """Plot each sample's total, with the ``measured`` one if the fit or table has it.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    table = result if isinstance(result, pd.DataFrame) else with_measured(result.totals(), result)
    ax = _across_samples(table, "measured", "measured", ax)
    ax.set_ylabel("Total concentration")
    title(ax, "All taxa together", table)
    return ax


def with_measured(table: pd.DataFrame, fit: "ParamedicFit") -> pd.DataFrame:
    """Add to a fit's totals the ``measured`` ones, if there are any.

    Parameters
    ----------
    table : DataFrame
        From ``fit.totals``.
    fit : ParamedicFit

    Returns
    -------
    DataFrame
        Further kinds of total are scaled to the unit of the first, and averaged with it.
    """
    study = fit.builder.study
    if study.totals.empty:
        return table
    measured = study.mean_totals * np.exp(study.log_conversion)
    return table.assign(measured=table["sample_id"].map(measured))


def sample(
    result: Result, sample_id: str, ax: "Axes | None" = None, *, rank: str | None = None
) -> "Axes":
    """Plot the 30 most abundant taxa of one sample, with qPCR and the naive estimate.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    sample_id : str
    ax : Axes, optional
    rank : str, optional
        Sum a fit's taxa to this rank.

    Returns
    -------
    Axes
    """
    table = rows_of(_concentrations(result, rank), "sample_id", sample_id)
    rows = table.nlargest(MOST_LABELS, "estimate").set_index("taxon")
    ax = axes(ax, forest_size(len(rows)))
    for column, style in _comparisons(rows, "qpcr", "qPCR").items():
        ax.plot(rows[column].where(rows[column] > 0), range(len(rows)), markersize=6, **style)
    forest(ax, rows, rows["assayed"], ("estimate, assayed", "estimate, not assayed"))
    ax.set_xlabel("Concentration")
    log_scale(ax, "x")
    title(ax, f"{plain(sample_id)}: {share(len(rows), len(table), 'most abundant')}", table)
    return ax


def efficiencies(result: Result, ax: "Axes | None" = None) -> "Axes":
    """Plot the efficiencies that the data inform, and one row for all those that they do not.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    table = table_of(result, "efficiencies")
    names = table["taxon"]
    if "batch" in table:
        names = names + " (" + table["batch"].astype("str") + ")"
    informed = table.set_index(names)[~table["prior_only"].to_numpy()]
    distance = np.abs(np.log(informed["estimate"]))
    rows = informed.loc[distance.nlargest(MOST_LABELS).index].sort_values("estimate")[::-1]
    heading = "Efficiencies"
    if len(rows) < len(informed):
        heading += f": the {len(rows)} of {len(informed)} furthest from 1"
    strong = [True] * len(rows)
    if len(rest := table[table["prior_only"]]):
        typical = rest[["estimate", "lower", "upper"]].median()
        rows = pd.concat(
            [rows, typical.to_frame(f"any of {rest['taxon'].nunique():,} more taxa").T]
        )
        strong.append(False)
    ax = axes(ax, forest_size(len(rows)))
    ax.axvline(1, color=GREY, linewidth=0.7, linestyle=":")
    forest(ax, rows, strong, ("from the data", "prior only"))
    ax.set_xlabel("Sequencing efficiency")
    log_scale(ax, "x")
    title(ax, heading, table)
    return ax


def _concentrations(result: Result, rank: str | None) -> pd.DataFrame:
    table = table_of(result, "concentrations", rank=rank)
    return table if isinstance(result, pd.DataFrame) or rank else with_qpcr(table, result)


def _comparisons(rows: pd.DataFrame, measured: str, label: str) -> dict[str, dict]:
    """Give the style of each column to compare estimates with, if it has anything to show."""
    styles = {
        "naive": {"marker": "x", "color": GREY, "label": "naive"},
        measured: {"marker": "D", "color": VERMILION, "label": label},
        "limit": {"marker": "v", "color": VERMILION, "label": "not detected"},
    }
    common = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 0.8}
    return {c: style | common for c, style in styles.items() if c in rows and (rows[c] > 0).any()}


def _across_samples(rows: pd.DataFrame, measured: str, label: str, ax: "Axes | None") -> "Axes":
    rows, ax = rows.sort_values("estimate"), axes(ax)
    position, dense = np.arange(1, len(rows) + 1), len(rows) > 200
    size = 2 if dense else 4
    ax.vlines(
        position,
        rows["lower"],
        rows["upper"],
        color=BLUE,
        alpha=0.4,
        rasterized=dense,
        linewidth=min(1.5, 250 / len(rows)),
    )
    ax.plot(
        position,
        rows["estimate"],
        "o",
        color=BLUE,
        ms=size - 1,
        label="estimate",
        zorder=3,
        rasterized=dense,
    )
    for column, style in _comparisons(rows, measured, label).items():
        values = rows[column].where(rows[column] > 0)
        ax.plot(position, values, markersize=size + 1, rasterized=dense, **style)
    ax.set_xlabel("Samples, in order of their estimate")
    log_scale(ax, "y")
    # With no reads, an interval reaches so far down that it would flatten everything else.
    floor = rows.filter({"estimate", "naive", measured}).replace(0, np.nan).min(axis=None) / 100
    if floor > ax.get_ylim()[0]:
        ax.set_ylim(bottom=floor)
    if len(rows) <= MOST_LABELS:
        names = [plain(name, 15) for name in rows["sample_id"]]
        ax.set_xticks(position, names, rotation=90, fontsize="small")
    legend(ax)
    return ax
