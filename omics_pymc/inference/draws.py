"""Work on posterior draws: thin them, evaluate a graph at each, and summarise them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from omics_pymc.arguments import probability, whole
from omics_pymc.backend.flags import in_numpy
from omics_pymc.collector import collecting_seldom

_BATCH = 128  # draws at a time, as a tensor may pass through every cell of the data


def thin(posterior: xr.Dataset, draws: int) -> xr.Dataset:
    """Keep about so many draws in all, evenly spaced along each chain."""
    length = posterior.sizes["draw"]
    kept = min(length, -(-whole("draws", draws, 1) // posterior.sizes["chain"]))
    return posterior.isel(draw=np.linspace(0, length - 1, kept).round().astype(int))


class OverDraws:
    """Tensors as a function of many draws. NumPy runs the graph, so nothing is compiled.

    Parameters
    ----------
    variables : sequence of tensors
        Those that have draws.
    outputs : sequence of tensors
    inputs : sequence of tensors
        Further arguments, which are the same in every draw.
    """

    @collecting_seldom()
    def __init__(
        self,
        variables: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        inputs: Sequence[TensorVariable] = (),
    ) -> None:
        batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in variables}
        self._ndims = [output.ndim for output in outputs]
        with in_numpy():
            self._function = pm.compile(
                [*batches.values(), *inputs],
                vectorize_graph(list(outputs), batches),
                mode="FAST_COMPILE",
                on_unused_input="ignore",
                allow_input_downcast=True,
            )

    def __call__(self, draws: Sequence[np.ndarray], *arguments: Any) -> list[np.ndarray]:
        """Evaluate the outputs. Draws lie along axis 0, of each variable and of each result."""
        count = len(draws[0])
        results: list[np.ndarray] = []
        for first in range(0, count, _BATCH):
            batch = slice(first, first + _BATCH)
            found = self._function(*(values[batch] for values in draws), *arguments)
            if not results:  # a constant comes back with no axis of draws
                results = [
                    np.empty((count, *value.shape[value.ndim - ndim :]), value.dtype)
                    for value, ndim in zip(found, self._ndims, strict=True)
                ]
            for result, value in zip(results, found, strict=True):
                result[batch] = value
        return results


def interval(draws: ArrayLike, prob: float) -> dict[str, np.ndarray]:
    """Summarise draws, along axis 0, by their median and equal-tailed interval.

    Parameters
    ----------
    draws : array (draw, ...)
    prob : float
        The probability within the interval, such as 0.95.

    Returns
    -------
    dict
        ``estimate``, ``lower`` and ``upper``, each with the shape of one draw.

    Raises
    ------
    InputError
        If ``prob`` is not between 0 and 1.
    """
    tail = (1 - probability("prob", prob)) / 2
    # NumPy sorts contiguous rows with SIMD, several times faster than np.quantile partitions.
    ordered = np.array(np.moveaxis(np.asarray(draws), 0, -1), float, order="C")
    ordered.sort()
    last = ordered.shape[-1] - 1

    def quantile(share: float) -> np.ndarray:
        rank, part = divmod(share * last, 1)
        value = ordered[..., int(rank)]
        if part:
            above = ordered[..., int(rank) + 1]
            value = np.where(value == above, value, (1 - part) * value + part * above)
        return np.where(np.isnan(ordered[..., last]), np.nan, value)[()]  # NaN sorts last

    return {"estimate": quantile(0.5), "lower": quantile(tail), "upper": quantile(1 - tail)}
