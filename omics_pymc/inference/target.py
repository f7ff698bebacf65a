"""What the Metropolis kernel knows of a problem: factors of a density, and moves on a vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Factor:
    """Part of a log density.

    Attributes
    ----------
    terms : callable
        Maps the whole vector to a flat array of terms, whose sum is the factor.
    reads : ndarray of bool
        The positions on which it may depend.
    """

    terms: Callable[[np.ndarray], np.ndarray]
    reads: np.ndarray


def log_density(factors: Sequence[Factor], x: np.ndarray) -> float:
    """Sum every term."""
    with np.errstate(invalid="ignore", over="ignore"):
        return float(sum(factor.terms(x).sum() for factor in factors))


@dataclass(frozen=True)
class PlacedMove:
    """A block or, if it has rates, a slide, as positions in the flat vector.

    Attributes
    ----------
    index : ndarray (unit, entry)
        Positions in the vector.
    shift, power : ndarray (unit, entry) or None
        A slide follows ``dx/dt = shift + power * x``.
    knee : ndarray (unit, entry) or None
        Where it is not 0, the slide moves ``knee * sinh(x)`` in place of ``x``.
    repeat, every : int
        The move is made ``repeat`` times in one sweep of ``every``.
    centre : callable or None
        Maps the vector to the point (unit, entry) that a slide stretches about.
    mean, root : ndarray (unit, entry) and (unit, entry, entry), or None
        A first guess at a block's distribution, with the Cholesky factor of its covariance.
    accurate : bool
        Whether the guess is known to be better than a short run could make it.
    swap : bool
        Whether a block sometimes proposes its entries in reverse order.
    spared : float
        Within so many knees of 0, a slide's shift fades out.
    """

    index: np.ndarray
    shift: Any = None
    power: Any = None
    knee: Any = None
    repeat: int = 1
    every: int = 1
    centre: Callable[[np.ndarray], np.ndarray] | None = None
    mean: np.ndarray | None = None
    root: np.ndarray | None = None
    accurate: bool = False
    swap: bool = False
    spared: float = 0.0

    @property
    def speed(self) -> float:
        """A slide's largest rate."""
        return float(np.abs(np.array([self.shift, self.power])).max())

    def rates(self, x: np.ndarray) -> tuple[Any, Any, Any, float]:
        """A slide's shift, power, knee and spared width at ``x``."""
        knee = np.zeros(self.index.shape) if self.knee is None else self.knee
        if self.centre is None:
            return self.shift, self.power, knee, self.spared
        return self.shift - self.power * self.centre(x), self.power, knee, self.spared

    @property
    def slides(self) -> bool:
        """Whether this is a slide."""
        return self.shift is not None
