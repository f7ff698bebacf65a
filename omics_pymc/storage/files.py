"""One netCDF file for a fit.

It holds ArviZ's groups, the builder's tables in the group ``builder_tables``, and all else as JSON
in its root attributes.
"""

import json
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from omics_pymc.errors import InputError
from omics_pymc.storage import format_1
from omics_pymc.storage.builders import further_attributes, rebuild
from omics_pymc.storage.codec import decode, encode
from omics_pymc.storage.tags import find_class, tag_of

FORMAT_VERSION = 2
_TABLES = "builder_tables"
_RECORDS = ("fit_class", "builder_class", "arguments", "attributes", "run")
_LIBRARIES = ("omics-pymc", "pymc", "pytensor", "nutpie", "numba", "numpy", "pandas", "xarray")


@dataclass(frozen=True)
class SavedFit:
    """What a file holds. ``format_version`` says how to take ``arguments`` and ``idata``."""

    fit_class: Any
    builder_class: type
    arguments: dict[str, Any]
    attributes: dict[str, Any] | None
    run: Any
    idata: xr.DataTree
    format_version: int = FORMAT_VERSION

    @classmethod
    def of(cls, fit_class: type, builder: Any, idata: xr.DataTree, run: object) -> Self:
        """Take a fit apart."""
        further = further_attributes(builder)
        return cls(fit_class, type(builder), builder.arguments(), further, run, idata)

    def builder(self) -> Any:
        """Put the builder together again."""
        return rebuild(self.builder_class, self.arguments, self.attributes)


def write(saved: SavedFit, path: str | PathLike[str]) -> None:
    """Write a fit, replacing any file at ``path`` only once the new one is complete."""
    path = Path(path).expanduser().resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot save to {path}. Name a file in a folder that exists.")
    tables: dict[str, Any] = {}
    records = {
        "fit_class": tag_of(saved.fit_class),
        "builder_class": tag_of(saved.builder_class),
        "arguments": encode(saved.arguments, tables),
        "attributes": encode(saved.attributes, tables),
        "run": encode(saved.run, tables),
        "versions": {library: version(library) for library in _LIBRARIES},
    }
    tree = saved.idata.copy()
    tree[_TABLES] = xr.DataTree(xr.Dataset(tables))
    tree.attrs |= {name: json.dumps(record) for name, record in records.items()}
    tree.attrs["format_version"] = FORMAT_VERSION
    write_tree(tree, path)


def write_tree(tree: xr.DataTree, path: Path) -> None:
    """Write a netCDF file whole, or raise OSError and leave nothing."""
    # HDF5 crashes the interpreter if the disk fills under it, so it writes only to memory.
    contents = tree.to_netcdf(engine="h5netcdf")
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as folder:
        (draft := Path(folder) / "fit.nc").write_bytes(contents)
        draft.replace(path)


def read(path: str | PathLike[str], fit_base: type, builder_base: type) -> SavedFit:
    """Read a file of any released format, whose classes must descend from the two bases."""
    path = Path(path).expanduser()
    tree, found = _open(path)
    try:
        records = {
            name: json.loads(tree.attrs.pop(name)) for name in _RECORDS if name in tree.attrs
        }
        if found == 1:
            records = format_1.upgrade(records)
        fit_class = find_class(records["fit_class"], fit_base)
        builder_class = find_class(records["builder_class"], builder_base)
        if found == 1:
            format_1.require_saved_whole(records, builder_class)
        tables = tree[_TABLES].to_dataset()
        arguments, attributes, run = (decode(records[name], tables) for name in _RECORDS[2:])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Save the fit again.") from error
    del tree[_TABLES]
    return SavedFit(fit_class, builder_class, arguments, attributes, run, tree, found)


def _open(path: Path) -> tuple[xr.DataTree, int]:
    """A file's tree, and its format."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path that was passed to fit.save().")
    try:
        tree = xr.load_datatree(path.resolve(), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a saved fit, or is damaged ({error}). Give a file from fit.save()."
        ) from error
    found = tree.attrs.get("format_version")
    if not isinstance(found, int | np.integer):
        raise InputError(f"{path} was not written by fit.save(). arviz.from_netcdf may open it.")
    if found > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade omics-pymc."
        )
    return tree, int(found)
