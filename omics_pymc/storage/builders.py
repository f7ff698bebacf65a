"""A builder as what is saved of it, so that a subclass never comes back as another model.

The class that wrote ``arguments`` is rebuilt from them. Whatever else the builder holds, as when a
subclass takes a further argument, is saved beside them.
"""

from typing import Any

from omics_pymc.errors import InputError
from omics_pymc.io.saved import restoring
from omics_pymc.storage.codec import attributes_of, encode


@restoring()
def rebuild(cls: type, arguments: dict[str, Any], attributes: dict[str, Any] | None) -> Any:
    """Make a builder. If its further attributes were not saved, its own constructor sets them."""
    if attributes is None:
        return cls(**arguments)
    builder: Any = object.__new__(cls)
    vars(builder).update(attributes)  # the constructor may call a hook that reads them
    _author_of_arguments(cls).__init__(builder, **arguments)
    vars(builder).update(attributes)
    return builder


def further_attributes(builder: Any) -> dict[str, Any]:
    """The attributes that the builder's arguments would not bring back."""
    if type(builder) is _author_of_arguments(type(builder)):
        return {}
    rebuilt = vars(rebuild(type(builder), builder.arguments(), {}))
    further = {}
    for name, value in attributes_of(builder).items():
        if (saved := _as_saved(value)) is None and name not in rebuilt:
            raise InputError(
                f"The builder's attribute {name!r} is a {type(value).__qualname__}, which cannot "
                "be saved. Override arguments() to return what the constructor makes it from, or "
                "save fit.idata with to_netcdf()."
            )
        if name not in rebuilt or (saved is not None and saved != _as_saved(rebuilt[name])):
            further[name] = value
    return further


def _author_of_arguments(cls: type) -> Any:
    return next(base for base in cls.__mro__ if "arguments" in vars(base))


def _as_saved(value: object) -> tuple[str, list[bytes]] | None:
    tables: dict[str, Any] = {}
    try:
        return repr(encode(value, tables)), [stream.tobytes() for _, stream in tables.values()]
    except InputError:
        return None
