"""Rough regressions of features' means, and how far a mean's formula has to bend."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import special

from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design
from omics_pymc.formulas.writing import smoothed
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.links import LOG

#: From a linear predictor to the mean, its slope, and the weight of a residual.
type Response = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

SPLINE_SIZES = (4, 8, 12)
_LEVEL = 1e-3  # of the test that a mean bends more than its formula allows
_MOST_STEPS = 25
_MOST_GROUPS = 200


def counts_response(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `Response` of counts with a typical overdispersion."""
    mean = np.exp(linear)
    return mean, mean, 1 / (1 + mean / 2)


def fit_means(
    y: np.ndarray, x: np.ndarray, offset: np.ndarray, start: np.ndarray, response: Response
) -> np.ndarray:
    """Regress each row of `y` on `x` by quasi-likelihood, and return coefficients (row, term).

    The columns of `x` have a mean square of 1. The first is constant, and its coefficients `start`
    at a rough level. The others have a weak prior, which keeps a run of zeros from pulling forever.
    """
    terms = x.shape[1]
    coefficients = np.zeros((len(y), terms), y.dtype)
    coefficients[:, 0] = start
    precision = np.r_[1e-3, np.full(terms - 1, 0.5)]
    squares = (x[:, :, None] * x[:, None]).reshape(len(x), -1) if len(y) > terms else None
    rows = np.arange(len(y))
    for _ in range(_MOST_STEPS):
        mean, slope, weight = response(coefficients[rows] @ x.T + offset)
        score = ((y[rows] - mean) * weight) @ x - precision * coefficients[rows] * (precision > 0.1)
        if squares is None:
            information = ((slope * weight)[:, None] * x.T) @ x
        else:
            information = ((slope * weight) @ squares).reshape(-1, terms, terms)
        step = np.linalg.solve(information + np.diag(precision), score[..., None])[..., 0]
        reach = np.abs(step.astype(x.dtype) @ x.T).max(axis=1, keepdims=True)
        coefficients[rows] += step / np.maximum(1, reach / 2)
        if not len(rows := rows[(step * score).sum(axis=1) > 0.05]):
            break
    return coefficients


def basis(matrix: np.ndarray) -> np.ndarray:
    """A constant, then orthogonal columns with a mean square of 1 that span `matrix`."""
    centred = matrix[:, np.ptp(matrix, axis=0) > 0]
    centred = centred - centred.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = np.flatnonzero(variances > 1e-8)[::-1]
    columns = centred @ (axes[:, kept] * np.sqrt(len(matrix) / variances[kept]))
    return np.column_stack([np.ones(len(matrix)), columns])


def smooth_designs(formula: str, cells: pd.DataFrame, sizes: tuple[int, ...]) -> Iterator[Design]:
    """The formula with splines of each size, but for those that the cells cannot support."""
    for text in dict.fromkeys(smoothed(formula, cells, df) for df in sizes):
        with suppress(InputError):  # as when ties put two knots in one place
            yield Design.from_formula(text, cells, "cells")


def mean_formula(
    formula: str, cells: pd.DataFrame, y: np.ndarray, marginal: Marginal, offset: np.ndarray | None
) -> str:
    """The formula, or the smallest of its smooth versions that leaves no curve in `y` unfitted."""
    ordinary = marginal.is_ordinary(y)
    if smoothed(formula, cells, SPLINE_SIZES[0]) == formula or not ordinary.sum() or not np.ptp(y):
        return formula
    designs = [Design.from_formula(formula, cells, "cells")]
    designs += [d for d in smooth_designs(formula, cells, SPLINE_SIZES) if d.formula != formula]
    designs = designs[:1] + [d for d in designs[1:] if 10 * len(d.terms) <= ordinary.sum()]
    bases = [basis(_with_groups(design)[ordinary]) for design in designs]
    level = np.array([marginal.level(y, offset)[0]])
    shift = np.zeros(ordinary.sum()) if offset is None else offset[ordinary]
    y, response = y[ordinary], _response(marginal)
    for k, x in enumerate(bases[:-1]):
        with np.errstate(all="ignore"):
            mean, slope, weight = response(
                x @ fit_means(y[None], x, shift, level, response)[0] + shift
            )
        if not np.isfinite(mean * slope * weight).all():
            return formula
        tests = (_score_test((y - mean) * weight, slope * weight, x, z) for z in bases[k + 1 :])
        if min(tests) > _LEVEL:
            return designs[k].formula
    return designs[-1].formula


def _response(marginal: Marginal) -> Response:
    if marginal.link == LOG and marginal.discrete:
        return counts_response

    def response(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = marginal.link.inverse(linear)
        slope = (marginal.link.inverse(linear + 1e-5) - mean) / 1e-5
        return mean, slope, 1 / mean if marginal.link == LOG else np.ones_like(mean)

    return response


def _with_groups(design: Design) -> np.ndarray:
    """The common terms and a column for each group, so that no group's level passes for a bend."""
    small = (term for term in design.groups if len(term.levels) <= _MOST_GROUPS)
    columns = (np.eye(len(term.levels))[term.index] * term.values[:, None] for term in small)
    return np.column_stack([design.matrix, *columns])


def _score_test(scores: np.ndarray, weights: np.ndarray, x: np.ndarray, z: np.ndarray) -> float:
    """The p-value for adding the columns `z` to `x`, whatever the variance of the `scores`."""
    weighted = x.T * weights
    new = z - x @ np.linalg.lstsq(weighted @ x, weighted @ z)[0]
    variances, axes = np.linalg.eigh((new.T * scores**2) @ new)
    kept = variances > 1e-6 * np.sum(scores**2)
    statistic = np.sum((scores @ new @ axes[:, kept]) ** 2 / variances[kept])
    return float(special.chdtrc(kept.sum(), statistic)) if kept.any() else 1.0
