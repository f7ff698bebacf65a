"""Test each pair's change in correlation, from its estimates in the strata."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdeco_pymc.screening.estimates import Estimates
from scdeco_pymc.screening.experiment import Experiment
from scdeco_pymc.screening.hypotheses import Hypothesis
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.pooling import (
    FEWEST_DF,
    Disagreement,
    Heterogeneity,
    Pooled,
    Summariser,
    disagreement,
    estimate_heterogeneity,
    pool,
    whiten,
)
from scdeco_pymc.screening.significance import Moderation, fisher_tail

#: The columns of numbers that a test gives.
NUMBERS = ("estimate", "se", "p_value", "rho", "rho_reference", "rho_level")

LARGEST_SE = 4.0  # twice the whole range of rho
#: A change in tau beyond `_LARGE`, with a p-value below `_CLEAR`, gets so many further steps.
_LARGE, _CLEAR, _STEPS = 0.7, 1e-3, 6
_LARGEST_TAU = 7.0
_HETEROGENEITY_NUMBERS = 30_000  # in the summaries from which it is learnt


class Change(NamedTuple):
    """One hypothesis for some pairs, on the scale of rho and before any bound.

    Attributes
    ----------
    rho, reference, level : ndarray
        In the average cell, at the reference, and at the setting that differs most from it.
    value, variance : ndarray
        A single coefficient, in the covariate's own units; or else ``level - reference``.
    error : ndarray
        The standard error of ``level - reference`` that the weights imply.
    test : Disagreement
    informed : ndarray of bool
        Whether the cells say anything of any of its coefficients.
    """

    rho: np.ndarray
    reference: np.ndarray
    level: np.ndarray
    value: np.ndarray
    variance: np.ndarray
    error: np.ndarray
    test: Disagreement
    informed: np.ndarray


@dataclass(frozen=True, eq=False)
class Tester:
    """An experiment's hypotheses, with what a pilot showed of how its donors differ."""

    experiment: Experiment
    hypotheses: list[Hypothesis]
    heterogeneity: Heterogeneity = Heterogeneity(0.0, 0.0)  # noqa: RUF009 (immutable)
    moderations: tuple[Moderation, ...] = ()

    @cached_property
    def summarise(self) -> Summariser:
        """From strata to donors."""
        return Summariser(self.experiment.x, self.experiment.donor_of)

    def weighted(self, pilot: Iterable[Estimates]) -> "Tester":
        """Learn the donors' weights from some pairs."""
        terms, donors = self.experiment.x.shape[1], len(self.experiment.donors)
        usable = [estimates.only(estimates.status == Status.OK) for estimates in pilot]
        rho, precision = (
            np.hstack([e.rho for e in usable]),
            np.hstack([e.precision for e in usable]),
        )
        if not rho.size:
            return replace(self, heterogeneity=Heterogeneity(0.05, 0.05))
        step = -(-rho.shape[1] // max(30, _HETEROGENEITY_NUMBERS // (terms**2 * donors)))
        few = self.summarise(rho[:, ::step].copy(), precision[:, ::step].copy())
        found = estimate_heterogeneity(few, self.experiment.within)
        return replace(self, heterogeneity=found)

    def moderated(self, pilot: list[Estimates]) -> "Tester":
        """Learn the weights, and then how pairs' dispersions are distributed."""
        tester = self.weighted(pilot)
        changes = [list(tester.changes(estimates)) for estimates in pilot]
        moderations = []
        for hypothesis, own in zip(self.hypotheses, zip(*changes, strict=True), strict=True):
            sound = np.concatenate([*map(status_of, pilot, own)]) == Status.OK
            _, dispersion, df = np.hstack([change.test for change in own])[:, sound]
            moderations.append(Moderation.learn(dispersion, df, len(hypothesis.columns)))
        return replace(tester, moderations=tuple(moderations))

    def _fit(self, estimates: Estimates) -> tuple[dict[bool, Pooled], np.ndarray]:
        """The paired and the unpaired fit, as needed, and each coefficient from its own."""
        experiment = self.experiment
        summaries = self.summarise(estimates.rho, estimates.precision)
        kinds = {hypothesis.paired for hypothesis in self.hypotheses}
        fits = {k: pool(summaries, self.heterogeneity.spread(experiment.within, k)) for k in kinds}
        coefficients = np.zeros((experiment.x.shape[1], len(estimates.pairs)))
        for hypothesis in self.hypotheses:
            coefficients[hypothesis.columns] = fits[hypothesis.paired].mean[hypothesis.columns]
        if len(coefficients) > 1:  # a paired fit has no common baseline, so take that of the strata
            pooled, precision = estimates.pooled
            slopes = (experiment.x.T @ estimates.precision)[1:] * coefficients[1:]
            coefficients[0] = pooled - slopes.sum(axis=0) / precision
        return fits, coefficients

    def test(self, estimates: Estimates, fit: Pooled, contrasts: np.ndarray) -> Disagreement:
        """Test some contrasts. Independent cells get a robust error, if that is the larger."""
        if not self.experiment.independent:
            return disagreement(fit, contrasts)
        z, directions = whiten(fit, contrasts)
        reach = np.tensordot(self.experiment.x, directions, 1)
        influence = np.einsum("sp,sqp,sqp->sp", estimates.precision, reach, reach)
        misfit = np.einsum("sp,sp->p", influence, estimates.misfit) / len(contrasts)
        df = len(self.experiment.order) - self.experiment.x.shape[1]
        return Disagreement(z, np.maximum(misfit, 1.0), np.full(len(z), df))

    def changes(self, estimates: Estimates) -> Iterator[Change]:
        """Estimate each hypothesis, and measure how much the donors disagree about it."""
        experiment, (fits, coefficients) = self.experiment, self._fit(estimates)
        for hypothesis in self.hypotheses:
            fit, points = fits[hypothesis.paired], hypothesis.points
            origin = points[0] if len(points) > 1 else 0 * points[0]
            steps = points[len(points) > 1 :] - origin
            differences = steps @ coefficients
            variances = np.einsum("kj,jkp->kp", steps, steps @ fit.covariance)
            chosen = (differences**2 / variances).argmax(axis=0)[None]
            difference = value = np.take_along_axis(differences, chosen, 0)[0]
            variance = np.take_along_axis(variances, chosen, 0)[0]
            error = np.sqrt(variance)
            if len(hypothesis.columns) == 1:
                (k,) = hypothesis.columns
                scale = experiment.design.scale[k]
                value, variance = coefficients[k] / scale, fit.covariance[k, k] / scale**2
            test = self.test(estimates, fit, hypothesis.contrasts)
            informed = error < LARGEST_SE
            if len(own := hypothesis.columns) > 1:  # a feature may be off at one end of a curve
                informed = fit.weights[own, own].sum(axis=1).max(axis=0) > LARGEST_SE**-2
            reference = origin @ coefficients
            yield Change(
                coefficients[0],
                reference,
                reference + difference,
                value,
                variance,
                error,
                test,
                informed,
            )

    def rows(self, tile: Iterable[Estimates]) -> pd.DataFrame:
        """A row for each ``pair`` and ``term``, by their numbers, with `NUMBERS` and ``status``."""
        blocks = []
        for estimates in tile:
            dispersions = []
            for term, change in enumerate(self.changes(estimates)):
                z, dispersion, df = change.test
                if self.moderations:
                    dispersion, p_value = self.moderations[term].test(z, dispersion, df)
                else:
                    contrasts = len(self.hypotheses[term].columns)
                    p_value = fisher_tail(z / np.sqrt(dispersion), contrasts, df)
                status = status_of(estimates, change)
                numbers = tabulated(change, self.hypotheses[term], dispersion, p_value, status)
                dispersions.append(dispersion)
                terms = np.full(len(status), term, np.int16)
                blocks.append({"pair": estimates.pairs, "term": terms, "status": status} | numbers)
            self._refine(estimates, blocks[-len(dispersions) :], dispersions)
        columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        return pd.DataFrame(columns, copy=False)

    def _refine(
        self,
        estimates: Estimates,
        blocks: list[dict[str, np.ndarray]],
        dispersions: list[np.ndarray],
    ) -> None:
        """Estimate large, clear changes again, by Gauss and Newton's steps along ``tanh(tau / 2)``.

        One expansion about a constant rho suits the test, but understates such a change.
        """
        large = [
            (
                np.abs(np.arctanh(block["rho_level"]) - np.arctanh(block["rho_reference"]))
                > _LARGE / 2
            )
            & (block["p_value"] < _CLEAR)
            for block in blocks
        ]
        if not len(chosen := np.flatnonzero(np.any(large, axis=0))):
            return
        working, x = estimates.only(chosen), self.experiment.x
        assert working.expansion is not None
        expansion = working.expansion
        tester = replace(self, heterogeneity=Heterogeneity(*(2 * sd for sd in self.heterogeneity)))
        tau = np.tile(2 * np.arctanh(expansion.centre()), (len(x), 1))
        for _ in range(_STEPS):
            rho = np.tanh(tau / 2)
            (found, precision), slope = expansion.about(rho), (1 - rho**2) / 2
            working = working._replace(
                rho=tau + (found - rho) / slope, precision=precision * slope**2
            )
            move = np.clip(x @ tester._fit(working)[1], -_LARGEST_TAU, _LARGEST_TAU) - tau
            tau += move / np.maximum(1, np.abs(move).max(axis=0) / 2)
        settled = (move**2 * working.precision).sum(axis=0) < 0.1
        for block, dispersion, change in zip(
            blocks, dispersions, tester.changes(working), strict=True
        ):
            se = np.sqrt(change.variance * dispersion[chosen])
            better = settled & (block["status"][chosen] == Status.OK) & (change.error < _LARGE)
            rhos = dict(zip(NUMBERS[3:], np.tanh(np.array(change[:3]) / 2), strict=True))
            for name, values in (rhos | {"estimate": change.value, "se": se}).items():
                block[name][chosen[better]] = values[better]


def status_of(estimates: Estimates, change: Change) -> np.ndarray:
    """Each pair's `Status` for one hypothesis."""
    lacking = [estimates.status > 0, ~change.informed, ~(change.test.df >= FEWEST_DF)]
    reasons: list[Any] = [estimates.status, Status.NO_INFORMATION, Status.TOO_FEW_DONORS]
    return np.select(lacking, reasons, Status.OK).astype(np.int8)


def tabulated(
    change: Change,
    hypothesis: Hypothesis,
    dispersion: np.ndarray,
    p_value: np.ndarray,
    status: np.ndarray,
) -> dict[str, np.ndarray]:
    """The `NUMBERS` of a change, with its estimate on the scale of tau; NaN without a result."""
    width = change.error * np.sqrt(dispersion / 2)
    rho, reference, level = (bounded(r, width) for r in change[:3])
    difference, moved = change.level - change.reference, level - reference
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = 2 * (np.arctanh(level) - np.arctanh(reference)) / moved
        kept = moved / difference
    flat = np.abs(moved) < 1e-9
    slope, kept = np.where(flat, 2 / (1 - level**2), slope), np.where(flat, 1, kept)
    if len(hypothesis.points) == 1:
        reference = np.full_like(level, np.nan)
    se = np.sqrt(change.variance * dispersion) * slope
    numbers = change.value * kept * slope, se, p_value, rho, reference, level
    return {
        name: np.where(status == Status.OK, values, np.nan).astype(
            "f8" if name == "p_value" else "f4"
        )
        for name, values in zip(NUMBERS, numbers, strict=True)
    }


def bounded(rho: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Draw an estimate into (-1, 1), smoothly. It moves little unless an `error` from an end."""
    square = error**2 + 1e-6
    return 2 * rho / (np.sqrt((rho + 1) ** 2 + square) + np.sqrt((rho - 1) ** 2 + square))
