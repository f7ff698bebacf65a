"""Concentrations, proportions and totals, all from one pass over the cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from omics_pymc.arguments import probability
from omics_pymc.inference.draws import interval
from paramedic_pymc.qpcr.cells import Recovered
from paramedic_pymc.results.groups import Groups
from paramedic_pymc.results.recovery import Recovery
from paramedic_pymc.results.tables import by_cell

type _Interval = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Pass:
    concentrations: tuple[_Interval, ...]  # for each sample
    proportions: tuple[_Interval, ...]
    totals: tuple[np.ndarray, ...]


class Amounts:
    """Drawing the cells costs several times what summarising them does, so summaries are kept."""

    def __init__(self, recovery: Recovery) -> None:
        self._recovery, self._study = recovery, recovery.fitted.study
        self._passes: dict[tuple[bytes, float], _Pass] = {}

    def concentrations(self, groups: Groups, prob: float) -> pd.DataFrame:
        """Each group's concentration in each sample, beside the naive estimate."""
        study, found = self._study, self._pass(groups, prob).concentrations
        unmeasured = study.mean_qpcr.reindex(columns=study.taxa).isna().to_numpy(dtype=int)
        return by_cell(study.sample_ids, groups.names, found).assign(
            naive=groups.sum(study.naive().to_numpy()).ravel(),
            assayed=groups.sum(unmeasured).ravel() == 0,
        )

    def proportions(self, groups: Groups, prob: float) -> pd.DataFrame:
        """Each group's share of each sample, beside its share of the reads."""
        study, found = self._study, self._pass(groups, prob).proportions
        reads = study.sample_reads[study.taxa]
        naive = groups.sum(reads.div(reads.sum(axis=1), axis=0).to_numpy())
        return by_cell(study.sample_ids, groups.names, found).assign(naive=naive.ravel())

    def total_draws(self) -> np.ndarray:
        """Draw by sample: the sum of the concentrations."""
        if not self._passes:
            self._pass(Groups.each_alone(self._study), 0.95)
        return np.column_stack(next(iter(self._passes.values())).totals)

    def _pass(self, groups: Groups, prob: float) -> _Pass:
        def summarise(_: int, drawn: Recovered) -> tuple[_Interval, _Interval, np.ndarray]:
            with np.errstate(over="ignore"):
                mu = np.exp(drawn.log_mu)
            shares = groups.sum(special.softmax(drawn.log_mu, axis=1))
            return interval(groups.sum(mu), prob), interval(shares, prob), mu.sum(axis=1)

        if (key := (groups.codes.tobytes(), probability("prob", prob))) not in self._passes:
            self._passes[key] = _Pass(*zip(*self._recovery.each_sample(summarise), strict=True))
        return self._passes[key]
