"""The effects of a formula's terms on log concentration."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.formulas.design import GroupTerm
from paramedic_pymc.data.study import Study
from paramedic_pymc.layout import Layout
from paramedic_pymc.priors import Priors


@dataclass(frozen=True)
class Effects:
    """Departures of log concentration from its value at the mean covariates.

    Attributes
    ----------
    shared : vector over samples
        What all taxa have in common.
    own : taxon by sample, or taxon by 1
    at_mean_covariates : vector over taxa
        How far the mean covariates lie above ``beta_0``.
    at_pivots : vector over taxa
        The taxon's own effects at its pivot.
    """

    shared: TensorVariable
    own: TensorVariable
    at_mean_covariates: TensorVariable
    at_pivots: TensorVariable


def effects(study: Study, layout: Layout, priors: Priors) -> Effects:
    """Add the slopes, as ``beta_1``, and the group effects to the model."""
    design = study.design
    shared, own = pt.zeros(len(design.matrix)), pt.zeros((len(layout.taxa), 1))
    at_mean_covariates = at_pivots = pt.zeros(len(layout.taxa))
    if len(design.terms) > 1:
        columns, scale = study.scaled_design[:, 1:], design.scale[1:]
        shared_slopes, own_slopes = priors.slopes(scale)
        shared, own = columns @ shared_slopes, own_slopes @ np.ascontiguousarray(columns.T)
        slopes = (shared_slopes + own_slopes) / scale
        pm.Deterministic("beta_1", slopes, dims=("taxon", "term"))
        at_pivots = (own_slopes * layout.pivots).sum(axis=1)
        at_mean_covariates = slopes @ design.centre[1:]
    for term, known, unit in zip(
        design.groups, layout.group_levels, layout.group_scales, strict=True
    ):
        name, values = term.key, term.values / unit
        centre = pm.Normal(f"{name}_log_sd_centre", -0.5, 1.0)
        log_sd = pm.Normal(f"{name}_log_sd", centre, 0.5, dims="taxon")
        by_taxon = _by_level(f"{name}_own", pt.exp(log_sd)[:, None], ("taxon",), term, known)
        own = own + by_taxon[:, term.index] * values
        if priors.hierarchical:
            sd = pt.sqrt(pm.InverseGamma(f"{name}_shared_variance", 1.0, 0.1))
            shared = shared + _by_level(f"{name}_shared", sd, (), term, known)[term.index] * values
    return Effects(shared, own, at_mean_covariates, at_pivots)


def _by_level(
    name: str, sd: TensorLike, dims: tuple[str, ...], term: GroupTerm, known: tuple[str, ...]
) -> TensorVariable:
    """Normal effects. Levels that are new to a fitted model get a variable of their own."""
    parts = []
    for suffix, levels in (("", known), ("_new", term.levels[len(known) :])):
        if levels:
            pm.modelcontext(None).add_coord(term.dim + suffix, levels)
            parts.append(pm.Normal(name + suffix, 0.0, sd, dims=(*dims, term.dim + suffix)))
    return pt.concatenate(parts, axis=-1)
