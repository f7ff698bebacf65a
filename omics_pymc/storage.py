"""Fits in netCDF files, with no pickle.

A file holds ArviZ's groups, and in its root attributes the format version and, as JSON, the run,
the package versions and the builder's arguments. Tables among those arguments are Arrow streams
in the group ``builder_tables``, which keeps their types and any name.
"""

import dataclasses
import importlib
import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from omics_pymc.builder import ModelBuilder
from omics_pymc.errors import InputError
from omics_pymc.fit import Fit

FORMAT_VERSION = 1
_TABLES = "builder_tables"
_OWN_PACKAGES = ("omics_pymc", "paramedic_pymc", "scdeco_pymc")
_RECORDED = ("omics-pymc", "pymc", "pytensor", "nutpie", "numba", "numpy", "pandas", "xarray")


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write a fit, replacing any file at ``path`` only once the new one is complete."""
    path = Path(path).expanduser().resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot save to {path}. Name a file in a folder that exists.")
    tables: dict[str, Any] = {}
    records = {
        "fit_class": _name(type(fit)),
        "builder_class": _name(type(fit.builder)),
        "arguments": _encode(fit.builder.arguments(), tables),
        "run": _encode(fit.run, tables),
        "versions": {package: version(package) for package in _RECORDED},
    }
    tree = fit.idata.copy()
    tree[_TABLES] = xr.DataTree(xr.Dataset(tables))
    tree.attrs |= {name: json.dumps(record) for name, record in records.items()}
    tree.attrs["format_version"] = FORMAT_VERSION
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as folder:
        tree.to_netcdf(draft := Path(folder) / "fit.nc", engine="h5netcdf")
        draft.replace(path)


def load(path: str | PathLike[str]) -> Any:
    """Read a fit that ``Fit.save`` wrote.

    Classes of your own, such as a subclass of a builder, must be defined or imported first: a file
    cannot cause any code outside this distribution to be imported.

    Returns
    -------
    Fit
        Of the class that was saved, with its builder rebuilt.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a saved fit, or in a newer format.
    """
    path = Path(path).expanduser()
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
    try:
        fit_class, builder_class, arguments, run = (
            json.loads(tree.attrs.pop(name))
            for name in ("fit_class", "builder_class", "arguments", "run")
        )
        tables = tree[_TABLES].to_dataset()
        arguments, run = _decode(arguments, tables), _decode(run, tables)
        fit_class, builder_class = _find(fit_class, Fit), _find(builder_class, ModelBuilder)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Save the fit again.") from error
    del tree[_TABLES]
    return fit_class(builder_class(**arguments), tree, run)


def _encode(value: Any, tables: dict[str, Any]) -> Any:
    """Turn a value into JSON, in which every object is a tag for what JSON lacks."""
    match value:
        case np.generic():
            return _encode(value.item(), tables)
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, tables) for item in value]
        case tuple():
            return {"tuple": _encode(list(value), tables)}
        case Mapping():
            return {"mapping": [_encode(list(pair), tables) for pair in value.items()]}
        case np.ndarray():
            items = _encode(value.ravel().tolist(), tables)
            return {"array": items, "dtype": value.dtype.str, "shape": value.shape}
        case pd.Series():
            return {"series": _encode([value.name, value.to_frame("values")], tables)}
        case pd.DataFrame():
            name = f"table_{len(tables)}"
            tables[name] = (f"{name}_byte", _to_arrow(value))
            return {"table": name}
    if _is_frozen_dataclass(type(value)):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return {"dataclass": _name(type(value)), "fields": _encode(fields, tables)}
    raise InputError(
        f"A fit whose builder was given a {type(value).__qualname__} cannot be saved, as files "
        "hold no pickles. Make that class a frozen dataclass, or save fit.idata with to_netcdf()."
    )


def _decode(value: Any, tables: xr.Dataset) -> Any:
    match value:
        case list():
            return [_decode(item, tables) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, tables))
        case {"mapping": pairs}:
            return dict(_decode(pairs, tables))
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.array(_decode(items, tables), dtype).reshape(shape)
        case {"series": [name, table]}:
            return _decode(table, tables)["values"].rename(_decode(name, tables))
        case {"table": name}:
            return pa.ipc.open_stream(tables[name].values.tobytes()).read_pandas()
        case {"dataclass": name, "fields": fields}:
            if not _is_frozen_dataclass(cls := _find(name, object)):
                raise TypeError(f"{name} is not a frozen dataclass")
            return cls(**_decode(fields, tables))
    return value


def _to_arrow(table: pd.DataFrame) -> np.ndarray:
    # Arrow gives a column one type. Numbers mixed with words become text, as in a CSV file.
    mixed = [
        name
        for name, column in table.select_dtypes(object, exclude="str").items()
        if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")
    ]
    arrow = pa.Table.from_pandas(table.astype(dict.fromkeys(mixed, "str")) if mixed else table)
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, arrow.schema, options=options) as stream:
        stream.write_table(arrow)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _is_frozen_dataclass(cls: type) -> bool:
    return getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


def _name(cls: type) -> list[str]:
    return [cls.__module__, cls.__qualname__]


def _find(name: list[str], base: type) -> Any:
    """Find the latest definition of a subclass of ``base``, importing only our own modules."""
    module, qualified_name = name
    if module.partition(".")[0] in _OWN_PACKAGES and "__" not in module:
        with suppress(ModuleNotFoundError):
            importlib.import_module(module)
    family, seen = [base], {id(base)}
    for cls in family:
        children: list[type] = type.__subclasses__(cls)
        children = [child for child in children if id(child) not in seen]
        seen.update(map(id, children))
        family += children
    for cls in reversed(family):
        if cls.__qualname__ == qualified_name and cls.__module__ == module:
            return cls
    raise InputError(
        f"The saved fit needs the class {qualified_name} from the module {module}. "
        "Import or define it, and then load the fit."
    )
