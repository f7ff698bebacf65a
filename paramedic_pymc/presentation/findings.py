"""What a result shows, in a few sentences."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from omics_pymc.arguments import DISCOVERY
from omics_pymc.presentation.report import in_words
from paramedic_pymc.plots.rows import by_abundance, by_certainty, short

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit

_NAMED = 3


def leading(tables: Mapping[str, pd.DataFrame]) -> tuple[str, str] | None:
    """The table and term to open with: the user's contrast, else the first term with a change."""
    for name in ("contrast", "joint", "effects"):
        if name in tables:
            terms = tables[name]["term"]
            return name, [*terms[tables[name]["q_value"] <= DISCOVERY], *terms][0]
    return None


def of_changes(
    fit: "ParamedicFit", tables: Mapping[str, pd.DataFrame], name: str, term: str, prob: float
) -> str:
    """Which taxa changed and by how much, then the load or the doubt about it."""
    table, design = tables[name], fit.builder.study.design
    rows = table[table["term"] == term]
    found, first = by_certainty(rows[rows["q_value"] <= DISCOVERY]), rows.iloc[0].dropna()
    # A number's effect is for one unit, which may be tiny or vast.
    units = dict(zip(design.terms, design.scale, strict=True)).get(term, 1.0)
    units = 1.0 if name == "contrast" or units == 1 else float(f"{units:.2g}")
    is_joint = "level" in first
    where = in_words(term, "" if is_joint else first["reference"])
    if units != 1 and not (is_joint or first["reference"]):
        where = f"as {term} rises by {units:g}"

    count = f"{len(found):,}" if len(found) else "None"
    text = (
        f"{count} of {len(rows):,} taxa changed {where}, at a false discovery rate of "
        f"{100 * DISCOVERY:g}%"
    )
    if len(found) > 1 and not is_joint:
        rose, fell = (found["lower"] > 0).sum(), (found["upper"] < 0).sum()
        text += f": {rose:,} rose and {fell:,} fell"
        if rest := len(found) - rose - fell:
            text += f", and {rest:,} changed in abundance or presence with no clear net change"
    sentences = [f"{text}."]
    if len(found):
        named = (
            f"{row['taxon']}, {_size(row, units, prob if k == 0 else None)}"
            + (f" at {short(row['level'])} against {short(row['reference'])}" if is_joint else "")
            for k, (_, row) in enumerate(found.head(_NAMED).iterrows())
        )
        sentences.append(
            f"{'The surest' if len(found) > _NAMED else 'In detail'}: {'; '.join(named)}."
        )
    load = tables.get("load_contrast" if name == "contrast" else "load_effects")
    if load is not None and len(own := load[load["term"] == term]):
        sentences.append(_of_load(own.iloc[0], units, prob))
    if "lost_at_scale_sd" in found and len(found):
        sd = float(fit.builder.scale_sd or 0)
        sentences.append(
            f"With no anchor, this assumes a scale_sd of {sd:g}; "
            f"at twice that, {(found['lost_at_scale_sd'] > 2 * sd).sum():,} would remain."
        )
    others = table[table["term"] != term]
    if len(counts := (others["q_value"] <= DISCOVERY).groupby(others["term"], sort=False).sum()):
        listed = ", ".join(f"{count:,} with {other}" for other, count in counts.head(5).items())
        sentences.append(f"Other changes: {listed}{', and see below' * (len(counts) > 5)}.")
    return " ".join(sentences)


def of_amounts(table: pd.DataFrame, totals: pd.DataFrame | None = None) -> str:
    """With nothing to compare: the range of the load, and the most abundant taxa."""
    most = ", ".join(by_abundance(table)[:_NAMED])
    text = f"The most abundant taxa in {table['sample_id'].nunique():,} samples are {most}."
    if totals is None:
        return text
    low, high = totals["estimate"].agg(["min", "max"])
    return f"{text} The total load ranges from {low:.3g} to {high:.3g}."


def _of_load(row: pd.Series, units: float, prob: float) -> str:
    if row["lower"] > 0 or row["upper"] < 0:
        return f"The total load is {_size(row, units, prob)}."
    low, high = (_fold(units * row[end]) for end in ("lower", "upper"))
    return f"The total load did not clearly change ({low}-fold lower to {high}-fold higher)."


def _size(row: pd.Series, units: float, prob: float | None) -> str:
    """A log fold change as so many times up or down, with its interval if ``prob`` is given."""
    sign = 1 if row["estimate"] > 0 else -1
    text = f"{_fold(units * row['estimate'])}-fold {'higher' if sign > 0 else 'lower'}"
    if prob is None:
        return text
    low, high = np.sort(np.exp(sign * units * row[["lower", "upper"]].to_numpy(dtype=float)))
    return f"{text} ({100 * prob:g}% interval {_rounded(low)} to {_rounded(high)})"


def _fold(log_change: float) -> str:
    return _rounded(np.exp(abs(log_change)))


def _rounded(value: float) -> str:
    return f"{value:.1f}" if 1 <= value < 9.95 else f"{float(f'{value:.2g}'):,g}"
