"""Where each free variable of a model lies in the flat, unconstrained vector that samplers move."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pymc.initial_point import make_initial_point_fn
from pytensor import config

from omics_pymc.backend.flags import in_numpy
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.transforms import Asinh

# By default PyTensor leaves the source of each function that it compiles in the temporary folder.
# Every sampler starts from a layout, so this is set before any of them compiles.
config.generated_src_dir = config.generated_src_dir or str(config.base_compiledir / "source")


@dataclass(frozen=True)
class Slot:
    """One free variable's place. Its shape is the unconstrained one.

    ``knee`` is that of its ``Asinh`` transform, or 0.
    """

    value_name: str
    offset: int
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    knee: float = 0.0

    @property
    def span(self) -> slice:
        """The variable's stretch of the flat vector."""
        return slice(self.offset, self.offset + math.prod(self.shape))

    @property
    def positions(self) -> np.ndarray:
        """The position of each entry, in the variable's shape."""
        return np.arange(self.span.start, self.span.stop).reshape(self.shape)


@dataclass(frozen=True)
class Layout:
    """The slots of a model's free variables, by name, and the point where sampling starts."""

    slots: dict[str, Slot]
    start: np.ndarray

    @classmethod
    def of(cls, model: pm.Model, start: Mapping[str, ArrayLike] | None = None) -> "Layout":
        """Lay out a model. ``start`` holds initial values on the variables' own scale."""
        names = [rv.name for rv in model.free_RVs]
        if unknown := [name for name in start or {} if name not in names]:
            raise InputError(
                f"Initial values were given for {listing(unknown)}, which the model does not "
                f"sample. Its free variables are {listing(names, 30)}."
            )
        with in_numpy():
            point = make_initial_point_fn(model=model, overrides=dict(start or {}))(0)
        slots, offset = {}, 0
        for rv in model.free_RVs:
            value_name = model.rvs_to_values[rv].name
            dims = tuple(model.named_vars_to_dims.get(rv.name, ()))
            transform = model.rvs_to_transforms[rv]
            knee = transform.knee if isinstance(transform, Asinh) else 0.0
            slots[rv.name] = Slot(value_name, offset, point[value_name].shape, dims, knee)
            offset = slots[rv.name].span.stop
        return cls(slots, flatten(slots, point))

    def split(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Cut vectors, along the last axis, into the unconstrained values that PyMC names."""
        return {
            slot.value_name: x[..., slot.span].reshape((*x.shape[:-1], *slot.shape))
            for slot in self.slots.values()
        }


def flatten(slots: Mapping[str, Slot], point: Mapping[str, np.ndarray]) -> np.ndarray:
    """Join the values of a PyMC point into one vector."""
    return np.concatenate([np.ravel(point[s.value_name]) for s in slots.values()], dtype=float)


def disperse(
    centre: np.ndarray, offset: np.ndarray, logp: Callable[[np.ndarray], float]
) -> np.ndarray:
    """Start a chain at ``centre + offset``, or nearer the centre if the density is zero there."""
    for shrinkage in 0.5 ** np.arange(12):
        if np.isfinite(logp(start := centre + shrinkage * offset)):
            return start
    if np.isfinite(logp(centre)):
        return centre.copy()
    raise pm.exceptions.SamplingError(
        "The model's density is zero or undefined at its initial values. "
        "Model.debug() shows which variable is at fault."
    )


def jitter(size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw an offset that sets a chain apart from the others, as R-hat needs."""
    return rng.uniform(-0.5, 0.5, size)
