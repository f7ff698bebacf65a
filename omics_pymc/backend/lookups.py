"""Recognise indexing by a constant in a graph."""

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor


def as_lookup(x: TensorVariable) -> tuple[TensorVariable, np.ndarray] | None:
    """Take ``vector[rows]`` apart, if that is what `x` is."""
    if x.owner is None or not isinstance(x.owner.op, AdvancedSubtensor) or x.ndim != 1:
        return None
    source, rows, *others = x.owner.inputs
    if others or source.ndim != 1 or not isinstance(rows, Constant) or rows.dtype == "bool":
        return None
    return source, rows.data
