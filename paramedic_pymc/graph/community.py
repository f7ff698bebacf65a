"""The prior on every concentration, which the collapsed and the literal likelihood share."""

from dataclasses import dataclass, field

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.graph.effects import Effects
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.layout import Layout
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import Parameters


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
    sd : vector over taxa
    spread : vector over taxa
        The standard deviation that reads see, which is ``sd`` and ``scatter`` together.
    scatter : vector over sequenced taxa, or None
    efficiencies : Efficiencies
    parameters : dict
        The qPCR model's own variables.
    """

    intercept: TensorVariable
    apparent_intercept: TensorVariable
    own_effects: TensorVariable
    level_mean: TensorVariable
    level_sd: TensorVariable | None
    sd: TensorVariable
    spread: TensorVariable
    scatter: TensorVariable | None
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
    layout: Layout, spread: TensorVariable, scatter: TensorVariable | None
) -> tuple[TensorVariable, TensorVariable | None]:
    """Split each taxon's spread into ``Sigma`` and a scatter ``tau``, kept smoothly below it."""
    sd, n_spiked = spread, len(layout.spike_ins)
    if scatter is not None:
        shrink = spread / pt.hypot(spread, scatter[n_spiked:])
        sd, tau = spread * shrink, scatter[n_spiked:] * shrink
        pm.Deterministic("tau", tau, dims="taxon")
        scatter = pt.concatenate([scatter[:n_spiked], tau])
    pm.Deterministic("Sigma", sd**2, dims="taxon")
    return sd, scatter


def intercepts(
    layout: Layout,
    priors: Priors,
    spread: TensorVariable,
    efficiencies: Efficiencies,
    effects: Effects,
) -> tuple[TensorVariable, TensorVariable]:
    """Add ``beta_0``, and return the true and the apparent intercepts at the mean covariates.

    What is sampled is the apparent intercept, less the part that a rare taxon's spread dictates.
    """
    bias = pt.concatenate([pt.zeros(layout.n_assayed), efficiencies.dominant, efficiencies.minor])
    lean = layout.lean * pt.sqrt(1 + spread**2)
    centre = priors.intercept_centre(layout, effects.at_mean_covariates)
    apparent = pm.Normal("abundance", centre + bias - lean, priors.sigma_beta, dims="taxon") + lean
    pm.Deterministic("beta_0", apparent - bias - effects.at_mean_covariates, dims="taxon")
    return apparent - bias, apparent


def level_sd(priors: Priors) -> TensorVariable | None:
    """The standard deviation of the samples' levels. Its prior keeps it off 0, and its funnel."""
    if not priors.hierarchical:
        return None
    return pm.Deterministic("sigma_level", pt.sqrt(pm.InverseGamma("level_variance", 1.0, 0.5)))
