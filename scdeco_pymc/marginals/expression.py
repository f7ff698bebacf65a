"""Marginals for counts that are Poisson readings of a cell's expression."""

from abc import abstractmethod
from typing import Any, ClassVar, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from omics_pymc.kernels.ops import log_poisson_lognormal
from scdeco_pymc.kernels import expression, ops
from scdeco_pymc.marginals.base import Marginal


class PoissonMixture(Marginal):
    """A count with mean `mu` and variance ``mu + mu**2 / alpha``, whose latent sets its rate.

    The copula joins the rates, so rho is the correlation of expression, whatever the depth.
    Dropout strikes at random.
    """

    discrete = True
    atoms = (0.0,)
    #: Which curve of `kernels.expression` leads from the latent to the rate.
    curve: ClassVar[int]

    @abstractmethod
    def expression(self, z: np.ndarray, alpha: Any) -> np.ndarray:
        """The rate over its mean, at the latent `z`.

        Parameters
        ----------
        z, alpha : ndarray

        Returns
        -------
        ndarray
        """

    def log_tails(self, y: TensorVariable, mu: Any, alpha: Any) -> NoReturn:
        raise TypeError(f"A count of {self.name} does not confine its latent to an interval.")

    def quantile(self, u: np.ndarray, mu: Any, alpha: Any) -> np.ndarray:
        """The quantile of the rate, of which the count is a random reading."""
        return mu * self.expression(special.ndtri(u), alpha)

    def from_latent(
        self, z: np.ndarray, rng: np.random.Generator, dropout: Any = 0.0, **base: Any
    ) -> np.ndarray:
        counts = rng.poisson(base["mu"] * self.expression(z, base["alpha"]))
        return np.where(rng.random(z.shape) < dropout, 0.0, counts)


class PLN(PoissonMixture):
    """Poisson counts of lognormal expression."""

    curve = expression.LOGNORMAL

    def expression(self, z: np.ndarray, alpha: Any) -> np.ndarray:
        variance = np.log1p(1 / alpha)
        return np.exp(np.sqrt(variance) * z - variance / 2)

    def log_density(self, y: TensorVariable, mu: Any, alpha: Any, **extras: Any) -> TensorVariable:
        variance = ops.vector(ops.log(1 + 1 / pt.as_tensor(alpha)))
        mean, sd = pt.full_like(y, ops.log(mu) - variance / 2), pt.sqrt(variance)
        if sd.type.shape == (1,):
            return log_poisson_lognormal(y[None], mean[None], sd)[0]
        return log_poisson_lognormal(y, mean, sd)


class PG(PoissonMixture):
    """Poisson counts of gamma expression, as in R's ``scdeco.pg``. Alone, they are `NB`."""

    curve = expression.GAMMA

    def expression(self, z: np.ndarray, alpha: Any) -> np.ndarray:
        tail = special.ndtr(-np.abs(z))
        z, alpha, tail = np.broadcast_arrays(z, alpha, tail)
        gamma, upper = np.empty(z.shape), z > 0
        gamma[upper] = special.gammainccinv(alpha[upper], tail[upper])
        gamma[~upper] = special.gammaincinv(alpha[~upper], tail[~upper])
        return gamma / alpha

    def log_density(self, y: TensorVariable, mu: Any, alpha: Any, **extras: Any) -> TensorVariable:
        return ops.beta_tails(pt.full_like(y, alpha / mu), alpha, y, counts=True, tails=False)[1]
