"""The error that bad input raises, and the wording that its messages share."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the table, the place and the remedy."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """Quote the first few items and count the rest: ``'a', 'b' and 3 more``."""
    names = [repr(str(item)) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
