"""Which rows of a result to show."""

import re
from typing import TYPE_CHECKING

import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.presentation.plotting import rows_of

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit

type Result = ParamedicFit | pd.DataFrame


def table_of(
    result: Result, method: str, rank: str | None = None, **options: object
) -> pd.DataFrame:
    """The table that was given, or that a fit's method makes with the options that are set."""
    chosen = {name: value for name, value in (options | {"rank": rank}).items() if value}
    if not isinstance(result, pd.DataFrame):
        return getattr(result, method)(**chosen)
    if "rank" in result:  # as the command writes several ranks
        result = rows_of(result, "rank", str(chosen.pop("rank", result["rank"].iloc[0])))
    if chosen:
        raise InputError(
            f"{listing(chosen)} cannot change a finished table. Plot the fit, or pass that to "
            f"fit.{method}()."
        )
    return result


def of_term(table: pd.DataFrame, term: str | None) -> pd.DataFrame:
    """The effects of one term, by default the first."""
    return rows_of(table, "term", term or next(iter(table["term"]), ""))


def by_abundance(table: pd.DataFrame) -> pd.Index:
    """The taxa of a table of amounts, the most abundant on average first."""
    return table.groupby("taxon")["estimate"].mean().sort_values(ascending=False).index


def by_certainty(effects: pd.DataFrame) -> pd.DataFrame:
    """Effects from the smallest q-value up. Among equals, the largest comes first."""
    sizes = effects.assign(_size=-effects["estimate"].abs())
    return sizes.sort_values(["q_value", "_size"]).drop(columns="_size")


def share(shown: int, taxa: int, quality: str) -> str:
    """Say how many of the taxa a plot shows."""
    return f"all {taxa} taxa" if shown == taxa else f"the {shown} {quality} of {taxa:,} taxa"


def short(value: object) -> str:
    """A covariate's value that a table holds as text or as a number, with few digits."""
    number = r"(?<![^:])-?\d{1,4}\.(?:0|\d{4,})(?![^:])"  # an interaction joins values by colons
    return re.sub(number, lambda match: f"{float(match[0]):.4g}", str(value))
