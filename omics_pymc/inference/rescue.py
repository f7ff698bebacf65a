"""Keep the draws when something fails after sampling."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import xarray as xr


@contextmanager
def keeping(draws: Callable[[], xr.DataTree]) -> Iterator[None]:
    """Hang the draws on any error as ``idata``. It keeps its type, and so its meaning."""
    try:
        yield
    except BaseException as error:
        vars(error)["idata"] = draws()
        raise


def unlabelled(arrays: Mapping[str, np.ndarray]) -> xr.DataTree:
    """Make a posterior of arrays (chain, draw, ...), with no help from the model."""
    variables = {
        name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(values.ndim - 2))), values)
        for name, values in arrays.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})
