"""Sequencing efficiencies, in coordinates that the data identify."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import Rough
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.batches import Batches, sampled_batches
from paramedic_pymc.graph.variables import has_dim, standard_normal, stored
from paramedic_pymc.moves import Rates, Role, behind, block, coordinate, slide


@dataclass(frozen=True)
class Efficiencies:
    """Log efficiencies, averaged over batches. Reads cannot tell their common factor.

    Attributes
    ----------
    anchors, dominant, minor : vectors
        Each class of sequenced taxa, less the ``reference``.
    typical : scalar
        In the same terms, the efficiency that turns many minor taxa's reads into their total.
    reference : scalar or None
    batches : Batches or None
    bias : vector over samples, or None
        With totals alone, the likelihood takes efficiencies as equal, since totals cannot teach
        them. This is how far that puts each sample's level too high.
    """

    anchors: TensorVariable
    dominant: TensorVariable
    minor: TensorVariable
    typical: TensorVariable
    reference: TensorVariable | None = None
    batches: Batches | None = None
    bias: TensorVariable | None = None

    @property
    def major(self) -> TensorVariable:
        """The taxa whose own efficiency is measured."""
        return pt.concatenate([self.anchors, self.dominant])

    @property
    def relative(self) -> TensorVariable:
        """All sequenced taxa."""
        return pt.concatenate([self.anchors, self.dominant, self.minor])

    def log_mean_inverse(
        self, study: Study, arrangement: Arrangement, leading: TensorVariable, count: int
    ) -> TensorVariable:
        """Each sample's log of ``sum(share of reads / efficiency)``, in its deepest run.

        That turns a depth into a total. ``leading`` holds the log efficiencies of the first
        ``count`` sequenced taxa. The errors of the many others average out, so they enter with
        their expected value.
        """
        shares, others = np.split(_read_shares(study, arrangement), [count])
        if study.batches is not None and self.batches is not None:
            departures = self.batches.major if count == arrangement.n_major else None
            departures = self.batches.sequenced[:count] if departures is None else departures
            shares = shares * pt.exp(-departures)[:, study.batches.codes[: shares.shape[1]]]
        inverse = pt.exp(-leading) @ shares
        return pt.log(
            inverse + others.sum(axis=0) * pt.exp(-self.typical) if len(others) else inverse
        )


def counted_reads(study: Study, arrangement: Arrangement) -> np.ndarray:
    """Taxon by sample: the reads, in its deepest run, of what a measured total counts."""
    reads = study.usable_reads(arrangement.sequenced.union(arrangement.rare, sort=False))
    reads[: 0 if study.totals_include_spike_ins else len(arrangement.spike_ins)] = 0.0
    return reads[:, : len(study.sample_ids)]


def _read_shares(study: Study, arrangement: Arrangement) -> np.ndarray:
    """Those reads' shares, among the modelled taxa. The rare ones are taken to be like them."""
    modelled = len(arrangement.spike_ins) + arrangement.unassayed.stop
    reads = counted_reads(study, arrangement)[:modelled]
    reads[:, ~reads.any(axis=0)] = 1.0  # stays finite
    return reads / reads.sum(axis=0)


def equal_efficiencies(arrangement: Arrangement) -> Efficiencies:
    """The efficiency-naive model."""
    return _by_class(arrangement, pt.zeros(len(arrangement.sequenced)), pt.zeros(()))


