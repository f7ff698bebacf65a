"""The checked tables of a study, matched by sample id and taxon name."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from omics_pymc.formulas.design import Design


@dataclass(frozen=True, eq=False)
class Mocks:
    """The runs of mock communities, which are no part of the community.

    Attributes
    ----------
    reads, shares : DataFrame
        Run by taxon, for the taxa that some mock holds.
    batches : Categorical or None
    """

    reads: pd.DataFrame
    shares: pd.DataFrame
    batches: pd.Categorical | None


@dataclass(frozen=True, eq=False)
class Study:
    """Everything that a model is fitted to.

    Attributes
    ----------
    sample_ids : Index
    reads : DataFrame
        A row for each sequencing run and a column for each taxon, spike-ins included. Each
        sample's deepest run comes first, in the order of ``sample_ids``; then any further runs.
    batches : Categorical or None
        The batch of each run.
    assays : dict
        The columns of the counts that each assay or spike-in covers.
    qpcr : DataFrame
        A column for each assayed taxon. Replicates share an id, and NaN is not measured.
    limits : Series
        Each assay's detection limit: values at or below it were not detected.
    spike_ins : DataFrame
        Sample by spiked taxon: the amount added, or NaN.
    totals : Series
        Measured totals. Replicates share an id.
    total_kinds : Categorical
        The kind of each total, such as a cell count or 16S copies. The first kind sets the unit.
    totals_include_spike_ins : bool
    covariates : DataFrame
    design : Design
    log_conversion : ndarray
        For each sample, the log of the factor from amounts per extract to reported amounts.
    notes : tuple of str
        What was dropped, merged or censored.
    mocks : Mocks or None
    """

    sample_ids: pd.Index
    reads: pd.DataFrame
    batches: pd.Categorical | None
    assays: dict[str, tuple[str, ...]]
    qpcr: pd.DataFrame
    limits: pd.Series
    spike_ins: pd.DataFrame
    totals: pd.Series
    total_kinds: pd.Categorical
    totals_include_spike_ins: bool
    covariates: pd.DataFrame
    design: Design
    log_conversion: np.ndarray
    notes: tuple[str, ...]
    mocks: Mocks | None = None

    @property
    def is_anchored(self) -> bool:
        """Whether anything measures the scale."""
        return bool(len(self.qpcr.columns) or len(self.spike_ins.columns) or len(self.totals))

    @property
    def mock_taxa(self) -> pd.Index:
        """The taxa whose efficiencies the mocks teach."""
        return self.reads.columns[:0] if self.mocks is None else self.mocks.shares.columns

    @cached_property
    def taxa(self) -> pd.Index:
        """The community: every taxon but the spike-ins, in the order of the counts."""
        return self.reads.columns.drop(self.spike_ins.columns).rename("taxon")

    @cached_property
    def run_sample(self) -> np.ndarray:
        """The position of each run's sample."""
        return self.sample_ids.get_indexer(self.reads.index)

    @cached_property
    def scaled_design(self) -> np.ndarray:
        """The intercept, then the other columns of the design, centred and free of their units."""
        return (self.design.matrix - self.design.centre) / self.design.scale

    @property
    def run_labels(self) -> list[str]:
        """Each run's sample id, with its batch if some sample has several runs."""
        if self.batches is None or len(self.reads) == len(self.sample_ids):
            return list(self.reads.index)
        return [f"{s} ({b})" for s, b in zip(self.reads.index, self.batches, strict=True)]

    def usable_reads(self, taxa: pd.Index) -> np.ndarray:
        """Taxon by run. A spike-in's reads count as none where no known amount was added."""
        unknown = self.spike_ins.isna().reindex(columns=taxa, fill_value=False).to_numpy(dtype=bool)
        return np.ascontiguousarray(np.where(unknown[self.run_sample], 0.0, self.reads[taxa]).T)

    @cached_property
    def sample_reads(self) -> pd.DataFrame:
        """Sample by taxon: reads summed over runs."""
        return self.reads.groupby(level=0, sort=False).sum()

    @cached_property
    def mean_qpcr(self) -> pd.DataFrame:
        """Sample by assay: the mean of the replicates, as reported."""
        return self.qpcr.groupby(level=0).mean().reindex(self.sample_ids)

    @cached_property
    def mean_totals(self) -> pd.Series:
        """Each sample's mean total, or NaN. Further kinds are scaled to the first one's unit."""
        kinds = pd.Index(self.total_kinds)
        means = self.totals.groupby([self.totals.index, kinds]).mean().unstack()
        if len(means.columns) > 1:
            first = means.iloc[:, 0]
            ratios = means.div(first, axis=0).median()
            means /= ratios.fillna(means.median() / first.median())  # if no sample has both
        return means.mean(axis=1).reindex(self.sample_ids)

    @cached_property
    def detected(self) -> pd.DataFrame:
        """Sample by anchoring taxon: the amount where one was added or detected, else NaN."""
        assayed = self.mean_qpcr.where(self.mean_qpcr > self.limits * (1 + 1e-12))
        return pd.concat([self.spike_ins, assayed], axis=1)

    @cached_property
    def log_copies_per_read(self) -> np.ndarray:
        """The naive scale of each sample, per extract, or NaN.

        It comes from the assayed taxa if they have reads, else the spike-ins, else the total.
        """
        reads = self.sample_reads

        def ratio(amounts: pd.DataFrame) -> pd.Series:
            known = reads[amounts.columns].where(amounts.notna()).sum(axis=1)
            return amounts.sum(axis=1) / known.where(known > 0)

        depth = reads[self.taxa].sum(axis=1)
        totals = self.mean_totals
        scale = ratio(self.mean_qpcr).fillna(ratio(self.spike_ins))
        with np.errstate(divide="ignore"):
            return np.log(scale.fillna(totals / depth.where(depth > 0)).to_numpy(dtype=float))

    def naive(self) -> pd.DataFrame:
        """Sample by taxon: reads times the naive scale, as if all taxa were equally efficient."""
        scale = np.exp(self.log_copies_per_read + self.log_conversion)
        return self.sample_reads[self.taxa].mul(scale, axis=0)
