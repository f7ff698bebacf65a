"""Teach PyTensor's rewriter and its numba backend about an Op of ours."""

from collections.abc import Callable
from typing import Any

from pytensor.compile import optdb
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

AFTER_MERGING = 49.3  # in PyTensor's order of rewrites


def rewrite_after_merging(name: str, rewriter: Any) -> None:
    """Apply a node rewriter in every mode, once equal nodes have become one."""
    optdb.register(name, in2out(rewriter), "fast_run", "fast_compile", position=AFTER_MERGING)


def implement_in_numba(
    op_class: type[Op], implementation: Callable[[Any, Apply], tuple[Callable[..., Any], str]]
) -> None:
    """Register ``implementation(op, node)``: a function to compile, and its key in the cache."""

    @register_funcify_and_cache_key(op_class)
    def funcify(op: Op, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
        function, key = implementation(op, node)
        return numba_njit(function), key
