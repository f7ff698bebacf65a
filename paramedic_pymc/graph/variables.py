"""Random variables along dimensions that may be empty."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable


def has_dim(dim: str) -> bool:
    """Whether the model being built has any entries along a dimension."""
    return dim in pm.modelcontext(None).coords


def standard_normal(name: str, dim: str) -> TensorVariable:
    """A vector of standard normals, or an empty one that is not part of the model."""
    return pm.Normal(name, dims=dim) if has_dim(dim) else pt.zeros(0)
