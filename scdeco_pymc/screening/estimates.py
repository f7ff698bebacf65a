"""Estimate the rho of many pairs in each stratum, from matrix products of their scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scdeco_pymc.screening.experiment import Experiment
from scdeco_pymc.screening.margins.base import Margins, Moments, Status

_DENSE = 0.02  # the share of pairs beyond which a whole matrix product is faster
_GATHERED = 64  # listed pairs at a time
_NUMBERS = 100_000  # in one array over strata or donors, so that it stays in cache
_DUPLICATE = 0.995  # a correlation of the scores themselves
_LARGEST_RHO = 0.98  # to expand about


class Expansion(NamedTuple):
    """Pairs' products by stratum and pair, from which rho follows to first order about any value.

    A stratum's own ratio of covariance to variances would be biased if it is small or shallow.
    The expansion is not, and still carries the variances' errors into how much donors differ.
    The fields after `weights`, the precision at a rho of 0, combine the two features' `Moments`.
    """

    covariance: np.ndarray
    weights: np.ndarray
    skew: np.ndarray
    excess: np.ndarray
    error: np.ndarray
    per_cell: np.ndarray

    def centre(self) -> np.ndarray:
        """Roughly, each pair's rho in all strata; near 0 if they say little."""
        total = self.weights.sum(axis=0) + 2
        mean, skew, excess = (
            np.einsum("sp,sp->p", self.weights, values) / total
            for values in (self.covariance, self.skew, self.excess)
        )
        mean /= np.maximum(1 + excess, 0.5)
        centre = 2 * mean / (1 + np.sqrt(np.maximum(1 + 2 * skew * mean, 0.1)))
        return np.clip(centre, -_LARGEST_RHO, _LARGEST_RHO)

    def about(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each stratum's rho and precision, if rho is near `centre`."""
        power = self.skew * centre + np.float32(1e-20)
        rise = np.expm1(power)
        slope, square = 1 + rise, centre**2
        rho = centre + (self.covariance - centre * (rise / power) * (1 + self.excess)) / slope
        relative = 1 + self.weights * square * ((1 + square) * self.per_cell + self.error)
        precision = self.weights * slope**2 / np.maximum(relative, (1 - square) ** 2)
        return rho.astype(float), precision.astype(float)


class Estimates(NamedTuple):
    """Some pairs' estimates, with their pairs along the last axis.

    Attributes
    ----------
    pairs : ndarray
        Their numbers in the panel.
    rho, precision : ndarray (stratum, pair)
        An estimate is close to unbiased and normal, so it may lie beyond 1.
    status : ndarray
    misfit : ndarray (stratum, pair)
        For independent cells, how much more their products vary than `precision` allows for.
    expansion : Expansion or None
        What `rho` and `precision` came from.
    """

    pairs: np.ndarray
    rho: np.ndarray
    precision: np.ndarray
    status: np.ndarray
    misfit: np.ndarray
    expansion: Expansion | None = None

    @property
    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's rho over all strata, and its precision."""
        precision = self.precision.sum(axis=0) + 1e-12
        return np.einsum("sp,sp->p", self.rho, self.precision) / precision, precision

    def only(self, chosen: np.ndarray | slice) -> "Estimates":
        """Some of the pairs."""
        pairs, rho, precision, status, misfit = (field[..., chosen] for field in self[:5])
        expansion = self.expansion and Expansion(*(field[:, chosen] for field in self.expansion))
        return Estimates(pairs, rho, precision, status, misfit, expansion)


def estimate(
    experiment: Experiment, left: Margins, right: Margins, pairs: np.ndarray, rows: np.ndarray
) -> Iterator[Estimates]:
    """Estimate `pairs`, a few at a time. `rows` (2, pair) gives their place in each margin."""
    sums = _products(experiment, left, right, rows)
    terms, donors = experiment.x.shape[1], len(experiment.donors)
    step = max(128, _NUMBERS // max(len(experiment.x), terms**2 * donors))
    for some in (slice(start, start + step) for start in range(0, len(pairs), step)):
        i, j = rows[:, some]
        first, second = Moments(*left.moments.take(i, 2)), Moments(*right.moments.take(j, 2))
        shared = left.total is not None and left.total == right.total
        expansion = _expansion(experiment, sums[..., some], first, second, shared)
        centre = expansion.centre()
        rho, precision = expansion.about(centre)
        independent = experiment.independent
        misfit = (
            _misfit(sums[..., some], expansion, centre) if independent else np.ones((1, len(i)))
        )

        alike = sums[0, :, some].sum(axis=0) ** 2 > _DUPLICATE**2 * left.energy[i] * right.energy[j]
        own = left.status[i], right.status[j]
        status = np.where(np.minimum(*own) > 0, np.minimum(*own), np.maximum(*own))
        status = np.where(alike & (status == 0), Status.NEARLY_PERFECT_CORRELATION, status)
        yield Estimates(pairs[some], rho, precision, status.astype(np.int8), misfit, expansion)


def _products(
    experiment: Experiment, left: Margins, right: Margins, rows: np.ndarray
) -> np.ndarray:
    """Sums (kind, stratum, pair) of products: of scores, of loadings, and of squared scores."""
    used = np.zeros((2, max(len(left.status), len(right.status))), bool)
    used[0, rows[0]] = used[1, rows[1]] = True
    if left is right:
        used[:] = used.any(axis=0)
    first, second = map(np.flatnonzero, used)
    i, j = (np.cumsum(own)[side] - 1 for own, side in zip(used, rows, strict=True))
    flat = i * len(second) + j if len(i) > _DENSE * len(first) * len(second) else None

    def factors(margins: Margins, chunk: int, features: np.ndarray) -> list[np.ndarray]:
        scores, loadings = margins.scores(chunk, features)
        return [scores, loadings, *([scores**2] if experiment.independent else [])]

    sums = np.zeros((2 + experiment.independent, len(experiment.x), len(i)), np.float32)
    for number, chunk in enumerate(experiment.chunks()):
        own = factors(left, number, first)
        others = own if left is right else factors(right, number, second)
        for total, a, b in zip(sums[:, chunk.stratum], own, others, strict=True):
            if flat is not None:
                total += (a @ b.T).take(flat)
                continue
            for some in (slice(k, k + _GATHERED) for k in range(0, len(i), _GATHERED)):
                total[some] += np.vecdot(a[i[some]], b[j[some]])
    return sums


def _expansion(
    experiment: Experiment, sums: np.ndarray, first: Moments, second: Moments, shared: bool
) -> Expansion:
    loadings = np.maximum(sums[1], 1e-12)
    covariance = sums[0] / loadings
    if shared:
        covariance += first.share * second.share
    return Expansion(
        covariance,
        np.where(sums[1] > 1e-9, loadings / (first.noise * second.noise), 0),
        first.skew * second.skew,
        (first.excess + second.excess) / 2,
        first.error + second.error,
        np.broadcast_to(1 / experiment.sizes[:, None].astype(np.float32), loadings.shape),
    )


def _misfit(sums: np.ndarray, expansion: Expansion, centre: np.ndarray) -> np.ndarray:
    """The sum of the squared products, over what normal scores would give."""
    weights, loadings = expansion.weights, np.maximum(sums[1], 1e-12)
    expected = weights * (1 + 2 * centre**2 * loadings * expansion.per_cell)
    return sums[2] * (weights / loadings) ** 2 / (expected + 1e-12)
