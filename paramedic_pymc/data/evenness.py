"""How even a sample's reads are: the log share of its typical taxon.

It is a covariate, so a quick estimate will do. Log shares are fitted as ``Normal(evenness + mean,
sd)``, with a mean and sd for each taxon, by expectation-maximisation. One measure takes zeros as
censored, and so also reflects richness. The other leaves them out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

MEASURES = ("of_all", "of_present")
_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class Evenness:
    """For each measure, each taxon's ``mean`` and ``sd``, and the ``trend`` along the design."""

    taxa: pd.Index
    mean: np.ndarray
    sd: np.ndarray
    trend: np.ndarray

    @classmethod
    def fit(cls, counts: pd.DataFrame, design: np.ndarray) -> Self:
        """Fit to reads, sample by taxon."""
        sequenced = counts.any(axis=1).to_numpy()
        reads, design = counts.to_numpy()[sequenced], design[sequenced]
        fits = [_fit(_Shares.of(reads, measure), design) for measure in MEASURES]
        return cls(counts.columns, *map(np.stack, zip(*fits, strict=True)))

    def __call__(self, counts: pd.DataFrame, design: np.ndarray) -> np.ndarray:
        """Measure by sample: evenness, less what the covariates explain; 0 with no reads."""
        reads, found = counts[self.taxa].to_numpy(), np.zeros((len(MEASURES), len(counts)))
        for k, measure in enumerate(MEASURES):
            shares = _Shares.of(reads, measure)
            for _ in range(8):
                found[k] = shares.improve(found[k], self.mean[k], self.sd[k])
        return np.where(reads.any(axis=1), found - self.trend @ design.T, 0.0)


@dataclass(frozen=True, eq=False)
class _Shares:
    """Each cell's log share or, for a zero, the one that it lies below."""

    logs: np.ndarray
    seen: np.ndarray
    censored: np.ndarray

    @classmethod
    def of(cls, reads: np.ndarray, measure: str) -> Self:
        logs = np.log(np.maximum(reads, 0.5) / np.maximum(reads.sum(axis=1, keepdims=True), 1))
        return cls(logs, reads > 0, (reads == 0) & (measure == "of_all"))

    def residuals(
        self, evenness: np.ndarray, mean: np.ndarray, sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected standardised residual, and one less its variance."""
        z = (self.logs - mean - evenness[:, None]) / sd
        residual, certainty = z * self.seen, self.seen.astype(float)
        below = -np.sqrt(2 / np.pi) / special.erfcx(-z[self.censored] / np.sqrt(2))
        residual[self.censored], certainty[self.censored] = (
            below,
            below * (below - z[self.censored]),
        )
        return residual, certainty

    def improve(self, evenness: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """One of Newton's steps, with a prior twice as wide as a typical taxon's spread."""
        residual, certainty = self.residuals(evenness, mean, sd)
        prior = 0.25 / np.mean(sd**2)
        return evenness + (residual @ (1 / sd) - prior * evenness) / (certainty @ sd**-2 + prior)


def _fit(shares: _Shares, design: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n = len(design)
    evenness, mean, sd = np.zeros(n), shares.logs.mean(axis=0), shares.logs.std(axis=0) + 1
    for _ in range(_ITERATIONS):
        evenness = shares.improve(evenness, mean, sd)
        evenness -= evenness.mean()
        residual, certainty = shares.residuals(evenness, mean, sd)
        mean = mean + sd * residual.sum(axis=0) / (certainty.sum(axis=0) + 1)
        # Two further samples of the average spread keep a rare taxon's from collapsing.
        variance = sd**2 * (residual**2 + 1 - certainty).mean(axis=0)
        sd = np.sqrt((n * variance + 2 * variance.mean()) / (n + 2) + 1e-4)
    return mean, sd, np.linalg.lstsq(design, evenness)[0]
