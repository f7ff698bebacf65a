"""The sections of a fit's report: how to read each table, and its plots."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.presentation.plotting import DISCOVERY, forest_size
from omics_pymc.presentation.report import MOST_PLOTS, Plot, Section
from paramedic_pymc import plots
from paramedic_pymc.plots.rows import by_abundance, by_certainty
from paramedic_pymc.presentation.tables import of_groups, of_ranks

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit

type Tables = Mapping[str, pd.DataFrame]
#: The table and the term with which the page opens.
type Lead = tuple[str, str] | None

_TESTS = {
    "contrast": ("Contrast", "The change between the two settings that you named."),
    "joint": (
        "Joint tests",
        "One answer for each factor or spline: the surest rise between two of its values, from "
        "reference to level.",
    ),
    "effects": (
        "Effects",
        "The change with each column of the formula: a level against its reference, or one unit "
        "of a number.",
    ),
}


def forest(table: pd.DataFrame, term: str, rows: str = "taxon") -> Plot:
    """The surest changes with one term."""
    size = forest_size(table["taxon"].nunique())
    return Plot(partial(plots.effects, table, term), f"Effects of {term} by {rows}", size)


def totals_plot(fit: "ParamedicFit", table: pd.DataFrame) -> Plot:
    """Each sample's total."""
    measured = plots.with_measured(table, fit)
    return Plot(partial(plots.totals, measured), "Each sample's total with its interval")


