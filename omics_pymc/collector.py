"""Keep Python's cycle collector from rescanning the libraries while graphs are rewritten."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 200_000  # between collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """At its usual rate, the collector takes a quarter of the time to a first result."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _ALLOCATIONS:  # as in another thread, or by the user's choice
        yield
        return
    gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def skip_last_collection() -> None:
    """For a command, whose exit would otherwise take a second or two to free its graphs."""
    atexit.register(gc.freeze)
