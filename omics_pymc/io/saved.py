"""The tables of a saved fit are final.

They passed the checks of the release that saved them, and the draws belong to them as they are. So
checks that judge what a table means, and steps that prune it, stand aside while a fit is restored.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_RESTORING = ContextVar("restoring", default=False)


@contextmanager
def restoring() -> Iterator[None]:
    """Mark the rebuilding of a builder from its own arguments."""
    token = _RESTORING.set(True)
    try:
        yield
    finally:
        _RESTORING.reset(token)


def is_restoring() -> bool:
    """Whether the tables at hand are those of a saved fit."""
    return _RESTORING.get()
