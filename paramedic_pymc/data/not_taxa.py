"""What a table of counts holds besides samples and taxa: annotations, covariates and sums."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.headers import IDS, find, key
from omics_pymc.io.tables import SUM_LABEL, label, labels
from paramedic_pymc.data.lineages import RANKS, are_lineages

NOTES = ("remarks", "remark", "notes", "note", "comments", "comment", "description")
TAXONOMY = ("taxonomy", "taxon", "consensuslineage", "lineage", "sequence", "confidence",
            *RANKS.values())  # fmt: skip
# Whole numbers under these headers look like reads, but no taxon or sample is called so.
_OF_TAXA = ("length", "size", "mean", "average", "prevalence", "score", "identity", "level", "ncbi")
_OF_SAMPLES = ("age", "sex", "bmi", "ph", "weight", "height", "dose", "group", "treatment", "time",
               "timepoint", "hour", "day", "week", "month", "year", "date", "visit", "subject",
               "patient", "participant", "cage", "batch", "plate", "run", "replicate")  # fmt: skip
_ID = r"(?i:(?:.*[\W_])?id|.*tax(?:on|onomy)?[\W_]?ids?)|.*[a-z]ID"
_ROW_NAMES = r"X(?:\.[0-9]+)?|V1|\.\.\.1|Unnamed: [0-9]+(?:\.[0-9]+)?|(?i:index|row|no\.?|#)"
_DEPTH = rf"{SUM_LABEL}|(?:.*[\W_]|n)?(?:reads|seqs|depth|counts?|totals?|sums?)|lib.*size"
_NUMERAL = r"[-+<]?[.,]?[0-9]"
_POOLED = r"(?i)(?:others?|rest|rare|remainder|un[a-z]+(?:ed|own))\b.*"


def about_taxa(table: pd.DataFrame, name: str) -> list[str]:
    """The columns that are not samples, in a table with a row for each taxon."""
    rank = find(table.columns, ("taxonomylvl", "rank", "taxrank", "taxlevel", "lvltype"))
    if rank and table[rank].nunique() > 1 and not are_lineages(table.index).any():
        raise InputError(
            f"{name} holds several ranks ({listing(table[rank].unique())}), so it would count "
            f"each read several times. Keep the rows of one {rank!r}."
        )
    headers = (*TAXONOMY, *_OF_TAXA, key(rank or "rank"))
    asides = [c for c, values in table.items() if key(c) in headers or _is_annotation(values)]
    return asides + _serial_numbers(table.drop(columns=asides))


def about_samples(table: pd.DataFrame, samples: pd.DataFrame | None) -> list[str]:
    """The columns that are not taxa, in a table with a row for each sample."""
    described = pd.DataFrame() if samples is None else samples.reindex(table.index)
    return [
        column
        for column, values in table.items()
        if key(column).removesuffix("s") in _OF_SAMPLES
        or _is_annotation(values)
        or (column in described and _agree(values, described[column]))
    ]


def after_lineages(table: pd.DataFrame, spared: Sequence[str], name: str) -> list[str]:
    """The metadata that QIIME 2's bar plots write after their columns of lineages."""
    explained = table.columns.str.fullmatch(_POOLED) | table.columns.isin(spared)
    names = table.columns[are_lineages(table.columns) | ~explained]
    lineages = are_lineages(names)
    if lineages.all() or lineages.sum() < 2 or not lineages[: lineages.sum()].all():
        return []
    if table.index.name != "index":
        if lineages.mean() <= 0.5:  # a few names may hold a semicolon by chance
            return []
        raise InputError(
            f"The taxa of {name} are lineages, but its last columns are not: "
            f"{listing(names[~lineages])}. If they are covariates, remove them or give them in "
            "samples too. If they are taxa, name them as lineages."
        )
    return list(names[~lineages])


def sums(values: pd.DataFrame) -> np.ndarray:
    """Mark the columns that add up the others, or that did so before some were filtered out."""
    cells = values.to_numpy()
    largest = (cells == cells.max(axis=1, keepdims=True)).all(axis=0)
    named = np.asarray(values.columns.str.fullmatch(_DEPTH))
    rest = cells[:, ~(largest | named)]
    total = rest.sum(axis=1, keepdims=True)
    found = np.zeros_like(named)
    found[named] = (cells[:, named] >= 0.97 * total).all(axis=0) & total.any()
    # Equal by chance is possible only with one other taxon, one row, or very few reads.
    if rest.any(axis=0).sum() > 1 and np.count_nonzero(total) > 1:
        whole = (cells % 1 == 0).all()
        if not whole or total.sum() >= 20:
            close = np.isclose(cells[:, largest], total, rtol=0 if whole else 1e-3)
            found[largest] |= close.all(axis=0)
    return found


def repeats_ids(values: pd.Series) -> bool:
    """Whether a column holds the ids of its rows again, as beside R's row names."""
    same_first = len(values) > 2 and label(values.iloc[0]) == values.index[0]
    return same_first and labels(values).equals(values.index)


def _serial_numbers(table: pd.DataFrame) -> list[str]:
    """The rare column with no zero and no tie among many taxa, as only their numbers have."""
    values = table.select_dtypes("number")
    if len(values) < 30:
        return []
    ordered = np.sort(values.to_numpy(dtype=float, na_value=np.nan), axis=0)
    serial = (np.diff(ordered, axis=0, prepend=0) >= 1).all(axis=0) & (ordered % 1 == 0).all(axis=0)
    sparse = (ordered[:, ~serial] == 0).any(axis=0)
    at_an_end = not serial[2:-2].any()
    return list(values.columns[serial]) if at_an_end and len(sparse) > 2 and sparse.all() else []


def _is_annotation(values: pd.Series) -> bool:
    """Whether a column holds words, ids or the numbers of the rows."""
    header = str(values.name)
    if key(header) in IDS or re.fullmatch(_ID, header):
        return True
    if repeats_ids(values):
        return True
    if not is_numeric_dtype(values):
        if re.match(_NUMERAL, label(values.iloc[0])):  # which settles most of very many columns
            return False
        texts = labels(values)
        return bool((texts != "").any() and not texts.str.match(_NUMERAL).any())
    if re.fullmatch(_ROW_NAMES, header):  # X and V1 may also be taxa, and rows may be filtered
        rising = len(values) > 2 and (np.diff(values) > 0).all()
        return bool(rising and values.max() < 4 * len(values))
    return key(header) in NOTES and bool(values.isna().all())


def _agree(values: pd.Series, stated: pd.Series) -> bool:
    known = stated.notna().to_numpy()
    same = np.asarray(labels(values) == labels(stated))[known]
    return bool(known.any() and same.mean() > 0.75)
