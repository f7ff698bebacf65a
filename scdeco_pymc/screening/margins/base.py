"""What the pairs need to know of their features' fitted margins."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.expression import PoissonMixture
from scdeco_pymc.screening.experiment import Experiment

#: The largest `saturation`, as `margins.expression` calls it.
MOST_SATURATION = 0.5

_BATCH = 200_000  # values that are fitted together, so that they stay in the processor's cache


class Status(IntEnum):
    """Why a row has no result. The first that applies is given."""

    OK = 0
    CONSTANT_FEATURE = 1
    MARGIN_NOT_FITTED = 2
    NEARLY_PERFECT_CORRELATION = 3
    NO_INFORMATION = 4
    TOO_FEW_DONORS = 5

    @property
    def text(self) -> str:
        """As it stands in results."""
        return self.name.lower().replace("_", " ")


class Features(NamedTuple):
    """Values (feature, cell) in an experiment's order of cells, with their family and depth.

    `total` names the depth if that is a count of which these values are part.
    """

    values: sparse.csr_array
    marginal: Marginal
    depth: np.ndarray | None
    total: str | None

    def in_batches(self, fit: Callable[[sparse.csr_array], tuple[Any, ...]]) -> list[np.ndarray]:
        """Apply `fit` to a few features at a time, and join each array that it returns."""
        features, cells = self.values.shape
        step = max(2, _BATCH // cells)
        batches = (fit(self.values[start : start + step]) for start in range(0, features, step))
        return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


class Moments(NamedTuple):
    """What turns two features' products into rho and its variance, by feature and stratum.

    Attributes
    ----------
    skew : ndarray
        The products estimate ``expm1(g * rho) / g``, where g is the product of two skews.
    excess : ndarray
        By what share the latent's variance seems to exceed that which scaled the scores.
    noise : ndarray
        The variance of the scores over their loadings.
    error : ndarray
        What the latent's estimated variance adds to that of rho, over ``rho**2``.
    share : ndarray
        Two features that share a total lose the product of these from their covariance.
    """

    skew: np.ndarray
    excess: np.ndarray
    noise: np.ndarray
    error: np.ndarray
    share: np.ndarray


@dataclass(frozen=True, eq=False)
class Margins(ABC):
    """Some features' fitted margins.

    Attributes
    ----------
    status : ndarray (feature)
    moments : ndarray (field of `Moments`, stratum, feature)
    energy : ndarray (feature)
        The sum of the squared scores.
    total : str or None
        As in `Features`.
    """

    status: np.ndarray
    moments: np.ndarray
    energy: np.ndarray
    total: str | None

    @abstractmethod
    def scores(self, chunk: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores and loadings (feature, cell) of one of the experiment's chunks."""


def stacked(moments: np.ndarray) -> np.ndarray:
    """Rearrange (feature, field, stratum) as `Margins.moments`."""
    return np.ascontiguousarray(moments.transpose(1, 2, 0), np.float32)


def is_constant(experiment: Experiment, y: np.ndarray) -> np.ndarray:
    """Whether each feature is constant in each sample."""
    starts = [sample.cells.start for sample in experiment.samples]
    return np.maximum.reduceat(y, starts, axis=1) == np.minimum.reduceat(y, starts, axis=1)


def spread_error(experiment: Experiment, noise: Any, first: Any, second: Any) -> np.ndarray:
    """`Moments.error` for normal scores, from the sums of the loadings and of their squares."""
    return (noise**2 / 2 - 2 * noise * first / experiment.sizes) / second


def latent_shape(
    marginal: PoissonMixture, saturation: np.ndarray, variation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of saturated expression with its latent, and its `Moments.skew`.

    `variation` (feature, stratum) is its squared coefficient of variation.
    """
    table = _shapes(marginal)
    place = saturation[:, None] * ((len(table) - 1) / MOST_SATURATION)
    found = np.zeros((2, *variation.shape))
    for k, (known, *columns) in enumerate(table):
        weight = np.maximum(1 - np.abs(place - k), 0)
        found += [weight * np.interp(variation, known, column) for column in columns]
    return found[0], found[1]


@cache
def _shapes(marginal: PoissonMixture) -> np.ndarray:
    """By saturation: the variation, correlation and skew along a range of alpha."""
    z, weights = special.roots_hermitenorm(80)
    weights /= weights.sum()
    expression = marginal.expression(z, np.geomspace(1e4, 0.02, 80)[:, None])
    saturation = np.linspace(1e-9, MOST_SATURATION, 21)[:, None, None]
    values = -np.expm1(-saturation * expression) / saturation
    mean, linear, square = np.moveaxis(values @ (np.array([z**0, z, z**2 - 1]) * weights).T, -1, 0)
    variance = (values - mean[..., None]) ** 2 @ weights
    return np.stack([variance / mean**2, linear / np.sqrt(variance), square / linear], axis=1)
