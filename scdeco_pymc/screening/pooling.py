"""Combine donors' estimates of rho, as in a random-effects meta-analysis, for many pairs at once.

Arrays have their terms first and their pairs last, so that the small matrix algebra runs as
operations on long vectors.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

#: Three paired donors, or two against two, have two degrees of freedom at best.
FEWEST_DF = 1.5

_FREE_SD = 30.0  # donors' baselines that vary this much are in effect fitted one by one
_FEW_DONORS = 16  # for whom a dense product is faster
_VAGUE = 1e-6  # a precision that only keeps matrices invertible


class Summaries(NamedTuple):
    """Each donor's log-likelihood of coefficients b, as ``b' shift - b' information b / 2``."""

    information: np.ndarray  # (term, term, donor, pair)
    shift: np.ndarray  # (term, donor, pair)


class Summariser:
    """Regresses strata's estimates on their covariates `x` (stratum, term), within each donor."""

    def __init__(self, x: np.ndarray, donor_of: np.ndarray) -> None:
        self._shape = x.shape[1], donor_of.max() + 1
        squares = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
        self._first, self._second = (self._by_donor(columns, donor_of) for columns in (x, squares))

    def _by_donor(self, columns: np.ndarray, donor_of: np.ndarray) -> Any:
        strata, width = columns.shape
        rows = np.arange(width) * self._shape[1] + donor_of[:, None]
        places = rows.ravel(), np.arange(strata).repeat(width)
        matrix = sparse.csr_array((columns.ravel(), places), (width * self._shape[1], strata))
        return matrix.toarray() if self._shape[1] <= _FEW_DONORS else matrix

    def __call__(self, rho: np.ndarray, precision: np.ndarray) -> Summaries:
        """Summarise estimates (stratum, pair)."""
        return Summaries(
            (self._second @ precision).reshape(self._shape[0], *self._shape, -1),
            (self._first @ (precision * rho)).reshape(*self._shape, -1),
        )


class Heterogeneity(NamedTuple):
    """The standard deviation between donors of rho's intercept, and of its slopes."""

    baseline: float
    slope: float

    def spread(self, within: np.ndarray, paired: bool = False) -> np.ndarray:
        """That of each term. One that is constant within donors has none of its own.

        If `paired`, baselines are free, so that differences between donors cannot pass for a term.
        """
        return np.r_[_FREE_SD if paired else self.baseline, self.slope * within[1:]]


class Pooled(NamedTuple):
    """The common coefficients, and each donor's part in it."""

    mean: np.ndarray  # (term, pair)
    covariance: np.ndarray  # (term, term, pair)
    weights: np.ndarray  # (term, term, donor, pair)
    residuals: np.ndarray  # (term, donor, pair): weights times the donor's departure from the mean


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Matrix times vector, over leading axes."""
    return np.einsum("ij...,j...->i...", matrix, vector)


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert positive definite matrices, by sweeping each pivot."""
    result = matrix.copy()
    for k in range(len(result)):
        pivot = 1 / result[k, k]
        row = result[k] * pivot
        result -= result[:, k, None] * row
        result[k] = result[:, k] = row
        result[k, k] = -pivot
    return -result


def _loosen(summaries: Summaries, spread: np.ndarray) -> tuple[Summaries, list[Any]]:
    """Integrate out each donor's own effects, one term at a time. Also: each step's pivots."""
    weights, shift = summaries
    pivots = []
    for k in np.flatnonzero(spread):
        precision = spread[k] ** -2 + weights[k, k]
        pivots.append((precision, shift[k], spread[k]))
        share = weights[k] / precision
        weights, shift = weights - share[:, None] * weights[k], shift - share * shift[k]
    return Summaries(weights, shift), pivots


def pool(summaries: Summaries, spread: np.ndarray) -> Pooled:
    """Generalised least squares, for donors whose coefficients vary by `spread`."""
    (weights, shift), _ = _loosen(summaries, spread)
    covariance = _inverse(weights.sum(axis=2) + _VAGUE * np.eye(len(spread))[..., None])
    mean = times(covariance, shift.sum(axis=1))
    return Pooled(mean, covariance, weights, shift - times(weights, mean[:, None]))


