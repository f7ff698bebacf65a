"""`screen_sets`: test how correlation changes within and between sets of features.

A pair counts by its correlation in the other donors, sign included. So pairs that are not
correlated add little noise, opposite signs do not cancel, and no donor chooses its own weights.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omics_pymc.errors import InputError
from omics_pymc.io.tables import Table
from scdeco_pymc.data.dataset import Data, Dataset
from scdeco_pymc.data.sets import Sets, present_members, read_sets
from scdeco_pymc.screening.changes import Change, Tester, status_of, tabulated
from scdeco_pymc.screening.estimates import Estimates
from scdeco_pymc.screening.experiment import Experiment
from scdeco_pymc.screening.inputs import Inputs, Population
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.modules import modules_of
from scdeco_pymc.screening.pairs import Crossed, Listed, Pairs
from scdeco_pymc.screening.pooling import Heterogeneity
from scdeco_pymc.screening.significance import QValues, fisher_tail
from scdeco_pymc.screening.tasks import Workers, workers

MOST_SETS = 300  # to compare with each other
COLUMNS = (
    *("set1", "set2", "term", "estimate", "se", "p_value", "q_value", "status", "rho", "reference"),
    *("rho_reference", "rho_level", "pairs", "positive"),
)

#: A stratum with a smaller share of its usual information about a pair says less of that pair.
_SCANT = 0.05
#: Donors' weights are those of strata with errors of 0.1 on average, whose donors differ by these.
_TYPICAL_ERROR, _HETEROGENEITY = 0.1, Heterogeneity(0.1, 0.05)
_SAMPLING_SHARE = 0.8  # of the variance that those weights imply


def screen_sets(
    counts: Data,
    cells: Table | None = None,
    sets: Sets | None = None,
    *,
    correlation: str,
    donor: str | None,
    joint: bool = False,
    between: bool = True,
    smallest_change: float = 0.1,
    client: Any = None,
    cores: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Test how the strength of correlation changes within each set, and between each two.

    Parameters
    ----------
    counts, cells, correlation, donor, joint, client, cores, progressbar
        As in `screen`.
    sets : dict or path, optional
        Features by the name of their set, or a GMT file. None takes those of `find_modules`.
    between : bool
        Whether to test between sets too, of which there may then be at most 300.
    smallest_change : float
        The p-value is for a change of more than this share of the correlation. An average over
        many pairs is precise enough to show biases of a few percent, which this leaves aside.
    **options
        ``by`` and the options of `screen` that describe the margins; without `sets`, ``features``.

    Returns
    -------
    DataFrame
        The columns of `screen`, with ``set1`` and ``set2``, which are the same within a set. Each
        rho is an average of the pairs' with their usual signs removed, so a negative ``estimate``
        is a loss of correlation. ``pairs`` counts them, and ``positive`` is the share of their
        weight that is on positive ones. ``attrs["sets"]`` holds each set's members.

    Raises
    ------
    InputError
        For bad input, or too few donors to test a term.
    """
    if not (isinstance(smallest_change, Real) and 0 <= float(smallest_change) < 1):
        raise InputError(f"smallest_change is {smallest_change!r}. Give a share, such as 0.1.")
    for name in ("against", "pairs", *["features"] * (sets is not None)):
        if options.get(name) is not None:
            raise InputError(f"The sets choose the pairs here. Leave {name}= out.")
    dataset, named, notes = Dataset.of(counts, cells, options.get("layer"), "counts"), None, []
    if sets is not None:
        named, notes = present_members(read_sets(sets), dataset)
        _check_count(len(named), between)
        options["features"] = list(dict.fromkeys(m for own in named.values() for m in own))
    inputs = Inputs(dataset, None, correlation=correlation, donor=donor, **options)
    for note in notes:
        inputs.note(note)

    tables, members, names = [], {}, inputs.panel.names
    with workers(client, cores, progressbar) as team:
        for population in inputs.populations(bool(joint), folds=True):
            if len(population.experiment.design.terms) == 1:
                raise InputError("correlation has no term to test. Give one, such as '~ Group'.")
            if named is not None:
                own = {name: names.get_indexer(features) for name, features in named.items()}
            elif not (own := modules_of(team, population)):
                inputs.note(f"No module was found in {population.level or 'these cells'}.")
                continue
            _check_count(len(own), between)
            members |= {name: names[positions].tolist() for name, positions in own.items()}
            tables.append(_screened(team, population, own, between, float(smallest_change)))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    table.attrs = inputs.record() | {"sets": members, "smallest_change": float(smallest_change)}
    return table


def _check_count(sets: int, between: bool) -> None:
    if between and sets > MOST_SETS:
        raise InputError(
            f"There are {sets:,} sets, and at most {MOST_SETS} are compared with each other. "
            "Choose fewer, or pass between=False."
        )