def sampled_efficiencies(
    study: Study, arrangement: Arrangement, rough: Rough, sigma_e: TensorVariable, sigma_xi: float
) -> Efficiencies:
    """Add the efficiencies to the model, with ``e`` and, for batches, ``xi``."""
    hyperparameters = behind(sigma_e)
    sigma_e = pm.Deterministic("sigma_e", pt.identity(sigma_e))
    batches = sampled_batches(study, sigma_xi)
    batch_variance = 0.0 if study.batches is None else sigma_xi**2 / len(study.batches.categories)
    sd = pt.sqrt(sigma_e**2 + batch_variance)

    reference, anchors, others, dominant = pt.zeros(()), pt.zeros(arrangement.n_anchors), None, None
    if (best := arrangement.reference) is not None:
        reference = coordinate(pm.Normal("reference_efficiency", 0.0, sd))
        if has_dim("other_anchor"):
            others = pm.Normal("relative_efficiency", -reference, sd, dims="other_anchor")
            coordinate(others, start=np.delete(rough.log_efficiency, best))
            anchors = anchors[np.delete(np.arange(arrangement.n_anchors), best)].set(others)
    if has_dim("dominant"):
        dominant = coordinate(pm.Normal("dominant_efficiency", -reference, sd, dims="dominant"))
        block(dominant, along="dominant", repeat=3)
        slide({Role.EFFICIENCY_VARIANCE: 2}, {dominant: 1})
    block(reference, *hyperparameters, repeat=1 if best is None else 2)

    # The reference becomes less efficient than all the others, and no read notices.
    rest: Rates = {dominant: 1, Role.EFFICIENCY_IN_TOTAL: 1, Role.MOCK_RATE: -1, reference: -1}
    same_reads: Rates = {Role.RATE: -1, Role.LEVEL: -1, Role.CENTRE: [0, 1]}
    slide({others: 1, **rest, **same_reads, Role.INTERCEPT: arrangement.is_unassayed}, every=2)
    # The anchors together become less efficient than the rest, and neither totals nor mocks notice.
    slide(
        {Role.CALIBRATION: 1, **rest} if arrangement.calibrates_totals else rest,
        repeat=2,
    )

    found = Efficiencies(
        anchors,
        pt.zeros(0) if dominant is None else dominant,
        sd * standard_normal("efficiency_z", "minor") - reference,
        _typical(study, sigma_e, sigma_xi) - reference,
        reference,
        batches,
    )
    log_e, rows, dims = reference + found.relative, arrangement.community, []
    if batches is not None:
        # The data say nothing on how a taxon's average splits into its median and its batches.
        share = sigma_e**2 / sd**2
        noise = pt.sqrt(share * batch_variance) * standard_normal("xi_z", "sequenced")
        pm.Deterministic("xi", pt.exp(share * log_e + noise)[rows], dims="taxon")
        log_e, dims = log_e[:, None] + batches.sequenced, ["batch"]
    pm.Deterministic("e", pt.exp(log_e[rows]), dims=("taxon", *dims))
    if has_dim("spike_in"):
        pm.Deterministic("e_spike_in", pt.exp(log_e[: rows.start]), dims=("spike_in", *dims))
    return found


def with_bias(
    study: Study,
    arrangement: Arrangement,
    efficiencies: Efficiencies,
    scatter: TensorVariable | None,
) -> Efficiencies:
    """Leave the efficiencies out of the likelihood of totals, and say what they would change."""
    count = len(arrangement.sequenced)
    bias = efficiencies.log_mean_inverse(study, arrangement, efficiencies.relative, count)
    if scatter is not None:  # it raises the log of a sum of many taxa, but not that of one
        shares = _read_shares(study, arrangement)
        bias -= scatter**2 @ (shares * (1 - shares)) / 2
    return replace(efficiencies, bias=bias)


def stored_efficiencies(study: Study, arrangement: Arrangement, sigma_xi: float) -> Efficiencies:
    """The efficiencies of a fitted model."""
    dims = () if study.batches is None else ("batch",)
    parts = [stored("e_spike_in", "spike_in", *dims)] if has_dim("spike_in") else []
    log_e = pt.log(pt.concatenate([*parts, stored("e", "taxon", *dims)]))
    typical = _typical(study, stored("sigma_e"), sigma_xi)
    if study.batches is None:
        return _by_class(arrangement, log_e, typical)
    departures = log_e - log_e.mean(axis=1, keepdims=True)
    batches = Batches(departures, departures[: arrangement.n_major])
    return replace(_by_class(arrangement, log_e.mean(axis=1), typical), batches=batches)


def _by_class(
    arrangement: Arrangement, log_e: TensorVariable, typical: TensorVariable
) -> Efficiencies:
    first, second = arrangement.n_anchors, arrangement.n_anchors + arrangement.n_dominant
    return Efficiencies(log_e[:first], log_e[first:second], log_e[second:], typical)


def _typical(study: Study, sigma_e: TensorVariable, sigma_xi: float) -> TensorVariable:
    return -(sigma_e**2 + (0.0 if study.batches is None else sigma_xi**2)) / 2
