"""`Marginal`: what the copula needs to know of one feature's distribution."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from scdeco_pymc.kernels import ops
from scdeco_pymc.marginals.links import LOG, LOGIT, Link


class LogTails(NamedTuple):
    """``log P(Y < y)``, the log density or probability of ``y``, and ``log P(Y > y)``."""

    below: TensorVariable
    at: TensorVariable
    above: TensorVariable

    @classmethod
    def of(cls, dist: TensorVariable, y: TensorVariable) -> Self:
        """Take the three from a PyMC distribution, such as ``pm.LogNormal.dist(m, s)``.

        Parameters
        ----------
        dist, y : TensorVariable

        Returns
        -------
        LogTails
        """
        import pymc as pm  # slow, and a screen has no other use for it

        step = 1 if dist.dtype.startswith("int") else 0
        return cls(pm.logcdf(dist, y - step), pm.logp(dist, y), pm.logccdf(dist, y))


@dataclass(frozen=True, eq=False)
class Marginal(ABC):
    """A family of distributions for one feature, with a mean `mu` and a positive `alpha`.

    A subclass writes `log_tails` and `quantile` for the family without dropout, and sets the class
    attributes that differ from the defaults. Dropout, the copula, gradients, sampling, screening
    and input checks then follow.

    Attributes
    ----------
    zero_inflated : bool
        Whether a cell may drop out, and show 0. Set it for each instance.
    link : Link
        Of the mean.
    discrete : bool
        Whether the values are whole numbers.
    bounds : tuple of float
        The open interval that holds the values.
    atoms : tuple of float
        Values that have a probability of their own, though the family is continuous or they lie
        on its bounds.
    extras : tuple of str
        Names of further probabilities. Each gets a logit link and the dropout formula, and comes
        to both methods as a keyword.

    Examples
    --------
    >>> class LogNormal(Marginal):
    ...     def log_tails(self, y, mu, alpha):
    ...         return LogTails.of(pm.LogNormal.dist(pt.log(mu), tau=alpha), y)
    ...
    ...     def quantile(self, u, mu, alpha):
    ...         return mu * np.exp(special.ndtri(u) / np.sqrt(alpha))
    >>> LogNormal(zero_inflated=True).name
    'ZILogNormal'
    """

    zero_inflated: bool = False

    link: ClassVar[Link] = LOG
    discrete: ClassVar[bool] = False
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)
    atoms: ClassVar[tuple[float, ...]] = ()
    extras: ClassVar[tuple[str, ...]] = ()
    #: What `log_tails` sees in place of a zero that only dropout explains. Its answer is unused.
    stand_in: ClassVar[float] = 0.5
    #: Shape and rate of the gamma prior on `alpha` under ``Priors.published()``.
    vague_prior: ClassVar[float] = 0.001

    def __eq__(self, other: object) -> bool:
        # Compiled code is shared between equals, so every attribute of a subclass must count.
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), self.zero_inflated))

    @abstractmethod
    def log_tails(self, y: TensorVariable, mu: Any, alpha: Any, *args: Any, **kw: Any) -> LogTails:
        """Both tails and the density at `y`, a vector; parameters are vectors or scalars.

        Compute each tail directly, not as the other's complement, so that outliers stay accurate.

        Parameters
        ----------
        y, mu, alpha : TensorVariable
        *args, **kw
            The `extras`, by name.

        Returns
        -------
        LogTails
        """

    @abstractmethod
    def quantile(self, u: np.ndarray, mu: Any, alpha: Any, *args: Any, **kw: Any) -> np.ndarray:
        """The smallest value whose distribution function reaches `u`; all are NumPy vectors.

        Parameters
        ----------
        u, mu, alpha : ndarray
        *args, **kw
            The `extras`, by name.

        Returns
        -------
        ndarray
        """

    def log_density(self, y: TensorVariable, mu: Any, alpha: Any, **extras: Any) -> TensorVariable:
        """The density alone, to which `screen` fits margins. Override it if tails cost extra.

        Parameters
        ----------
        y, mu, alpha : TensorVariable
        **extras

        Returns
        -------
        TensorVariable
        """
        return self.log_tails(y, mu, alpha, **extras).at

    def typical_alpha(self, mean: float) -> float:
        """A plausible `alpha` for data with this mean: the centre of its prior, and its start.

        Parameters
        ----------
        mean : float

        Returns
        -------
        float
        """
        return 3.0

    @property
    def name(self) -> str:
        """The family's name in messages and results."""
        return "ZI" * self.zero_inflated + type(self).__name__

    @property
    def shares(self) -> tuple[str, ...]:
        """The names of the parameters that are probabilities, and follow the dropout formula."""
        return ("dropout",) * self.zero_inflated + self.extras

    @property
    def links(self) -> dict[str, Link]:
        """The link of each parameter, in the order in which they are passed around."""
        return {"mu": self.link, "alpha": LOG} | dict.fromkeys(self.shares, LOGIT)

    def is_atom(self, y: Any) -> Any:
        """Where `y`, an array or tensor, has a probability without dropout's help.

        Parameters
        ----------
        y : ndarray or TensorVariable

        Returns
        -------
        ndarray or TensorVariable of bool
        """
        found = _within(y, *self.bounds) & (np.floor(y) >= y) if self.discrete else y < -math.inf
        for atom in self.atoms:
            found = found | _equal(y, atom)
        return found

    def supports(self, y: Any) -> Any:
        """Where `y`, an array or tensor, is a possible value.

        Parameters
        ----------
        y : ndarray or TensorVariable

        Returns
        -------
        ndarray or TensorVariable of bool
        """
        possible = self.is_atom(y) if self.discrete else self.is_atom(y) | _within(y, *self.bounds)
        return possible | _equal(y, 0) if self.zero_inflated else possible

    def is_ordinary(self, y: np.ndarray) -> np.ndarray:
        """Where `y` says something about `mu` and `alpha`.

        Parameters
        ----------
        y : ndarray

        Returns
        -------
        ndarray of bool
        """
        if self.discrete:
            return np.ones(y.shape, bool)
        return ~self.is_atom(y) & ~(self.zero_inflated & (y == 0))

    def level(self, y: np.ndarray, offset: np.ndarray | None) -> tuple[float, float]:
        """Rough estimates of the mean's predictor less its offset, and of the mean itself.

        Parameters
        ----------
        y : ndarray
        offset : ndarray or None

        Returns
        -------
        level, mean : float
        """
        ordinary = self.is_ordinary(y)
        if not ordinary.any():
            return 0.0, float(self.link.inverse(0.0))
        mean, shift = y[ordinary].mean(), np.zeros(1) if offset is None else offset[ordinary]
        typical = np.log(np.exp(shift).mean()) if self.link == LOG else shift.mean()
        return float(self.link.link(mean) - typical), float(mean)

    def rough_share(self, y: np.ndarray, parameter: str) -> float:
        """A rough estimate of one of `shares`.

        Parameters
        ----------
        y : ndarray
        parameter : str

        Returns
        -------
        float
        """
        cells = y == 0 if parameter == "dropout" else self.is_atom(y)
        return float(np.clip(cells.mean() / (2 if self.discrete else 1), 0.02, 0.98))

    def columns(self, y: TensorVariable, dropout: Any = 0.0, **base: Any) -> list[TensorVariable]:
        """The rows of this margin's table for the copula kernel (see `kernels.latent`).

        Parameters
        ----------
        y, dropout : TensorVariable
        **base
            The other parameters.

        Returns
        -------
        list of TensorVariable
        """
        atom = self.is_atom(y)
        zero = _equal(y, 0) if self.zero_inflated else 0.0
        tails = self.log_tails(self._without_dropouts(y), **base)
        return [ops.vector(row) for row in (*tails, dropout, atom, zero)]

    def logp(self, y: TensorVariable, dropout: Any = None, **base: Any) -> TensorVariable:
        """The log density of this margin by itself, dropout included.

        Parameters
        ----------
        y : TensorVariable
        dropout : TensorVariable, optional
        **base
            The other parameters.

        Returns
        -------
        TensorVariable
        """
        at = self.log_density(self._without_dropouts(y), **base)
        if dropout is None:
            return at
        zero = _equal(y, 0)
        natural = ops.exp(at) if self.is_atom(np.float64(0)) else 0.0
        mixed = ops.log(pt.switch(zero, dropout + (1 - dropout) * natural, 1 - dropout))
        return mixed + pt.switch(zero, 0.0, at)

    def _without_dropouts(self, y: TensorVariable) -> TensorVariable:
        if self.zero_inflated and self.stand_in and not self.is_atom(np.float64(0)):
            return pt.switch(_equal(y, 0), self.stand_in, y)
        return y

    def from_latent(self, z: np.ndarray, rng: np.random.Generator, **parameters: Any) -> np.ndarray:
        """Turn standard normal latents into values.

        Parameters
        ----------
        z : ndarray
        rng : Generator
            For a family whose latent leaves something to chance.
        **parameters

        Returns
        -------
        ndarray
        """
        return self.draw(special.ndtr(z), **parameters)

    def draw(self, u: np.ndarray, dropout: Any = 0.0, **base: Any) -> np.ndarray:
        """Turn uniform numbers into values, with dropout at the low end.

        Parameters
        ----------
        u, dropout : ndarray
        **base
            The other parameters.

        Returns
        -------
        ndarray
        """
        u, dropout, *values = np.broadcast_arrays(u, dropout, *base.values())
        kept = u >= dropout
        rescaled = np.clip((u[kept] - dropout[kept]) / (1 - dropout[kept]), 1e-300, 1 - 1e-16)
        drawn = np.zeros(u.shape)
        drawn[kept] = self.quantile(
            rescaled, **{name: value[kept] for name, value in zip(base, values, strict=True)}
        )
        return drawn


def _equal(y: Any, value: float) -> Any:
    return (y >= value) & (y <= value)  # == compares tensors by identity


def _within(y: Any, low: float, high: float) -> Any:
    return (y > low) & (y < high)
