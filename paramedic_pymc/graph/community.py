"""The prior on every concentration, which the collapsed and the literal likelihood share."""

from dataclasses import dataclass, field

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.effects import Effects
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.layout import Layout
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import Parameters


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


@dataclass(frozen=True)
class Community:
    """Log concentration per extract is ``Normal(level + intercept + own effects, sd)``.

    Attributes
    ----------
    intercept : vector over taxa
    apparent_intercept : vector over taxa
        For an unassayed taxon, with its relative efficiency added: all that reads identify.
    own_effects : taxon by sample, or taxon by 1
    level_mean : vector over samples
    level_sd : scalar, or None if a sample's level is exactly its mean
    spreads : Spreads
    efficiencies : Efficiencies
    parameters : dict
        The qPCR model's own variables.
    """

    intercept: TensorVariable
    apparent_intercept: TensorVariable
    own_effects: TensorVariable
    level_mean: TensorVariable
    level_sd: TensorVariable | None
    spreads: Spreads
    efficiencies: Efficiencies
    parameters: Parameters


@dataclass(frozen=True)
class Graph:
    """A model, with the tensors from which its concentrations are drawn.

    Attributes
    ----------
    model : pymc.Model
    community : Community
    log_mu : taxon by sample
        The mean of log concentration per extract. In the literal graph, its value.
    log_rate : taxon by sample, or None in the literal graph
        The log of the expected reads per copy.
    log_sequenced : taxon by sample, or None in the collapsed graph
        The log concentration that the reads follow.
    state : dict of vectors over measured cells
        What the qPCR model needs in order to recover them.
    """

    model: pm.Model
    community: Community
    log_mu: TensorVariable
    log_rate: TensorVariable | None = None
    log_sequenced: TensorVariable | None = None
    state: dict[str, TensorVariable] = field(default_factory=dict)


def split_spread(
    layout: Layout, spread: TensorVariable, scatter: tuple[TensorVariable, TensorVariable] | None
) -> Spreads:
    """Split each taxon's spread into ``Sigma`` and a scatter ``tau``, kept smoothly below it."""
    n_spiked, n_assayed = len(layout.spike_ins), layout.n_assayed
    spreads = Spreads(spread, spread, spread[:n_assayed])
    if scatter is not None:

        def split(total: TensorVariable, tau: TensorVariable) -> list[TensorVariable]:
            shrink = total / pt.sqrt(total**2 + tau**2)
            return [total * shrink, tau * shrink]

        assayed = split(spread[:n_assayed], scatter[0][n_spiked:])
        others = split(spread[n_assayed:], scatter[1])
        sd, tau = (pt.concatenate(parts) for parts in zip(assayed, others, strict=True))
        pm.Deterministic("tau", tau, dims="taxon")
        spreads = Spreads(spread, sd, assayed[0], tau, assayed[1], scatter[0][:n_spiked])
    pm.Deterministic("Sigma", spreads.sd**2, dims="taxon")
    return spreads


def intercepts(
    layout: Layout,
    priors: Priors,
    spread: TensorVariable,
    efficiencies: Efficiencies,
    effects: Effects,
) -> tuple[TensorVariable, TensorVariable]:
    """Add ``beta_0``, and return the true and the apparent intercepts at the mean covariates.

    What is sampled is the apparent mean at the taxon's pivot, less what a rare taxon's spread
    dictates.
    """
    bias = pt.concatenate([pt.zeros(layout.n_assayed), efficiencies.dominant, efficiencies.minor])
    lean = layout.lean * pt.sqrt(1 + spread**2) - effects.at_pivots
    centre = priors.intercept_centre(layout, bias + effects.at_mean_covariates)
    apparent = pm.Normal("abundance", centre - lean, priors.sigma_beta, dims="taxon") + lean
    pm.Deterministic("beta_0", apparent - bias - effects.at_mean_covariates, dims="taxon")
    return apparent - bias, apparent


def levels(
    study: Study, layout: Layout, priors: Priors, effects: Effects
) -> tuple[TensorVariable, TensorVariable | None]:
    """The mean and standard deviation of the level, per extract, that a sample's taxa share.

    Where a habitat holds a fairly constant load, a bloom of one taxon lowers all the others. The
    level may therefore follow the evenness of the reads, which do not themselves depend on it.
    """
    mean = effects.shared - study.log_conversion
    if not priors.hierarchical:
        return mean, None
    mean += pm.Normal("crowding", 0.0, 1.0) * layout.evenness_of(study)
    # This prior keeps the variance off 0, where the levels would form a funnel.
    variance = pm.InverseGamma("level_variance", 1.0, 0.5)
    return mean, pm.Deterministic("sigma_level", pt.sqrt(variance))
