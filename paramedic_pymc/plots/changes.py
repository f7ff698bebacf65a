"""Plots of what changed."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.presentation.plotting import (
    BLUE,
    COLOURS,
    DISCOVERY,
    GREY,
    MOST_LABELS,
    VERMILION,
    axes,
    forest,
    forest_size,
    legend,
    log_scale,
    plain,
    title,
)
from paramedic_pymc.plots.rows import Result, by_certainty, of_term, share, short, table_of
from paramedic_pymc.results.differential import LARGEST_SCALE_SD, SCALE_SD_STEP

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from paramedic_pymc.fit import ParamedicFit

_MEASURES = {
    None: "Natural log fold change",
    "abundance": "Natural log fold change where present",
    "presence": "Natural log odds ratio of presence",
}
_NAMED = 8  # points of a scatter


def effects(
    result: Result,
    term: str | None = None,
    ax: "Axes | None" = None,
    *,
    part: str | None = None,
    rank: str | None = None,
    joint: bool = False,
) -> "Axes":
    """Plot the changes of the 30 taxa with the smallest q-values.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    term : str, optional
        By default the first.
    ax : Axes, optional
    part : "abundance" or "presence", optional
        As in ``fit.effects``. With a table, it says which part that holds.
    rank, joint
        As in ``fit.effects``. A joint row is labelled with the two values that it compares.

    Returns
    -------
    Axes
    """
    if part not in _MEASURES:
        raise InputError(f"part is {part!r}. Choose from {listing(filter(None, _MEASURES))}.")
    asked = None if isinstance(result, pd.DataFrame) else part
    table = of_term(table_of(result, "effects", rank, part=asked, joint=joint), term)
    rows = by_certainty(table).head(MOST_LABELS).sort_values("estimate", ascending=False)
    ax = axes(ax, forest_size(len(rows)))
    ax.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
    kinds = f"q ≤ {DISCOVERY}", f"q > {DISCOVERY}"
    forest(ax, rows.set_index("taxon"), rows["q_value"] <= DISCOVERY, kinds)
    if "level" in rows and rows["level"].notna().all():
        names = [
            f"{plain(taxon, 32)}: {plain(short(high), 14)} vs {plain(short(low), 14)}"
            for taxon, low, high in rows[["taxon", "reference", "level"]].to_numpy(dtype=object)
        ]
        ax.set_yticks(range(len(rows)), names)
        ax.set_xlabel(f"{_MEASURES[part]}, where it is surest")
    else:
        ax.set_xlabel(_MEASURES[part] + _against(table))
    rank = table["rank"].iloc[0] if "rank" in table else rank
    heading = _term(table) + (f", by {plain(rank)}" if rank else "")
    title(ax, f"{heading}: {share(len(rows), len(table), 'surest')}", table)
    return ax


def parts(
    result: "ParamedicFit | tuple[pd.DataFrame, pd.DataFrame]",
    term: str | None = None,
    ax: "Axes | None" = None,
    *,
    rank: str | None = None,
) -> "Axes":
    """Plot each taxon's change of presence against its change of abundance where present.

    Parameters
    ----------
    result : ParamedicFit, or pair of DataFrames
        The tables are those of ``part="abundance"`` and ``part="presence"``, in that order.
    term : str, optional
        By default the first.
    ax : Axes, optional
    rank : str, optional
        Sum a fit's taxa to this rank.

    Returns
    -------
    Axes
    """
    if isinstance(result, pd.DataFrame):
        raise InputError("parts needs a fit, or two tables: of abundance, and of presence.")
    if isinstance(result, tuple | list):
        tables = [table_of(table, "effects", rank) for table in result]
    else:
        tables = [result.effects(part=part, rank=rank) for part in ("abundance", "presence")]
    x = of_term(tables[0], term).set_index("taxon")
    y = of_term(tables[1], x["term"].iloc[0]).set_index("taxon")
    if len(odd := x.index.symmetric_difference(y.index)):
        raise InputError(f"Only one of the two tables has {listing(odd)}. Give the same taxa.")
    y = y.loc[x.index]
    ax = axes(ax, (7.5, 4.8))
    for line in (ax.axhline, ax.axvline):
        line(0, color=GREY, linewidth=0.7, linestyle=":")
    in_x, in_y = x["q_value"] <= DISCOVERY, y["q_value"] <= DISCOVERY
    for chosen, colour, marker, label in (
        (~in_x & ~in_y, GREY, ".", "neither"),
        (in_x & ~in_y, BLUE, "o", "abundance"),
        (~in_x & in_y, VERMILION, "^", "presence"),
        (in_x & in_y, COLOURS[2], "s", "both"),
    ):
        across, up = x[chosen], y[chosen]
        if label != "neither":
            ax.hlines(up["estimate"], across["lower"], across["upper"], colour, alpha=0.2, lw=1)
            ax.vlines(across["estimate"], up["lower"], up["upper"], colour, alpha=0.2, lw=1)
        if chosen.any():
            ax.plot(across["estimate"], up["estimate"], marker, color=colour, ms=4.5, label=label)
    points = pd.DataFrame({"x": x["estimate"], "y": y["estimate"]})
    _name_outermost(ax, points[in_x | in_y])
    ax.set(xlabel=_MEASURES["abundance"] + _against(x), ylabel=_MEASURES["presence"])
    legend(ax)
    title(ax, f"{_term(x)}: which part changed, at q ≤ {DISCOVERY}", x)
    return ax


def load_effects(result: Result, ax: "Axes | None" = None) -> "Axes":
    """Plot the log fold change of the total load, for each term.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    table = table_of(result, "load_effects")
    rows = table.head(MOST_LABELS).set_index("term")
    ax = axes(ax, forest_size(len(rows)))
    ax.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
    clear = (rows["lower"] > 0) | (rows["upper"] < 0)
    forest(ax, rows, clear, ("interval excludes 0", "interval includes 0"))
    ax.set_xlabel(_MEASURES[None])
    cut = f": the first {len(rows)} of {len(table):,} terms" * (len(rows) < len(table))
    title(ax, f"Total load{cut}", table)
    return ax


