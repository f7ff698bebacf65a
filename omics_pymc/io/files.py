"""Open a table file with its format's own library."""

import csv
import gzip
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.grid import PREAMBLE_ROWS, Grid
from omics_pymc.io.headers import find, key
from omics_pymc.optional import optional

HDF5_SIGNATURE = b"\x89HDF"


def read_file(path: Path, name: str, id_column: str | None) -> pd.DataFrame:
    """Read a table, with its ids in a column. `name` is what error messages call it."""
    sheet = None
    if book := re.fullmatch(r"(.*\.xls[xm])#(.+)", str(path), flags=re.IGNORECASE):
        path, sheet = Path(book[1]), book[2]
    with _reading(path, name):
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return _workbook(path, sheet, name).table(id_column)
            case ".parquet" | ".pq":
                return _parquet(path)
            case ".qza":
                return _artifact(path)
            case ".h5ad":
                return _annotated_table(path)
            case ".xls" | ".ods" | ".numbers" | ".rds" | ".rdata" | ".zip" | ".h5mu":
                raise InputError("this format is not read as a table. Save it as .xlsx or .csv")
        content = _content(path)
        if ".biom" in map(str.lower, path.suffixes) and re.match(rb"\s*{|\x89HDF", content):
            return _biom(content)
        return _delimited(content).table(id_column)


def is_annotated(source: object) -> bool:
    """Whether `source` is the path of a .h5ad or .h5mu file."""
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() in (".h5ad", ".h5mu")


def read_annotated(path: str | PathLike[str], name: str = "data") -> Any:
    """Open a .h5ad file as AnnData or a .h5mu file as MuData, leaving each ``X`` on disk."""
    path = Path(path)
    with _reading(path, name):
        return _annotated(path)


@contextmanager
def _reading(path: Path, name: str) -> Iterator[None]:
    """Say which table and file an error is about, whichever library raised it."""
    start = f"Cannot read {name} from {str(path)!r}"
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path")
        yield
    except InputError as error:
        raise InputError(f"{start}: {str(error).rstrip('.')}.") from error
    except MemoryError:
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged file
        raise InputError(
            f"{start}: {str(error).rstrip('.') or type(error).__name__}. "
            "Check that the file is complete and that its extension matches its format."
        ) from error


def _content(path: Path) -> bytes:
    limits.check_bytes(path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file:
        limits.check_bytes(file.seek(limits.MAX_BYTES + 1))  # unpacks without keeping anything
        file.seek(0)
        return file.read()


def _delimited(content: bytes) -> Grid:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("it holds NUL characters, so it is not plain text. Save it as CSV UTF-8")
    delimiter = _delimiter(text)
    lines = max(text.count("\n"), text.count("\r"), 1)
    limits.check_shape(lines, text.count(delimiter) / lines + 1)
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=None)
    rows = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return Grid.from_rows(rows, delimiter)
    except csv.Error as error:
        raise InputError(
            f"a quotation mark is unmatched at or before line {rows.line_num} ({error}). "
            "Close or remove it"
        ) from error


def _delimiter(text: str) -> str:
    from clevercsv.consistency import ConsistencyDetector

    # CleverCSV scores every cell, so it gets only the start of some lines, with no quoted text.
    lines = [line for line in text[:2_000_000].splitlines()[:200] if line.strip()]
    sample = [re.sub(r'"[^"]*"?|[\\\'~]', "x", line[:4000])[:400] for line in lines]
    sample = sample[:10] + sample[10:][-20:]
    dialect = ConsistencyDetector().detect("\n".join(sample), delimiters=list(",;\t"))
    return (dialect and dialect.delimiter) or ","


def _workbook(path: Path, sheet: str | None, name: str) -> Grid:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it skips
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for page in book.worksheets:
            page.reset_dimensions()  # some programs record them wrongly
        used = [page.title for page in book.worksheets if _holds_table(page)]
        used = used or book.sheetnames[:1]
        if sheet is None:
            sheet = used[0] if len(used) == 1 else find(used, (key(name), "results"))
        if sheet not in book.sheetnames:
            raise InputError(
                f"its sheets with tables are {listing(used)}. "
                f"Name the one to read, as in '{path.name}#{used[0]}'"
            )
        rows = (["" if cell is None else str(cell) for cell in row] for row in book[sheet].values)
        return Grid.from_rows(rows, delimiter=None)


def _holds_table(page: Any) -> bool:
    """Whether a sheet is shown and has more than a column of notes."""
    widths = (len(row) - row.count(None) for row in islice(page.values, PREAMBLE_ROWS))
    return page.sheet_state == "visible" and any(width > 1 for width in widths)


def _parquet(path: Path) -> pd.DataFrame:
    about = pyarrow.parquet.read_metadata(path)
    limits.check_shape(about.num_rows, about.num_columns)
    groups = (about.row_group(i) for i in range(about.num_row_groups))
    limits.check_bytes(sum(group.total_byte_size for group in groups))
    table = pd.read_parquet(path)
    if table.index.name is None and pd.api.types.is_integer_dtype(table.index):
        return table.reset_index(drop=True)
    if table.index.name in table.columns:
        return table
    return table.reset_index(names=[name or "" for name in table.index.names])


def _artifact(path: Path) -> pd.DataFrame:
    # QIIME 2 cannot be installed with pip; its archive is a zip with the payload in UUID/data/.
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if re.fullmatch(r"[^/]+/data/(feature-table\.biom|metadata\.tsv)", member.filename):
                limits.check_bytes(member.file_size)
                with archive.open(member) as file:
                    content = file.read(member.file_size)
                is_biom = member.filename.endswith(".biom")
                return _biom(content) if is_biom else _delimited(content).table("sample_id")
    raise InputError("this artifact holds no feature table or metadata. Give a FeatureTable")


def _biom(content: bytes) -> pd.DataFrame:
    import h5py

    biom = optional("biom", "biom-format")
    if content.startswith(HDF5_SIGNATURE):
        with h5py.File(io.BytesIO(content)) as file:
            limits.check_bytes(_unpacked_size(file))
            table = biom.Table.from_hdf5(file)
    else:
        document = json.loads(content)
        limits.check_shape(*document["shape"])
        table = biom.Table.from_json(document)
    limits.check_shape(*table.shape)
    return table.to_dataframe(dense=True).T.reset_index(names="sample_id")


def _annotated(path: Path) -> Any:
    import h5py

    with h5py.File(path) as file:
        limits.check_bytes(_unpacked_size(file), limits.MAX_ANNOTATED_BYTES)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old encodings, which are read correctly
        if path.suffix.lower() == ".h5mu":
            return optional("mudata").read_h5mu(path, backed="r")
        return optional("anndata").read_h5ad(path, backed="r")


def _annotated_table(path: Path) -> pd.DataFrame:
    data = _annotated(path)
    limits.check_shape(*data.shape)
    return data.to_memory().to_df().reset_index(names="id")


def _unpacked_size(file: Any) -> int:
    sizes: list[int] = []
    file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)
