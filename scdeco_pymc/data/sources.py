"""Where columns come from: tables, and the matrices and annotations of AnnData and MuData."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import labels

_BLOCK = 20_000_000  # entries of a backed or sparse matrix that are read at a time


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Named columns, with a row for each of `cells`.

    A column of a modality also answers to ``"modality:column"``.
    """

    name: str
    cells: pd.Index
    columns: pd.Index
    modality: str

    def positions(self, names: Sequence[str]) -> np.ndarray:
        """The position of each column, or -1."""
        prefix = f"{self.modality}:" if self.modality else ""
        wanted = pd.Index([name.removeprefix(prefix) for name in names])
        repeated = self.columns.duplicated()
        if len(twice := wanted.intersection(self.columns[repeated])):
            raise InputError(
                f"{self.name} has several features named {listing(twice)}. "
                "Give each a name of its own, as with var_names_make_unique()."
            )
        return np.append(np.flatnonzero(~repeated), -1)[self.columns[~repeated].get_indexer(wanted)]

    @abstractmethod
    def take(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, under the names that were asked for."""

    def remedy_for_fractions(self, names: Sequence[str]) -> str:
        """What to do about values that should have been counts."""
        return "Give raw counts, or choose a continuous marginal such as 'ZIGA'."


@dataclass(frozen=True, eq=False)
class TableSource(Source):
    """A table."""

    table: pd.DataFrame

    @classmethod
    def of(cls, table: pd.DataFrame, name: str, modality: str = "") -> "TableSource":
        """Wrap a table whose index holds cell ids."""
        return cls(name, cell_ids(table.index, name), labels(table.columns), modality, table)

    def take(self, names: Sequence[str]) -> pd.DataFrame:
        taken = self.table.iloc[:, self.positions(names)]
        return taken.set_axis(self.cells).set_axis(list(names), axis=1)


@dataclass(frozen=True, eq=False)
class MatrixSource(Source):
    """``X`` or a layer of an AnnData, which may be sparse or on disk."""

    annotated: Any
    layer: str | None

    @classmethod
    def of(cls, annotated: Any, layer: str | None, name: str, modality: str = "") -> "MatrixSource":
        """Choose a layer. ``"raw"`` means ``raw.X``, unless a layer has that name."""
        holder = annotated.raw if _is_raw(annotated, layer) else annotated
        cells = cell_ids(annotated.obs_names, name)
        return cls(name, cells, labels(holder.var_names), modality, annotated, layer)

    def take(self, names: Sequence[str]) -> pd.DataFrame:
        if self.layer not in (layers := _layers(self.annotated)):
            lacks = "no X" if self.layer is None else f"no layer {self.layer!r}"
            raise InputError(
                f"{self.name} has {lacks}. Set layer= to one of: {', '.join(map(repr, layers))}."
            )
        if _is_raw(self.annotated, self.layer):
            matrix = self.annotated.raw.X
        else:
            matrix = self.annotated.X if self.layer is None else self.annotated.layers[self.layer]
        values = _dense_columns(matrix, self.positions(names))
        return pd.DataFrame(values, index=self.cells, columns=list(names), copy=False)

    def remedy_for_fractions(self, names: Sequence[str]) -> str:
        for layer in _layers(self.annotated):
            other = MatrixSource.of(self.annotated, layer, self.name, self.modality)
            if (other.positions(names) >= 0).all():
                values = other.take(names).to_numpy()
                if (values >= 0).all() and (values % 1 == 0).all():
                    return f"They look normalised. Pass layer={layer!r}, which holds counts."
        otherwise = super().remedy_for_fractions(names)
        return f"They look normalised, and no layer holds counts. {otherwise}"


def cell_ids(index: pd.Index, name: str) -> pd.Index:
    """Cell names as text, each of which must be distinct."""
    ids = labels(index).rename("cell_id")
    if ids.has_duplicates:
        raise InputError(
            f"{name} has duplicate cell names: {listing(ids[ids.duplicated()].unique())}. "
            "Give each a name of its own, as with obs_names_make_unique()."
        )
    return ids


def _is_raw(annotated: Any, layer: str | None) -> bool:
    return layer == "raw" and "raw" not in annotated.layers and annotated.raw is not None


def _layers(annotated: Any) -> list[str | None]:
    """What `layer` may be, with None for ``X``."""
    has_x = annotated.isbacked or annotated.X is not None
    named = [*annotated.layers, *["raw"] * (annotated.raw is not None)]
    return list(dict.fromkeys([None] * has_x + named))


def _dense_columns(matrix: Any, positions: np.ndarray) -> np.ndarray:
    """Read some columns of any kind of matrix, without making the others dense."""
    rows, width = matrix.shape
    ordered, back = np.unique(positions, return_inverse=True)  # HDF5 wants them increasing
    if getattr(matrix, "format", None) == "csr" and not sparse.issparse(matrix):
        step = max(1, _BLOCK // width)  # on disk by rows, where a column needs every row
        blocks = (matrix[start : start + step][:, ordered] for start in range(0, rows, step))
        chosen = sparse.vstack(list(blocks))
    else:
        chosen = matrix[:, ordered]
    dense = chosen.toarray() if sparse.issparse(chosen) else np.asarray(chosen)
    return dense[:, back]
