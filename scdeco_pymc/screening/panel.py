"""The features of a screen: their names, their marginals and depths, and the pairs among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import label, labels, open_table
from scdeco_pymc.arguments import column_name, pair
from scdeco_pymc.data.dataset import Dataset
from scdeco_pymc.data.depth import AUTO, DepthFinder, is_count
from scdeco_pymc.data.features import annotation_columns, measured_columns
from scdeco_pymc.data.sources import Source
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import as_marginal
from scdeco_pymc.screening.pairs import Crossed, Listed, Pairs

MOST_PAIRS = 20_000**2 // 2
#: A screen of no more features goes on without a depth, as `CopulaModel` does.
FEW_FEATURES = 5


class Kind(NamedTuple):
    """What features must share to be fitted together."""

    source: Source
    marginal: Marginal
    depth: str | None


@dataclass(frozen=True, eq=False)
class Panel:
    """Features, and the pairs that are wanted of them.

    Attributes
    ----------
    names : Index
    kinds : list of Kind
    kind_of : ndarray
        Each feature's position in `kinds`.
    pairs : Pairs
    annotations : list of str
        Numeric columns that were not taken for features.
    """

    names: pd.Index
    kinds: list[Kind]
    kind_of: np.ndarray
    pairs: Pairs
    annotations: list[str]

    @classmethod
    def of(cls, dataset: Dataset, options: Mapping[str, Any], covariates: Sequence[str]) -> "Panel":
        """Resolve ``features``, ``against``, ``pairs``, ``marginals`` and ``depth`` of `screen`."""
        first, second = (_names(options[name], name, dataset) for name in ("features", "against"))
        annotations = []
        pairs: Pairs
        if options["pairs"] is not None:
            if first or second:
                raise InputError("Give either pairs=, or features= and against=, but not both.")
            listed = _listed(options["pairs"])
            names = pd.Index(pd.unique(listed.ravel()), dtype="str")
            pairs = Listed.distinct(np.array([names.get_indexer(side) for side in listed]))
            leads, follows = names.isin(listed[0]), names.isin(listed[1])
        else:
            if second is None and first is not None and len(first) > 1:
                second = first
            if first is None or second is None:
                chosen = set(first or second or ())
                rest = [name for name in all_features(dataset, covariates) if name not in chosen]
                first, second = first or rest, second or rest
                others = (c for source in dataset.measurements for c in annotation_columns(source))
                annotations = [c for c in others if c not in covariates and c not in chosen]
            names = pd.Index(list(dict.fromkeys(first + second)), dtype="str")
            leads, follows = names.isin(first), names.isin(second)
            pairs = Crossed(leads, follows)
        if not 0 < len(pairs) <= MOST_PAIRS:
            raise InputError(
                f"These features make {len(pairs):,} pairs, and a screen takes from 1 to "
                f"{MOST_PAIRS:,}. Choose them with features=, against= or pairs=."
            )
        sided = any(isinstance(options[name], list | tuple) for name in ("marginals", "depth"))
        if sided and (
            (leads == follows).all() or (options["pairs"] is not None and (leads & follows).any())
        ):
            raise InputError(
                "A pair of marginals or depths is for features= and against=, or for pairs= with "
                "no feature in both columns. Give one, or a dict by feature or modality."
            )
        kinds = _kinds(dataset, names, leads, options, covariates)
        distinct = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
        annotations = [name for name in annotations if name not in {k.depth for k in distinct}]
        return cls(
            names, list(distinct), np.array([distinct[k] for k in kinds]), pairs, annotations
        )


def option_of(option: Any, name: str, feature: str, modality: str, leads: bool) -> Any:
    """A feature's own value of an option: given for all, for each side, or by name or modality."""
    if not isinstance(option, Mapping):
        return pair(option, name)[0 if leads else 1]
    for key in (feature, modality):
        if key in option:
            return option[key]
    raise InputError(f"{name} has no entry for {feature!r}. Give each feature or modality one.")


