"""Fit the correlation of many pairs, given their features' latent intervals."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from scdeco_pymc.kernels.mehler import hermite_means, pair_scores
from scdeco_pymc.kernels.normal import FAR
from scdeco_pymc.marginals.links import CORRELATION
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.margins import Features, joint_tau
from scdeco_pymc.screening.pooling import (
    FEWEST_DF,
    Heterogeneity,
    Summaries,
    pool,
    term_tests,
    times,
)
from scdeco_pymc.screening.study import Study

_PRECISION = Priors().correlation_sd ** -2
_LEEWAY = Heterogeneity(0.3, 0.3)  # of the points about which donors' likelihoods are expanded
_TRUSTED_INFORMATION = 15.0  # where a chunk's own curvature counts as much as the expected one
_STRONG_RHO = 0.5  # beyond which margins fitted alone shift tau by a fair part of its error
_LARGEST_RHO = 0.995
_LARGEST_SE = 3.0  # wider than the whole plausible range of tau
_MOST_STEPS = 30
_MOST_NUMBERS = 4_000_000  # in one array over terms, donors and pairs


class Status(IntEnum):
    """Why a row has no result. The first that applies is given."""

    OK = 0
    CONSTANT_FEATURE = 1
    MARGIN_NOT_FITTED = 2
    NEARLY_PERFECT_CORRELATION = 3
    NOT_CONVERGED = 4
    NO_INFORMATION = 5
    TOO_FEW_DONORS = 6

    @property
    def text(self) -> str:
        """As it stands in results."""
        return self.name.lower().replace("_", " ")


class PairFits(NamedTuple):
    """Donors' summaries, and for each pair its average rho, status and misfit.

    The misfit is the variance of the cells' scores over what the model expects.
    """

    summaries: Summaries
    rho: np.ndarray
    status: np.ndarray
    misfit: np.ndarray


def pairs_at_a_time(study: Study) -> int:
    """How many pairs' summaries to hold at once."""
    return max(1, _MOST_NUMBERS // (len(study.terms) ** 2 * len(study.donors)))


def fit_pairs(study: Study, bounds: np.ndarray, pairs: np.ndarray) -> PairFits:
    """Expand each donor's log-likelihood about a tau near its own.

    That point is shrunk towards the pair's common tau. A well-measured donor then gives its own
    estimate, while one with few counts gives a score, which is unbiased where an estimate is not.
    """
    terms, donors, count = len(study.terms), len(study.donors), pairs.shape[1]
    spread = np.zeros(terms) if study.independent else _LEEWAY.spread(study.within)
    constant = (np.abs(bounds[:, 1]) > 1.5 * FAR).all(axis=1)[pairs].any(axis=0)
    unfitted = np.isnan(bounds).any(axis=(1, 2))[pairs].any(axis=0)
    status = np.select(
        [constant, unfitted], [Status.CONSTANT_FEATURE, Status.MARGIN_NOT_FITTED], Status.OK
    )
    points, common = np.zeros((terms, donors, count)), np.zeros((terms, count))
    summaries = Summaries(np.zeros((terms, *points.shape)), np.zeros_like(points))
    misfit = np.ones(count)

    active = np.flatnonzero(status == Status.OK)
    for step in range(_MOST_STEPS):
        if not len(active):
            break
        at = points.take(active, axis=-1)
        score, information, misfit[active] = _expand(study, bounds, pairs[:, active], at, step == 0)
        found = Summaries(information, score + times(information, at))
        summaries.information[..., active], summaries.shift[..., active] = found
        pooled = pool(found, spread, _PRECISION)
        move = pooled.tau[:, None] + spread[:, None, None] ** 2 * pooled.residuals - at
        settled = (move * times(information, move)).sum(axis=0).mean(axis=0) < 0.1
        # Curvature is only estimated, so a pair that is slow to settle takes shorter steps.
        damping = np.maximum(np.abs(move).max(axis=(0, 1)) / 1.2, 1 + step // 6)
        points[..., active], common[:, active] = at + move / damping, pooled.tau

        extreme = (_largest_rho(study, pooled.tau) > _LARGEST_RHO) & (step > 3)
        status[active[extreme]] = Status.NEARLY_PERFECT_CORRELATION
        status[active[~np.isfinite(damping)]] = Status.NOT_CONVERGED
        active = active[(status[active] == Status.OK) & ~(settled & (step > 0))]
    status[active] = Status.NOT_CONVERGED

    rho = np.where(status == Status.OK, CORRELATION.inverse(common[0]), 0.0)
    if not study.independent:
        # A sample's alphas were fitted too, which costs normal data this share of information.
        summaries = Summaries(*(part / (1 + rho**2) for part in summaries))
    return PairFits(summaries, rho, status, misfit)


def _expand(
    study: Study, bounds: np.ndarray, pairs: np.ndarray, points: np.ndarray, at_zero: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each donor's score and information at `points`, and each pair's misfit.

    The observed information of a few sparse cells is noisy, and large just when their score is.
    So it is blended with the expected information, scaled to match over all of the pair's cells.
    """
    used, local = np.unique(pairs, return_inverse=True)
    first, second = local = local.reshape(pairs.shape)
    score = np.zeros_like(points)
    own, borrowed = np.zeros((2, len(points), *points.shape))
    totals = np.full((3, pairs.shape[1]), 1e-9)
    for donor, cells, x, square in study.chunks:
        part = np.ascontiguousarray(bounds[used, :, cells])
        means, size = hermite_means(part), part.shape[2]
        linear = means[:, 0, :size]
        strength = np.einsum("fi,fi->f", linear, linear).astype(float)
        expected = observed = squares = strength[first] * strength[second] / (4 * size)
        if at_zero:  # where every pair's score comes from one matrix product
            weights = x.astype(np.float32) if x.shape[1] > 1 else np.ones((1, 1), np.float32)
            products = np.array([((linear * w) @ linear.T)[first, second] for w in weights]) / 2
            scores = products if x.shape[1] > 1 else x * products
        else:
            sums = pair_scores(means, part, local, x, np.ascontiguousarray(points[:, donor]))
            scores, observed, squares = sums[:-2], np.maximum(sums[-2], 0.1 * expected), sums[-1]
        trust = expected / (expected + _TRUSTED_INFORMATION)
        score[:, donor] += scores
        own[:, :, donor] += square[..., None] * (trust * observed)
        borrowed[:, :, donor] += square[..., None] * (trust * _TRUSTED_INFORMATION)
        for total, term in zip(totals, (expected, observed, squares), strict=True):
            total += term
    return score, own + borrowed * (totals[1] / totals[0]), totals[2] / totals[1]


def tabulate_pairs(
    study: Study,
    heterogeneity: Heterogeneity,
    bounds: np.ndarray,
    pairs: np.ndarray,
    values: list[Features],
) -> pd.DataFrame:
    """A row for each pair, by its position, and each tested term, with what its test needs.

    `values` are those of the features in `bounds`, and are read only if cells are independent.
    """
    size, tables = pairs_at_a_time(study), []
    for start in range(0, pairs.shape[1], size):
        with np.errstate(all="ignore"):  # a failed pair is known by its status
            fits = fit_pairs(study, bounds, some := pairs[:, start : start + size])
            if study.independent:
                found = _cell_tests(study, fits, some, values)
            else:
                found = term_tests(fits.summaries, study.within, heterogeneity, study.tested)
        lacking = [~(found["variance"] < _LARGEST_SE**2), ~(found["df"] >= FEWEST_DF)]
        status = np.select(lacking, [Status.NO_INFORMATION, Status.TOO_FEW_DONORS], Status.OK)
        scale = study.scale[study.tested, None]
        columns = found | {
            "pair": start + np.arange(len(fits.rho)),
            "term": np.c_[study.tested].astype(np.int8),
            "estimate": found["estimate"] / scale,
            "variance": found["variance"] / scale**2,
            "rho": fits.rho,
            "status": np.where(fits.status == Status.OK, status, fits.status).astype(np.int8),
        }
        shape = status.shape
        tables.append(
            pd.DataFrame({k: np.broadcast_to(v, shape).ravel() for k, v in columns.items()})
        )
    return pd.concat(tables, ignore_index=True)


def _cell_tests(
    study: Study, fits: PairFits, pairs: np.ndarray, values: list[Features]
) -> dict[str, np.ndarray]:
    """What `term_tests` gives, for independent cells: the posterior mode, and a robust variance."""
    none, tested = np.zeros(len(study.terms)), study.tested
    tau = pool(fits.summaries, none, _PRECISION).tau
    rows = [(block, row) for block in values for row in range(block.values.shape[0])]
    for k in np.flatnonzero((_largest_rho(study, tau) > _STRONG_RHO) & (fits.status == Status.OK)):
        first, second = (rows[f][0].only([rows[f][1]]) for f in pairs[:, k])
        tau[:, k] = joint_tau(study, first, second, tau[:, k])
        fits.status[k] = Status.OK if np.isfinite(tau[:, k]).all() else Status.NOT_CONVERGED
    return {
        "estimate": tau[tested],
        "variance": pool(fits.summaries, none).covariance[tested, tested],
        "dispersion": np.maximum(fits.misfit, 1.0),
        "df": np.array(len(study.order) - len(study.terms), float),
    }


def _largest_rho(study: Study, tau: np.ndarray) -> np.ndarray:
    """The size of each pair's strongest correlation, over the covariates of the chunks."""
    landmarks = np.unique([chunk.x.mean(axis=1) for chunk in study.chunks], axis=0)
    return CORRELATION.inverse(np.abs(landmarks @ tau).max(axis=0))
