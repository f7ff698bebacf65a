"""The names by which files know classes, which stay the same when a class moves."""

import importlib
from typing import Any

from omics_pymc.errors import InputError

_OWN_PACKAGES = ("omics_pymc", "paramedic_pymc", "scdeco_pymc")


def default_tag(module: str, name: str) -> str:
    """Our classes go by their package, and any other by its module."""
    package = module.partition(".")[0]
    return f"{package if package in _OWN_PACKAGES else module}.{name}"


def tag_of(cls: type) -> str:
    """A class's own ``saved_as``, or else its default tag. A subclass never inherits one."""
    return vars(cls).get("saved_as") or default_tag(str(cls.__module__), cls.__qualname__)


def find_class(tag: str, base: type) -> Any:
    """Find the latest definition of a subclass of ``base``, importing only our own packages."""
    package, _, name = tag.partition(".")
    if package in _OWN_PACKAGES and name in (public := importlib.import_module(package)).__all__:
        getattr(public, name)  # imports its module
    family, seen = [base], {id(base)}
    for cls in family:
        children: list[type] = type.__subclasses__(cls)
        children = [child for child in children if id(child) not in seen]
        seen.update(map(id, children))
        family += children
    for cls in reversed(family):
        if tag_of(cls) == tag:
            return cls
    raise InputError(
        f"The saved fit needs the class {tag}. Import or define it, and then load the fit. "
        f"If it has moved or been renamed, give it the attribute saved_as = {tag!r}."
    )
