"""Checks of single numbers. ``--help`` imports them, so they need nothing slow."""

from numbers import Integral, Real

from omics_pymc.errors import InputError

DISCOVERY = 0.05  # the q-value up to which a result counts as found


def whole(name: str, value: object, least: int) -> int:
    """Check that an argument is a whole number, no smaller than ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


def probability(name: str, value: object) -> float:
    """Check that an argument lies strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(
            f"{name} is {value!r}. Give a probability between 0 and 1, not a percentage."
        )
    return float(value)
