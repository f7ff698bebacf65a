"""What a model takes from its training data besides the likelihood: order, origins and scales."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from paramedic_pymc.data.study import Study
from paramedic_pymc.evenness import Evenness

# The efficiencies of this many abundant taxa, at most, enter a measured total one by one.
_MOST_DOMINANT = 24


@dataclass(frozen=True, eq=False)
class Layout:
    """The arrangement of a model's taxa, which stays fixed when it predicts new samples.

    Arrays over *sequenced* taxa hold the spike-ins, then ``taxa``. The spike-ins and the assayed
    taxa are the *anchors*.

    Attributes
    ----------
    spike_ins : Index
    taxa : Index
        The community's taxa in the graph: the assayed ones, the dominant ones, then the rest.
    n_assayed : int
    dominant_shares : ndarray
        The mean share of reads of each taxon whose own efficiency enters a measured total.
    reference : int or None
        The best-read anchor. Efficiencies are sampled relative to its own.
    lean : ndarray
        For each taxon, how its mean moves with its spread at a fixed share of zeros.
    pivots : ndarray
        Taxon by term: the mean scaled covariates where a taxon is present. Its mean is best known
        there, and least tied to its slopes.
    location : ndarray
        Typical log concentrations of assayed taxa and of the others.
    log_total : float
        The typical log total of a sample.
    evenness : Evenness
    group_levels, group_scales : tuple
        The levels of each group term, and the root mean square of its covariate where not 0.
    replicated_qpcr : bool
        Whether any cell was detected twice, so that qPCR's own error can be learned.
    has_totals, replicated_totals : bool
    """

    spike_ins: pd.Index
    taxa: pd.Index
    n_assayed: int
    dominant_shares: np.ndarray
    reference: int | None
    lean: np.ndarray
    pivots: np.ndarray
    location: np.ndarray
    log_total: float
    evenness: Evenness
    group_levels: tuple[tuple[str, ...], ...]
    group_scales: tuple[float, ...]
    replicated_qpcr: bool
    has_totals: bool
    replicated_totals: bool

    @property
    def sequenced(self) -> pd.Index:
        """The spike-ins, then the community."""
        return self.spike_ins.append(self.taxa)

    @property
    def n_dominant(self) -> int:
        """The number of dominant taxa."""
        return len(self.dominant_shares)

    @property
    def n_anchors(self) -> int:
        """The number of spike-ins and assayed taxa."""
        return len(self.spike_ins) + self.n_assayed

    @property
    def n_major(self) -> int:
        """The number of anchors and dominant taxa, whose efficiencies enter a measured total."""
        return self.n_anchors + self.n_dominant if self.has_totals else 0

    @classmethod
    def of(cls, study: Study, keep_unseen: bool) -> Self:
        """Arrange a study's taxa, with or without the unassayed ones that have no reads."""
        reads = study.sample_reads
        assayed = study.qpcr.columns
        others = study.taxa.drop(assayed)
        if not keep_unseen:
            others = others[reads[others].any()]
        depth = reads[study.taxa].sum(axis=1)
        shares, dominant = reads[others].div(depth.where(depth > 0), axis=0), others[:0]
        if len(study.totals):
            weight = (shares**2).mean()
            dominant = weight[weight > 0.005**2].nlargest(_MOST_DOMINANT).index
        taxa = assayed.append(dominant).append(others.drop(dominant)).rename("taxon")

        anchored = reads[study.detected.columns].where(study.detected.notna(), 0.0)
        information = (anchored / (anchored + 25)).sum().to_numpy()
        present = reads[taxa] > 0
        present[assayed] |= study.detected[assayed].notna()
        prevalence = ((present.sum() + 0.5) / (len(reads) + 1)).to_numpy()

        with np.errstate(divide="ignore"):
            log_totals = np.log(depth.to_numpy()) + study.log_copies_per_read
        log_total = float(np.median((log_totals + study.log_conversion)[np.isfinite(log_totals)]))
        one_read = log_total - np.log(depth[depth > 0].median())
        return cls(
            spike_ins=study.spike_ins.columns,
            taxa=taxa,
            n_assayed=len(assayed),
            dominant_shares=shares[dominant].mean().to_numpy(),
            reference=int(information.argmax()) if len(information) else None,
            lean=np.where(present.any(), np.minimum(special.ndtri(prevalence), 0.0), 0.0),
            pivots=(present / present.sum().clip(lower=1)).to_numpy().T
            @ study.scaled_design[:, 1:],
            location=np.array([log_total - 3, one_read]),
            log_total=log_total,
            evenness=Evenness.fit(reads[taxa].to_numpy(), study.scaled_design),
            group_levels=tuple(term.levels for term in study.design.groups),
            group_scales=tuple(
                np.sqrt(np.sum(term.values**2) / max(np.count_nonzero(term.values), 1)) or 1.0
                for term in study.design.groups
            ),
            replicated_qpcr=bool(
                ((study.qpcr > study.limits).groupby(level=0).sum() > 1).any(axis=None)
            ),
            has_totals=bool(len(study.totals)),
            replicated_totals=study.totals.index.has_duplicates,
        )

    def evenness_of(self, study: Study) -> np.ndarray:
        """The evenness of each sample's reads, less what its covariates explain."""
        return self.evenness(study.sample_reads[self.taxa].to_numpy(), study.scaled_design)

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
            "unassayed": unassayed,
            "dominant": unassayed[: self.n_dominant],
            "minor": unassayed[self.n_dominant :],
            "major": self.sequenced[: self.n_major],
            "non_major": self.sequenced[self.n_major :],
            "taxon_class": ["assayed", "unassayed"],
            "term": study.design.terms[1:],
            "batch": batches,
            "batch_contrast": batches[1:],
            "further_run": [str(run) for run in range(len(study.sample_ids), len(study.reads))],
        }
        return {dim: list(values) for dim, values in labels.items() if len(values)}
