"""The features of a screen: which pairs are wanted, and their checked values in blocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import label
from scdeco_pymc.arguments import column_name, pair
from scdeco_pymc.data.dataset import Dataset, mean_offset, measured
from scdeco_pymc.data.sources import Source, TableSource
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import as_marginal
from scdeco_pymc.screening.margins import Features

MOST_PAIRS = 50_000_000

_BLOCK = 128  # features whose pairs with another block make one task
_SLAB = 16_000_000  # values that are dense at a time while they are read


class Kind(NamedTuple):
    """What features must share to be fitted together."""

    source: Source
    marginal: Marginal
    depth: str | None


class Block(NamedTuple):
    """Features of one kind, and their positions in the panel."""

    members: np.ndarray
    features: Features


@dataclass(frozen=True, eq=False)
class Panel:
    """Features, of which each `first` one is paired with each `second` one.

    Attributes
    ----------
    names : Index
    first, second : ndarray of bool
    kinds : list of Kind
    """

    names: pd.Index
    first: np.ndarray
    second: np.ndarray
    kinds: list[Kind]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        features: Any,
        against: Any,
        marginals: Any,
        depth: Any,
        covariates: Sequence[str],
    ) -> "Panel":
        """Resolve the arguments of `screen`."""
        first, second = _names(features, "features"), _names(against, "against")
        if second is None and first is not None and len(first) > 1:
            second = first
        if first is second and any(isinstance(o, list | tuple) for o in (marginals, depth)):
            raise InputError(
                "A pair of marginals or depths is for features= and against=. For all pairs give "
                "one, or a dict with an entry for each feature or modality."
            )
        if first is None or second is None:
            everything = _all_features(dataset, covariates)
            chosen = set(first or second or ())
            rest = [name for name in everything if name not in chosen]
            first, second = first or rest, second or rest
        names = pd.Index(list(dict.fromkeys(first + second)), dtype="str")
        sides = names.isin(first), names.isin(second)
        kinds = []
        for name, source, leads in zip(names, dataset.locate(names), sides[0], strict=True):
            marginal = as_marginal(option_of(marginals, "marginals", name, source.modality, leads))
            column = column_name(option_of(depth, "depth", name, source.modality, leads), "depth")
            kinds.append(Kind(source, marginal, column))
        panel = cls(names, *sides, kinds)
        if not 0 < panel.count <= MOST_PAIRS:
            raise InputError(
                f"These features make {panel.count:,} pairs, and a screen takes from 1 to "
                f"{MOST_PAIRS:,}. Choose them with features=, or with features= and against=."
            )
        return panel

    @property
    def count(self) -> int:
        """The number of pairs."""
        shared = int((self.first & self.second).sum())
        return int(self.first.sum()) * int(self.second.sum()) - shared * (shared + 1) // 2

    @property
    def narrow(self) -> np.ndarray:
        """The smaller side, to which a member of every pair belongs."""
        return self.first if self.first.sum() <= self.second.sum() else self.second

    def blocks(self, cells: pd.DataFrame, order: np.ndarray, name: str) -> Iterator[Block]:
        """Read and check the features of `cells`, in their `order`, the narrow side first."""
        groups: dict[tuple[bool, Kind], list[int]] = {}
        narrow = self.narrow
        for k in np.argsort(~narrow, kind="stable"):
            groups.setdefault((narrow[k], self.kinds[k]), []).append(k)
        width = _BLOCK * max(1, _SLAB // (_BLOCK * len(cells)))
        for (_, kind), members in groups.items():
            offset = mean_offset(cells.iloc[order], kind.depth, None, kind.marginal, name)
            for slab in np.split(np.array(members), range(width, len(members), width)):
                table = measured(kind.source, list(self.names[slab]), cells.index, kind.marginal)
                for start in range(0, len(slab), _BLOCK):
                    values = table.to_numpy()[order, start : start + _BLOCK].T
                    features = Features(sparse.csr_array(values), kind.marginal, offset)
                    yield Block(slab[start : start + _BLOCK], features)

    def pairs(self, left: np.ndarray, right: np.ndarray | None) -> np.ndarray:
        """The wanted pairs between two sets of features, or within one, as positions in both."""
        other = left if right is None else right
        wanted = np.outer(self.first[left], self.second[other])
        wanted |= np.outer(self.second[left], self.first[other])
        rows, columns = np.nonzero(np.triu(wanted, 1) if right is None else wanted)
        return np.array([rows, columns + (0 if right is None else len(left))])

    def oriented(self, pairs: np.ndarray) -> np.ndarray:
        """Pairs of positions in the panel, turned so that each starts with a `first` feature."""
        ordered = np.sort(pairs, axis=0)
        return np.where(self.first[ordered[0]] & self.second[ordered[1]], ordered, ordered[::-1])


def option_of(option: Any, name: str, feature: str, modality: str, leads: bool) -> Any:
    """A feature's own value of an option: given for all, for each side, or by name or modality."""
    if not isinstance(option, Mapping):
        return pair(option, name)[0 if leads else 1]
    for key in (feature, modality):
        if key in option:
            return option[key]
    raise InputError(f"{name} has no entry for {feature!r}. Give each feature or modality one.")


def _names(given: Any, argument: str) -> list[str] | None:
    if given is None:
        return None
    names = pd.Index([label(name) for name in ([given] if isinstance(given, str) else given)])
    if not len(names):
        raise InputError(f"{argument} is empty. Name some features, or leave it out.")
    if names.has_duplicates:
        raise InputError(
            f"{argument} repeats {listing(names[names.duplicated()])}. Name each once."
        )
    return list(names)


def _all_features(dataset: Dataset, covariates: Sequence[str]) -> list[str]:
    """Every measured column, but for covariates and, in a table, columns of text."""
    everywhere = pd.Index([name for source in dataset.measurements for name in source.columns])
    repeated = set(everywhere[everywhere.duplicated()])
    names = []
    for source in dataset.measurements:
        columns = list(source.columns)
        if isinstance(source, TableSource):
            columns = [c for c in columns if c not in covariates and _is_measured(source.table[c])]
        prefix = f"{source.modality}:" if source.modality else ""
        names += [prefix + name if name in repeated else name for name in columns]
    return names


def _is_measured(column: pd.Series) -> bool:
    """A column of numbers with a typing error is a feature, so that the error is reported."""
    if is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return is_numeric_dtype(column)
    return bool(pd.to_numeric(column, errors="coerce").notna().mean() > 0.5)
