"""Each taxon's mean log concentration, where it is present."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import Sightings
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.effects import Effects, Response, sampled_effects, stored_effects
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.graph.levels import learns_levels
from paramedic_pymc.graph.variables import stored
from paramedic_pymc.moves import Role, coordinate, join
from paramedic_pymc.priors import Priors

ABUNDANCE = Response(
    "beta",
    "",
    Role.INTERCEPT,
    Role.LEVEL,
    Role.EFFECT_SIZES,
    log_group_sd=-0.5,
    group_sd_spread=0.5,
    depth_bias=0.15,
)
_WITHOUT_LEVELS = replace(ABUNDANCE, level=Role.RATE)


@dataclass(frozen=True)
class Abundance:
    """The mean is the sample's level, the taxon's intercept and its own effects.

    Attributes
    ----------
    intercept : vector over taxa
        At the mean covariates.
    apparent : vector over taxa
        For an unassayed taxon, with its relative efficiency added: all that reads identify.
    effects : Effects
    """

    intercept: TensorVariable
    apparent: TensorVariable
    effects: Effects


def sampled_abundance(
    study: Study,
    arrangement: Arrangement,
    priors: Priors,
    efficiencies: Efficiencies,
    spread: TensorVariable,
    sightings: Sightings,
    scale_sd: float | None,
) -> Abundance:
    """Add ``beta_0`` and the effects.

    What is sampled is the apparent mean where the taxon is seen, less what its spread dictates.
    """
    information, slope, bias = sightings.seen.to_numpy().T / 1.5, sightings.slope, efficiencies.bias
    has_levels = learns_levels(priors, arrangement)
    # Without levels, it is the rates that make up for a change in all taxa.
    response = ABUNDANCE if has_levels or not arrangement.has_scale else _WITHOUT_LEVELS

    def slopes(scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        shared, own = priors.slopes(scale)
        if scale_sd is not None:
            shared = coordinate(pm.Normal("stated_shared_effect", 0.0, scale_sd, dims="term"))
        return shared, own

    effects = sampled_effects(response, study, arrangement, has_levels, slopes, information, bias)
    unknown = _unknown_efficiency(arrangement, efficiencies)
    above_beta_0 = unknown + effects.at_mean_covariates + (0.0 if bias is None else bias.mean())
    offset = (slope * pt.sqrt(1 + spread**2) if slope.any() else 0.0) - effects.at_pivots
    centre = priors.intercept_centre(arrangement, above_beta_0)
    sd = priors.sigma_beta
    if sightings.may_be_absent and priors.hierarchical:
        # How scarce a present taxon can be decides whether a rare one's zeros are absences.
        share = coordinate(pm.Beta("sigma_beta_share", 2.0, 1.0))
        sd = pt.where(arrangement.is_unassayed, pm.Deterministic("sigma_beta", sd * share), sd)
    sampled = pm.Normal("abundance", centre - offset, sd, dims="taxon")
    start = sightings.log_mu.mean().fillna(arrangement.log_one_read)
    join(coordinate(sampled, Role.INTERCEPT, start), along="taxon")
    pm.Deterministic("beta_0", sampled + offset - above_beta_0, dims="taxon")
    return Abundance(sampled + offset - unknown, sampled + offset, effects)


def stored_abundance(
    study: Study, arrangement: Arrangement, priors: Priors, efficiencies: Efficiencies
) -> Abundance:
    """The means of a fitted model."""
    effects = stored_effects(ABUNDANCE, study, arrangement, learns_levels(priors, arrangement))
    intercept = stored("beta_0", "taxon") + effects.at_mean_covariates
    return Abundance(intercept, intercept + _unknown_efficiency(arrangement, efficiencies), effects)


def _unknown_efficiency(arrangement: Arrangement, efficiencies: Efficiencies) -> TensorVariable:
    assayed = pt.zeros(arrangement.n_assayed)
    return pt.concatenate([assayed, efficiencies.dominant, efficiencies.minor])
