"""Where columns come from: tables, and the matrices and annotations of AnnData and MuData."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import labels, numbers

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

    def covers(self, cells: pd.Index) -> bool:
        """Whether it has a row for each of these cells."""
        return self.cells.equals(cells) or bool((self.cells.get_indexer(cells) >= 0).all())

    @abstractmethod
    def take(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, under the names that were asked for."""

    @abstractmethod
    def row_blocks(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as numbers, a few cells at a time, in dense or sparse arrays."""

    def sums(self, names: Sequence[str]) -> np.ndarray:
        """Each cell's total over these columns."""
        totals = [np.ravel(block.sum(axis=1, dtype=float)) for block in self.row_blocks(names)]
        return np.concatenate(totals)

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

    def row_blocks(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        table, step = self.take(names), max(1, _BLOCK // max(1, len(names)))
        plain = all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in table.dtypes)
        for start in range(0, len(table), step):
            rows = table.iloc[start : start + step]
            yield (rows if plain else numbers(rows, self.name, negative=True)).to_numpy()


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

    @property
    def obs(self) -> TableSource:
        """The annotations of the cells."""
        table = self.annotated.obs
        return TableSource(f"{self.name}.obs", self.cells, labels(table.columns), "", table)

    @property
    def var(self) -> pd.DataFrame:
        """The annotations of the features."""
        return (self.annotated.raw if _is_raw(self.annotated, self.layer) else self.annotated).var

    def take(self, names: Sequence[str]) -> pd.DataFrame:
        blocks = [b.toarray() if sparse.issparse(b) else b for b in self.row_blocks(names)]
        return pd.DataFrame(np.vstack(blocks), index=self.cells, columns=list(names), copy=False)

    def row_blocks(self, names: Sequence[str]) -> Iterator[Any]:
        matrix = self._matrix()
        ordered, back = np.unique(self.positions(names), return_inverse=True)  # as HDF5 wants
        layout = getattr(matrix, "format", None)
        if layout == "csc":
            yield matrix[:, ordered][:, back]
            return
        width = matrix.shape[1] if layout else len(names)  # the entries of a row that are read
        width = matrix.nnz // max(1, matrix.shape[0]) if sparse.issparse(matrix) else width
        step = max(1, _BLOCK // max(1, width))
        for rows in (slice(start, start + step) for start in range(0, matrix.shape[0], step)):
            if layout:
                yield sparse.csr_array(matrix[rows])[:, ordered[back]]
            else:
                yield np.asarray(matrix[rows, ordered])[:, back]

    def _matrix(self) -> Any:
        if self.layer not in (layers := _layers(self.annotated)):
            lacks = "no X" if self.layer is None else f"no layer {self.layer!r}"
            raise InputError(
                f"{self.name} has {lacks}. Set layer= to one of: {', '.join(map(repr, layers))}."
            )
        if _is_raw(self.annotated, self.layer):
            return self.annotated.raw.X
        return self.annotated.X if self.layer is None else self.annotated.layers[self.layer]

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
