"""A screen's finished parts: in memory, or in a folder from which a killed run can resume."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from omics_pymc.errors import InputError

WHOLE = "screen.parquet"


class Parts:
    """Tables by name, in memory."""

    def __init__(self) -> None:
        self._tables: dict[str, pd.DataFrame] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def write(self, name: str, table: pd.DataFrame) -> None:
        """Keep a part."""
        self._tables[name] = table

    def column(self, name: str, column: str) -> np.ndarray:
        """One column of a part."""
        return self._tables[name][column].to_numpy()


class Checkpoint(Parts):
    """Parquet files in ``folder/parts``, named for the screen that they belong to.

    Raises
    ------
    InputError
        If the folder holds another screen.
    """

    def __init__(self, folder: str | PathLike[str], fingerprint: str) -> None:
        self.folder, self._fingerprint = Path(folder), fingerprint
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"out is the file {str(folder)!r}. Give a folder.")
        marks = [path.name for path in (self.folder / "parts").glob("*/")]
        foreign = (self.folder / WHOLE).exists() and fingerprint not in marks
        if foreign or set(marks) - {fingerprint}:
            raise InputError(
                f"{str(folder)!r} holds a screen of other data or with other options. "
                "Choose another folder, or delete that one."
            )
        self._path("").parent.mkdir(parents=True, exist_ok=True)

    def _path(self, name: object) -> Path:
        return self.folder / "parts" / self._fingerprint / f"{name}.parquet"

    def __contains__(self, name: object) -> bool:
        return self._path(name).exists()

    def write(self, name: str, table: pd.DataFrame) -> None:
        _write_whole([table], self._path(name), use_dictionary=["term", "status"])

    def column(self, name: str, column: str) -> np.ndarray:
        with pq.ParquetFile(self._path(name)) as file:
            return file.read([column], use_threads=False)[column].to_numpy()

    def finish(self, tables: Iterable[pd.DataFrame]) -> None:
        """Write the results as one file, a table at a time."""
        words = ["feature1", "feature2", "term", "status", "reference"]
        _write_whole(tables, self.folder / WHOLE, use_dictionary=words)


@contextmanager
def scratch(large: bool) -> Iterator[Parts]:
    """Parts that last only for the run. Those of a `large` one go to a temporary folder."""
    if not large:
        yield Parts()
        return
    with TemporaryDirectory(prefix="scdeco-") as folder:
        yield Checkpoint(folder, "scratch")


def _write_whole(tables: Iterable[pd.DataFrame], path: Path, **options: Any) -> None:
    batches = (pa.Table.from_pandas(table, preserve_index=False, nthreads=1) for table in tables)
    first, partial = next(batches), path.with_suffix(".partial")
    with pq.ParquetWriter(partial, first.schema, **options) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch.cast(first.schema))
    partial.replace(path)
