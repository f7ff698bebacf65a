"""Combine donors' estimates of tau, as in a random-effects meta-analysis, for many pairs at once.

Arrays have their terms first and their pairs last, so that the small matrix algebra runs as
operations on long vectors.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

#: Three paired donors, or two against two, have two degrees of freedom at best.
FEWEST_DF = 1.5

_FREE_SD = 30.0  # donors' baselines that vary this much are in effect fitted one by one
_VAGUE = 1e-6  # a precision that only keeps matrices invertible


class Summaries(NamedTuple):
    """Each donor's log-likelihood of tau, as ``tau' shift - tau' information tau / 2``."""

    information: np.ndarray  # (term, term, donor, pair)
    shift: np.ndarray  # (term, donor, pair)


class Heterogeneity(NamedTuple):
    """The standard deviation between donors of tau's intercept, and of its slopes."""

    baseline: float
    slope: float

    def spread(self, within: np.ndarray) -> np.ndarray:
        """That of each term. One that is constant within donors has none of its own."""
        return np.r_[self.baseline, self.slope * within[1:]]


class Pooled(NamedTuple):
    """The common tau, and each donor's part in it."""

    tau: np.ndarray  # (term, pair)
    covariance: np.ndarray  # (term, term, pair)
    weights: np.ndarray  # (term, term, donor, pair)
    residuals: np.ndarray  # (term, donor, pair): weights times the donor's departure from tau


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


def _loosen(summaries: Summaries, spread: np.ndarray) -> tuple[Summaries, np.ndarray]:
    """Integrate out each donor's own effects, one term at a time. Also: -2 log of what remains."""
    weights, shift = summaries.information.copy(), summaries.shift.copy()
    deviance = np.zeros(shift.shape[1:])
    for k in np.flatnonzero(spread):
        precision = spread[k] ** -2 + weights[k, k]
        deviance += np.log(precision * spread[k] ** 2) - shift[k] ** 2 / precision
        share = weights[k] / precision
        shift -= share * shift[k]
        weights -= share[:, None] * weights[k]
    return Summaries(weights, shift), deviance


def pool(summaries: Summaries, spread: np.ndarray, precision: float = _VAGUE) -> Pooled:
    """Generalised least squares, for donors that vary by `spread` and a prior of `precision`."""
    (weights, shift), _ = _loosen(summaries, spread)
    covariance = _inverse(weights.sum(axis=2) + precision * np.eye(len(spread))[..., None])
    tau = times(covariance, shift.sum(axis=1))
    return Pooled(tau, covariance, weights, shift - times(weights, tau[:, None]))


def estimate_heterogeneity(summaries: Summaries, within: np.ndarray) -> Heterogeneity:
    """The heterogeneity that is likeliest (by REML) if all these pairs share it."""

    def deviance(logs: np.ndarray) -> float:
        loose, remainder = _loosen(summaries, Heterogeneity(*np.exp(logs)).spread(within))
        pooled = pool(loose, np.zeros(len(within)))
        volume = np.linalg.slogdet(np.moveaxis(pooled.covariance, -1, 0))[1]
        fitted = (pooled.tau * loose.shift.sum(axis=1)).sum()
        prior = np.sum((logs - np.log(0.1)) ** 2)  # matters when there are only a few pairs
        return float(remainder.sum() - volume.sum() - fitted + prior)

    found = optimize.minimize(deviance, np.log([0.1, 0.1]), method="Nelder-Mead", tol=1e-3)
    return Heterogeneity(*np.exp(found.x).tolist())


def term_tests(
    summaries: Summaries, within: np.ndarray, heterogeneity: Heterogeneity, terms: list[int]
) -> dict[str, np.ndarray]:
    """Estimate terms, and measure how much the donors disagree about each.

    `heterogeneity` only sets the donors' weights. A term that varies within donors is estimated
    within them, so that differences between donors cannot pass for it.

    Returns
    -------
    dict of ndarray (term, pair)
        ``estimate``; the ``variance`` that the weights imply; the ``dispersion`` by which the
        donors' residuals say to multiply it; and that factor's degrees of freedom, ``df``.
    """
    spreads = {False: heterogeneity, True: heterogeneity._replace(baseline=_FREE_SD)}
    fits = {kind: pool(summaries, spreads[kind].spread(within)) for kind in set(within[terms])}
    columns = zip(*(_test(fits[within[k]], k) for k in terms), strict=True)
    return dict(
        zip(("estimate", "variance", "dispersion", "df"), map(np.array, columns), strict=True)
    )


def _test(pooled: Pooled, term: int) -> tuple[np.ndarray, ...]:
    """Average the donors' squared standardised residuals; degrees of freedom by Satterthwaite."""
    covariance = pooled.covariance[:, :, None]
    direction, variance = covariance[term], pooled.covariance[term, term]
    pull = times(pooled.weights, direction)
    influence = (pull * direction).sum(axis=0) / variance  # sums to 1 over donors
    absorbed = (pull * times(covariance, pull)).sum(axis=0) / variance
    expected = influence - absorbed  # of the squared residual, over the variance
    residual = (pooled.residuals * direction).sum(axis=0)

    # A donor who alone decides the estimate has no residual, and nothing shows how donors vary.
    replicated = expected > 1e-4 * influence + 1e-12
    say = replicated * influence / (influence + 0.2 / len(influence))  # alike for all who matter
    per_square = say / np.where(replicated, expected * variance, 1.0)
    total = say.sum(axis=0) + 1e-12
    dispersion = (per_square * residual**2).sum(axis=0) / total

    mixed = np.einsum("ij...,jk...->ik...", covariance, pull[:, None] * pull * per_square).sum(2)
    shared = np.einsum("ij...,ji...->...", mixed, mixed)
    overlap = (say**2 - (per_square * absorbed * variance) ** 2).sum(axis=0) + shared
    testable = (influence * replicated).sum(axis=0) > 0.9
    df = np.where(testable, total**2 / np.maximum(overlap, 1e-12), 0.0)
    return pooled.tau[term], variance, dispersion, df
