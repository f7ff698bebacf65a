"""The cells of an Excel sheet."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.grid import PREAMBLE_ROWS, Grid
from omics_pymc.io.headers import find, key

# QuantStudio's newer software keeps the quantities on the first, and only Cq on the second.
_RESULTS = ("standardcurveresult", "results")


def read_sheet(path: Path, sheet: str | None, name: str) -> Grid:
    """Read the named sheet, or else the only table, or the one called like the argument."""
    if path.suffix.lower() == ".xls":
        return _binary(path, sheet, name)
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it skips

        def pages(data_only: bool) -> dict[str, Any]:
            book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
            for page in book.worksheets:
                page.reset_dimensions()  # some programs record them wrongly
            return {page.title: page for page in book.worksheets}

        written = pages(data_only=False)
        shown = {t: p.values if p.sheet_state == "visible" else () for t, p in written.items()}
        sheet = _choose(shown, sheet, name, path)
        grid = Grid.from_sheet(written[sheet].values)
        if grid.texts.str.match("=|<openpyxl").any():  # formulas, plain or of arrays
            grid = Grid.from_sheet(_computed(written[sheet], pages(data_only=True)[sheet]))
        return grid


def is_binary_workbook(path: Path) -> bool:
    """Whether a file is in the format of Excel 97 to 2003."""
    import xlrd

    return bool(xlrd.inspect_format(path) == "xls")


def _computed(formulas: Any, results: Any) -> Iterator[list[object]]:
    """Give the values that the spreadsheet stored. A program that only writes stores none."""
    lacking = []
    for written, stored in zip(formulas.rows, results.rows, strict=True):
        for formula, result in zip(written, stored, strict=True):
            if formula.data_type == "f" and result.value is None and result.data_type != "str":
                lacking.append(formula.coordinate)
        yield [cell.value for cell in stored]
    if lacking:
        raise InputError(
            f"the cells {listing(lacking)} hold formulas with no stored value. "
            "Open the workbook in a spreadsheet program and save it again"
        )


def _binary(path: Path, sheet: str | None, name: str) -> Grid:
    import xlrd

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def rows(page: Any) -> Iterator[list[object]]:
        return ([value(cell) for cell in row] for row in page.get_rows())

    limits.check_bytes(path.stat().st_size)
    with xlrd.open_workbook(path, logfile=StringIO(), ragged_rows=True) as book:
        shown = {page.name: () if page.visibility else rows(page) for page in book.sheets()}
        return Grid.from_sheet(rows(book.sheet_by_name(_choose(shown, sheet, name, path))))


def _choose(pages: Mapping[str, Iterable[Any]], sheet: str | None, name: str, path: Path) -> str:
    used = [title for title, rows in pages.items() if _holds_table(rows)] or list(pages)[:1]
    if sheet is None:
        sheet = used[0] if len(used) == 1 else find(used, (key(name), *_RESULTS))
    if sheet is None or sheet not in pages:
        raise InputError(
            f"its sheets with tables are {listing(used)}. "
            f"Name the one to read, as in '{path.name}#{used[0]}'"
        )
    return sheet


def _holds_table(rows: Iterable[Any]) -> bool:
    """Whether a sheet has more than a column of notes."""
    top = islice(rows, PREAMBLE_ROWS)
    return any(sum(cell not in (None, "") for cell in row) > 1 for row in top)
