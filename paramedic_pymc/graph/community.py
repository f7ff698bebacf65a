"""The prior on every concentration, which the collapsed and the literal likelihood share."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import Rough, Sightings
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph import abundance, efficiencies, levels, presence, spreads, totals
from paramedic_pymc.graph.mocks import observe_mocks
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import Parameters, QpcrModel


class Specification(Protocol):
    """The choices and hooks of a builder."""

    priors: Priors
    qpcr_model: QpcrModel
    efficiency: bool
    presence: bool
    scale_sd: float | None

    def efficiency_sd(self) -> TensorVariable: ...
    def spread(self) -> TensorVariable: ...
    def predictor(self, own_effects: TensorVariable, samples: pd.DataFrame) -> TensorVariable: ...


@dataclass(frozen=True)
class Community:
    """Where present, log concentration per extract is ``Normal(level + intercept + own, sd)``.

    Attributes
    ----------
    abundance : Abundance
    own_effects : taxon by sample, or taxon by 1
    presence : taxon by sample, or None
        The log odds that each taxon is present.
    level : LevelPrior
    spreads : Spreads
    efficiencies : Efficiencies
    efficiencies_in_total : vector over major taxa
    parameters : dict
        The qPCR model's own variables.
    """

    abundance: abundance.Abundance
    own_effects: TensorVariable
    presence: TensorVariable | None
    level: levels.LevelPrior
    spreads: spreads.Spreads
    efficiencies: efficiencies.Efficiencies
    efficiencies_in_total: TensorVariable
    parameters: Parameters

    def log_mu(self, level: TensorVariable) -> TensorVariable:
        """The mean log concentration of each taxon in each sample, where it is present."""
        return self.abundance.intercept[:, None] + self.own_effects + level


def sampled_community(
    model: Specification, study: Study, arrangement: Arrangement, rough: Rough, collapsed: bool
) -> Community:
    """Add the priors to the model being built, in coordinates that sample well."""
    priors, found = model.priors, efficiencies.equal_efficiencies(arrangement)
    if model.efficiency:
        sd = model.efficiency_sd()
        found = efficiencies.sampled_efficiencies(study, arrangement, rough, sd, priors.sigma_xi)
    in_mocks = None if study.mocks is None else observe_mocks(study.mocks, arrangement, found)

    sightings, spread = Sightings.of(study, arrangement, rough, model.presence), model.spread()
    spreads.start_spread(sightings)
    by_cell = spreads.sampled_spreads(arrangement, spread, model.qpcr_model.scatters, in_mocks)
    if collapsed and arrangement.has_totals and not arrangement.n_anchors:
        found = efficiencies.with_bias(study, arrangement, found, by_cell.scatter)
    means = abundance.sampled_abundance(
        study, arrangement, priors, found, spread, sightings, model.scale_sd
    )
    return Community(
        means,
        model.predictor(means.effects.own, study.covariates),
        presence.sampled_presence(study, arrangement, priors, sightings.seen)
        if model.presence
        else None,
        levels.sampled_level_prior(study, arrangement, means.effects, found.bias, model.presence)
        if levels.learns_levels(priors, arrangement)
        else levels.fixed_levels(study, means.effects),
        by_cell,
        found,
        totals.sampled_efficiencies_in_total(arrangement, found),
        model.qpcr_model.parameters(arrangement, priors),
    )


def stored_community(model: Specification, study: Study, arrangement: Arrangement) -> Community:
    """Add stand-ins for a fitted model's variables, on the model's own scale."""
    priors, found = model.priors, efficiencies.equal_efficiencies(arrangement)
    if model.efficiency:
        found = efficiencies.stored_efficiencies(study, arrangement, priors.sigma_xi)
    means = abundance.stored_abundance(study, arrangement, priors, found)
    return Community(
        means,
        model.predictor(means.effects.own, study.covariates),
        presence.stored_presence(study, arrangement, priors) if model.presence else None,
        levels.stored_level_prior(study, arrangement, means.effects, model.presence)
        if levels.learns_levels(priors, arrangement)
        else levels.fixed_levels(study, means.effects),
        spreads.stored_spreads(arrangement, model.qpcr_model.scatters),
        found,
        totals.stored_efficiencies_in_total(arrangement, found),
        model.qpcr_model.parameters(arrangement, priors),
    )
