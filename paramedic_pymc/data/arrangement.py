"""What a model takes from its training data besides the likelihood: order, origins and scales."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from paramedic_pymc.data.evenness import Evenness
from paramedic_pymc.data.study import Study

#: A taxon that was seen in fewer samples is never a discovery.
FEWEST_SIGHTINGS = 3

# The efficiencies of this many abundant taxa, at most, enter a measured total one by one.
_MOST_DOMINANT = 24
_MINOR_SHARE = 0.01
_OFTEN = 25  # sightings, or a quarter of the samples


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The order of a model's taxa, and the constants that stay fixed when it predicts.

    Arrays over *sequenced* taxa hold the spike-ins, then ``taxa``. The spike-ins and the assayed
    taxa are the *anchors*.

    Attributes
    ----------
    spike_ins : Index
    taxa : Index
        The community's taxa in the graph: the assayed ones, the dominant ones, then the rest.
    rare : Index
        The taxa that inform nothing. They come last in ``taxa`` once the model has been fitted,
        and are not in it before.
    n_assayed, n_dominant : int
        A dominant taxon's own efficiency is measured, by totals beside an anchor or by mocks.
    reference : int or None
        The best-read anchor. Efficiencies are sampled relative to its own.
    log_total, log_one_read : float
        The log total of a typical sample, and the log concentration that gives it one read.
    evenness : Evenness
    group_levels, group_scales : tuple
        The levels of each group term, and the root mean square of its covariate where not 0.
    replicated_qpcr : bool
        Whether any cell was detected twice, so that qPCR's own error can be learned.
    has_scale, has_totals, replicated_totals : bool
    """

    spike_ins: pd.Index
    taxa: pd.Index
    rare: pd.Index
    n_assayed: int
    n_dominant: int
    reference: int | None
    log_total: float
    log_one_read: float
    evenness: Evenness
    group_levels: tuple[tuple[str, ...], ...]
    group_scales: tuple[float, ...]
    replicated_qpcr: bool
    has_scale: bool
    has_totals: bool
    replicated_totals: bool

    @property
    def sequenced(self) -> pd.Index:
        """The spike-ins, then the community."""
        return self.spike_ins.append(self.taxa)

    @property
    def n_anchors(self) -> int:
        """The number of spike-ins and assayed taxa."""
        return len(self.spike_ins) + self.n_assayed

    @property
    def n_major(self) -> int:
        """The number of anchors and dominant taxa, whose efficiencies enter a measured total."""
        return self.n_anchors + self.n_dominant if self.has_totals else 0

    @property
    def calibrates_totals(self) -> bool:
        """Whether there are totals beside another anchor, which then sets the scale."""
        return self.has_totals and self.n_anchors > 0

    @property
    def assayed(self) -> slice:
        """The rows of ``taxa`` that have an assay."""
        return slice(self.n_assayed)

    @property
    def unassayed(self) -> slice:
        """The rows of ``taxa`` that only reads measure, without the rare ones."""
        return slice(self.n_assayed, len(self.taxa.drop(self.rare, errors="ignore")))

    @property
    def community(self) -> slice:
        """The rows of ``sequenced`` that are ``taxa``."""
        return slice(len(self.spike_ins), None)

    @property
    def is_unassayed(self) -> np.ndarray:
        """For each of ``taxa``, 1 if it has no assay, else 0."""
        return (np.arange(len(self.taxa)) >= self.n_assayed).astype(int)

    @property
    def location(self) -> np.ndarray:
        """Typical log concentrations of assayed taxa and of the others."""
        return np.array([self.log_total - 3, self.log_one_read])

    @classmethod
    def of(cls, study: Study, rare: pd.Index, evenness: Evenness | None = None) -> Self:
        """Arrange a study's taxa for fitting, leaving out the ``rare`` ones."""
        reads, assayed = study.sample_reads, study.qpcr.columns
        others = study.taxa.drop(assayed).drop(rare)
        depth = reads[study.taxa].sum(axis=1)
        dominant = others[:0]
        if len(study.totals) and len(study.detected.columns):
            weight = (reads[others].div(depth.where(depth > 0), axis=0) ** 2).mean()
            dominant = weight[weight > 0.005**2].nlargest(_MOST_DOMINANT).index
        dominant = dominant.union(others.intersection(study.mock_taxa), sort=False)
        taxa = assayed.append(dominant).append(others.drop(dominant)).rename("taxon")

        anchored = reads[study.detected.columns].where(study.detected.notna(), 0.0)
        information = (anchored / (anchored + 25)).sum().to_numpy()
        with np.errstate(divide="ignore"):
            log_totals = np.log(depth.to_numpy()) + study.log_copies_per_read
        log_totals = (log_totals + study.log_conversion)[np.isfinite(log_totals)]
        log_total = float(np.median(log_totals)) if len(log_totals) else 0.0
        groups = study.design.groups
        return cls(
            spike_ins=study.spike_ins.columns,
            taxa=taxa,
            rare=rare,
            n_assayed=len(assayed),
            n_dominant=len(dominant),
            reference=int(information.argmax()) if len(information) else None,
            log_total=log_total,
            log_one_read=log_total - np.log(depth[depth > 0].median()),
            evenness=evenness or Evenness.fit(reads[taxa], study.scaled_design),
            group_levels=tuple(term.levels for term in groups),
            group_scales=tuple(
                np.sqrt(np.sum(term.values**2) / max(np.count_nonzero(term.values), 1)) or 1.0
                for term in groups
            ),
            replicated_qpcr=bool(
                ((study.qpcr > study.limits).groupby(level=0).sum() > 1).any(axis=None)
            ),
            has_scale=study.is_anchored,
            has_totals=bool(len(study.totals)),
            replicated_totals=study.totals.index.has_duplicates,
        )

    def constants(self) -> xr.Dataset:
        """What a fit keeps of the choices that were made from its data."""
        modelled = {
            "evenness_mean": (("evenness", "modelled"), self.evenness.mean),
            "evenness_sd": (("evenness", "modelled"), self.evenness.sd),
            "evenness_trend": (("evenness", "design_column"), self.evenness.trend),
            "n_dominant": self.n_dominant,
            "log_typical_total": self.log_total,
            "log_one_read": self.log_one_read,
        }
        return xr.Dataset(modelled, {"modelled": self.taxa.to_numpy()})

    @classmethod
    def restored(cls, study: Study, constants: xr.Dataset) -> Self:
        """Arrange all of a fitted study's taxa, as its ``constants`` say."""
        modelled = pd.Index(constants["modelled"].to_numpy(), dtype=study.taxa.dtype, name="taxon")
        rare = study.taxa.drop(modelled)
        parts = (constants[f"evenness_{name}"].to_numpy() for name in ("mean", "sd", "trend"))
        fresh = cls.of(study, rare, Evenness(modelled, *parts))
        return replace(
            fresh,
            taxa=modelled.append(rare),
            n_dominant=int(constants["n_dominant"]) if fresh.n_anchors else len(modelled),
            log_total=float(constants["log_typical_total"]),
            log_one_read=float(constants["log_one_read"]),
        )

    def coords(self, study: Study) -> dict[str, list[str]]:
        """The labels of the graph's dimensions, leaving out those of length 0."""
        anchors = self.sequenced[: self.n_anchors]
        unassayed = self.taxa[self.n_assayed :]
        batches = [] if study.batches is None else study.batches.categories
        labels = {
            "sample_id": study.sample_ids,
            "taxon": self.taxa,
            "sequenced": self.sequenced,
            "spike_in": self.spike_ins,
            "anchor": anchors,
            "other_anchor": anchors if self.reference is None else anchors.delete(self.reference),
            "assayed": self.taxa[self.assayed],
            "unassayed": unassayed,
            "dominant": unassayed[: self.n_dominant],
            "minor": unassayed[self.n_dominant :],
            "major": self.sequenced[: self.n_major],
            "non_major": self.sequenced[self.n_major :],
            "taxon_class": ["assayed", "unassayed"],
            "term": study.design.terms[1:],
            "total_kind": study.total_kinds.categories,
            "other_total_kind": study.total_kinds.categories[1:],
            "batch": batches,
            "batch_contrast": batches[1:],
            "further_run": [str(run) for run in range(len(study.sample_ids), len(study.reads))],
        }
        sightings = seen(study)[self.taxa].sum()
        labels["seldom_seen"] = self.taxa[sightings < min(len(study.sample_ids) / 4, _OFTEN)]
        return {dim: list(values) for dim, values in labels.items() if len(values)}


def seen(study: Study) -> pd.DataFrame:
    """Sample by taxon: whether it has reads, or was detected by qPCR."""
    found = study.sample_reads[study.taxa] > 0
    found[study.qpcr.columns] |= study.detected[study.qpcr.columns].notna()
    return found


def rare_taxa(study: Study, presence: bool) -> pd.Index:
    """The unassayed taxa with no reads and, if taxa may be absent, those hardly ever seen."""
    reads = study.sample_reads[study.taxa]
    sightings = (reads > 0).sum()
    rare = sightings == 0
    if presence:
        largest = reads.div(reads.max(axis=1).clip(lower=1), axis=0).max()
        share = reads.div(reads.sum(axis=1).clip(lower=1), axis=0).max()
        few = sightings < min(FEWEST_SIGHTINGS, len(reads) / 6)
        rare |= few & (share < _MINOR_SHARE) & (largest < 1)
    return study.taxa[rare].difference(study.qpcr.columns.union(study.mock_taxa), sort=False)
