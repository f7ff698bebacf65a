"""What the plots of both packages share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from omics_pymc.arguments import DISCOVERY as DISCOVERY
from omics_pymc.errors import InputError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which people with any common colour blindness can tell apart. Every
# plot also separates its series by marker or line.
BLUE, VERMILION = "#0072B2", "#D55E00"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", "#56B4E9", "#E69F00")
GREY = "#767676"
MOST_LABELS = 30


def axes(ax: "Axes | None", size: tuple[float, float] = (7, 4.2)) -> "Axes":
    """Give the axes to draw on: the user's, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: object, most: int = 44) -> str:
    """Make a user's name fit on a plot, and keep Matplotlib from reading it as mathematics."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > most:  # lineages differ at their ends, and hashes at their starts
        text = f"{text[: most // 3]}…{text[len(text) - 2 * most // 3 + 1 :]}"
    return text.replace("$", r"\$")


def title(ax: "Axes", text: str, table: pd.DataFrame) -> None:
    """Title a plot, adding the warning of a table from a fit that did not converge."""
    warned = "warning" in table and table["warning"].notna().any()
    ax.set_title(f"{text} (not converged)" if warned else text, loc="left", fontsize="medium")


def legend(ax: "Axes") -> None:
    """Put a legend to the right of the data, where it hides none."""
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def log_scale(ax: "Axes", which: Literal["x", "y"]) -> None:
    """Put a drawn axis on a log scale, with plain labels: Matplotlib's own are slow to typeset."""
    from matplotlib.ticker import LogLocator, NullLocator

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: _power_of_ten(value, high < 2000 and low > 0.005))


def _power_of_ten(value: float, in_full: bool) -> str:
    if in_full:
        return f"{value:g}"
    digits, exponent = f"{value:.2e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}\N{MULTIPLICATION SIGN}"
    return f"{factor}10{str(int(exponent)).translate(str.maketrans('-0123456789', '⁻⁰¹²³⁴⁵⁶⁷⁸⁹'))}"


def rows_of(table: pd.DataFrame, column: str, value: str) -> pd.DataFrame:
    """Select the rows to plot, refusing a name that the table lacks."""
    rows = table[table[column] == value]
    if rows.empty:
        known = listing(table[column].unique()) or "none"
        raise InputError(f"There is no {column} {value!r} to plot. There are: {known}.")
    return rows


def forest_size(rows: int) -> tuple[float, float]:
    """Give the size of a figure in which each row of `forest` has room for its label."""
    return 7.5, 1.3 + 0.19 * max(min(rows, MOST_LABELS + 1), 4)


def forest(
    ax: "Axes", rows: pd.DataFrame, strong: Sequence[bool] | pd.Series, kinds: tuple[str, str]
) -> None:
    """Draw each row's estimate and interval, top down, labelled by the index.

    `strong` rows are filled and the others hollow; `kinds` names both for the legend.
    """
    position, filled = np.arange(len(rows)), np.asarray(strong, dtype=bool)
    styles = [(filled, BLUE, BLUE), (~filled, GREY, "white")]
    for (chosen, colour, face), kind in zip(styles, kinds, strict=True):
        if chosen.any():
            part, y = rows[chosen], position[chosen]
            ax.hlines(y, part["lower"], part["upper"], color=colour, linewidth=1.4)
            ax.plot(part["estimate"], y, "o", color=colour, mfc=face, markersize=5, label=kind)
    ax.set_yticks(position, [plain(name) for name in rows.index], fontsize="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    legend(ax)
