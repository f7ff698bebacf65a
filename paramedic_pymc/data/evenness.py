"""How even a sample's reads are: its typical taxon's log share, with zeros taken as censored.

It is a covariate, so a quick estimate will do. Log shares are fitted as ``Normal(evenness + mean,
sd)``, with a mean and sd for each taxon, by expectation-maximisation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class Evenness:
    """The fitted ``mean`` and ``sd`` of each taxon, and the ``trend`` along the design."""

    taxa: pd.Index
    mean: np.ndarray
    sd: np.ndarray
    trend: np.ndarray

    @classmethod
    def fit(cls, counts: pd.DataFrame, design: np.ndarray) -> Self:
        """Fit to reads, sample by taxon."""
        sequenced = counts.any(axis=1).to_numpy()
        reads, design = counts.to_numpy()[sequenced], design[sequenced]
        shares = _log_shares(reads)
        evenness, mean, sd = np.zeros(len(reads)), shares.mean(axis=0), shares.std(axis=0) + 1
        for _ in range(_ITERATIONS):
            evenness = _improve(evenness, reads, shares, mean, sd)
            evenness -= evenness.mean()
            residual, certainty = _residuals(evenness, reads, shares, mean, sd)
            mean = mean + sd * residual.sum(axis=0) / (certainty.sum(axis=0) + 1)
            # Two further samples of the average spread keep a rare taxon's from collapsing.
            variance = sd**2 * (residual**2 + 1 - certainty).mean(axis=0)
            sd = np.sqrt((len(reads) * variance + 2 * variance.mean()) / (len(reads) + 2) + 1e-4)
        return cls(counts.columns, mean, sd, np.linalg.lstsq(design, evenness)[0])

    def __call__(self, counts: pd.DataFrame, design: np.ndarray) -> np.ndarray:
        """Each sample's evenness, less what its covariates explain; 0 if it has no reads."""
        reads = counts[self.taxa].to_numpy()
        shares, evenness = _log_shares(reads), np.zeros(len(reads))
        for _ in range(8):
            evenness = _improve(evenness, reads, shares, self.mean, self.sd)
        return np.where(reads.any(axis=1), evenness - design @ self.trend, 0.0)


def _log_shares(reads: np.ndarray) -> np.ndarray:
    """For a zero, the share that it lies below."""
    return np.log(np.maximum(reads, 0.5) / np.maximum(reads.sum(axis=1, keepdims=True), 1))


def _residuals(
    evenness: np.ndarray, reads: np.ndarray, shares: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's expected standardised residual, and one less its variance."""
    z = (shares - mean - evenness[:, None]) / sd
    below = -np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    return np.where(reads > 0, z, below), np.where(reads > 0, 1.0, below * (below - z))


def _improve(
    evenness: np.ndarray, reads: np.ndarray, shares: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """One of Newton's steps, with a prior twice as wide as a typical taxon's spread."""
    residual, certainty = _residuals(evenness, reads, shares, mean, sd)
    prior = 0.25 / np.mean(sd**2)
    return evenness + (residual @ (1 / sd) - prior * evenness) / (certainty @ sd**-2 + prior)
