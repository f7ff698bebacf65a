"""How much a taxon varies from cell to cell, in concentration and in efficiency."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import Sightings
from paramedic_pymc.graph.variables import has_dim, standard_normal, stored
from paramedic_pymc.moves import Role, behind, block, coordinate, declarations, declare, join, slide
from paramedic_pymc.priors import Priors

_TYPICAL_LOG_SCATTER = -1.0
_LOG_SCATTER_SD = 0.7


@dataclass(frozen=True)
class Spreads:
    """Standard deviations from cell to cell, for each taxon.

    Reads see the ``total`` of the log concentration's ``sd`` and the log efficiency's ``scatter``,
    if the model has one. The anchors' are kept apart too, so that their cells do not appear to
    depend on the other taxa.
    """

    total: TensorVariable
    sd: TensorVariable
    assayed_sd: TensorVariable
    scatter: TensorVariable | None = None
    assayed_scatter: TensorVariable | None = None
    spike_in_scatter: TensorVariable | None = None


def lognormal_spread(priors: Priors) -> TensorVariable:
    """The default prior on the total."""
    centre = priors.log_sd_centre()
    log_spread = pm.Normal("log_spread", centre, priors.sigma_Sigma / 2, dims="taxon")
    if isinstance(centre, TensorVariable):
        slide({centre: 1, log_spread: 1}, every=8)
    return pt.exp(coordinate(log_spread, Role.LOG_SPREAD))


def start_spread(sightings: Sightings) -> None:
    """Start the default prior's variable at the spread of rough values, widened for censoring."""
    if (variable := declarations().roles.get(Role.LOG_SPREAD)) is not None:
        sd = np.maximum(sightings.log_mu.std().fillna(1.0), 0.5)
        declare(variable, start=np.log(sd - sightings.slope))


def sampled_spreads(
    arrangement: Arrangement, total: TensorVariable, scatters: bool, in_mocks: TensorVariable | None
) -> Spreads:
    """Split each taxon's spread into ``Sigma`` and a scatter ``tau``, kept smoothly below it."""
    join(*behind(total, "taxon"), along="taxon")
    n_spiked, n_assayed = len(arrangement.spike_ins), arrangement.n_assayed
    spreads = Spreads(total, total, total[:n_assayed])
    if scatters:
        of_anchors, of_others = _scatter(arrangement, in_mocks)
        assayed = _split(total[:n_assayed], of_anchors[n_spiked:])
        others = _split(total[n_assayed:], of_others)
        sd, tau = (pt.concatenate(parts) for parts in zip(assayed, others, strict=True))
        pm.Deterministic("tau", tau, dims="taxon")
        if n_spiked:
            pm.Deterministic("tau_spike_in", of_anchors[:n_spiked], dims="spike_in")
        spreads = Spreads(total, sd, assayed[0], tau, assayed[1], of_anchors[:n_spiked])
    pm.Deterministic("Sigma", spreads.sd**2, dims="taxon")
    return spreads


def stored_spreads(arrangement: Arrangement, scatters: bool) -> Spreads:
    """The spreads of a fitted model."""
    variance, rows = stored("Sigma", "taxon"), arrangement.assayed
    sd = pt.sqrt(variance)
    if not scatters:
        return Spreads(sd, sd, sd[rows])
    tau, of_spike_ins = stored("tau", "taxon"), stored("tau_spike_in", "spike_in")
    return Spreads(pt.sqrt(variance + tau**2), sd, sd[rows], tau, tau[rows], of_spike_ins)


def _split(total: TensorVariable, tau: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    shrink = total / pt.sqrt(total**2 + tau**2)
    return total * shrink, tau * shrink


def _scatter(
    arrangement: Arrangement, in_mocks: TensorVariable | None
) -> tuple[TensorVariable, TensorVariable]:
    """Of the anchors, which measure it, and of the others."""
    centre, anchors = _TYPICAL_LOG_SCATTER if in_mocks is None else pt.log(in_mocks), pt.zeros(0)
    if has_dim("anchor"):
        centre = pm.Normal("log_scatter_centre", centre, 1.5)
        anchors = coordinate(pm.Normal("log_scatter", centre, _LOG_SCATTER_SD, dims="anchor"))
        slide({centre: 1, anchors: 1}, every=3)
        # An anchor whose scatter may be near 0 forms a funnel with the samples' rates. When
        # anchors are few among many taxa, more turns for them cost next to nothing.
        for _ in range(min(len(arrangement.taxa) // (30 * arrangement.n_anchors), 12)):
            block(anchors, along="anchor")
            block(Role.RATE, along="sample_id")
            block(centre)
        block(anchors, along="anchor")
        block(centre)
    others = centre + _LOG_SCATTER_SD * standard_normal("scatter_z", "unassayed")
    return pt.exp(anchors), pt.exp(others)
