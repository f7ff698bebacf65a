"""``report.html``: one page that needs no network and runs no script."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_bool_dtype, is_numeric_dtype

if TYPE_CHECKING:
    from omics_pymc.fit import Fit

MOST_ROWS = 100
MOST_PLOTS = 8  # of one kind


@dataclass(frozen=True)
class Plot:
    """A function that draws on ``ax``, what it shows, and the figure's size in inches."""

    draw: Callable[..., object]
    description: str
    size: tuple[float, float] = (7.5, 3.2)

    def address(self) -> str:
        """Draw the plot as a ``data:`` address. The browser sets its text, in any script."""
        image = io.BytesIO()
        style: Any = {"svg.fonttype": "none", "svg.hashsalt": "omics-pymc", "text.usetex": False}
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(self.size, layout="constrained")
            self.draw(ax=figure.subplots())
            figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
        return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"


@dataclass(frozen=True)
class Section:
    """A heading, how to read what follows, plots, and the first rows of the table in `file`."""

    title: str
    text: str
    plots: Sequence[Plot] = ()
    table: pd.DataFrame | None = None
    file: str | None = None

    def columns(self) -> list[tuple[str, bool, list[str]]]:
        """Give each shown column's name, whether it holds numbers, and its cells as text."""
        if self.table is None:
            return []
        shown = self.table.head(MOST_ROWS).reset_index(drop=self.table.index.name is None)
        return [
            (str(name), is_numeric_dtype(c) and not is_bool_dtype(c), [*map(_cell, c.tolist())])
            for name, c in shown.items()
        ]


@dataclass(frozen=True)
class Report:
    """A page of results.

    Attributes
    ----------
    title, verdict : str
    sound : bool
        Whether the results can be relied on.
    facts : dict
        The data, the model and the run, by topic.
    notes : sequence of str
        What was dropped or censored.
    sections : sequence of Section
    finding : str
        What changed and by how much, with which the page opens.
    picture : Plot or None
        Of the finding.
    """

    title: str
    verdict: str
    sound: bool
    facts: Mapping[str, str]
    notes: Sequence[str]
    sections: Sequence[Section]
    finding: str = ""
    picture: Plot | None = None

    def html(self) -> str:
        """Render the page. Everything in it is escaped, so a user's names stay text."""
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("omics_pymc", "presentation"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("report.html.jinja").render(
            report=self, most_rows=MOST_ROWS, version=version("omics-pymc")
        )


def in_words(term: str, reference: str) -> str:
    """Say where a change lies: ``diet[fat]`` is "where diet is fat and not lean"."""
    if not reference:
        return f"with {term}"
    if (level := re.fullmatch(r"([^][:]+)\[([^][]+)\]", term)) and reference != "mean of levels":
        return f"where {level[1]} is {level[2]} and not {reference}"
    return f"in {term} against {reference}"


def sampling_facts(fit: "Fit") -> dict[str, str]:
    """Describe how a fit was sampled, well enough to repeat it."""
    run = fit.run
    return {
        "Sampling": f"{run.sampler}, {run.chains} chains of {run.draws:,} draws after "
        f"{run.tune:,} tuning steps, in {run.sampling_seconds:,.1f} CPU seconds",
        "Seed": str(run.seed),
    }


def poorly_mixed(fit: "Fit") -> list[str]:
    """The variables that kept a fit from converging, if nothing else is wrong with its run."""
    from omics_pymc.inference.diagnostics import MAX_R_HAT, MIN_ESS  # a screen needs no numba

    if fit.converged or fit.run.divergences or not fit.run.tuned:
        return []
    table = fit.diagnostics()
    well = (table["r_hat"] <= MAX_R_HAT) & (table["ess_bulk"] >= MIN_ESS)
    return list(dict.fromkeys(name.partition("[")[0] for name in table["parameter"][~well]))


def diagnostics_section(diagnostics: pd.DataFrame) -> Section:
    """Show the parameters that were sampled least well."""
    return Section(
        "Convergence",
        "The parameters with the fewest effective draws come first. R-hat should be at most 1.01, "
        "and the bulk effective sample size at least 400.",
        table=diagnostics.sort_values("ess_bulk", na_position="first"),
        file="diagnostics.csv",
    )


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and np.isfinite(value):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.4g}"
    return "" if pd.isna(value) else str(value)
