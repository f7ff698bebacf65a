"""The folder of results: written whole or not at all, and never over earlier ones unasked."""

import codecs
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import typer
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.paths import file_and_sheet
from omics_pymc.presentation import record
from omics_pymc.presentation.console import NOT_CONVERGED, say, step
from omics_pymc.presentation.options import Destination

if TYPE_CHECKING:
    from omics_pymc.fit import Fit
    from omics_pymc.presentation.report import Report

REPORT, FIT = "report.html", "fit.nc"
FORMULA_START = r"(?:\s*[-=+@]|[\t\r\n])"


class Output:
    """Where a command will write. Making one checks that it can, before any long work.

    Parameters
    ----------
    destination : Destination
    names : iterable of str
        The files that this run may write.
    inputs : iterable
        The command's arguments. A file among them is never replaced.
    unwritten : iterable of str
        Those that the command writes only with other options. All that an earlier run is recorded
        as having written are replaced or removed together, so that two runs are never mixed.
    """

    def __init__(
        self,
        destination: Destination,
        names: Iterable[str],
        inputs: Iterable[object] = (),
        unwritten: Iterable[str] = (),
    ) -> None:
        self.folder, self.names = destination.out.expanduser(), tuple(names)
        self.unwritten = tuple(unwritten)
        self.overwrite, self.quiet = destination.overwrite, destination.quiet
        self._parts: Path | None = None
        home = next(p for p in (self.folder, *self.folder.parents) if os.path.lexists(p))
        if not (home.is_dir() and os.access(home, os.W_OK | os.X_OK)):
            raise InputError(f"{str(home)!r} is not a folder that can be written. Change --out.")
        own, foreign = self._earlier()
        files = _files(inputs)
        for path in own + foreign:
            if path.is_dir() or (path.exists() and any(map(path.samefile, files))):
                raise InputError(
                    f"A result would replace {str(path)!r}, which is an input or a folder. "
                    "Choose another --out."
                )
        holds = f"{str(self.folder)!r} already holds"
        if foreign:
            raise InputError(
                f"{holds} {listing((p.name for p in foreign), 12)}, which no earlier run is "
                "recorded as having written, or which changed since. Not even --overwrite "
                "replaces such files: move them, or choose another --out."
            )
        if own and not self.overwrite:
            raise InputError(
                f"{holds} {listing((p.name for p in own), 12)}. "
                "Choose another --out, or add --overwrite to replace them."
            )

    def _earlier(self) -> tuple[list[Path], list[Path]]:
        """The results of an earlier run, and other files that are in this run's way."""
        own = record.unchanged(self.folder, (*self.names, *self.unwritten))
        wanted = (self.folder / name for name in self.names)
        return own, [path for path in wanted if os.path.lexists(path) and path not in own]

    def workspace(self, settings: object, inputs: Sequence[Path | None]) -> Path:
        """Name a folder for finished parts, the same for the same work. `write` removes it."""
        files = [p for path in _files(inputs) for p in (path, *sorted(path.glob("*")))]
        stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        sheets = [file_and_sheet(path)[1] for path in inputs if path]
        digest = hashlib.sha256(repr((settings, stamps, sheets)).encode()).hexdigest()[:16]
        self._parts = self.folder / f".unfinished-{digest}"
        return self._parts

    @contextmanager
    def keeping(self, fit: "Fit") -> Iterator[None]:
        """Save a fit aside if what is made from it fails, as its draws may have taken long."""
        try:
            yield
        except typer.Exit:
            raise
        except BaseException:
            with suppress(OSError):  # a full disk, which the first error reports
                self.folder.mkdir(parents=True, exist_ok=True)
                path = Path(tempfile.mkdtemp(prefix="unfinished-", dir=self.folder)) / FIT
                fit.save(path)
                say(f"The draws are kept in {path}, for omics_pymc.load.", stderr=True)
            raise

    def write(
        self,
        tables: Mapping[str, pd.DataFrame],
        report: "Report | None" = None,
        fit: "Fit | None" = None,
        files: Iterable[Path] = (),
    ) -> None:
        """Write each table as ``NAME.csv``, the report, the fit and copies of finished `files`.

        Then say how it went.
        """
        page = None
        if report is not None:
            with step("Drawing the report", self.quiet):
                page = report.html()
        with step("Writing", self.quiet):
            self._publish(tables, page, fit, files)
        if report is not None:
            for note in report.notes:
                say(note)
            if report.finding:
                say(report.finding, "bold")
            say(report.verdict, "green" if report.sound else "bold yellow")
        say(f"Results are in {self.folder}" + (f"; open {REPORT} there." if report else "."))
        if report is not None and not report.sound:
            raise typer.Exit(NOT_CONVERGED)

    def _publish(
        self,
        tables: Mapping[str, pd.DataFrame],
        page: str | None,
        fit: "Fit | None",
        files: Iterable[Path],
    ) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.folder))
        try:
            for name, table in tables.items():
                write_csv(table, draft / f"{name}.csv")
            if fit is not None:
                fit.save(draft / FIT)
            for path in files:
                shutil.copy(path, draft)
            if page is not None:
                (draft / REPORT).write_text(page, encoding="utf-8")
        except BaseException:
            shutil.rmtree(draft)
            raise
        own, foreign = self._earlier()
        if foreign or (own and not self.overwrite):
            raise InputError(
                f"Other files appeared in {str(self.folder)!r} during this run. They were kept, "
                f"and this run's are in {str(draft)!r}."
            )
        # The report goes first and comes last, so a folder that has one is complete.
        for path in sorted(own, key=lambda path: path.name != REPORT):
            path.unlink()
        record.add(self.folder, draft.iterdir())
        for path in sorted(draft.iterdir(), key=lambda path: path.name == REPORT):
            path.replace(self.folder / path.name)
        draft.rmdir()
        if self._parts is not None:
            shutil.rmtree(self._parts, ignore_errors=True)


def _files(inputs: Iterable[object]) -> list[Path]:
    paths = (file_and_sheet(path)[0] for path in inputs if isinstance(path, Path))
    return [path for path in paths if path.exists()]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with its index if that has a name, so that no text can run as a formula."""
    table = table.reset_index(drop=table.index.name is None)
    header = _inert(pd.Series(table.columns))
    columns = [c if is_numeric_dtype(c) else _inert(c) for _, c in table.items()]
    texts = [header, *(c.dropna() for c in columns if not is_numeric_dtype(c))]
    with path.open("wb") as file:
        if not all(text.str.isascii().all() for text in texts):
            file.write(codecs.BOM_UTF8)  # without it, Excel garbles accents
        arrays = [pa.array(column, from_pandas=True) for column in columns]
        pyarrow.csv.write_csv(pa.table(arrays, names=list(header)), file)


def _inert(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    text = column.astype("str")
    active = text.str.match(FORMULA_START) & ~text.str.fullmatch(r"-[0-9]+(?:\.[0-9]+)?")
    return text.mask(active, "'" + text) if active.any() else text
