"""Find each feature's sequencing depth when the user does not name one."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.io.tables import align
from scdeco_pymc.data.dataset import Dataset
from scdeco_pymc.data.features import measured_columns
from scdeco_pymc.data.sources import MatrixSource, Source
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.links import LOG

AUTO = "auto"
#: A sum over few features moves with each of them, and so ties them together. It serves as a depth
#: over so many, or over half as many if no handful of them makes up most of it.
ENOUGH_FEATURES = 200
_EVEN_SHARE = 20  # the inverse of the sum of the features' squared shares

_USUAL = ("total_counts", "n_counts", "nCount_RNA")
#: These may mean something else, so they count only if they rise with the cells' counts.
_INFORMAL = ("nUMI", "n_umis", "library_size", "depth")
_OF_PEAKS = ("nCount_peak", "nCount_peaks", "nCount_ATAC")
_PEAK = r"(?:chr)?[0-9A-Z]+[:_-][0-9]{3,}[:_-][0-9]{3,}"
_SUM = "sum over"


class DepthFinder:
    """Chooses a column of depths for each modality. One that it makes joins the dataset.

    Parameters
    ----------
    dataset : Dataset
    covariates : collection of str
        Columns that are neither features nor depths.
    """

    def __init__(self, dataset: Dataset, covariates: Collection[str]) -> None:
        self._dataset, self._covariates = dataset, covariates
        self._assays: dict[Source, pd.Series] = {}
        self._found: dict[tuple[Source, str], str | None] = {}

    def column(
        self, depth: str | None, source: Source, feature: str, marginal: Marginal
    ) -> str | None:
        """The column that a feature's `depth` argument stands for. Only counts get one unasked."""
        if depth != AUTO:
            return depth
        if not is_count(marginal):
            return None
        if source not in self._assays:
            self._assays[source] = _assays(source, measured_columns(source, self._covariates))
        assay = self._assays[source].get(feature.removeprefix(f"{source.modality}:"), "")
        if (source, assay) not in self._found:
            self._found[source, assay] = self._find(source, assay)
        return self._found[source, assay]

    def _find(self, source: Source, assay: str) -> str | None:
        assays = self._assays[source]
        features = list(assays.index[assays == assay])
        owner = " ".join(filter(None, [source.modality or source.name, assay]))
        for table, name in self._candidates(source, assay):
            depths = table.take([name])
            if not (is_numeric_dtype(depths[name]) and table.covers(source.cells)):
                continue
            values = align(depths, source.cells, table.name, source.name)[name]
            doubtful = name.casefold() in map(str.casefold, _INFORMAL)
            if not doubtful or _rise_together(values, source.sums(features)):
                several = len(self._dataset.measurements) > 1
                return self._dataset.derive(f"{name} of {owner}", values) if several else name
        if len(features) < ENOUGH_FEATURES / 2:
            return None
        if len(features) < ENOUGH_FEATURES:
            totals = np.sum(
                [np.ravel(b.sum(axis=0)) for b in source.row_blocks(features)], 0, float
            )
            if not totals.sum() ** 2 > _EVEN_SHARE * totals @ totals:
                return None
        sums = pd.Series(source.sums(features), source.cells)
        return self._dataset.derive(f"{_SUM} {len(features):,} features of {owner}", sums)

    def _candidates(self, source: Source, assay: str) -> list[tuple[Source, str]]:
        """Tables and their columns, in the order in which to try them."""
        own = source.obs if isinstance(source, MatrixSource) else source
        tables = [own, *(table for table in self._dataset.annotations if not table.modality)]
        alone = len(self._dataset.measurements) == 1

        def present(names: Collection[str], among: list[Source]) -> list[tuple[Source, str]]:
            wanted = [name.casefold() for name in names if name not in self._covariates]
            return [(t, c) for w in wanted for t in among for c in t.columns if c.casefold() == w]

        specific = [f"{source.modality}:{name}" for name in _USUAL] + [f"nCount_{source.modality}"]
        specific += _OF_PEAKS if assay == "peaks" else ["nCount_RNA"] * (alone and not assay)
        if self._assays[source].nunique() > 1:  # a plain total would mix them
            return present(specific, tables)
        # With several matrices, a plain total counts only in a matrix's own annotations.
        near = tables if alone else [own]
        usual = present(_USUAL[:2] if assay else _USUAL, near)
        return usual + present(specific, tables) + present(_INFORMAL, near)


def is_count(marginal: Marginal) -> bool:
    """Whether a marginal's values grow in proportion to sequencing depth."""
    return marginal.discrete and marginal.link == LOG


def empty_cells(cells: pd.DataFrame) -> tuple[np.ndarray, str | None]:
    """The cells whose depth, as a sum of their features, is 0; and a note if there are any."""
    empty = (
        (cells.loc[:, cells.columns.astype(str).str.startswith(_SUM)] == 0).any(axis=1).to_numpy()
    )
    note = f"{empty.sum():,} cells are left out, as they have no counts at all."
    return empty, note if empty.any() else None


def _assays(source: Source, features: list[str]) -> pd.Series:
    """What measured each feature of one matrix: "" for genes, "peaks", or Cell Ranger's type."""
    names = pd.Index(features, dtype="str").unique()
    assays = pd.Series(np.where(names.str.fullmatch(_PEAK), "peaks", ""), names)
    if isinstance(source, MatrixSource) and "feature_types" in source.var:
        types = pd.Series(source.var["feature_types"].astype(str).to_numpy(), source.columns)
        types = types[~types.index.duplicated()].replace({"Gene Expression": "", "Peaks": "peaks"})
        return types if types.nunique() > 1 else assays
    return assays


def _rise_together(depths: pd.Series, sums: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(depths.min() > 0 and np.corrcoef(np.log(depths), np.log1p(sums))[0, 1] > 0.3)
