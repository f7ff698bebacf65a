"""Scores of counts that are Poisson readings of expression, free of depth and of level.

If ``y`` is Poisson with the mean ``mu * e``, then ``(1 - (1 - c / mu)**y) / c`` has the mean
``(1 - exp(-c * e)) / c`` whatever ``mu`` is, and whatever the distribution of the expression ``e``.
So deep and shallow cells measure the same thing. At a `saturation` ``c`` of 0 this is the moment
estimator, ``y / mu``. A larger one tames outliers much as a log does, but needs ``mu > c``.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scdeco_pymc.means import counts_response, fit_means
from scdeco_pymc.screening.experiment import Chunk, Experiment, Sample
from scdeco_pymc.screening.margins.base import (
    MOST_SATURATION,
    Features,
    Margins,
    Moments,
    Status,
    is_constant,
    latent_shape,
    spread_error,
    stacked,
)

_SATURATION = 0.35  # over the mean of a shallow cell, for a sparse feature
_SHALLOW = 0.85  # standard deviations of the log mean below its average
_FIRST_HALFWAY = 2.0
_SPREAD_CV = 0.25  # how much a feature's variance of expression differs between strata
_LARGEST_EXCESS = 30.0
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class ExpressionMargins(Margins):
    """Margins that keep the counts' sparsity, and make a chunk's scores when asked.

    Attributes
    ----------
    readings : list of csr_array
        The transformed counts of each chunk.
    coefficients : list of ndarray (feature, term)
        Of the mean, in each sample.
    saturation : ndarray (feature)
    centre, halfway, scale : ndarray (feature, stratum)
        The readings' average, the mean at which a cell has half its weight, and the scores' unit.
    """

    samples: list[Sample]
    chunks: list[Chunk]
    depth: np.ndarray
    readings: list[sparse.csr_array]
    coefficients: list[np.ndarray]
    saturation: np.ndarray
    centre: np.ndarray
    halfway: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, experiment: Experiment, features: Features) -> "ExpressionMargins":
        """Fit each feature's mean in every sample, and its variance of expression."""
        values, chunks = features.values, experiment.chunks()
        depth = np.ones(values.shape[1]) if features.depth is None else features.depth
        per_total = (features.total is not None) / depth
        depth = (depth / depth.mean()).astype(np.float32)
        fit = partial(_fit, experiment, features.marginal, depth, per_total.astype(np.float32))
        constant, moments, energy, data, coefficients, *weighting = features.in_batches(fit)
        readings = sparse.csr_array((data, values.indices, values.indptr), values.shape).tocsc()
        widths = np.cumsum([sample.mean.shape[1] for sample in experiment.samples])
        return cls(
            np.where(constant, Status.CONSTANT_FEATURE, Status.OK),
            stacked(moments),
            energy,
            features.total,
            experiment.samples,
            chunks,
            depth,
            [readings[:, chunk.cells].tocsr() for chunk in chunks],
            np.split(coefficients, widths[:-1], axis=1),
            *(array.astype(np.float32) for array in weighting),
        )

    def scores(self, chunk: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells, stratum, sample = self.chunks[chunk]
        start = self.samples[sample].cells.start
        x = self.samples[sample].mean[cells.start - start : cells.stop - start]
        mu = _means(self.coefficients[sample][rows], x, self.depth[cells])
        weights = _weights(mu, self.saturation[rows, None], self.halfway[rows, stratum, None])
        readings = self.readings[chunk]
        scores = (readings if len(rows) == readings.shape[0] else readings[rows]).toarray()
        scores -= self.centre[rows, stratum, None]
        scores *= self.scale[rows, stratum, None]
        scores *= weights
        return scores, weights


class _Readings(NamedTuple):
    """For each feature and cell: the mean, the transformed count, and its Poisson variance."""

    mu: np.ndarray
    values: np.ndarray
    noise: np.ndarray
    saturation: np.ndarray  # (feature, 1)
    per_total: np.ndarray  # (cell): the squared slope of a reading is lost at this rate
    slope: np.ndarray  # (feature, 1): of the reading, with log expression


class _Sums(NamedTuple):
    """Weighted statistics (feature, stratum) of the readings."""

    first: np.ndarray  # the sum of the weights
    second: np.ndarray  # and of their squares
    centre: np.ndarray
    squares: np.ndarray
    variance: np.ndarray  # of saturated expression; unbiased, so it may be negative
    noise: np.ndarray  # the sum of squared weights times the Poisson variance, smoothed
    shared: np.ndarray  # the variance that a fixed total takes away
    noise_scale: np.ndarray  # (feature, 1): the Poisson variance at a mean of 1

    def relative_noise(self, variance: np.ndarray) -> np.ndarray:
        """`Moments.noise`, given the variance of saturated expression."""
        return (self.second + self.noise / variance) / self.first

    def information(self, variance: np.ndarray) -> np.ndarray:
        """The precision of ``self.variance / variance``."""
        return self.second / (2 * self.relative_noise(variance) ** 2) * (self.first > 10 * _TINY)


def _fit(
    experiment: Experiment,
    marginal: Any,
    depth: np.ndarray,
    per_total: np.ndarray,
    counts: sparse.csr_array,
) -> tuple[np.ndarray, ...]:
    y, samples = counts.toarray().astype(np.float32), experiment.samples
    coefficients = [_regress(y[:, s.cells], s.mean, depth[s.cells]) for s in samples]
    mu = np.hstack(
        [_means(own, s.mean, depth[s.cells]) for own, s in zip(coefficients, samples, strict=True)]
    )
    readings, data = _transform(counts, mu, per_total)
    rough = _summarise(experiment, readings, np.float32(_FIRST_HALFWAY))
    variance, own = _shrunk_variance(rough)
    halfway = rough.noise_scale / variance
    sums = _summarise(experiment, readings, experiment.by_cell(halfway))

    saturation = readings.saturation[:, 0]
    gain, skew = latent_shape(marginal, saturation, variance / np.maximum(sums.centre, 0.05) ** 2)
    unspent = 1 - experiment.spent / experiment.sizes
    scale = 1 / (gain * np.sqrt(variance * unspent))
    noise = sums.relative_noise(variance)
    # Dividing by a variance that the same cells helped to estimate would inflate rho by this.
    inflation = _SPREAD_CV**2 * (1 - own) * (1 - own / 4) - 2 * own * sums.first / (
        experiment.sizes * sums.second
    )
    excess = np.where(sums.first > 10 * _TINY, sums.variance / variance - 1 + inflation, 0)
    # A few outliers in a feature that is nearly off give an excess that first order cannot carry.
    unexpected = np.maximum(excess - 0.5 - 3 / np.sqrt(sums.information(variance) + _TINY), 0)
    moments = Moments(
        skew=skew,
        excess=excess,
        noise=noise / (gain**2 * np.sqrt(unspent)),
        error=spread_error(experiment, noise, sums.first, sums.second) + unexpected**2,
        share=np.sqrt(sums.shared / variance) / gain,
    )
    return (
        is_constant(experiment, y).all(axis=1),
        np.stack(moments, axis=1),
        (sums.squares * scale**2).sum(axis=1),
        data,
        np.hstack(coefficients),
        saturation,
        sums.centre,
        halfway,
        scale,
    )


def _regress(y: np.ndarray, x: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The coefficients of each feature's log mean in one sample."""
    totals = y.sum(axis=1)
    coefficients = np.zeros((len(y), x.shape[1]), np.float32)
    coefficients[:, 0] = np.log(totals / depth.sum() + _TINY)
    if x.shape[1] > 1 and (seen := totals > 0).any():
        start = coefficients[seen, 0]
        coefficients[seen] = fit_means(y[seen], x, np.log(depth), start, counts_response)
    return coefficients


def _means(coefficients: np.ndarray, x: np.ndarray, depth: np.ndarray) -> np.ndarray:
    return np.exp(coefficients if x.shape[1] == 1 else coefficients @ x.T) * depth


def _weights(mu: np.ndarray, saturation: np.ndarray, halfway: Any) -> np.ndarray:
    """The share of a reading's variance that is expression's, tapering to 0 where ``mu = c``."""
    weights = mu - saturation
    weights *= 2
    np.minimum(np.maximum(weights, 0, out=weights), mu, out=weights)
    weights /= mu + halfway
    return weights


def _transform(
    counts: sparse.csr_array, mu: np.ndarray, per_total: np.ndarray
) -> tuple[_Readings, np.ndarray]:
    """The readings, and those of the stored counts alone. A count of 0 reads as 0."""
    logs = np.log(np.maximum(mu, 0.05 * mu.mean(axis=1, keepdims=True)))
    shallow = np.exp(logs.mean(axis=1) - _SHALLOW * logs.std(axis=1))
    saturation = 1 / (1 / MOST_SATURATION + 1 / (_SATURATION * shallow + 1e-6))

    rows = np.repeat(np.arange(len(mu)), np.diff(counts.indptr))
    places = rows * mu.shape[1] + counts.indices
    y, c = counts.data.astype(float), saturation.astype(float)[rows]
    own = np.maximum(mu.ravel()[places], c * (1 + 1e-6))  # a cell below c has no weight
    q = c / own
    kept = np.exp(y * np.log1p(-q))
    kept_twice = np.exp(y * np.log(np.abs(1 - 2 * q) + 1e-300))
    kept_twice[(q > 0.5) & (y.astype(np.int64) & 1).astype(bool)] *= -1
    data = ((1 - kept) / c).astype(np.float32)
    values, noise = np.zeros((2, mu.size), np.float32)
    values[places], noise[places] = data, (kept**2 - kept_twice) / c**2

    reliable = np.where(q < 0.5, y * kept / (1 - q), 0)
    expected = (mu * (mu > 2 * saturation[:, None])).sum(axis=1)
    slope = np.bincount(rows, reliable, len(mu)) / (expected + _TINY)
    values, noise = values.reshape(mu.shape), noise.reshape(mu.shape)
    return _Readings(mu, values, noise, saturation[:, None], per_total, slope[:, None]), data


def _summarise(experiment: Experiment, readings: _Readings, halfway: Any) -> _Sums:
    def total(values: np.ndarray) -> np.ndarray:
        return experiment.totals(values).astype(float)

    weights = _weights(readings.mu, readings.saturation, halfway)
    squared = weights * weights
    first, second = total(weights) + _TINY, total(squared) + _TINY**2
    centre = total(weights * readings.values) / first
    squares = total(squared * (readings.values - experiment.by_cell(centre)) ** 2)
    leverage = np.minimum(weights * experiment.by_cell(experiment.spent / first), 0.9)
    free = squared * (1 - leverage)
    counting, freedom = total(free * readings.noise), total(free) + _TINY**2
    shared = readings.slope**2 * total(squared * readings.per_total) / second

    per_mean = total(squared / readings.mu)
    expected = (per_mean * freedom / second).sum(axis=1, keepdims=True) + _TINY
    noise_scale = np.maximum(counting.sum(axis=1, keepdims=True) / expected, 1e-3)
    variance = (squares - counting) / freedom + shared
    noise = noise_scale * per_mean + _TINY
    return _Sums(first, second, centre, squares, variance, noise, shared, noise_scale)


def _shrunk_variance(sums: _Sums) -> tuple[np.ndarray, np.ndarray]:
    """Each stratum's variance of saturated expression, drawn towards that of all strata.

    It only scales the scores. `Moments.excess` carries what it misses into each estimate. The
    weight that each stratum's own cells had is returned too.
    """

    def average(weights: np.ndarray) -> np.ndarray:
        return np.average(sums.variance, 1, weights + _TINY**2, keepdims=True)

    common = np.maximum(average(sums.second), 1e-3)
    information = sums.information(common)
    # A feature that seems to vary no more than counting does is given its standard error.
    error = common / np.sqrt(information.sum(axis=1, keepdims=True) + _TINY)
    common = np.maximum(average(information), np.minimum(error, 1.0))
    information = sums.information(common)
    own = information / (information + _SPREAD_CV**-2)
    ratio = np.maximum(1 + own * (sums.variance / common - 1), 0.3 * (1 - own) + 1e-3)
    # A stratum whose own variance is far beyond that is not like the others.
    reach = 2 + np.minimum(10 / np.sqrt(information + _TINY), _LARGEST_EXCESS)
    return np.maximum(common * ratio, sums.variance / reach), own
