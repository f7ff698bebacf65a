"""Find features and covariates in the user's data, match their cells by id, and check them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype
from scipy import sparse

from omics_pymc.errors import InputError, listing
from omics_pymc.io.cells import read_cells
from omics_pymc.io.files import is_annotated, read_annotated
from omics_pymc.io.tables import Table, align, numbers, read_table, refuse, require_columns
from scdeco_pymc.data.sources import MatrixSource, Source, TableSource
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import FAMILIES
from scdeco_pymc.marginals.links import LOG

#: A table, an AnnData, a MuData, or a list of them.
type Data = Any

_CHECKED = 100_000  # values at a time


class Dataset:
    """The user's data, seen as sources of features and sources of covariates.

    Parameters
    ----------
    data : table, AnnData, MuData or a list of them
    cells : table, optional
        Covariates. It may describe more cells than `data` has.
    layer : str, optional
    name : str
        What error messages call `data`.
    """

    def __init__(self, data: Data, cells: Table | None, layer: str | None, name: str) -> None:
        parts = list(data) if isinstance(data, list | tuple) else [data]
        if not parts:
            raise InputError(f"{name} is an empty list. Give a table, an AnnData or a MuData.")
        joined = len(parts) > 1 or cells is not None
        self.name = name
        self.covariates_name = name if cells is None else "cells"
        self.measurements: list[Source] = []
        self.annotations: list[Source] = []
        if cells is not None:
            table = read_table(cells, "cells", id_column="cell_id")
            self.annotations.append(TableSource.of(table, "cells"))
        for number, part in enumerate(parts):
            self._add(part, f"{name}[{number}]" if len(parts) > 1 else name, layer, joined)
        if layer is not None and not any(isinstance(s, MatrixSource) for s in self.measurements):
            raise InputError(f"layer is {layer!r}, but {name} is a table and has no layers.")

    @classmethod
    def of(cls, data: Data, cells: Table | None, layer: str | None, name: str) -> "Dataset":
        """Open the data, unless they are open already."""
        return data if isinstance(data, cls) else cls(data, cells, layer, name)

    def _add(self, part: Any, name: str, layer: str | None, joined: bool) -> None:
        if is_annotated(part):
            part = read_annotated(part, name)
        if isinstance(part, pd.DataFrame) or not hasattr(part, "obs_names"):
            known = (cell for s in self.annotations + self.measurements for cell in s.cells)
            table = read_cells(part, name, require_ids=joined, known=known)
            self.measurements.append(TableSource.of(table, name))
            return
        self.annotations.append(TableSource.of(part.obs, f"{name}.obs"))
        if not hasattr(part, "mod"):
            self.measurements.append(MatrixSource.of(part, layer, name))
            return
        for modality, annotated in part.mod.items():
            inner = f"{name}[{modality!r}]"
            self.measurements.append(MatrixSource.of(annotated, layer, inner, modality))
            self.annotations.append(TableSource.of(annotated.obs, f"{inner}.obs", modality))

    def derive(self, column: str, values: pd.Series) -> str:
        """Add a covariate that was computed from the data, and return its name."""
        if not any(source.name == column for source in self.annotations):
            self.annotations.append(TableSource.of(values.to_frame(column), column))
        return column

    def marked(self, column: str) -> list[str]:
        """The features that are true in a column of ``var``, in whichever matrices have it."""
        matrices = [source for source in self.measurements if isinstance(source, MatrixSource)]
        masks = [(s, s.var[column]) for s in matrices if column in s.var]
        if not masks or not all(is_bool_dtype(mask) for _, mask in masks):
            raise InputError(f"{self.name} has no column {column!r} of true and false in its var.")
        prefix = len(self.measurements) > 1
        return [
            f"{source.modality}:{name}" if prefix and source.modality else name
            for source, mask in masks
            for name in source.columns[mask.to_numpy(bool, na_value=False)]
        ]

    def locate(self, features: Sequence[str]) -> list[Source]:
        """The one source that holds each feature."""
        held = np.array([source.positions(features) >= 0 for source in self.measurements])
        for feature, holders in zip(features, held.T, strict=True):
            if not holders.any():
                self._refuse_unknown(feature, self.measurements)
            if holders.sum() > 1:
                sources = [s for s, holds in zip(self.measurements, holders, strict=True) if holds]
                remedy = (
                    f"Write it as '{sources[0].modality}:{feature}'"
                    if sources[0].modality
                    else "Rename one of them"
                )
                names = " and ".join(source.name for source in sources)
                raise InputError(f"The feature {feature!r} is in both {names}. {remedy}.")
        return [self.measurements[k] for k in held.argmax(axis=0)]

    def covariates(self, columns: Iterable[str], cells: pd.Index) -> pd.DataFrame:
        """These columns for these cells. A feature's values may serve as a covariate too."""
        table = pd.DataFrame(index=cells)
        tables = [source for source in self.measurements if isinstance(source, TableSource)]
        for column in dict.fromkeys(columns):
            holders = [s for s in self.annotations + tables if s.positions([column])[0] >= 0]
            if not holders and not any(s.positions([column])[0] >= 0 for s in self.measurements):
                self._refuse_unknown(column, self.annotations + tables)
            holders = holders or self.locate([column])
            # Another modality's annotations may cover other cells.
            holders = [s for s in holders if s.covers(cells)] or holders
            first, *others = (align(s.take([column]), cells, s.name, self.name) for s in holders)
            for source, other in zip(holders[1:], others, strict=True):
                if not _agree(first[column], other[column]):
                    hint = f", or write `{source.modality}:{column}`" if source.modality else ""
                    raise InputError(
                        f"The column {column!r} differs between {holders[0].name} and "
                        f"{source.name}. Rename or remove one of them{hint}."
                    )
            table[column] = first[column]
        return table

    def _refuse_unknown(self, column: str, sources: Sequence[Source]) -> None:
        known = pd.Index([name for source in sources for name in source.columns]).unique()
        where = " or ".join(source.name for source in sources)
        if any(column in source.cells for source in sources):
            remedy = "If its rows are features, head their names 'gene'."
            raise InputError(f"{column!r} is a row of {where}, not a column. {remedy}")
        require_columns(pd.DataFrame(columns=known), [column], where)


