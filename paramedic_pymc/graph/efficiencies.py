"""Sequencing efficiencies, in coordinates that the data identify."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import helmert

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.variables import has_dim, standard_normal
from paramedic_pymc.layout import Layout


@dataclass(frozen=True)
class Efficiencies:
    """Log efficiencies, averaged over batches. Reads cannot tell their common factor.

    Attributes
    ----------
    anchors, dominant, minor : vectors
        Each class of sequenced taxa, less the reference.
    typical : scalar
        In the same terms, the efficiency that turns many minor taxa's reads into their total.
    by_batch : matrix or None
        Sequenced taxon by batch: the departure from the average.
    major_by_batch : matrix or None
        Its rows that enter a measured total, as a variable that the other taxa leave alone.
    """

    anchors: TensorVariable
    dominant: TensorVariable
    minor: TensorVariable
    typical: TensorVariable
    by_batch: TensorVariable | None = None
    major_by_batch: TensorVariable | None = None

    @property
    def relative(self) -> TensorVariable:
        """All sequenced taxa."""
        return pt.concatenate([self.anchors, self.dominant, self.minor])


def equal_efficiencies(layout: Layout) -> Efficiencies:
    """The efficiency-naive model."""
    n_minor = len(layout.taxa) - layout.n_assayed - layout.n_dominant
    return Efficiencies(*map(pt.zeros, (layout.n_anchors, layout.n_dominant, n_minor, ())))


def varying_efficiencies(
    study: Study, layout: Layout, sigma_e: TensorVariable, sigma_xi: float
) -> Efficiencies:
    """Add the efficiencies to the model, with ``e`` and, for batches, ``xi``."""
    n_batches = 0 if study.batches is None else len(study.batches.categories)
    batch_variance = sigma_xi**2 / n_batches if n_batches else 0.0
    sd = pt.sqrt(sigma_e**2 + batch_variance)

    reference, anchors = pt.zeros(()), pt.zeros(layout.n_anchors)
    if layout.reference is not None:
        reference = pm.Normal("reference_efficiency", 0.0, sd)
    if layout.reference is not None and has_dim("other_anchor"):
        others = pm.Normal("relative_efficiency", -reference, sd, dims="other_anchor")
        anchors = anchors[np.delete(np.arange(layout.n_anchors), layout.reference)].set(others)
    dominant = pt.zeros(0)
    if has_dim("dominant"):
        dominant = pm.Normal("dominant_efficiency", -reference, sd, dims="dominant")
        if layout.reference is None:  # the reference is then a sample of the mean composition
            shares = layout.dominant_shares
            reference = -pt.log(shares @ pt.exp(-dominant) + (1 - shares.sum()) * pt.exp(sd**2 / 2))
            dominant -= reference
    minor = sd * standard_normal("efficiency_z", "minor") - reference

    log_e = reference + pt.concatenate([anchors, dominant, minor])
    by_batch = major_by_batch = None
    n_spiked = len(layout.spike_ins)
    dims = ("batch",) if n_batches else ()
    if n_batches:
        major_by_batch = _by_batch("major_batch_effect", "major", sigma_xi, n_batches)
        rest = _by_batch("batch_effect", "non_major", sigma_xi, n_batches)
        by_batch = pt.concatenate([major_by_batch, rest])
        # The data say nothing on how a taxon's average splits into its median and its batches.
        share = sigma_e**2 / sd**2
        log_xi = share * log_e + pt.sqrt(share * batch_variance) * standard_normal(
            "xi_z", "sequenced"
        )
        pm.Deterministic("xi", pt.exp(log_xi[n_spiked:]), dims="taxon")
        log_e = log_e[:, None] + by_batch
    pm.Deterministic("e", pt.exp(log_e[n_spiked:]), dims=("taxon", *dims))
    if n_spiked:
        pm.Deterministic("e_spike_in", pt.exp(log_e[:n_spiked]), dims=("spike_in", *dims))
    variance = sigma_e**2 + (sigma_xi**2 if n_batches else 0.0)  # of one taxon in one run
    typical = -reference - variance / 2
    return Efficiencies(anchors, dominant, minor, typical, by_batch, major_by_batch)


def _by_batch(name: str, dim: str, sigma_xi: float, n_batches: int) -> TensorVariable:
    """Some taxa's departures from their average over batches, sampled as orthonormal contrasts."""
    if not has_dim(dim) or n_batches == 1:
        return pt.zeros((len(pm.modelcontext(None).coords.get(dim, ())), n_batches))
    return pm.Normal(name, 0, sigma_xi, dims=(dim, "batch_contrast")) @ helmert(n_batches)
