"""The pages that the ``paramedic`` command writes. Each opens with its finding."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.presentation.report import (
    MOST_PLOTS,
    Plot,
    Report,
    Section,
    diagnostics_section,
    sampling_facts,
)
from paramedic_pymc import plots
from paramedic_pymc.presentation import findings, sections
from paramedic_pymc.presentation.arguments import Results
from paramedic_pymc.presentation.mixing import of_poor_mixing
from paramedic_pymc.results.differential import NULL_INTERVAL

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit
    from paramedic_pymc.model import ParamedicModel


def of_fit(fit: "ParamedicFit", tables: Mapping[str, pd.DataFrame], asked: Results) -> Report:
    """Report a fit, from the tables that were computed from it."""
    facts, prob = fit.builder.describe(), asked.prob
    if lead := findings.leading(tables):
        heading, finding = "Which taxa changed", findings.of_changes(fit, tables, *lead, prob)
        picture = sections.forest(tables[lead[0]], lead[1])
        null = asked.null_interval or NULL_INTERVAL
        facts["No change"] = f"a natural log fold change within {null:.3g} either way"
    elif "totals" in tables:
        heading, picture = "Absolute abundance", sections.totals_plot(fit, tables["totals"])
        finding = findings.of_amounts(tables["concentrations"], tables["totals"])
    else:
        heading, finding = "Proportions", findings.of_amounts(tables["proportions"])
        picture = Plot(partial(plots.proportions, tables["proportions"]), "The most abundant taxon")
    shown = [
        *sections.of_changes(tables, lead, fit.builder.scale_sd),
        *sections.of_amounts(fit, tables, prob, lead),
        diagnostics_section(tables["diagnostics"]),
    ]
    verdict, facts = fit.verdict + of_poor_mixing(fit), facts | sampling_facts(fit)
    return Report(heading, verdict, fit.converged, facts, fit.notes, shown, finding, picture)


def of_prediction(fit: "ParamedicFit", table: pd.DataFrame, prob: float) -> Report:
    """Report the concentrations that a fit predicts for new samples."""
    facts = {"New samples": f"{table['sample_id'].nunique():,}"} | {
        "Fitted to" if topic == "Data" else topic: text
        for topic, text in (fit.builder.describe() | sampling_facts(fit)).items()
    }
    notes, shown = table.attrs.get("notes", ()), [sections.concentrations(table, prob)]
    verdict, finding = fit.verdict + of_poor_mixing(fit), findings.of_amounts(table)
    return Report("Abundance in new samples", verdict, fit.converged, facts, notes, shown, finding)


def of_check(model: "ParamedicModel", held_out: pd.DataFrame, summary: pd.DataFrame) -> Report:
    """Report how well each hidden assay was predicted."""
    overall, prob = summary.iloc[-1], held_out["prob"].iloc[0]
    sound = "warning" not in held_out
    verdict = "Every fit converged." if sound else "Not converged: do not rely on these results."
    finding, picture = "No hidden value was both detected and sequenced, so none is scored.", None
    if overall["cells"]:
        finding = (
            f"The {100 * prob:g}% intervals covered {overall['coverage']:.0%} of the hidden "
            f"values. The error in natural logs (RMSE) was {overall['rmse']:.2f}, against "
            f"{overall['naive_rmse']:.2f} for the naive estimate."
        )
        picture = Plot(partial(plots.leave_one_assay_out, held_out), "All predictions", (7, 4.6))
    scores = Section(
        "Scores",
        "Each assay was hidden in turn and predicted from the rest. Coverage should be near "
        f"{100 * prob:g}%. RMSE and interval score are in natural logs, and lower is better. Only "
        "values that were detected and have reads are scored.",
        (),
        summary,
        "summary.csv",
    )
    by_assay = Section(
        "Each assay",
        "Points that lie parallel to the line mean that the taxon's efficiency differs from the "
        "others', which the model cannot know once its assay is hidden.",
        [
            Plot(partial(plots.leave_one_assay_out, held_out, taxon), f"Predictions of {taxon}")
            for taxon in summary["taxon"][:-1][:MOST_PLOTS]
        ],
        held_out,
        "leave_one_assay_out.csv",
    )
    facts = model.describe()
    return Report(
        "Leave one assay out",
        verdict,
        sound,
        facts,
        model.notes,
        [scores, by_assay],
        finding,
        picture,
    )
