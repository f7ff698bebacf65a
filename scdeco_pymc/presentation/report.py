"""The pages that the ``scdeco`` command writes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.errors import listing
from omics_pymc.presentation.report import (
    MOST_PLOTS,
    Plot,
    Report,
    Section,
    diagnostics_section,
    sampling_facts,
)
from scdeco_pymc import plots
from scdeco_pymc.covariates import covariates, levels
from scdeco_pymc.plots.fits import STYLES

if TYPE_CHECKING:
    from scdeco_pymc.fit import CopulaFit


def of_fit(fit: "CopulaFit", tables: Mapping[str, pd.DataFrame], prob: float) -> Report:
    """Report a fit, from the tables that were computed from it."""
    columns = list(covariates(fit))
    factors = [c for c in columns if 0 < len(levels(fit, c) or ()) <= len(STYLES)]
    curves = [
        Plot(
            partial(
                plots.correlation, fit, c, next((f for f in factors if f != c), None), None, prob
            ),
            f"Correlation along {c or 'all cells'}",
        )
        for c in columns[:MOST_PLOTS] or [None]
    ]
    predictive = fit.posterior_predictive(100)
    sections = [
        Section(
            "Correlation",
            "rho is the correlation of the two features once their means, depths and dropout are "
            f"allowed for. Estimates are posterior medians, with {100 * prob:g}% intervals.",
            curves,
            tables["correlation"],
            "correlation.csv",
        )
    ]
    if "contrast" in tables:
        text = "rho at the second setting less rho at the first."
        sections.append(Section("Contrast", text, (), tables["contrast"], "contrast.csv"))
    sections += [
        Section(
            "Parameters",
            "tau sets the correlation, as rho = tanh(x'tau / 2). For features 1 and 2, beta sets "
            "the mean, eta the log odds of dropout, and alpha the precision.",
            table=tables["summary"],
            file="summary.csv",
        ),
        Section(
            "Marginal fit",
            "The bars should lie near the model's intervals. If they do not, try another marginal "
            "or more covariates for the mean: a poor margin can distort the correlation.",
            [
                Plot(partial(plots.marginal_fit, fit, name, predictive), f"Histogram of {name}")
                for name in fit.builder.features
            ],
        ),
    ]
    if "group_effects" in tables:
        text = "Each group's departure from the common terms, on the scale of their coefficients."
        sections.append(Section("Groups", text, (), tables["group_effects"], "group_effects.csv"))
    sections.append(diagnostics_section(tables["diagnostics"]))
    heading = f"Correlation of {' and '.join(fit.builder.features)}"
    facts = fit.builder.describe() | sampling_facts(fit)
    return Report(heading, fit.verdict, fit.converged, facts, (), sections)


def of_screen(
    tables: Mapping[str, pd.DataFrame],
    settings: Mapping[str, object],
    notes: Sequence[str],
    refits: Iterable["CopulaFit"],
    fdr: float,
) -> Report:
    """Report a screen, given the keywords that `screen` had and the refits of its top pairs."""
    results, donor = tables["screen"], settings["donor"]
    tested = results[results["status"] == "ok"]
    verdict = (
        f"Of {len(tested):,} tests, {len(tables['edges']):,} are discoveries at a false discovery "
        f"rate of {100 * fdr:g}%. "
    ) + (
        "The cells were taken to be independent, so this says nothing about other donors."
        if donor is None
        else f"Uncertainty comes from the variation between donors ({donor})."
    )
    unsound = [" and ".join(fit.builder.features) for fit in refits if not fit.converged]
    if unsound:
        verdict += f" Not converged: do not rely on the refits of {listing(unsound)}."
    failures = results["status"].value_counts().drop("ok", errors="ignore")
    notes = [*notes, *(f"{n:,} tests have no result: {why}." for why, n in failures.items())]
    defaults = dict.fromkeys(("mean", "dropout"), "as the correlation") | {"donor": "none"}
    facts = {"Pairs": f"{len(results) // results['term'].nunique():,}"} | {
        name.capitalize(): listing(value, 20) if isinstance(value, list) else str(value)
        for name, given in settings.items()
        if (value := given or defaults.get(name))
    }
    sections = [
        Section(
            "Pairs",
            "The estimate is a coefficient of tau, where rho = tanh(x'tau / 2): near a rho of 0, "
            "the correlation changes by half of it. The column rho is that of an average cell.",
            [
                Plot(partial(draw, results, term, fdr), f"{name} of {term}", size)
                for term in tested["term"].unique()[: MOST_PLOTS // 2]
                for draw, name, size in (
                    (plots.volcano, "Volcano plot", (7.5, 4.2)),
                    (plots.heat_map, "Heat map", (7, 6)),
                )
            ],
            results.sort_values("p_value"),
            "screen.csv",
        )
    ]
    if "refits" in tables:
        text = (
            "The top pairs under the full model. They were chosen for their large estimates, and "
            "a refit on the same cells does not undo that selection."
        )
        sections.append(Section("Refits", text, (), tables["refits"], "refits.csv"))
    return Report("Correlation screen", verdict, not unsound, facts, notes, sections)
