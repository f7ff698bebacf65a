"""Effects on the total load: a linear mixed model of each draw of the samples' log totals."""

import numpy as np
from scipy import linalg

from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design

# Ratios of the variance between groups to that within, which are equally likely beforehand.
_RATIOS = np.geomspace(0.01, 100, 25)


def coefficients(rng: np.random.Generator, log_totals: np.ndarray, design: Design) -> np.ndarray:
    """Draw the coefficients of the design once for each row of ``log_totals`` (draw by sample).

    They have flat priors, as has the log of the variance. All group terms share one variance.
    """
    matrix = (design.matrix - design.centre) / design.scale
    n, p = matrix.shape
    if n <= p:
        raise InputError(f"{n} samples cannot give {p} coefficients of the load an interval.")
    axes, lengths = _group_axes(design)
    both = np.column_stack([matrix, (log_totals - log_totals.mean()).T])
    along = axes.T @ both
    cross, along_x = matrix.T @ both, along[:, :p]
    norms = (both[:, p:] ** 2).sum(axis=0)

    best, drawn = np.full(len(log_totals), -np.inf), np.empty((p, len(log_totals)))
    for ratio in _RATIOS if design.groups else [0.0]:
        explained = ratio * lengths / (1 + ratio * lengths)
        weighted = cross - (along_x.T * explained) @ along
        root = linalg.cholesky(weighted[:, :p])
        fitted = linalg.solve_triangular(root, weighted[:, p:], trans="T")
        squares = norms - explained @ along[:, p:] ** 2 - (fitted**2).sum(axis=0)
        log_weight = np.log1p(-explained).sum() / 2 - np.log(np.diag(root)).sum()
        # Gumbel noise makes the largest of these a draw of the ratio.
        score = log_weight - (n - p) / 2 * np.log(squares) + rng.gumbel(size=len(best))
        noise = np.sqrt(squares / rng.chisquare(n - p, len(best))) * rng.normal(size=fitted.shape)
        drawn = np.where(score > best, linalg.solve_triangular(root, fitted + noise), drawn)
        best = np.maximum(best, score)
    return drawn.T / design.scale


def _group_axes(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors and eigenvalues of the covariance that the group terms give the samples."""
    blocks = [
        np.eye(len(group.levels))[group.index] * (group.values / abs(group.values).max())[:, None]
        for group in design.groups
    ]
    indicators = np.column_stack([np.zeros(len(design.matrix)), *blocks])
    axes, singular, _ = np.linalg.svd(indicators, full_matrices=False)
    return axes, singular**2
