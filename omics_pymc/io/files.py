"""Open a table file with its format's own library."""

import gzip
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from omics_pymc.errors import InputError
from omics_pymc.io import annotated, limits
from omics_pymc.io.paths import WORKBOOKS, file_and_sheet
from omics_pymc.io.text import read_text
from omics_pymc.io.workbooks import is_binary_workbook, read_sheet
from omics_pymc.optional import optional

HDF5_SIGNATURE = b"\x89HDF"
_ABUNDANCES = ("FeatureTable[Frequency]", "FeatureTable[RelativeFrequency]")


def read_file(source: str | PathLike[str], name: str, id_column: str | None) -> pd.DataFrame:
    """Read a table, with its ids in a column. `name` is what error messages call it."""
    path, sheet = file_and_sheet(source)
    with _reading(path, name):
        if path.is_dir():
            raise InputError("it is a folder. Give the table's own path")
        match suffix := path.suffix.lower():
            case ".parquet" | ".pq":
                return _parquet(path)
            case ".qza":
                return _artifact(path)
            case ".h5ad":
                return _annotated_table(path)
            case ".ods" | ".numbers" | ".rds" | ".rdata" | ".zip" | ".h5mu" | ".h5":
                raise InputError("this format is not read as a table. Save it as .xlsx or .csv")
        # Some instruments and pipelines call their tab-separated text .xls.
        if suffix in WORKBOOKS and (suffix != ".xls" or is_binary_workbook(path)):
            return read_sheet(path, sheet, name).table(id_column)
        content = _content(path)
        if _is_biom(path, content):
            return _by_sample(_biom(content))
        return read_text(content).table(id_column)


def read_taxon_metadata(source: str | PathLike[str], name: str) -> pd.DataFrame | None:
    """What a BIOM file says of its taxa, with lists joined by semicolons. None for other files."""
    path, _ = file_and_sheet(source)
    with _reading(path, name):
        if ".biom" not in map(str.lower, path.suffixes) or not _is_biom(
            path, content := _content(path)
        ):
            return None
        table = _biom(content)
        entries = [dict(entry or {}) for entry in table.metadata(axis="observation") or ()]
        about = pd.DataFrame(entries, index=table.ids("observation"))
        return about.map(lambda value: ";".join(value) if isinstance(value, list) else value)


def is_annotated(source: object) -> bool:
    """Whether `source` is the path of a .h5ad or .h5mu file, or of Cell Ranger's output."""
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    return path.suffix.lower() in annotated.SUFFIXES or path.is_dir()


def read_annotated(source: str | PathLike[str], name: str = "data") -> Any:
    """Open what `is_annotated` as AnnData or MuData."""
    path = Path(source).expanduser()
    with _reading(path, name):
        return annotated.open_annotated(path)


@contextmanager
def _reading(path: Path, name: str) -> Iterator[None]:
    """Say which table and file an error is about, whichever library raised it."""
    start = f"Cannot read {name} from {str(path)!r}"
    try:
        if not path.exists():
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
    about = _member(path, "metadata.yaml").decode()
    kind = re.search(r"^type: *(FeatureTable\[\w+)", about, re.MULTILINE)
    if kind and f"{kind[1]}]" not in _ABUNDANCES:
        raise InputError(f"it is a {kind[1]}], which holds no reads. Give a {_ABUNDANCES[0]}")
    if content := _member(path, "data/feature-table.biom"):
        return _by_sample(_biom(content))
    if content := _member(path, "data/(metadata|taxonomy).tsv"):
        return read_text(content).table("sample_id")
    raise InputError("this artifact holds no feature table or metadata. Give a FeatureTable")


def _member(artifact: Path, pattern: str) -> bytes:
    # QIIME 2 cannot be installed with pip; its archive is a zip with everything in one folder.
    with zipfile.ZipFile(artifact) as archive:
        for found in archive.infolist():
            if re.fullmatch(f"[^/]+/{pattern}", found.filename):
                limits.check_bytes(found.file_size)
                with archive.open(found) as file:
                    return file.read(found.file_size)
    return b""


def _is_biom(path: Path, content: bytes) -> bool:
    """A classic table may be called .biom too."""
    return ".biom" in map(str.lower, path.suffixes) and bool(re.match(rb"\s*{|\x89HDF", content))


def _biom(content: bytes) -> Any:
    import h5py

    biom = optional("biom", "biom-format")
    if content.startswith(HDF5_SIGNATURE):
        with h5py.File(io.BytesIO(content)) as file:
            limits.check_bytes(annotated.unpacked_size(file))
            return biom.Table.from_hdf5(file)
    document = json.loads(content)
    limits.check_shape(*document["shape"])
    return biom.Table.from_json(document)


def _by_sample(table: Any) -> pd.DataFrame:
    limits.check_shape(*table.shape)
    return table.to_dataframe(dense=True).T.reset_index(names="sample_id")


def _annotated_table(path: Path) -> pd.DataFrame:
    data = annotated.open_annotated(path)
    limits.check_shape(*data.shape)
    return data.to_memory().to_df().reset_index(names="id")
