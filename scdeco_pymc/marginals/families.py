"""The built-in marginals, and their names."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from omics_pymc.errors import InputError, listing
from scdeco_pymc.arguments import Pair, pair
from scdeco_pymc.kernels import ops
from scdeco_pymc.kernels.quantiles import LARGEST_SUMMED, count_quantile
from scdeco_pymc.marginals.base import LogTails, Marginal
from scdeco_pymc.marginals.expression import PG, PLN
from scdeco_pymc.marginals.links import LOGIT

_SMALLEST = 1e-200


class _BetaKernel(Marginal):
    """A family whose tails are incomplete beta functions."""

    stand_in = 0.0  # the kernel skips zeros

    @abstractmethod
    def _as_beta(self, y: TensorVariable, mu: Any, alpha: Any) -> tuple[Any, Any, Any, Any]:
        """The kernel's odds, a and b, and the log Jacobian from its density to that of `y`."""

    def log_tails(self, y: TensorVariable, mu: Any, alpha: Any, tails: bool = True) -> LogTails:
        odds, a, b, jacobian = self._as_beta(y, mu, alpha)
        below, at, above = ops.beta_tails(odds, a, b, self.discrete, tails)
        return LogTails(below, at + jacobian, above)

    def log_density(self, y: TensorVariable, mu: Any, alpha: Any, **extras: Any) -> TensorVariable:
        if type(self).log_tails is not _BetaKernel.log_tails:  # a subclass has its own density
            return super().log_density(y, mu, alpha, **extras)
        return self.log_tails(y, mu, alpha, tails=False).at


class NB(_BetaKernel):
    """Negative binomial counts, with variance ``mu + mu**2 / alpha``."""

    discrete = True
    atoms = (0.0,)

    def _as_beta(self, y: TensorVariable, mu: Any, alpha: Any) -> tuple[Any, Any, Any, Any]:
        return pt.full_like(y, alpha / mu), alpha, y, 0.0

    def quantile(self, u: np.ndarray, mu: Any, alpha: Any) -> np.ndarray:
        """The smallest value whose distribution function reaches `u`.

        Parameters
        ----------
        u, mu, alpha : ndarray

        Returns
        -------
        ndarray
        """
        from scipy import stats  # slow to import

        counts = count_quantile(u, mu, alpha)
        large = counts > LARGEST_SUMMED
        counts[large] = stats.nbinom.ppf(u[large], alpha[large], (alpha / (alpha + mu))[large])
        return counts


class GA(_BetaKernel):
    """Gamma, with shape ``mu * alpha`` and rate ``alpha``."""

    def _as_beta(self, y: TensorVariable, mu: Any, alpha: Any) -> tuple[Any, Any, Any, Any]:
        huge = 1e40  # the gamma is the beta's limit as its second shape grows
        return y * (alpha / huge), mu * alpha, huge, -ops.log(y)

    def quantile(self, u: np.ndarray, mu: Any, alpha: Any) -> np.ndarray:
        """The smallest value whose distribution function reaches `u`.

        Parameters
        ----------
        u, mu, alpha : ndarray

        Returns
        -------
        ndarray
        """
        # A draw that rounds to 0 would pass for dropout.
        return np.maximum(special.gammaincinv(mu * alpha, u) / alpha, _SMALLEST)

    def typical_alpha(self, mean: float) -> float:
        return 3.0 / mean


class Beta(_BetaKernel):
    """Beta, with shapes ``mu * alpha`` and ``(1 - mu) * alpha``."""

    link = LOGIT
    bounds = (0.0, 1.0)
    vague_prior = 0.01

    def _as_beta(self, y: TensorVariable, mu: Any, alpha: Any) -> tuple[Any, Any, Any, Any]:
        return y / (1 - y), mu * alpha, (1 - mu) * alpha, -ops.log(y * (1 - y))

    def quantile(self, u: np.ndarray, mu: Any, alpha: Any) -> np.ndarray:
        """The smallest value whose distribution function reaches `u`.

        Parameters
        ----------
        u, mu, alpha : ndarray

        Returns
        -------
        ndarray
        """
        drawn = special.betaincinv(mu * alpha, (1 - mu) * alpha, u)
        return np.clip(drawn, _SMALLEST, np.nextafter(1, 0))  # 0 and 1 are not in the support

    def typical_alpha(self, mean: float) -> float:
        return 10.0


class OIBeta(Marginal):
    """A beta with mass at 1: a cell that did not drop out is 1 with probability `saturation`.

    With ``zero_inflated=True`` it is ``"ZOIBeta"``, for methylation rates.
    """

    link = LOGIT
    bounds = (0.0, 1.0)
    atoms = (1.0,)
    extras = ("saturation",)
    vague_prior = Beta.vague_prior

    def log_tails(self, y: TensorVariable, mu: Any, alpha: Any, saturation: Any) -> LogTails:
        """Both tails and the density at `y`.

        Parameters
        ----------
        y, mu, alpha, saturation : TensorVariable

        Returns
        -------
        LogTails
        """
        full = y >= 1
        below, at, above = Beta().log_tails(pt.switch(full, 0.5, y), mu, alpha)
        log_full, log_partial = ops.log(saturation), ops.log(1 - saturation)
        return LogTails(
            log_partial + pt.switch(full, 0.0, below),
            pt.switch(full, log_full, log_partial + at),
            pt.switch(full, -np.inf, ops.log(saturation + (1 - saturation) * ops.exp(above))),
        )

    def quantile(self, u: np.ndarray, mu: Any, alpha: Any, saturation: Any) -> np.ndarray:
        """The smallest value whose distribution function reaches `u`.

        Parameters
        ----------
        u, mu, alpha, saturation : ndarray

        Returns
        -------
        ndarray
        """
        partial = Beta().quantile(np.minimum(u / (1 - saturation), 1), mu, alpha)
        return np.where(u > 1 - saturation, 1.0, partial)

    def typical_alpha(self, mean: float) -> float:
        return Beta().typical_alpha(mean)

    @property
    def name(self) -> str:
        return "ZOIBeta" if self.zero_inflated else "OIBeta"


FAMILIES: dict[str, Marginal] = {
    marginal.name: marginal
    for family in (PLN, PG, NB, GA, Beta, OIBeta)
    for marginal in (family(), family(zero_inflated=True))
}


def as_marginal(marginal: str | Marginal | None) -> Marginal:
    """Look up a built-in family by its name, in any letter case, or pass a `Marginal` through.

    None is the default for counts.
    """
    if marginal is None:
        return PLN()
    if isinstance(marginal, Marginal):
        return marginal
    by_name = {name.casefold(): family for name, family in FAMILIES.items()}
    if isinstance(marginal, str) and (found := by_name.get(marginal.strip().casefold())):
        return found
    raise InputError(
        f"Unknown marginal {marginal!r}. Choose from {listing(FAMILIES, most=len(FAMILIES))}, "
        "or give an instance of a Marginal subclass."
    )


def as_marginals(marginals: Pair[str | Marginal | None]) -> tuple[Marginal, Marginal]:
    """The two margins' families. A single one serves both."""
    first, second = pair(marginals, "marginals")
    return as_marginal(first), as_marginal(second)
