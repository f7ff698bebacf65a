"""What a result shows, in a sentence or two."""

from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.presentation.report import in_words, poorly_mixed
from scdeco_pymc.covariates import grid, levels
from scdeco_pymc.marginals.expression import PoissonMixture
from scdeco_pymc.plots.fits import short
from scdeco_pymc.screening.hits import level_column, row_names

if TYPE_CHECKING:
    from scdeco_pymc.fit import CopulaFit


def of_fit(fit: "CopulaFit", prob: float) -> tuple[str, str | None]:
    """The clearest change of rho, and the covariate along which it lies."""
    builder = fit.builder
    design, cells = builder.correlation.design, builder.cells
    expressed = all(isinstance(marginal, PoissonMixture) for marginal in builder.marginals)
    subject = f"The correlation of {' and '.join(builder.features)}{' expression' * expressed}"

    def interval(row: pd.Series) -> str:
        return f"{100 * prob:g}% interval {row['lower']:.2g} to {row['upper']:.2g}"

    candidates = []
    for column in design.covariates(cells):
        rows = grid(design, cells, column)
        if not levels(design, cells, column):
            rows = rows[:2].assign(**{column: cells[column].quantile([0.1, 0.9]).to_numpy()})
        for k, change in fit.contrast(rows[:1], rows[1:], prob).iterrows():
            clarity = abs(change["estimate"]) / (change["upper"] - change["lower"] + 1e-12)
            candidates.append((clarity, column, rows.loc[[0, k]], change))
    if not candidates:
        row = fit.correlation(prob=prob).iloc[0]
        return f"{subject} is {row['estimate']:.2f} ({interval(row)}).", None
    _, column, ends, change = max(candidates, key=lambda candidate: candidate[0])
    at = [
        f"{rho:.2f} at {column} = {short(value)}"
        for rho, value in zip(fit.correlation(ends)["estimate"], ends[column], strict=True)
    ]
    kind = (
        "a rise" if change["lower"] > 0 else "a fall" if change["upper"] < 0 else "no clear change"
    )
    size = f"{change['estimate']:+.2g}, {interval(change)}"
    return f"{subject} is {at[0]} and {at[1]}: {kind} ({size}).", column


def of_poor_mixing(fit: "CopulaFit") -> str:
    """Which results are touched, when only the margins' parameters have mixed badly."""
    poor = pd.Series(poorly_mixed(fit), dtype="str")
    margins = fit.builder.margins
    names = {m.feature: (m.alpha, *(p.name for p in m.predictors.values())) for m in margins}
    touched = " and ".join(name for name, own in names.items() if poor.str.startswith(own).any())
    if not touched or poor.str.startswith("tau").any():
        return ""
    return (
        f" The correlation's own parameters mixed well. Those that did not set the mean, spread or "
        f"dropout of {touched}, and reach rho only through that."
    )


def of_screen(results: pd.DataFrame, ranking: pd.DataFrame, fdr: float) -> str:
    """How many pairs change, the surest of them, and the features most involved."""
    found, tests = results[results["q_value"] <= fdr], results.attrs["rows"].get("ok", 0)
    rate = f"a false discovery rate of {100 * fdr:g}%"
    if found.empty:
        return (
            f"None of {tests:,} tests of single pairs is a discovery at {rate}. "
            "Modules pool many pairs, and may show more: try scdeco sets."
        )
    cut = len(found) == len(results) < tests
    involved = ranking.loc[ranking["discoveries"] > 1, "feature"].astype(str).unique()[:3]
    return (
        f"Of {tests:,} tests of single pairs, {'at least ' * cut}{_discoveries(found)} at {rate}. "
        f"{_surest(found)}"
    ) + (f" The features that change most are {', '.join(involved)}." if len(involved) else "")


def of_sets(results: pd.DataFrame, fdr: float) -> str:
    """Which sets change, and who is in the surest."""
    found, members = results[results["q_value"] <= fdr], results.attrs["sets"]
    tests = f"{(results['status'] == 'ok').sum():,} tests within and between {len(members):,} sets"
    rate = f"a false discovery rate of {100 * fdr:g}%"
    if found.empty:
        return f"None of {tests} is a discovery at {rate}." if members else "No module was found."
    best = found.loc[found["p_value"].idxmin()]
    who = (
        f" {name} holds {', '.join(members[name][:4])}"
        + (f" and {len(members[name]) - 4} more." if len(members[name]) > 4 else ".")
        for name in dict.fromkeys(best[["set1", "set2"]])
    )
    return f"Of {tests}, {_discoveries(found)} at {rate}. {_surest(found)}{''.join(who)}"


def of_correlations(table: pd.DataFrame) -> str:
    """The pair whose rho ranges most widely."""
    if table.empty:
        return "No correlation could be estimated."
    ends = table.groupby(["feature1", "feature2"], observed=True)["rho"].agg(["min", "max"])
    widest = (ends["max"] - ends["min"]).idxmax()
    low, high = ends.loc[widest]
    if low == high:
        strongest = ends["max"].abs().idxmax()
        return f"The strongest pair is {' with '.join(strongest)}, at {ends['max'][strongest]:.2f}."
    return f"rho ranges most widely for {' with '.join(widest)}: from {low:.2f} to {high:.2f}."


def _discoveries(found: pd.DataFrame) -> str:
    if len(found) == 1:
        return "1 is a discovery"
    losses = (found["rho_level"].abs() < found["rho_reference"].abs()).sum()
    kinds = f" ({len(found) - losses:,} stronger, {losses:,} weaker)"
    return f"{len(found):,} are discoveries{kinds * bool(found['rho_reference'].notna().all())}"


def _surest(found: pd.DataFrame) -> str:
    best = found.nsmallest(1, "p_value")
    row, name = best.iloc[0], row_names(best.drop(columns=level_column(best))).iloc[0]
    place = "".join(f" in {row[column]}" for column in level_column(found))
    if pd.isna(row["rho_reference"]):
        return f"The surest is {name}{place}, with a rho of {row['rho']:.2f}."
    return (
        f"The surest is {name}{place}, whose rho goes from {row['rho_reference']:.2f} to "
        f"{row['rho_level']:.2f} {in_words(row['term'], row['reference'])}."
    )