def all_features(dataset: Dataset, covariates: Sequence[str]) -> list[str]:
    """Every measured column, with its modality in front if another has the same name."""
    everywhere = pd.Index([name for source in dataset.measurements for name in source.columns])
    repeated = set(everywhere[everywhere.duplicated()])
    return [
        f"{source.modality}:{name}" if source.modality and name in repeated else name
        for source in dataset.measurements
        for name in measured_columns(source, covariates)
    ]


def _kinds(
    dataset: Dataset,
    names: pd.Index,
    leads: np.ndarray,
    options: Mapping[str, Any],
    covariates: Sequence[str],
) -> list[Kind]:
    finder, kinds = DepthFinder(dataset, covariates), []
    for name, source, first in zip(names.tolist(), dataset.locate(names), leads, strict=True):
        marginal, given = (
            option_of(options[key], key, name, source.modality, first)
            for key in ("marginals", "depth")
        )
        marginal = as_marginal(marginal)
        depth = finder.column(column_name(given, "depth"), source, name, marginal)
        if given == AUTO and depth is None and is_count(marginal) and len(names) > FEW_FEATURES:
            raise InputError(
                f"Cannot find the sequencing depth of {source.name}: it has no column such as "
                "total_counts, and a sum over its features would follow a few of them. Without a "
                "depth, the cells' sizes correlate every pair. Name the column with depth=, or "
                "pass depth=None if there is none."
            )
        kinds.append(Kind(source, marginal, depth))
    return kinds


def _names(given: Any, argument: str, dataset: Dataset) -> list[str] | None:
    if given is None:
        return None
    given = (
        given
        if isinstance(given, pd.Series)
        else pd.Index([given] if isinstance(given, str) else list(given))
    )
    if is_bool_dtype(given):
        given = _masked(given, argument, dataset)
    names = labels(given)
    if not len(names):
        raise InputError(f"{argument} is empty. Name some features, or leave it out.")
    if names.has_duplicates:
        raise InputError(
            f"{argument} repeats {listing(names[names.duplicated()])}. Name each once."
        )
    return names.tolist()


def _masked(mask: pd.Series | pd.Index, argument: str, dataset: Dataset) -> pd.Index:
    """The features that a mask selects: by its index, or else along the only matrix."""
    if mask.isna().any():
        raise InputError(f"{argument} is a mask with missing values. Fill them with False.")
    chosen = mask.to_numpy(bool)
    if isinstance(mask, pd.Series) and not isinstance(mask.index, pd.RangeIndex):
        return mask.index[chosen]
    source, *others = dataset.measurements
    if others or len(mask) != len(source.columns):
        raise InputError(
            f"{argument} is a mask of {len(mask):,} values without names, which does not match "
            "the columns of one matrix. Give a Series with the features as its index."
        )
    return source.columns[chosen]


def _listed(given: Any) -> np.ndarray:
    """The names (2, pair) in a table, a file or a list of pairs."""
    if not isinstance(given, pd.DataFrame | str | PathLike):
        given = pd.DataFrame([[item] if isinstance(item, str) else list(item) for item in given])
    table = open_table(given, "pairs", None)
    if {"feature1", "feature2"} <= set(table.columns):
        table = table[["feature1", "feature2"]]
    table = table.drop(columns="", errors="ignore")  # row numbers
    if table.shape[1] != 2:
        raise InputError(
            f"pairs has {table.shape[1]} columns. Give two, or head two feature1 and feature2."
        )
    listed = np.array([labels(column).to_numpy(object) for _, column in table.items()])
    if (faulty := (listed[0] == listed[1]) | (listed == "").any(axis=0)).any():
        shown = listing(" with ".join(map(label, names)) for names in listed.T[faulty])
        raise InputError(f"pairs has rows without two different features: {shown}. Remove them.")
    return listed