@dataclass(frozen=True, eq=False)
class _Averager:
    """Adds up pairs' estimates by the two sets that they join."""

    experiment: Experiment
    pairs: Pairs
    membership: sparse.csr_array  # (feature, set)
    between: bool

    @cached_property
    def rows(self) -> np.ndarray:
        """The two sets of each row of results: first within each, then between."""
        count = self.membership.shape[1]
        within = np.tile(np.arange(count), (2, 1))
        return np.hstack([within, np.triu_indices(count, 1)]) if self.between else within

    def __call__(self, tile: Iterable[Estimates]) -> np.ndarray:
        totals = np.zeros((self.rows.shape[1], 3 * len(self.experiment.x) + 3))
        for estimates in tile:
            sound = estimates.only(
                (estimates.status == Status.OK) & estimates.precision.any(axis=0)
            )
            rows, incidence = self._incidence(sound.pairs)
            totals[rows] += incidence @ self._terms(sound).T
        return totals

    def _terms(self, estimates: Estimates) -> np.ndarray:
        """By stratum: weighted rho, its variance and the weight. Then a count, and strengths."""
        experiment, (_, rho, precision, *_) = self.experiment, estimates
        pooled, total = estimates.pooled
        starts = np.flatnonzero(np.diff(experiment.donor_of, prepend=-1))
        own, own_precision = (np.add.reduceat(a, starts) for a in (rho * precision, precision))
        elsewhere = (pooled * total - own) / (total - own_precision + 1)

        # Every stratum weighs the pairs alike, or depth would change which pairs are averaged.
        shares = experiment.sizes[:, None] / len(experiment.order)
        floored = np.maximum(precision, _SCANT * total * shares)
        reliability = 1 / ((shares**2 / floored).sum(axis=0) + 0.03**2)
        weights = (elsewhere * reliability)[experiment.donor_of]
        filled = pooled + (rho - pooled) * (precision / floored)
        strength = np.abs(pooled) * reliability
        extras = [np.ones_like(pooled), strength, strength * (pooled > 0)]
        return np.vstack([weights * filled, weights**2 / floored, np.abs(weights), *extras])

    def _incidence(self, numbers: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The rows of results that these pairs belong to, and a matrix (row, pair) of which."""
        first, second = (self.membership[side] for side in self.pairs.members(numbers))
        widths = np.diff(second.indptr)
        counts = np.diff(first.indptr) * widths
        pair = np.repeat(np.arange(len(numbers)), counts)
        i, j = np.divmod(np.arange(len(pair)) - (np.cumsum(counts) - counts)[pair], widths[pair])
        a, b = first.indices[first.indptr[pair] + i], second.indices[second.indptr[pair] + j]
        low, high, count = np.minimum(a, b), np.maximum(a, b), self.membership.shape[1]
        row = np.where(a == b, a, count + low * (2 * count - low - 3) // 2 + high - 1)
        wanted = (a == b) | self.between
        rows, row = np.unique(row[wanted], return_inverse=True)
        entries = np.ones(len(row), bool), (row, pair[wanted])
        return rows, sparse.csr_array(entries, (len(rows), len(numbers)))


def _screened(
    team: Workers,
    population: Population,
    sets: dict[str, np.ndarray],
    between: bool,
    smallest: float,
) -> pd.DataFrame:
    experiment, size = population.experiment, len(population.detections)
    usable = np.isin(np.arange(size), np.concatenate(population.pairs.groups()))
    members = [own[usable[own]] for own in sets.values()]
    places = np.concatenate(members), np.repeat(np.arange(len(sets)), list(map(len, members)))
    membership = sparse.csr_array((np.ones(len(places[0]), bool), places), (size, len(sets)))
    pairs: Pairs = Crossed(*[np.diff(membership.indptr) > 0] * 2)
    if not between and 0 < sum(len(own) * (len(own) - 1) for own in members) < len(pairs) / 10:
        pairs = Listed.distinct(np.array([p for own in members for p in combinations(own, 2)]).T)
    average = _Averager(experiment, pairs, membership, between)
    totals = sum((part for _, part in team.run(population, average, pairs)), average([])).T
    (sums, variances, weights), (count, strength, positive) = np.split(totals[:-3], 3), totals[-3:]

    with np.errstate(all="ignore"):
        precision = np.nan_to_num(weights**2 / variances)
        typical = precision.sum(axis=0) / len(experiment.donors) * _TYPICAL_ERROR**2 / 2
        rho, precision = np.nan_to_num(sums / weights), np.nan_to_num(precision / typical)
        estimates = Estimates(
            count, rho, precision, np.zeros(len(count), np.int8), np.ones_like(rho)
        )
        tester = Tester(experiment, population.hypotheses, _HETEROGENEITY)
        names, tables = pd.Index(list(sets), dtype="str"), []
        for hypothesis, change in zip(
            population.hypotheses, tester.changes(estimates), strict=True
        ):
            status = status_of(estimates, change)
            # A few donors may agree by luck, more closely than counting allows.
            dispersion = np.maximum(change.test.dispersion, _SAMPLING_SHARE / typical)
            p_value = _beyond(change, dispersion, len(hypothesis.columns), smallest)
            numbers = tabulated(change, hypothesis, dispersion, p_value, status)
            described = {
                "set1": names[average.rows[0]],
                "set2": names[average.rows[1]],
                "term": hypothesis.name,
                "q_value": QValues.among(numbers["p_value"]),
                "status": [Status(code).text for code in status],
                "reference": hypothesis.reference,
                "pairs": count.astype(int),
                "positive": positive / strength,
            }
            tables.append(
                pd.DataFrame(described | {k: v.astype(float) for k, v in numbers.items()})
            )
    table = pd.concat(tables).sort_index(kind="stable", ignore_index=True)
    return population.labelled(table[list(COLUMNS)])


def _beyond(change: Change, dispersion: np.ndarray, contrasts: int, smallest: float) -> np.ndarray:
    """The p-value for a change beyond a threshold, as in limma's ``treat``."""
    z, df = change.test.z / np.sqrt(dispersion), change.test.df
    larger = np.maximum(np.abs(change.reference), np.abs(change.level))
    share = smallest * larger / (np.abs(change.level - change.reference) + 1e-300)
    near, far = (fisher_tail(z * (1 + sign * share), contrasts, df) / 2 for sign in (-1, 1))
    return np.where(share < 1, near, 1 - near) + far
