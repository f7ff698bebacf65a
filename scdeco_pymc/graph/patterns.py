"""Evaluate the likelihood once for all cells with the same covariates and the same values.

A parameter that depends only on a cell's covariate pattern is written ``per_pattern[rows]``. That
is read off the graph itself, so a model with any other per-cell term is never shortened.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.tensor import TensorVariable

from omics_pymc.backend.lookups import as_lookup


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of each distinct row's first occurrence, and which of them each row is."""
    frame = pd.DataFrame(table)
    rows = frame.groupby(list(frame.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.unique(rows, return_index=True)[1], rows


def per_pattern(
    function: Callable[[TensorVariable], TensorVariable], x: TensorVariable
) -> TensorVariable:
    """Apply an elementwise function, keeping the form ``per_pattern[rows]`` if `x` has it."""
    found = as_lookup(x)
    return function(found[0])[found[1]] if found else function(x)


def without_repeats(
    value: TensorVariable, parameters: Sequence[TensorVariable]
) -> tuple[TensorVariable, list[TensorVariable], np.ndarray] | None:
    """The distinct cells' values and parameters, and which of them each cell is; else None."""
    varying = {p: as_lookup(p) for p in parameters if not all(p.type.broadcastable)}
    lookups = {p: found for p, found in varying.items() if found}
    if not isinstance(value, Constant) or value.ndim != 2 or len(lookups) < len(varying):
        return None
    if any(len(rows) != len(value.data) for _, rows in lookups.values()):
        return None
    first, cells = distinct_rows(np.column_stack([value.data, *(r for _, r in lookups.values())]))
    shortened = {p: source[rows[first]] for p, (source, rows) in lookups.items()}
    return pt.as_tensor(value.data[first]), [shortened.get(p, p) for p in parameters], cells
