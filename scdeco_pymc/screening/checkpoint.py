"""A folder that keeps a screen's finished parts, so that a run that was killed can resume."""

from os import PathLike
from pathlib import Path

import pandas as pd

from omics_pymc.errors import InputError


class Checkpoint:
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
        foreign = (self.folder / "screen.parquet").exists() and fingerprint not in marks
        if foreign or set(marks) - {fingerprint}:
            raise InputError(
                f"{str(folder)!r} holds a screen of other data or with other options. "
                "Choose another folder, or delete that one."
            )
        self._path("").parent.mkdir(parents=True, exist_ok=True)

    def _path(self, name: str) -> Path:
        return self.folder / "parts" / self._fingerprint / f"{name}.parquet"

    def read(self, name: str) -> pd.DataFrame | None:
        """A finished part, if there is one."""
        return pd.read_parquet(self._path(name)) if self._path(name).exists() else None

    def write(self, name: str, table: pd.DataFrame) -> None:
        """Keep a part."""
        _write_whole(table, self._path(name))

    def finish(self, results: pd.DataFrame) -> None:
        """Write ``screen.parquet``."""
        _write_whole(results, self.folder / "screen.parquet")


def _write_whole(table: pd.DataFrame, path: Path) -> None:
    partial = path.with_suffix(".partial")
    table.to_parquet(partial)
    partial.replace(path)
