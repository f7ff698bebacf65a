"""Decorators for numba kernels."""

from collections.abc import Callable
from typing import Any

import numba

# Reassociation would undo `elementary`'s split constants, and other flags drop infinities.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function once, cached on disk and free of the interpreter lock."""
    return numba.njit(**_OPTIONS)(function)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into each of its callers, so that their loops can vectorise."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