def estimate_heterogeneity(summaries: Summaries, within: np.ndarray) -> Heterogeneity:
    """The heterogeneity that is likeliest (by REML) if all these pairs share it."""

    def deviance(logs: np.ndarray) -> float:
        loose, pivots = _loosen(summaries, Heterogeneity(*np.exp(logs)).spread(within))
        remainder = sum((np.log(p * sd**2) - shift**2 / p).sum() for p, shift, sd in pivots)
        pooled = pool(loose, np.zeros(len(within)))
        volume = np.linalg.slogdet(np.moveaxis(pooled.covariance, -1, 0))[1]
        fitted = (pooled.mean * loose.shift.sum(axis=1)).sum()
        prior = np.sum((logs - start) ** 2)  # matters when there are only a few pairs
        return float(remainder - volume.sum() - fitted + prior)

    from scipy import optimize  # slow to import

    start = np.log([0.05, 0.05])
    options = {"initial_simplex": start + np.array([[0, 0], [0.7, 0], [0, -0.7]]), "fatol": np.inf}
    found = optimize.minimize(deviance, start, method="Nelder-Mead", tol=0.02, options=options)
    return Heterogeneity(*np.exp(found.x).tolist())


class Disagreement(NamedTuple):
    """A test of some contrasts.

    Attributes
    ----------
    z : ndarray
        The root mean square of the contrasts, in units of the errors that the weights imply.
    dispersion : ndarray
        What the donors' residuals say to multiply those errors' variance by.
    df : ndarray
        That factor's degrees of freedom; 0 if one donor decides the estimate alone.
    """

    z: np.ndarray
    dispersion: np.ndarray
    df: np.ndarray


def whiten(pooled: Pooled, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Disagreement.z` of `contrasts` (row, term), and their independent directions."""
    directions = contrasts @ pooled.covariance  # (term, row, pair)
    values = contrasts @ pooled.mean
    covariance = np.tensordot(contrasts, directions, 1)
    if len(contrasts) == 1:
        per_error = 1 / np.sqrt(covariance[0, 0])
        return np.abs(values[0]) * per_error, directions * per_error
    variances, axes = np.linalg.eigh(np.moveaxis(covariance, -1, 0))
    root = np.ascontiguousarray((axes / np.sqrt(np.abs(variances))[:, None]).T)
    z = np.sqrt(np.mean(times(root, values) ** 2, axis=0))
    return z, np.einsum("tr...,qr...->tq...", directions, root)


def disagreement(pooled: Pooled, contrasts: np.ndarray) -> Disagreement:
    """Average the donors' squared standardised residuals; degrees of freedom by Satterthwaite."""
    z, directions = whiten(pooled, contrasts)
    pull = np.einsum("ijdp,jqp->iqdp", pooled.weights, directions)
    moved = np.einsum("ijp,jqdp->iqdp", pooled.covariance, pull)
    # The covariance of a donor's residual is its influence, less what the fit absorbs of that.
    influences = np.einsum("iqdp,irp->qrdp", pull, directions)
    absorbed = np.einsum("iqdp,irdp->qrdp", pull, moved)
    left = influences - absorbed
    influence, expected = (
        np.einsum("qqdp->dp", influences) / len(contrasts),
        np.einsum("qqdp->dp", left),
    )
    residuals = np.einsum("idp,iqp->qdp", pooled.residuals, directions)

    # A donor who alone decides the estimate has no residual, and nothing shows how donors vary.
    replicated = expected > 1e-4 * influence + 1e-12
    say = replicated * influence / (influence + 0.2 / len(influence))  # alike for all who matter
    per_square = say / np.where(replicated, expected, 1.0)
    total = say.sum(axis=0) + 1e-12
    dispersion = np.einsum("dp,qdp,qdp->p", per_square, residuals, residuals) / total

    mixed = np.einsum("iqdp,jqdp->ijp", moved * per_square, pull)
    own = np.einsum("qrdp,qrdp->dp", influences, left - absorbed)
    overlap = np.einsum("dp,dp->p", per_square**2, own) + np.einsum("ijp,jip->p", mixed, mixed)
    testable = np.einsum("dp,dp->p", influence, replicated) > 0.9
    return Disagreement(z, dispersion, np.where(testable, total**2 / np.maximum(overlap, 1e-12), 0))