def of_changes(tables: Tables, lead: Lead, scale_sd: float | None) -> Iterator[Section]:
    """What changed: the taxa, the parts of that, their sums, the load, and the courses."""
    if lead is None:
        return
    name, term = lead
    for test in (test for test in _TESTS if test in tables):
        yield _test(tables, test, lead)
    if f"{name}_presence" in tables:
        abundance, presence = tables[f"{name}_abundance"], tables[f"{name}_presence"]
        # Each part of a joint test may choose its own two values, and its direction.
        terms = _terms(tables[name].loc[lambda t: t.filter(["level"]).isna().all(axis=1)], term)
        drawn = [
            Plot(partial(plots.parts, (abundance, presence), t), f"Parts of {t}", (7.5, 4.8))
            for t in terms[:2]
        ]
        if not drawn:
            size = forest_size(presence["taxon"].nunique())
            draw = partial(plots.effects, presence, term, part="presence")
            drawn = [Plot(draw, f"Effects of {term} on presence", size)]
        yield Section(
            "Abundance and presence",
            "A taxon's mean can change because there is more of it where it is present, or because "
            f"it is present in more samples. The first part is in {name}_abundance.csv. The table "
            "here has the second, as log odds ratios.",
            drawn,
            by_certainty(presence),
            f"{name}_presence.csv",
        )
    if "lost_at_scale_sd" in (table := tables[name]):
        yield Section(
            "Doubt about the scale",
            "Reads cannot show a change that all taxa share, and scale_sd says how large it may "
            "be. The larger the scale_sd at which a discovery is lost, the less it rests on that. "
            "A change of presence does not rest on it at all.",
            [
                Plot(
                    partial(plots.lost_at_scale_sd, table, term, start=scale_sd),
                    "Discoveries by scale_sd",
                )
            ],
        )
    yield from _sums(tables, name, term)
    for load, heading in (("load_contrast", "Load in the contrast"), ("load_effects", "Load")):
        if (rows := tables.get(load)) is not None:
            plot = Plot(partial(plots.load_effects, rows), heading, forest_size(len(rows)))
            text = "Natural log fold changes of the sum of all taxa, without spike-ins."
            yield Section(heading, text, [plot] * (len(rows) > 1), rows, f"{load}.csv")
    if (means := tables.get("expected")) is not None:
        surest = by_certainty(table[table["term"] == term])["taxon"][: MOST_PLOTS // 2]
        yield Section(
            "Expected means",
            "Each taxon's mean concentration, absences included, over the study's subjects and "
            "other covariates. A band includes the doubt about the taxon's efficiency, which a "
            "fold change does not have. Plots show the taxa whose change is surest.",
            [Plot(partial(plots.expected, means, taxon), f"Course of {taxon}") for taxon in surest],
            means,
            "expected.csv",
        )


def of_amounts(fit: "ParamedicFit", tables: Tables, prob: float, lead: Lead) -> Iterator[Section]:
    """What each sample holds, and how well it was measured."""
    if "concentrations" in tables:
        yield concentrations(plots.with_qpcr(tables["concentrations"], fit), prob)
        yield Section(
            "Totals",
            "The sum of each sample's concentrations, without spike-ins.",
            [totals_plot(fit, tables["totals"])] if lead else [],
            tables["totals"],
            "totals.csv",
        )
    shares = tables["proportions"]
    yield Section(
        "Proportions",
        "Each taxon's share of each sample, corrected for efficiency as far as that is known. The "
        "naive estimate is its share of the reads.",
        [
            Plot(partial(plots.proportions, shares, taxon), f"The share of {taxon} in each sample")
            for taxon in by_abundance(shares)[: 1 if "concentrations" in tables else 3]
        ],
        shares.sort_values("estimate", ascending=False),
        "proportions.csv",
    )
    if (table := tables.get("efficiencies")) is not None:
        size = forest_size((informed := (~table["prior_only"]).sum()) + 1)
        plot = Plot(partial(plots.efficiencies, table), "Efficiencies by taxon", size)
        yield Section(
            "Efficiencies",
            "How readily each taxon is sequenced, compared with a typical one. Where nothing "
            "measures a taxon, its efficiency is only the prior, which widens its intervals."
            + " Here that is so for every taxon."
            * (not informed),
            [plot] if informed else [],
            table.sort_values("prior_only", kind="stable") if informed else None,
            "efficiencies.csv",
        )
    if "discordant" in tables:
        text = (
            "Measurements whose reads and qPCR more likely than not disagree, as when an assay "
            "fails or cross-reacts. They count for little in the sample's scale."
        )
        yield Section("Discordant cells", text, (), tables["discordant"], "discordant.csv")


def concentrations(table: pd.DataFrame, prob: float) -> Section:
    """Every taxon in every sample."""
    ranked = by_abundance(table)
    assayed = ranked.isin(table["taxon"][table["assayed"]].unique())
    shown = [*ranked[assayed][: MOST_PLOTS // 4], *ranked[~assayed][: MOST_PLOTS // 4]]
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


def _test(tables: Tables, name: str, lead: tuple[str, str]) -> Section:
    table, (heading, text) = tables[name], _TESTS[name]
    # The page has opened with one plot, and a joint one shows all terms but a factor's levels.
    drawn = {lead[1]} if name == lead[0] else set()
    if name == "effects" and "joint" in tables:
        drawn = {*tables["joint"]["term"], *table["term"][table["reference"] == ""]}
    terms = [term for term in _terms(table, lead[1]) if term not in drawn]
    return Section(
        heading,
        f"{text} Estimates are natural log fold changes of mean concentration, absences included: "
        "0.69 is a doubling. A taxon is also a discovery if only its abundance or its presence "
        "changed, so its interval may include 0. Among the taxa at or below a q-value, that share "
        "is expected to be unchanged. "
        f"Of {len(table):,} rows, {(table['q_value'] <= DISCOVERY).sum():,} have a "
        f"q-value of at most {DISCOVERY}. n_present counts the samples in which a taxon was seen.",
        [forest(table, term) for term in terms[: MOST_PLOTS // 2]],
        by_certainty(table),
        f"{name}.csv",
    )


def _sums(tables: Tables, name: str, term: str) -> Iterator[Section]:
    for summed, heading in ((of_ranks(name), "Ranks"), (of_groups(name), "Groups")):
        if (table := tables.get(summed)) is not None:
            levels = table.groupby("rank", sort=False) if "rank" in table else [("group", table)]
            yield Section(
                heading,
                "Changes of summed taxa, with q-values of their own. Each other table of taxa has "
                "such a counterpart in this folder.",
                [forest(rows, term, str(level)) for level, rows in levels],
                by_certainty(table),
                f"{summed}.csv",
            )


def _terms(table: pd.DataFrame, first: str) -> list[str]:
    return sorted(table["term"].unique(), key=lambda term: term != first)
