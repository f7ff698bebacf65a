"""Variables along dimensions that may be empty, and stand-ins for those of a fitted model."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.moves import coordinate


def has_dim(dim: str) -> bool:
    """Whether the model being built has any entries along a dimension."""
    return dim in pm.modelcontext(None).coords


def standard_normal(name: str, dim: str) -> TensorVariable:
    """A coordinate of standard normals, or an empty vector that is not part of the model."""
    return coordinate(pm.Normal(name, dims=dim)) if has_dim(dim) else pt.zeros(0)


def stored(name: str, *dims: str) -> TensorVariable:
    """A variable whose values will come from a posterior, or an empty vector."""
    return pm.Flat(name, dims=dims) if all(map(has_dim, dims)) else pt.zeros(0)


def report(
    name: str, value: TensorVariable, correction: TensorVariable | None, dim: str
) -> TensorVariable:
    """Put ``value + correction`` in the posterior, and return ``value``.

    With no correction, what is computed from the result can be computed from the posterior.
    """
    if correction is None:
        return pm.Deterministic(name, pt.identity(value), dims=dim)
    pm.Deterministic(name, value + correction, dims=dim)
    return value
