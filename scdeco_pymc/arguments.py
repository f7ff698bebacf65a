"""Checks of the arguments that name features and columns, or come one for each margin."""

from collections.abc import Sequence
from typing import Any

from omics_pymc.errors import InputError
from omics_pymc.io.tables import label

#: One value for both features, or one for each.
type Pair[T] = T | Sequence[T]


def pair(value: Any, name: str) -> tuple[Any, Any]:
    """An argument for each margin, from a list or tuple of two, or from one that serves both."""
    if not isinstance(value, list | tuple):
        return value, value
    if len(value) != 2:
        raise InputError(f"{name} has {len(value)} entries. Give one, or one for each feature.")
    return value[0], value[1]


def two_features(features: Sequence[str]) -> tuple[str, str]:
    names = [] if isinstance(features, str) else [label(feature) for feature in features]
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(
            f"features is {features!r}. Name two different columns, such as ('CD3E', 'CD4'). "
            "For many pairs, use screen()."
        )
    return names[0], names[1]


def column_name(value: object, argument: str) -> str | None:
    """Check that an optional argument names a column."""
    if value is None or isinstance(value, str):
        return value
    raise InputError(
        f"{argument} must name a column, not be a {type(value).__name__}. "
        "Put the values in the table of cells, and give that column's name."
    )