def lost_at_scale_sd(
    result: Result,
    term: str | None = None,
    ax: "Axes | None" = None,
    *,
    rank: str | None = None,
    start: float | None = None,
) -> "Axes":
    """Plot how much doubt about the scale each discovery of a fit with no anchor survives.

    Parameters
    ----------
    result : ParamedicFit or DataFrame
        A table comes from ``fit.effects``.
    term : str, optional
        By default the first.
    ax : Axes, optional
    rank : str, optional
        Sum a fit's taxa to this rank.
    start : float, optional
        The ``scale_sd`` at which the curve starts: by default the fit's or, for a table, just
        below the first loss.

    Returns
    -------
    Axes
    """
    table = of_term(table_of(result, "effects", rank), term)
    if "lost_at_scale_sd" not in table:
        raise InputError("These effects do not depend on scale_sd, as their model has an anchor.")
    lost = table.set_index("taxon")["lost_at_scale_sd"].dropna().sort_values(ascending=False)
    ax = axes(ax, (7.5, 3.6))
    finite = lost[np.isfinite(lost)]
    if start is None and not isinstance(result, pd.DataFrame):
        start = result.builder.scale_sd
    start = start or min([*finite, LARGEST_SCALE_SD]) / SCALE_SD_STEP
    at = np.unique([start, *finite[finite > start], max(start, LARGEST_SCALE_SD)])
    ax.step(at, [(lost > sd).sum() for sd in at], where="post", color=BLUE)
    log_scale(ax, "x")
    ax.set(
        xlabel="scale_sd: doubt about the log change that all taxa share", ylabel="Discoveries left"
    )
    ax.set_ylim(0, 1.08 * max(len(lost), 1))
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    lines = [f"{len(lost) - len(finite):,} of {len(lost):,} are never lost."]
    lines += ["Lost last:"] * bool(len(finite))
    lines += [f"{plain(taxon, 28)}, at {sd:.2g}" for taxon, sd in finite.head(_NAMED).items()]
    text = "\n".join(lines) if len(lost) else "There are no discoveries."
    ax.text(1.02, 1, text, transform=ax.transAxes, va="top", fontsize="small", linespacing=1.5)
    title(ax, f"{_term(table)}: discoveries that survive more doubt", table)
    return ax


def _term(table: pd.DataFrame) -> str:
    return plain(table["term"].iloc[0])


def _against(table: pd.DataFrame) -> str:
    reference = table.iloc[0].dropna().get("reference", "")
    return f" against {plain(short(reference))}" if reference != "" else ""


def _name_outermost(ax: "Axes", points: pd.DataFrame) -> None:
    """Name the points that lie furthest out, but none whose name would cover another's."""
    ax.autoscale_view()
    spans = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    places, middle = points / spans, np.mean(ax.get_xlim())
    named: list[str] = []
    for taxon in (places**2).sum(axis=1).sort_values(ascending=False).index:
        apart = (places.loc[named] - places.loc[taxon]).abs()
        if len(named) < _NAMED and ((apart["x"] > 0.5) | (apart["y"] > 0.045)).all():
            named.append(taxon)
            x, y = points.loc[taxon]
            side, offset = ("right", -4) if x > middle else ("left", 4)
            ax.annotate(
                plain(taxon, 26),
                (x, y),
                (offset, 3),
                textcoords="offset points",
                ha=side,
                fontsize="x-small",
            )
