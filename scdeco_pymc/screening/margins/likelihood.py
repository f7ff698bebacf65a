"""Scores of any marginal, from a fit of its own likelihood in each sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from omics_pymc.backend.threads import compile_for_threads, compiling
from scdeco_pymc.kernels.latent import HIGH, LOW, intervals
from scdeco_pymc.kernels.normal import mean_density
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.expression import PoissonMixture
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.experiment import Chunk, Experiment, Sample
from scdeco_pymc.screening.margins.base import (
    Features,
    Margins,
    Moments,
    Status,
    is_constant,
    latent_shape,
    spread_error,
    stacked,
)
from scdeco_pymc.screening.margins.newton import LinearPredictor, Regressions

_PRIORS = Priors()
_STEP = 1e-3  # in the log mean, for a curvature
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class LikelihoodMargins(Margins):
    """Margins that keep each cell's score, ``E[Z | y]``, and the variance expected of it."""

    chunks: list[Chunk]
    values: np.ndarray
    loadings: np.ndarray

    @classmethod
    def fit(cls, experiment: Experiment, features: Features) -> "LikelihoodMargins":
        """Give every sample its own level, spread and dropout, so none passes for correlation."""
        with compiling:
            _functions(features.marginal)
        offset = None if features.depth is None else np.log(features.depth)
        fit = partial(_fit, experiment, features.marginal, offset)
        status, moments, scores, loadings = features.in_batches(fit)
        energy = np.einsum("fi,fi->f", scores, scores, dtype=float)
        return cls(status, stacked(moments), energy, None, experiment.chunks(), scores, loadings)

    def scores(self, chunk: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = self.chunks[chunk].cells
        return self.values[rows, cells], self.loadings[rows, cells]


def _fit(
    experiment: Experiment, marginal: Marginal, offset: np.ndarray | None, values: sparse.csr_array
) -> tuple[np.ndarray, ...]:
    y = values.toarray().astype(float)
    constant = is_constant(experiment, y)
    latent = np.zeros((3, *y.shape))
    for sample, flat in zip(experiment.samples, constant.T, strict=True):
        if not flat.all():
            own = None if offset is None else offset[sample.cells]
            latent[:, ~flat, sample.cells] = _latent(sample, y[~flat, sample.cells], marginal, own)
    failed = ~np.isfinite(latent).all(axis=(0, 2))
    latent[:, failed] = 0
    scores, observed, loadings = latent

    total, sizes = experiment.totals, experiment.sizes
    first, second = total(loadings) + _TINY, total(loadings**2) + _TINY**2
    scores -= loadings * experiment.by_cell(total(scores) / first)
    squares = total(scores**2) + _TINY
    # A small stratum says little of the skew, so it borrows from the others.
    third, by_sample = total(scores * (scores**2 - observed)), squares + 50
    skew = (third + 50 * third.sum(1, keepdims=True) / squares.sum(1, keepdims=True)) / by_sample
    scores *= experiment.by_cell(np.sqrt(first / squares))

    ones = np.ones_like(first)
    # A count of expression hides its latent's spread, which an interval's margin fixes.
    sums = (first, second) if isinstance(marginal, PoissonMixture) else (sizes, sizes)
    noise = ones / np.sqrt(1 - experiment.spent / sizes)
    moments = Moments(skew, 0 * ones, noise, spread_error(experiment, ones, *sums), 0 * ones)
    status = np.select(
        [constant.all(axis=1), failed], [Status.CONSTANT_FEATURE, Status.MARGIN_NOT_FITTED]
    )
    return status, np.stack(moments, axis=1), scores.astype("f4"), loadings.astype("f4")


def _latent(
    sample: Sample, y: np.ndarray, marginal: Marginal, offset: np.ndarray | None
) -> np.ndarray:
    """For one sample: ``E[Z | y]``, ``1 - Var(Z | y)``, and the latter's mean given covariates."""
    derivatives, columns = _functions(marginal)
    regressions = _regressions(sample, y, marginal, offset)
    linear = regressions.predictors(regressions.mode())
    if columns is None:
        assert isinstance(marginal, PoissonMixture)
        variation = np.exp(-linear[1]).reshape(y.shape)[:, :1]
        gain = latent_shape(marginal, np.zeros(len(y)), variation)[0]
        per_latent = (gain * np.sqrt(variation)).repeat(y.shape[1])  # the log mean's slope
        slope = derivatives(y.ravel(), *linear)[1]
        bend = (slope - derivatives(y.ravel(), linear[0] + _STEP, *linear[1:])[1]) / _STEP
        scores, observed = per_latent * slope, per_latent**2 * bend
    else:
        table = np.stack(np.broadcast_arrays(*columns(y.ravel(), *linear)))
        low, high = intervals(table)[[LOW, HIGH]]
        _, by_low, by_high = mean_density(low, high)
        scores = -(by_low + by_high)
        observed = 1 + scores**2 + low * by_low + high * by_high
    scores, observed = scores.reshape(y.shape), observed.reshape(y.shape)
    return np.stack([scores, observed, _smoothed(observed, linear[0].reshape(y.shape))])


def _smoothed(values: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Each feature's values, as a parabola in the predictor of its mean."""
    centred = np.tanh((linear - linear.mean(axis=1, keepdims=True)) / 3)
    x = np.stack([centred**0, centred, centred**2], axis=-1)
    ridge = np.diag([0, 0.05, 0.05])
    coefficients = np.linalg.solve(x.mT @ x + ridge, x.mT @ values[..., None])
    return np.maximum((x @ coefficients)[..., 0], 0.05 * values.mean(axis=1, keepdims=True))


def _regressions(
    sample: Sample, y: np.ndarray, marginal: Marginal, offset: np.ndarray | None
) -> Regressions:
    """The regressions of `y` (feature, cell) on a sample's covariates, with default priors."""
    levels, means = zip(*(marginal.level(row, offset) for row in y), strict=True)

    def part(
        x: np.ndarray, centre: Any, sd: Any, shift: np.ndarray | None = None
    ) -> LinearPredictor:
        centres = np.zeros((len(y), x.shape[1]))
        centres[:, 0] = centre
        return LinearPredictor(x.astype(float), centres, sd, shift)

    alphas = np.log([marginal.typical_alpha(mean) for mean in means])
    parts = [
        part(sample.mean, levels, _PRIORS.mean_sd, offset),
        part(sample.mean[:, :1], alphas, _PRIORS.log_alpha_sd),
    ]
    parts += [part(sample.dropout, _PRIORS.dropout_centre, _PRIORS.dropout_sd)] * len(
        marginal.shares
    )
    return Regressions(_functions(marginal)[0], y, parts)


@cache
def _functions(marginal: Marginal) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    """Functions of values and linear predictors: density with gradient, and the latent's table."""
    y, linear = pt.dvector(), [pt.dvector() for _ in marginal.links]
    links = zip(marginal.links.items(), linear, strict=True)
    parameters = {name: link.symbolic_inverse(x) for (name, link), x in links}
    logp = marginal.logp(y, **parameters)
    derivatives = compile_for_threads([y, *linear], [logp, *pt.grad(logp.sum(), linear)])
    if isinstance(marginal, PoissonMixture):
        return derivatives, None
    return derivatives, compile_for_threads([y, *linear], marginal.columns(y, **parameters))
