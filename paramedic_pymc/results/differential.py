"""Differential absolute abundance: fold changes, and their false discovery rates."""

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
import pandas as pd

from omics_pymc.arguments import DISCOVERY
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.draws import interval
from paramedic_pymc.data.arrangement import FEWEST_SIGHTINGS, seen
from paramedic_pymc.results.comparisons import Comparison
from paramedic_pymc.results.groups import Groups
from paramedic_pymc.results.means import Mean, Means

#: A log fold change smaller than this counts as no change.
NULL_INTERVAL = math.log(1.25)
PARTS = ("abundance", "presence")
_DOUBTFUL = 0.2
LARGEST_SCALE_SD, SCALE_SD_STEP = 10.0, 1.1


def q_values(null_probability: np.ndarray) -> np.ndarray:
    """For each item, the expected share of nulls among those at least as certain.

    A doubtful item gains nothing from the certainty of others, and keeps its own probability.
    """
    ranked = np.sort(null_probability)
    running = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    mean = running[np.searchsorted(ranked, null_probability, side="right") - 1]
    return np.where(null_probability > _DOUBTFUL, null_probability, mean)


@dataclass(frozen=True)
class Change:
    """Draws of the change from one ``Mean`` to another, and of the part that is asked for."""

    abundance: np.ndarray
    prevalence: np.ndarray
    log_odds: np.ndarray
    shared: np.ndarray
    part: str | None

    @classmethod
    def between(cls, before: Mean, after: Mean, part: str | None) -> Self:
        """Subtract them."""
        return cls(part=part, **{name: vars(after)[name] - v for name, v in vars(before).items()})

    @property
    def reported(self) -> np.ndarray:
        """The draws that a table summarises."""
        if self.part is None:
            return self.abundance + self.prevalence
        return self.abundance if self.part == "abundance" else self.log_odds

    def chance(self, sign: int, null: float) -> np.ndarray:
        """The probability of a change in one direction.

        Presence counts by the prevalence, as odds may change greatly for a taxon that is always
        present, with no evidence about that taxon.
        """
        kinds = {"abundance": [self.abundance], "presence": [self.prevalence]}
        tested = kinds.get(self.part or "") or [self.abundance, self.prevalence, self.reported]
        return np.logical_or.reduce([sign * draws > null for draws in tested]).mean(axis=0)

    def local_fdr(self, null: float, testable: np.ndarray) -> np.ndarray:
        """The probability of no change, or of one in the less likely direction."""
        return np.where(testable, 1 - np.maximum(self.chance(1, null), self.chance(-1, null)), 1.0)


def effects(
    means: Means,
    comparisons: list[Comparison],
    part: str | None,
    groups: Groups | None,
    null: float,
    prob: float,
    scale_sd: float | None,
) -> pd.DataFrame:
    """Tabulate each comparison for every taxon, or for every group."""
    study = means.fitted.study
    if part is not None and part not in PARTS:
        raise InputError(f"part is {part!r}. Choose from {listing(PARTS)}, or None for their sum.")
    if part == "presence" and "gamma_0" not in means.fitted.posterior:
        raise InputError("In this model every taxon is always present. Fit presence=True.")
    if not (isinstance(null, int | float) and 0 < null < math.inf):
        raise InputError(f"null_interval is {null!r}. Give a positive log fold change.")
    rows, detected = groups or Groups.each_alone(study), seen(study).to_numpy()
    evidence = {
        "n_present": rows.sum(detected, np.logical_or).sum(axis=0),
        "reads": rows.sum(study.sample_reads[study.taxa].sum().to_numpy(dtype=np.int64)),
    }
    testable = rows.sum(detected.sum(axis=0), np.maximum) >= FEWEST_SIGHTINGS

    tables = []
    found = iter(means.at([design for c in comparisons for design in c.settings], groups))
    for comparison in comparisons:
        at_settings = [next(found) for _ in comparison.settings]
        change, labels = _surest_change(at_settings, comparison.labels, part, null)
        local = change.local_fdr(null, testable)
        estimates = interval(change.reported / comparison.units, prob)
        table = pd.DataFrame({"taxon": rows.names, "term": comparison.term, **estimates})
        table = table.assign(q_value=q_values(local), local_fdr=local, **labels, **evidence)
        if scale_sd is not None:
            table["lost_at_scale_sd"] = _lost_at(change, scale_sd, null, testable)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _lost_at(change: Change, scale_sd: float, null: float, testable: np.ndarray) -> np.ndarray:
    """The ``scale_sd`` at which each discovery stops being one, or NaN for the other taxa.

    The data say nothing on the shared change, so its draws need only be stretched.
    """
    kept = q_values(change.local_fdr(null, testable)) <= DISCOVERY
    lost, tried = np.where(kept, np.inf, np.nan), scale_sd
    while kept.any() and (tried := tried * SCALE_SD_STEP) < LARGEST_SCALE_SD:
        stretched = change.abundance + np.float32(tried / scale_sd - 1) * change.shared
        found = (
            q_values(replace(change, abundance=stretched).local_fdr(null, testable)) <= DISCOVERY
        )
        lost[kept & ~found], kept = tried, kept & found
    return lost


def _surest_change(
    at_settings: list[Mean], names: list[str], part: str | None, null: float
) -> tuple[Change, dict[str, str | np.ndarray]]:
    """Among more than two settings, take for each taxon the two with the surest rise."""
    if len(at_settings) == 2:
        return Change.between(at_settings[0], at_settings[1], part), {"reference": names[0]}
    pairs, scores = np.array(list(permutations(range(len(names)), 2))), []
    for low, high in pairs:
        change = Change.between(at_settings[low], at_settings[high], part)
        scores.append(change.chance(1, null) + 1e-3 * change.reported.mean(axis=0))  # breaks ties
    low, high = pairs[np.argmax(scores, axis=0)].T

    def chosen(settings: np.ndarray) -> Mean:
        parts = zip(*(vars(mean).values() for mean in at_settings), strict=True)
        taxa, shape = np.arange(len(settings)), (len(names), *at_settings[0].abundance.shape)
        return Mean(*(np.broadcast_to(part, shape)[settings, :, taxa].T for part in parts))

    labels = {"reference": np.array(names)[low], "level": np.array(names)[high]}
    return Change.between(chosen(low), chosen(high), part), dict(labels)
