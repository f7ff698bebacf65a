"""The pages that the ``paramedic`` command writes."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.presentation.plotting import DISCOVERY, forest_size
from omics_pymc.presentation.report import (
    MOST_PLOTS,
    Plot,
    Report,
    Section,
    diagnostics_section,
    sampling_facts,
)
from paramedic_pymc import plots

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit
    from paramedic_pymc.model import ParamedicModel


def of_fit(fit: "ParamedicFit", tables: Mapping[str, pd.DataFrame], prob: float) -> Report:
    """Report a fit, from the tables that were computed from it."""
    totals = plots.with_measured(tables["totals"], fit)
    sections = [
        _concentrations(plots.with_qpcr(tables["concentrations"], fit), prob),
        Section(
            "Totals",
            "The sum of each sample's concentrations, without spike-ins.",
            [Plot(partial(plots.totals, totals), "Each sample's total with its interval")],
            tables["totals"],
            "totals.csv",
        ),
    ]
    sections += [_effects(tables[name], name) for name in ("effects", "contrast") if name in tables]
    if "efficiencies" in tables:
        table = tables["efficiencies"]
        size = forest_size((~table["prior_only"]).sum() + 1)
        sections.append(
            Section(
                "Efficiencies",
                "How readily each taxon is sequenced, compared with a typical one. Where nothing "
                "measures a taxon, its efficiency is only the prior, which widens its intervals.",
                [Plot(partial(plots.efficiencies, table), "Efficiencies by taxon", size)],
                table.sort_values("prior_only", kind="stable"),
                "efficiencies.csv",
            )
        )
    if "discordant" in tables:
        text = (
            "Measurements whose reads and qPCR more likely than not disagree, as when an assay "
            "fails or cross-reacts. They count for little in the sample's scale."
        )
        sections.append(
            Section("Discordant cells", text, (), tables["discordant"], "discordant.csv")
        )
    sections.append(diagnostics_section(tables["diagnostics"]))
    facts = fit.builder.describe() | sampling_facts(fit)
    return Report("Absolute abundance", fit.verdict, fit.converged, facts, fit.notes, sections)


def of_prediction(fit: "ParamedicFit", table: pd.DataFrame, prob: float) -> Report:
    """Report the concentrations that a fit predicts for new samples."""
    facts = {"New samples": f"{table['sample_id'].nunique():,}"} | {
        "Fitted to" if topic == "Data" else topic: text
        for topic, text in (fit.builder.describe() | sampling_facts(fit)).items()
    }
    notes, sections = table.attrs.get("notes", ()), [_concentrations(table, prob)]
    return Report("Abundance in new samples", fit.verdict, fit.converged, facts, notes, sections)


def of_check(model: "ParamedicModel", held_out: pd.DataFrame, summary: pd.DataFrame) -> Report:
    """Report how well each hidden assay was predicted."""
    overall, prob = summary.iloc[-1], held_out["prob"].iloc[0]
    sound = "warning" not in held_out
    verdict = "Every fit converged." if sound else "Not converged: do not rely on these results."
    if overall["cells"]:
        verdict += (
            f" The {100 * prob:g}% intervals covered {overall['coverage']:.0%} of the hidden "
            f"values. The error in natural logs (RMSE) was {overall['rmse']:.2f}, against "
            f"{overall['naive_rmse']:.2f} for the naive estimate."
        )
    scores = Section(
        "Scores",
        "Each assay was hidden in turn and predicted from the rest. Coverage should be near "
        f"{100 * prob:g}%. RMSE and interval score are in natural logs, and lower is better. Only "
        "values that were detected and have reads are scored.",
        [Plot(partial(plots.leave_one_assay_out, held_out), "All predictions", (7, 4.6))]
        if overall["cells"]
        else [],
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
    return Report("Leave one assay out", verdict, sound, facts, model.notes, [scores, by_assay])


def _concentrations(table: pd.DataFrame, prob: float) -> Section:
    ranked = plots.by_abundance(table)
    assayed = ranked.isin(table["taxon"][table["assayed"]].unique())
    shown = [*ranked[assayed][: MOST_PLOTS // 2], *ranked[~assayed][: MOST_PLOTS // 4]]
    return Section(
        "Concentrations",
        f"Posterior medians with {100 * prob:g}% intervals, in the units of your measurements. "
        "The naive estimate scales reads as if all taxa were sequenced equally well; where it is "
        "zero it is not drawn. Plots show the most abundant taxa with and without an assay, and "
        "the table the largest estimates.",
        [
            Plot(partial(plots.concentrations, table, taxon), f"{taxon} in each sample")
            for taxon in shown
        ],
        table.drop(columns=["qpcr", "limit"], errors="ignore").sort_values(
            "estimate", ascending=False
        ),
        "concentrations.csv",
    )


def _effects(table: pd.DataFrame, name: str) -> Section:
    size = forest_size(table["taxon"].nunique())
    return Section(
        name.capitalize(),
        "Natural log fold changes of absolute abundance: 0.69 is a doubling. Among the taxa at or "
        f"below a q-value, that share is expected to be unchanged. Of {len(table):,} effects, "
        f"{(table['q_value'] <= DISCOVERY).sum():,} have a q-value of at most {DISCOVERY}.",
        [
            Plot(partial(plots.effects, table, term), f"Effects of {term} by taxon", size)
            for term in table["term"].unique()[:MOST_PLOTS]
        ],
        table.sort_values("q_value", kind="stable"),
        f"{name}.csv",
    )
