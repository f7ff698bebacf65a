"""Rough estimates from log ratios, which place the sampler's coordinates and start its chains."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from paramedic_pymc.data.arrangement import Arrangement, seen
from paramedic_pymc.data.study import Study

#: The log rate of a sample with no reads, at which its cells say nothing.
NOT_SEQUENCED = -1e4


@dataclass(frozen=True, eq=False)
class Rough:
    """Efficiencies, rates and concentrations, as if each measurement were exact.

    Attributes
    ----------
    log_efficiency : ndarray
        Of each anchor, less the reference's.
    origin : ndarray
        Each sample's log reads per copy if its total were typical, or ``NOT_SEQUENCED``.
    log_rate : ndarray
        How far its log reads per copy lie above that.
    log_mu : DataFrame
        Sample by taxon: log concentrations if every total were typical. A zero counts as a third
        of a read, and a sample with no reads is missing.
    """

    log_efficiency: np.ndarray
    origin: np.ndarray
    log_rate: np.ndarray
    log_mu: pd.DataFrame

    @classmethod
    def of(cls, study: Study, arrangement: Arrangement) -> Self:
        """Estimate them."""
        anchors, reads = arrangement.sequenced[: arrangement.n_anchors], study.sample_reads
        depth = reads[arrangement.taxa].sum(axis=1).to_numpy()
        sequenced = study.usable_reads(arrangement.sequenced)[:, : len(depth)].any(axis=0)
        origin = np.log(np.maximum(depth, 1)) - arrangement.log_total
        origin[~sequenced] = NOT_SEQUENCED

        # A median polish splits the log ratios into a rate for each sample and an efficiency.
        log_ratios = np.log(reads[anchors].where(reads[anchors] > 0) / study.detected[anchors])
        efficiency = pd.Series(0.0, index=anchors)
        for _ in range(4):
            efficiency = log_ratios.sub((log_ratios - efficiency).median(axis=1), axis=0).median()
            efficiency = efficiency.fillna(0.0)
        if arrangement.reference is not None:
            efficiency -= efficiency.iloc[arrangement.reference]
        log_rate = (log_ratios - efficiency).median(axis=1).to_numpy(dtype=float)
        log_rate = np.where(np.isnan(log_rate), -study.log_copies_per_read, log_rate)
        log_rate = np.where(np.isfinite(log_rate) & sequenced, log_rate - origin, 0.0)

        log_mu = np.log(reads[arrangement.taxa] + 0.3).sub(origin, axis=0)
        qpcr = study.mean_qpcr[arrangement.taxa[arrangement.assayed]]
        measured = np.log(qpcr.where(qpcr > 0)).add(log_rate, axis=0)
        log_mu[qpcr.columns] = measured.fillna(log_mu[qpcr.columns])
        log_mu[~sequenced] = np.nan
        return cls(efficiency.to_numpy(), origin, log_rate, log_mu)


@dataclass(frozen=True, eq=False)
class Sightings:
    """What the cells roughly say about each taxon's mean and spread.

    Attributes
    ----------
    seen : DataFrame
        Sample by taxon: whether it was read or detected.
    log_mu : DataFrame
        The rough values. If a taxon may be absent, they are missing where it was not seen.
    slope : ndarray
        How each taxon's mean moves with its spread, if its zeros are the tail of a lognormal.
    may_be_absent : bool
    """

    seen: pd.DataFrame
    log_mu: pd.DataFrame
    slope: np.ndarray
    may_be_absent: bool

    @classmethod
    def of(cls, study: Study, arrangement: Arrangement, rough: Rough, may_be_absent: bool) -> Self:
        """Gather them."""
        found = seen(study)[arrangement.taxa]
        if may_be_absent:
            return cls(found, rough.log_mu.where(found), np.zeros(found.shape[1]), True)
        prevalence = ((found.sum() + 0.5) / (len(found) + 1)).to_numpy()
        slope = np.where(found.any(), np.minimum(special.ndtri(prevalence), 0.0), 0.0)
        return cls(found, rough.log_mu, slope, False)
