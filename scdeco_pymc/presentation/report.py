"""The pages that the ``scdeco`` command writes. Each opens with its finding."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from omics_pymc.errors import listing
from omics_pymc.io.tables import labels
from omics_pymc.presentation.plotting import forest_size
from omics_pymc.presentation.report import (
    MOST_PLOTS,
    Plot,
    Report,
    Section,
    diagnostics_section,
    sampling_facts,
)
from scdeco_pymc import plots
from scdeco_pymc.covariates import levels
from scdeco_pymc.plots.fits import STYLES
from scdeco_pymc.plots.screens import MOST_CHANGES
from scdeco_pymc.presentation import findings
from scdeco_pymc.screening.correlations import correlation_matrices, setting_columns
from scdeco_pymc.screening.hits import level_column

if TYPE_CHECKING:
    from scdeco_pymc.fit import CopulaFit

_SCALES = (
    "rho_reference and rho_level are rho at a factor's two levels, or at a number's 10th and 90th "
    "percentiles. The estimate is a coefficient of tau, where rho = tanh(tau / 2)."
)


def of_fit(fit: "CopulaFit", tables: Mapping[str, pd.DataFrame], prob: float) -> Report:
    """Report a fit, from the tables that were computed from it."""
    design, cells = fit.builder.correlation.design, fit.builder.cells
    finding, leading = findings.of_fit(fit, prob)
    columns = sorted(design.covariates(cells), key=lambda column: column != leading)
    factors = [c for c in columns if 0 < len(levels(design, cells, c) or ()) <= len(STYLES)]
    picture, *curves = [
        Plot(
            partial(
                plots.correlation, fit, c, next((f for f in factors if f != c), None), None, prob
            ),
            f"Correlation along {c or 'all cells'}",
        )
        for c in columns[:MOST_PLOTS] or [None]
    ]
    predictive = fit.posterior_predictive(100)
    text = f"Estimates of rho are posterior medians, with {100 * prob:g}% intervals."
    sections = [Section("Correlation", text, curves, tables["correlation"], "correlation.csv")]
    if "contrast" in tables:
        text = "rho at the second setting less rho at the first."
        sections.append(Section("Contrast", text, (), tables["contrast"], "contrast.csv"))
    sections += [
        Section(
            "Marginal fit",
            "The bars should lie near the model's intervals. If they do not, try another marginal "
            "or more covariates for the mean: a poor margin can distort the correlation.",
            [
                Plot(partial(plots.marginal_fit, fit, name, predictive), f"Histogram of {name}")
                for name in fit.builder.features
            ],
        ),
        Section(
            "Parameters",
            "tau sets the correlation, as rho = tanh(x'tau / 2). For features 1 and 2, beta sets "
            "the mean, eta the log odds of dropout, and alpha the precision.",
            table=tables["summary"],
            file="summary.csv",
        ),
    ]
    if "group_effects" in tables:
        text = "Each group's departure from the common terms, on the scale of their coefficients."
        sections.append(Section("Groups", text, (), tables["group_effects"], "group_effects.csv"))
    sections.append(diagnostics_section(tables["diagnostics"]))
    heading = f"Correlation of {' and '.join(fit.builder.features)}"
    facts = fit.builder.describe() | sampling_facts(fit)
    verdict = fit.verdict + findings.of_poor_mixing(fit)
    if not design.groups:
        finding += " The cells were taken to be independent, as if from one donor."
    notes = fit.builder.notes
    return Report(heading, verdict, fit.converged, facts, notes, sections, finding, picture)


def of_screen(
    tables: Mapping[str, pd.DataFrame], refits: Sequence["CopulaFit"], fdr: float
) -> Report:
    """Report a screen, and the refits of its top pairs."""
    results = tables["screen"]
    verdict = _uncertainty(results)
    if unsound := [" and ".join(fit.builder.features) for fit in refits if not fit.converged]:
        verdict += f" Not converged: do not rely on the refits of {listing(unsound)}."
    if refits and refits[-1].run.interrupted:
        verdict += f" Refitting was interrupted at pair {len(refits)}."
    tested = results[results["status"] == "ok"]
    keys = [*level_column(results), "term"]
    groups = tested.groupby(keys, observed=True)["p_value"].min().nsmallest(MOST_PLOTS // 2).index
    figures = []
    for group in groups:
        values = group if len(keys) > 1 else (group,)
        rows, name = tested[(tested[keys] == list(values)).all(axis=1)], ", ".join(map(str, values))
        figures.append(
            Plot(partial(plots.volcano, rows, None, fdr), f"Volcano plot of {name}", (7.5, 4.2))
        )
        figures.append(
            Plot(partial(plots.heat_map, rows, None, fdr), f"Heat map of {name}", (7, 6))
        )
    ranking = tables["features"]
    sections = [
        Section("Pairs", _SCALES, figures, _surest(results), "screen.csv"),
        Section(
            "Features",
            "The score adds up the evidence of change over a feature's pairs. It ranks, and is not "
            "a test. A gain is a discovery whose rho moves away from 0.",
            [Plot(partial(plots.ranking, ranking), "Features by their change", _size(ranking))]
            * bool(len(ranking)),
            ranking,
            "features.csv",
        ),
    ]
    if "donors" in tables:
        text = "Each donor's own rho for the surest pairs, with the error of sampling its cells."
        donors, references = tables["donors"], set(results["reference"])
        later = ~labels(donors[setting_columns(donors)[-1]]).isin(references)
        draw = partial(plots.curves, donors.iloc[later.argsort(kind="stable")])
        figures = [Plot(draw, "The surest pair in each donor")]
        sections.append(Section("Donors", text, figures, tables["donors"], "donors.csv"))
    if "refits" in tables:
        text = (
            "The top pairs under the full model. They were chosen for their large estimates, and "
            "a refit on the same cells does not undo that selection."
        )
        sections.append(Section("Refits", text, (), tables["refits"], "refits.csv"))
    rows = results.attrs["rows"]
    notes = [f"{n:,} tests have no result: {why}." for why, n in rows.items() if why != "ok"]
    if len(results) < sum(rows.values()):
        notes.append(f"This page covers the best {len(results):,} rows. All are in screen.parquet.")
    notes, finding = [*results.attrs["notes"], *notes], findings.of_screen(results, ranking, fdr)
    picture = _changes(tested, fdr)
    return Report(
        "Correlation screen",
        verdict,
        not unsound,
        _facts(results),
        notes,
        sections,
        finding,
        picture,
    )


def of_sets(tables: Mapping[str, pd.DataFrame], fdr: float) -> Report:
    """Report a screen of sets or modules."""
    results, members = tables["sets"], tables["members"]
    text = (
        "Each rho is an average over pairs, weighted by their correlation in the other donors and "
        "with its sign removed, so a fall is a loss of correlation. A p-value is for a change of "
        f"more than {100 * results.attrs['smallest_change']:g}%. {_SCALES}"
    )
    listed = members.groupby("set", sort=False)["feature"].agg(size="size", members=", ".join)
    sections = [
        Section("Changes", text, (), _surest(results), "sets.csv"),
        Section("Members", "In a module, the most central come first.", (), listed, "members.csv"),
    ]
    finding, picture = (
        findings.of_sets(results, fdr),
        _changes(results[results["status"] == "ok"], fdr),
    )
    notes = results.attrs["notes"]
    return Report(
        "Correlation of sets",
        _uncertainty(results),
        True,
        _facts(results),
        notes,
        sections,
        finding,
        picture,
    )


def of_correlations(table: pd.DataFrame) -> Report:
    """Report correlations in groups, along a curve or in each donor."""
    known, picture, figures = table.dropna(subset="rho"), None, []
    if len(known):
        picture = Plot(partial(plots.curves, known), "The correlations that differ most")
        matrices = correlation_matrices(table)
        if len(matrices) <= MOST_PLOTS and len(table) > len(matrices):
            first = next(iter(matrices.values()))
            for key, matrix in matrices.items():
                name = ", ".join(map(str, key if isinstance(key, tuple) else [key]))
                draw = partial(plots.matrix, matrix, name, first)
                figures.append(Plot(draw, f"Matrix of {name}", (7, 6)))
    where = ", ".join(setting_columns(table)) or "all cells"
    sections = [
        Section(
            "Correlations",
            f"rho and its standard error, by {where}.",
            figures,
            table,
            "correlations.csv",
        )
    ]
    verdict, notes = (
        "These are estimates. scdeco screen tests whether they differ.",
        table.attrs["notes"],
    )
    return Report(
        "Correlations",
        verdict,
        True,
        _facts(table),
        notes,
        sections,
        findings.of_correlations(known),
        picture,
    )


def _surest(results: pd.DataFrame) -> pd.DataFrame:
    """The columns that tell most come early, as the last ones are out of sight."""
    late = ["estimate", "se", "rho", "status"]
    return results.sort_values("p_value", kind="stable")[[*results.columns.drop(late), *late]]


def _size(rows: pd.DataFrame) -> tuple[float, float]:
    return forest_size(min(len(rows), MOST_CHANGES))


def _changes(tested: pd.DataFrame, fdr: float) -> Plot | None:
    if tested.empty:
        return None
    return Plot(partial(plots.changes, tested, None, fdr), "The surest changes", _size(tested))


def _uncertainty(results: pd.DataFrame) -> str:
    if (donor := json.loads(results.attrs["screen"])["donor"]) is None:
        return "The cells were taken to be independent, so this says nothing about other donors."
    return f"Uncertainty comes from the variation between donors ({donor})."


def _facts(results: pd.DataFrame) -> dict[str, str]:
    options = json.loads(results.attrs["screen"])
    depths = [
        f"{source}: {' and '.join(column or 'none was allowed for' for column in columns)}"
        for source, columns in results.attrs["depth"].items()
    ]
    facts = {
        "Correlation": options["correlation"],
        "Donors": options["donor"] or "none",
        "Screened within": options["by"],
        "Marginals": _in_words(options["marginals"]),
        "Depth": "; ".join(depths),
        "Mean": options["mean"] or "as the correlation, with a spline for each number",
        "Dropout": options["dropout"],
        "Layer": options["layer"],
    }
    return {topic: text for topic, text in facts.items() if text}


def _in_words(marginals: Any) -> str:
    if isinstance(marginals, dict):
        return "; ".join(f"{key}: {_in_words(value)}" for key, value in marginals.items())
    if isinstance(marginals, list):
        return " against ".join(map(_in_words, marginals))
    return marginals or "PLN: Poisson counts of lognormal expression, whose correlation is rho"
