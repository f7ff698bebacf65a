"""Libraries that are installed only with one of the distribution's extras."""

from importlib import import_module
from types import ModuleType

from omics_pymc.errors import InputError


def optional(module: str, package: str | None = None) -> ModuleType:
    """Import a library, or say which package to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the {module} library. Install it with: pip install {package or module}"
        ) from error