def _agree(first: pd.Series, second: pd.Series) -> bool:
    same = first.to_numpy(dtype=object, na_value=None) == second.to_numpy(object, na_value=None)
    return bool(same.all())


def common_cells(sources: Sequence[Source]) -> pd.Index:
    """The cells of the first source, which must be those of every other, in any order."""
    first = sources[0]
    for other in dict.fromkeys(sources[1:]):
        for has, lacks in ((first, other), (other, first)):
            if len(lacking := has.cells.difference(lacks.cells)):
                how = " (mudata.MuData.intersect_obs does that)" if has.modality else ""
                raise InputError(
                    f"{lacks.name} has no row for these cells of {has.name}: {listing(lacking)}. "
                    f"Spell the ids alike, or keep only the cells that both have{how}."
                )
    return first.cells


def measured(
    source: Source, features: Sequence[str], cells: pd.Index, marginal: Marginal
) -> pd.DataFrame:
    """The features' values for these cells, refused unless `marginal` can give them."""
    table = source.take(features)
    if not table.index.equals(cells):
        table = align(table, cells, source.name, "the other feature")
    table = numbers(table, source.name, negative=True)
    values = table.to_numpy()
    if marginal.discrete and (fractional := np.floor(values) != values).any():
        remedy = source.remedy_for_fractions(list(table.columns[fractional.any(axis=0)][:5]))
        problem = f"{source.name} has fractional values, but {marginal.name} is for counts"
        refuse(table, fractional, problem, remedy)
    if (impossible := ~marginal.supports(values)).any():
        _refuse_impossible(table, impossible, source.name, marginal)
    return table


def measured_sparse(
    source: Source, features: Sequence[str], cells: pd.Index, marginal: Marginal
) -> sparse.csr_array:
    """What `measured` gives, as a sparse array (feature, cell) that was never dense."""
    blocks = [sparse.csr_array(block) for block in source.row_blocks(features)]
    values = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
    del blocks
    if not source.cells.equals(cells):
        values = values[source.cells.get_indexer(cells)]
    values = values.T.tocsr()
    values.sum_duplicates()
    faulty = (np.diff(values.indptr) < len(cells)) & ~marginal.supports(np.float64(0))
    for start in range(0, values.nnz, _CHECKED):
        with np.errstate(invalid="ignore"):
            entries = np.flatnonzero(~marginal.supports(values.data[start : start + _CHECKED]))
        faulty[np.searchsorted(values.indptr, start + entries, side="right") - 1] = True
    if faulty.any():  # a few of those columns show what is wrong
        measured(source, [features[k] for k in np.flatnonzero(faulty)[:5]], cells, marginal)
    return values


def _refuse_impossible(
    table: pd.DataFrame, impossible: np.ndarray, name: str, marginal: Marginal
) -> None:
    values = table.to_numpy()
    faulty = values[impossible]
    low, high = marginal.bounds
    if (faulty == 0).all():
        what = "zeros"
    else:
        what = "negative values" if faulty.max() < 0 else f"values outside ({low:g}, {high:g})"
    kin = [f for f in FAMILIES.values() if (f.bounds, f.discrete) == (marginal.bounds, False)]
    if suited := [f.name for f in kin if f.supports(values).all()]:
        remedy = f"Use the marginal {suited[0]!r}, which allows them."
    elif high == 1:
        remedy = "Give rates between 0 and 1, not percentages, or choose another marginal."
    else:
        remedy = "Give the values as measured, not centred or scaled, or choose another marginal."
    refuse(table, impossible, f"{name} has {what}, which {marginal.name} cannot give", remedy)


def mean_offset(
    cells: pd.DataFrame, depth: str | None, offset: str | None, marginal: Marginal, name: str
) -> np.ndarray | None:
    """``log(depth) + offset``, of the columns that are named; None if neither is."""
    parts = []
    if depth is not None:
        if marginal.link != LOG:
            raise InputError(
                f"depth={depth!r} scales a mean, which makes no sense for {marginal.name}. Give a "
                f"depth to the other feature alone, as in depth=({depth!r}, None), or use offset=."
            )
        depths = numbers(cells[[depth]], name)
        refuse(depths, depths.to_numpy() == 0, f"{name} has a depth of 0", "Remove those cells.")
        parts.append(np.log(depths[depth].to_numpy()))
    if offset is not None:
        offsets = numbers(cells[[offset]], name, negative=True)
        remedy = "An offset is on the link scale. Pass a sequencing depth as depth= instead."
        problem = f"{name} has offsets too large to be logs"
        refuse(offsets, np.abs(offsets.to_numpy()) > 100, problem, remedy)
        parts.append(offsets[offset].to_numpy())
    return np.sum(parts, axis=0) if parts else None
