"""The log odds that a taxon is present in a sample."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.effects import (
    FEW_CELLS,
    Effects,
    Response,
    sampled_effects,
    stored_effects,
)
from paramedic_pymc.graph.variables import stored
from paramedic_pymc.moves import Role, block, coordinate, declare, join, slide
from paramedic_pymc.priors import Priors

PRESENCE = Response(
    "gamma",
    "_presence",
    Role.PREVALENCE,
    Role.RICHNESS,
    Role.PRESENCE_SIZES,
    log_group_sd=0.5,
    group_sd_spread=0.25,
    depth_bias=0.3,
    saturates=True,
)
INTERCEPT_SD = 3.0
_LOW_COUNTS = 0.05  # the share of single reads among the counts that are not 0


def sampled_presence(
    study: Study, arrangement: Arrangement, priors: Priors, seen: pd.DataFrame
) -> TensorVariable:
    """Add ``gamma_0``, the effects and each sample's richness, and return taxon by sample."""
    chance = _logistic_fit(seen.to_numpy(dtype=float).T, study.scaled_design)
    # Where a term parts presence from absence, the side with the taxon is the one that is known.
    information = chance * (1 - chance) * (0.1 + chance) / (0.1 + chance.max(axis=1, keepdims=True))
    effects = sampled_effects(
        PRESENCE, study, arrangement, priors.hierarchical, priors.presence_slopes, information
    )
    sampled = pm.Normal("prevalence", effects.at_pivots, INTERCEPT_SD, dims="taxon")
    start = np.average(special.logit(chance), axis=1, weights=information)
    join(coordinate(sampled, Role.PREVALENCE, start), along="taxon")
    # Where counts are low, absence and scarcity trade along a curve, which takes more steps.
    reads = study.sample_reads[arrangement.taxa].to_numpy()
    if (reads == 1).sum() > _LOW_COUNTS * (reads > 0).sum():
        block(Role.INTERCEPT, sampled, Role.LOG_SPREAD, turn=1, along="taxon", repeat=2)
        block(Role.LEVEL, Role.RICHNESS, turn=1, along="sample_id")
    intercept = sampled - effects.at_pivots
    pm.Deterministic("gamma_0", intercept - effects.at_mean_covariates, dims="taxon")
    sd = None
    if priors.hierarchical:
        # With a heavy tail, shallow data would have some samples hold every taxon.
        variance = coordinate(pm.Gamma("richness_variance", 3.0, 4.0))
        sd = pm.Deterministic("sigma_richness", pt.sqrt(variance))
        slide({Role.RICHNESS: -1, sampled: 1})
        # Log odds beyond a few all look alike, so their common scale is weakly known.
        # With many samples, steps of that scale are too short to repay a pass over the cells.
        every = 1 if seen.size < FEW_CELLS else 2 if len(seen) < 500 else 8
        stretched = {Role.RICHNESS: 1, sampled: 1, **effects.group_effects}
        slide({variance: 2, **effects.group_scales}, stretched, every=every + 1)
        about = {Role.RICHNESS: effects.shared}
        slide({variance: 2}, {Role.RICHNESS: 1}, about=about, every=every)
    return _log_odds(intercept, effects, sd)


def stored_presence(study: Study, arrangement: Arrangement, priors: Priors) -> TensorVariable:
    """The log odds of a fitted model."""
    effects = stored_effects(PRESENCE, study, arrangement, priors.hierarchical)
    intercept = stored("gamma_0", "taxon") + effects.at_mean_covariates
    return _log_odds(intercept, effects, stored("sigma_richness") if priors.hierarchical else None)


def _log_odds(
    intercept: TensorVariable, effects: Effects, sd: TensorVariable | None
) -> TensorVariable:
    richness = effects.shared
    if sd is not None:
        richness = declare(pm.Normal("richness", richness, sd, dims="sample_id"), Role.RICHNESS)
        join(richness, along="sample_id")
    return intercept[:, None] + effects.own + richness


def _logistic_fit(seen: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Each cell's chance of being seen, by a few steps of each taxon's ridge regression."""
    coefficients, ridge = np.zeros((len(seen), design.shape[1])), 1 / INTERCEPT_SD**2
    products = design[:, :, None] * design[:, None, :]
    for _ in range(8):
        chance = special.expit(coefficients @ design.T)
        slope = (seen - chance) @ design - ridge * coefficients
        curvature = np.tensordot(chance * (1 - chance), products, 1) + ridge * np.eye(len(design.T))
        coefficients += np.linalg.solve(curvature, slope[..., None])[..., 0]
    return special.expit(np.clip(coefficients @ design.T, -15, 15))
