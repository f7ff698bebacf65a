"""Each taxon's mean concentration, absences included, at settings of the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from paramedic_pymc.results.fitted import Fitted
from paramedic_pymc.results.groups import Groups

_MOST_DRAWS = 4000
_MOST_SAMPLES = 32  # over which prevalence is averaged
_CHUNK = 1_000_000


@dataclass(frozen=True)
class Mean:
    """Draws, as draw by taxon, of the two parts of a log mean concentration.

    Attributes
    ----------
    abundance : ndarray
        Where present, less the value at the mean covariates.
    prevalence : ndarray
        The log share of samples in which the taxon is present.
    log_odds : ndarray
        Of presence, up to a constant.
    shared : ndarray
        The part of ``abundance`` that all taxa share.
    """

    abundance: np.ndarray
    prevalence: np.ndarray
    log_odds: np.ndarray
    shared: np.ndarray


class Means:
    """Means over the study's samples, with their groups and their other covariates."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted.thinned(_MOST_DRAWS)

    def at(self, settings: Sequence[np.ndarray], groups: Groups | None = None) -> list[Mean]:
        """The mean at each design. That of ``groups`` has its abundance on the true scale."""
        fitted, found, order = self.fitted, [], self.fitted.order
        slopes, shared = fitted.values("beta_1"), fitted.values("beta_shared")
        odds_slopes = fitted.values("gamma_1") if "gamma_0" in fitted.posterior else 0 * slopes
        for design, prevalence in zip(settings, self._prevalences(settings), strict=True):
            step = (design.mean(axis=0) - fitted.study.design.centre)[1:].astype(slopes.dtype)
            abundance, log_odds = (slopes @ step)[:, order], (odds_slopes @ step)[:, order]
            mean = Mean(abundance, prevalence[:, order], log_odds, (shared @ step)[:, None])
            found.append(mean if groups is None else self._summed(mean, groups))
        return found

    def _prevalences(self, settings: Sequence[np.ndarray]) -> list[np.ndarray]:
        fitted, n_taxa = self.fitted, len(self.fitted.order)
        if (presence := fitted.graph.community.presence) is None:
            return [np.zeros((fitted.n_draws, n_taxa), np.float32)] * len(settings)
        samples, slopes = self._samples(_MOST_SAMPLES), fitted.values("gamma_1")
        steps = [(design - fitted.study.design.matrix)[samples, 1:].T for design in settings]
        distinct = {step.tobytes(): step.astype(np.float32) for step in steps}
        found = {key: np.empty((fitted.n_draws, n_taxa), np.float32) for key in distinct}
        evaluate, size = fitted.by_sample([presence]), max(_CHUNK // (n_taxa * len(samples)), 1)
        for start in range(0, fitted.n_draws, size):
            batch = slice(start, start + size)
            against = -evaluate(samples, draws=batch)[0].astype(np.float32)
            for key, step in distinct.items():
                odds = np.exp(np.minimum(against - np.tensordot(slopes[batch], step, 1), 60))
                found[key][batch] = np.log((1 / (1 + odds)).mean(axis=2))
        return [found[step.tobytes()] for step in steps]

    def _samples(self, most: int) -> np.ndarray:
        """Samples that are spread evenly over the design and its groups."""
        design = self.fitted.study.design
        order = np.lexsort([*(group.index for group in design.groups), *design.matrix.T])
        count = min(most, len(order))
        return order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]

    def _summed(self, mean: Mean, groups: Groups) -> Mean:
        total = np.log(groups.sum(np.exp(self._log_typical + mean.abundance + mean.prevalence)))
        with np.errstate(divide="ignore"):
            log_none = groups.sum(np.log(-np.expm1(mean.prevalence.astype(float))))
        prevalence = np.log(-np.expm1(log_none))
        log_odds = special.logit(np.minimum(np.exp(prevalence), 1 - 1e-12))
        return Mean(total - prevalence, prevalence, log_odds, mean.shared)

    @cached_property
    def _log_typical(self) -> np.ndarray:
        """The log mean where present, at the mean covariates: a lognormal's, over the samples."""
        fitted, community = self.fitted, self.fitted.graph.community
        design, samples = fitted.study.design, self._samples(4 * _MOST_SAMPLES)
        steps = (design.matrix - design.centre)[samples, 1:].T
        evaluate = fitted.by_sample([community.log_mu(fitted.graph.level)])
        slopes, found = fitted.values("beta_1"), fitted.values("Sigma") / 2.0
        size = max(_CHUNK // (len(fitted.order) * len(samples)), 1)
        for start in range(0, fitted.n_draws, size):
            batch = slice(start, start + size)
            means = evaluate(samples, draws=batch)[0] - np.tensordot(slopes[batch], steps, 1)
            means += fitted.study.log_conversion[samples]
            found[batch] += means.mean(axis=2) + means.var(axis=2) / 2
        return found[:, fitted.order].astype(float)
