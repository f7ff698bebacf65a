"""Settings as JSON, and tables as Arrow streams, which keep their types and any name."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from omics_pymc.errors import InputError
from omics_pymc.storage.tags import find_class, tag_of


def encode(value: Any, tables: dict[str, Any]) -> Any:
    """Turn a value into JSON, in which an object stands for what JSON lacks. Adds to ``tables``."""
    match value:
        case np.generic():
            return encode(value.item(), tables)
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item, tables) for item in value]
        case tuple():
            return {"tuple": encode(list(value), tables)}
        case Mapping():
            return {"mapping": [encode(list(pair), tables) for pair in value.items()]}
        case np.ndarray():
            items = encode(value.ravel().tolist(), tables)
            return {"array": items, "dtype": value.dtype.str, "shape": value.shape}
        case pd.Series():
            return {"series": encode([value.name, value.to_frame("values")], tables)}
        case pd.DataFrame():
            name = f"table_{len(tables)}"
            tables[name] = (f"{name}_byte", _to_arrow(value))
            return {"table": name}
    if _is_frozen_dataclass(type(value)):
        return {"object": tag_of(type(value)), "attributes": encode(attributes_of(value), tables)}
    raise InputError(
        f"A fit whose builder was given a {type(value).__qualname__} cannot be saved, as files "
        "hold no pickles. Make that class a frozen dataclass, or save fit.idata with to_netcdf()."
    )


def decode(value: Any, tables: xr.Dataset) -> Any:
    """Undo ``encode``."""
    match value:
        case list():
            return [decode(item, tables) for item in value]
        case {"tuple": items}:
            return tuple(decode(items, tables))
        case {"mapping": pairs}:
            return dict(decode(pairs, tables))
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.array(decode(items, tables), dtype).reshape(shape)
        case {"series": [name, table]}:
            return decode(table, tables)["values"].rename(decode(name, tables))
        case {"table": name}:
            return pa.ipc.open_stream(tables[name].values.tobytes()).read_pandas()
        case {"object": tag, "fields": fields}:  # from format 1
            return _frozen_class(tag)(**decode(fields, tables))
        case {"object": tag, "attributes": attributes}:
            # A subclass's constructor may take other arguments than its fields, so it is not run.
            restored = object.__new__(_frozen_class(tag))
            for name, attribute in decode(attributes, tables).items():
                object.__setattr__(restored, name, attribute)
            return restored
    return value


def attributes_of(instance: object) -> dict[str, Any]:
    """All that an object holds, less what it computes again when asked."""
    fields = dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()
    held = {field.name: getattr(instance, field.name) for field in fields}
    return held | {
        name: value
        for name, value in getattr(instance, "__dict__", {}).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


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


def _frozen_class(tag: str) -> Any:
    if not _is_frozen_dataclass(cls := find_class(tag, object)):
        raise TypeError(f"{tag} is not a frozen dataclass")
    return cls


def _is_frozen_dataclass(cls: type) -> bool:
    return getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
