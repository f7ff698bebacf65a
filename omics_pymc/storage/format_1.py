"""The migration of format 1's records, which named classes by module and kept only their fields."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

from omics_pymc.errors import InputError, listing
from omics_pymc.storage.tags import default_tag, find_class


def upgrade(records: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the JSON records as format 2 has them."""
    return {
        "fit_class": default_tag(*records["fit_class"]),
        "builder_class": default_tag(*records["builder_class"]),
        "arguments": _with_tags(records["arguments"]),
        "attributes": None,
        "run": _with_tags(records["run"]),
    }


def require_saved_whole(records: dict[str, Any], builder_class: type) -> None:
    """Refuse a class whose constructor takes a value that the file lacks, so is unknown."""
    given = {builder_class: {name for name, _ in records["arguments"]["mapping"]}}
    for tag in _tags(records["arguments"]):
        cls = find_class(tag, object)
        given[cls] = {field.name for field in dataclasses.fields(cls)}
    for cls, names in given.items():
        author = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if "arguments" in vars(author):
            continue  # it said itself what to save, and may since have gained options
        parameters = list(inspect.signature(vars(author)["__init__"]).parameters.values())[1:]
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if lost := [name for name in named if name not in names]:
            raise InputError(
                f"This file is in format 1, which did not keep {listing(lost)} of "
                f"{cls.__qualname__}. To open it, define that class with no constructor of its "
                "own, and with the values that the fit used as class attributes."
            )


def _with_tags(value: Any) -> Any:
    match value:
        case {"dataclass": name, "fields": fields}:
            return {"object": default_tag(*name), "fields": _with_tags(fields)}
        case dict():
            return {key: _with_tags(item) for key, item in value.items()}
        case list():
            return [_with_tags(item) for item in value]
    return value


def _tags(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from [value["object"]] if "object" in value else ()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _tags(item)
