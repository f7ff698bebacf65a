"""The effects of a formula's terms, on abundance or on presence."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.formulas.design import GroupTerm
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.variables import has_dim, stored
from paramedic_pymc.moves import Rates, Role, behind, block, join, slide

type SlopePrior = Callable[[np.ndarray], tuple[TensorVariable, TensorVariable]]

FEW_CELLS = 4000  # over which a pass costs little beside the rest of a move


@dataclass(frozen=True)
class Response:
    """What a formula predicts.

    Attributes
    ----------
    symbol, suffix : str
        In the names of its coefficients, and of its group effects.
    intercept, level : Role
        The variables that hold its value for each taxon, and for each sample.
    sizes : Role
        The variable that says how many taxa have large effects.
    log_group_sd, group_sd_spread : float
        The typical log standard deviation of a taxon between groups, and how that varies.
    depth_bias : float
        How far the model may misjudge all taxa, for each unit of log depth.
    saturates : bool
        Whether the data cannot tell a large value from a larger one.
    """

    symbol: str
    suffix: str
    intercept: Role
    level: Role
    sizes: Role
    log_group_sd: float
    group_sd_spread: float
    depth_bias: float
    saturates: bool = False


@dataclass(frozen=True)
class Effects:
    """Departures of a response from its value at the mean covariates.

    Attributes
    ----------
    shared : vector over samples
        What all taxa have in common.
    own : taxon by sample, or taxon by 1
    at_mean_covariates : vector over taxa
        How far the mean covariates lie above the origin.
    at_pivots : vector over taxa
        The taxon's own effects where its intercept is sampled.
    group_effects, group_scales : dict
        The rates of a slide that stretches every group effect, and shifts their log scales.
    """

    shared: TensorVariable
    own: TensorVariable
    at_mean_covariates: TensorVariable
    at_pivots: TensorVariable
    group_effects: Rates = field(default_factory=dict)
    group_scales: Rates = field(default_factory=dict)


def sampled_effects(
    response: Response,
    study: Study,
    arrangement: Arrangement,
    hierarchical: bool,
    prior: SlopePrior,
    information: np.ndarray,
    bias: TensorVariable | None = None,
) -> Effects:
    """Add the slopes and the group effects to the model.

    ``information`` is roughly the precision that each cell gives, as taxon by sample. ``bias`` is
    how far each sample's level is sampled too high.
    """
    design, columns = study.design, study.scaled_design[:, 1:]
    # A taxon's intercept is best known, and least tied to its slopes, where its information is.
    pivots = information @ columns / np.maximum(information.sum(axis=1, keepdims=True), 1e-9)
    found, slopes = _no_effects(study, arrangement), (None, None)
    if has_dim("term"):
        shared, own = slopes = prior(design.scale[1:])
        _move_slopes(response, study, pivots, shared, own)
        true = shared if bias is None else shared - np.linalg.pinv(columns) @ bias
        if hierarchical:
            shared = shared + _depth_bias(response, study, shared)
        total = (true + own) / design.scale[1:]
        pm.Deterministic(f"{response.symbol}_shared", true / design.scale[1:], dims="term")
        pm.Deterministic(f"{response.symbol}_1", total, dims=("taxon", "term"))
        at_pivots = (own * pivots).sum(axis=1)
        found = Effects(*_by_sample(study, shared, own), total @ design.centre[1:], at_pivots)
    groups = _group_effects(response, study, arrangement, hierarchical)
    for group in groups:
        _move_group(response, group, columns, pivots, slopes, information)
    return _with_groups(found, groups)


def stored_effects(
    response: Response, study: Study, arrangement: Arrangement, hierarchical: bool
) -> Effects:
    """The effects of a fitted model."""
    found = _no_effects(study, arrangement)
    if has_dim("term"):
        scale, centre = study.design.scale[1:], study.design.centre[1:]
        shared = stored(f"{response.symbol}_shared", "term")
        total = stored(f"{response.symbol}_1", "taxon", "term")
        by_sample = _by_sample(study, shared * scale, (total - shared) * scale)
        found = Effects(*by_sample, total @ centre, found.at_pivots)
    return _with_groups(found, _group_effects(response, study, arrangement, hierarchical))


def _no_effects(study: Study, arrangement: Arrangement) -> Effects:
    zeros = pt.zeros(len(arrangement.taxa))
    return Effects(pt.zeros(len(study.sample_ids)), zeros[:, None], zeros, zeros)


def _by_sample(
    study: Study, shared: TensorVariable, own: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    columns = study.scaled_design[:, 1:]
    return columns @ shared, own @ np.ascontiguousarray(columns.T)


def _depth_bias(response: Response, study: Study, shared: TensorVariable) -> TensorVariable:
    """Slopes that all taxa seem to share because the terms differ in depth.

    No model of the low counts is exact, and a small error that every taxon repeats would pass for
    a certain effect.
    """
    depth = study.sample_reads.to_numpy().sum(axis=1)
    trend = np.linalg.lstsq(study.scaled_design[depth > 0], np.log(depth[depth > 0]))[0][1:]
    bias = pm.Normal(f"{response.symbol}_depth_bias", 0.0, response.depth_bias)
    slide({bias: 1, shared: -trend}, every=2)
    return bias * trend


def _move_slopes(
    response: Response,
    study: Study,
    pivots: np.ndarray,
    shared: TensorVariable,
    own: TensorVariable,
) -> None:
    columns, sources = study.scaled_design[:, 1:], np.array(study.design.term_sources[1:])
    terms, factors = np.eye(len(sources)), [sources == source for source in dict.fromkeys(sources)]
    block(*behind(shared, "term"), repeat=2)
    # The sizes of effects are the slowest to mix, as they and the effects hold each other. A taxon
    # that has vanished may be absent or scarce, so its two effects can change places.
    for turn in range(2):
        for position in range(len(terms)):
            options = {"along": "taxon", "at": {"term": position}, "swap": True}
            join(*behind(own, "taxon", "term"), turn=turn, **options)
        block(response.sizes, turn=turn, along="term", repeat=3)

    if len(terms) <= 3 and not response.saturates:  # an outlier is either an effect or spread
        block(*behind(own, "taxon", "term"), response.intercept, Role.LOG_SPREAD, along="taxon")

    # One level of a factor moves alone, which is the free direction where its data say little.
    origin = pivots - columns.min(axis=0)
    for siblings in factors:
        if np.isin(study.design.matrix[:, 1:][:, siblings], (0, 1)).all():
            each: dict[str, Any] = {"along": "taxon", "every": 3 if siblings.sum() > 1 else 5}
            if response.saturates or siblings.sum() > 1:
                slide({own: siblings, response.intercept: origin @ siblings - 1}, **each)
            for term in terms[siblings] if response.saturates else ():
                slide({own: term, response.intercept: origin @ term}, **each)

    # What all taxa share is traded against what each has of its own.
    for term in [*terms, *(1.0 * siblings for siblings in factors if siblings.sum() > 1)]:
        rates = {own: term, response.intercept: pivots @ term, response.level: -columns @ term}
        slide(
            rates | {shared: -term},
            spare_spike=True,
            every=2 if study.reads.size < FEW_CELLS else 4,
        )
        slide(rates | {shared: -term}, every=2 + len(terms) // 5)
        slide(rates, every=3 + len(terms) // 5)


@dataclass(frozen=True)
class _Group:
    """The variables of one group term. ``values`` is its covariate, free of its units."""

    term: GroupTerm
    values: np.ndarray
    centre: TensorVariable
    log_sd: TensorVariable
    own: TensorVariable
    variance: TensorVariable | None = None
    shared: TensorVariable | None = None


def _group_effects(
    response: Response, study: Study, arrangement: Arrangement, hierarchical: bool
) -> list[_Group]:
    groups = []
    for term, known, unit in zip(
        study.design.groups, arrangement.group_levels, arrangement.group_scales, strict=True
    ):
        name, variance, shared = term.key + response.suffix, None, None
        centre = pm.Normal(f"{name}_log_sd_centre", response.log_group_sd, 1.0)
        log_sd = pm.Normal(f"{name}_log_sd", centre, response.group_sd_spread, dims="taxon")
        own = _by_level(f"{name}_own", pt.exp(log_sd)[:, None], ("taxon",), term, known)
        if hierarchical:
            variance = pm.InverseGamma(f"{name}_shared_variance", 1.0, 0.1)
            shared = _by_level(f"{name}_shared", pt.sqrt(variance), (), term, known)
        groups.append(_Group(term, term.values / unit, centre, log_sd, own, variance, shared))
    return groups


def _by_level(
    name: str, sd: TensorLike, dims: tuple[str, ...], term: GroupTerm, known: tuple[str, ...]
) -> TensorVariable:
    """Normal effects. Levels that are new to a fitted model get a variable of their own."""
    parts = []
    for suffix, levels in (("", known), ("_new", term.levels[len(known) :])):
        if levels:
            pm.modelcontext(None).add_coord(term.dim + suffix, levels)
            parts.append(pm.Normal(name + suffix, 0.0, sd, dims=(*dims, term.dim + suffix)))
    return parts[0] if len(parts) == 1 else pt.concatenate(parts, axis=-1)


def _with_groups(effects: Effects, groups: list[_Group]) -> Effects:
    shared, own = effects.shared, effects.own
    for group in groups:
        own = own + group.own[:, group.term.index] * group.values
        if group.shared is not None:
            shared = shared + group.shared[group.term.index] * group.values
    stretched = {variable: 1 for group in groups for variable in (group.own, group.shared)}
    scales = [{group.centre: 1, group.log_sd: 1, group.variance: 2} for group in groups]
    shifted = {variable: rate for rates in scales for variable, rate in rates.items()}
    return replace(effects, shared=shared, own=own, group_effects=stretched, group_scales=shifted)


def _move_group(
    response: Response,
    group: _Group,
    columns: np.ndarray,
    pivots: np.ndarray,
    slopes: tuple[TensorVariable | None, TensorVariable | None],
    information: np.ndarray,
) -> None:
    index, dim, values = group.term.index, group.term.dim, group.values
    own, shared, level = group.own, group.shared, response.level
    # A small study says little on the groups' scale.
    repeat, every = (3, 1) if information.size < FEW_CELLS else (1, 3)
    join(own, along=("taxon", dim), repeat=repeat)
    # An effect follows its standard deviation as far as its prior, and not its data, holds it.
    precision = np.zeros((len(group.term.levels), len(information)))
    np.add.at(precision, index, (information * values**2).T)
    held = 1 / (1 + np.exp(2 * response.log_group_sd) * precision.T)
    slide({group.log_sd: 1}, {own: held}, along="taxon")
    slide({group.centre: 1, group.log_sd: 1}, {own: held}, every=every)
    if repeat > 1:  # near 0, the prior holds them all
        slide({group.centre: 1, group.log_sd: 1}, {own: 1}, repeat=2)
    slide({group.variance: 2}, {shared: 1})
    slide({own: 1, shared: -1, level: -values}, along=dim, units={level: index})
    slide({shared: 1, level: values}, along=dim, units={level: index}, every=2)

    # A common term that the group effects can reproduce trades against them.
    squares = np.maximum(np.bincount(index, values**2), 1e-300)
    for position, column in enumerate([np.ones(len(values)), *columns.T]):
        per_level = np.bincount(index, values * column) / squares
        if not np.allclose(per_level[index] * values, column):
            continue
        if position == 0:
            slide({own: -per_level, response.intercept: 1}, along="taxon")
            slide({shared: -per_level, level: -1, response.intercept: 1})
        else:
            term = np.eye(columns.shape[1])[position - 1]
            rates = {own: -per_level, slopes[1]: term, response.intercept: pivots @ term}
            slide(rates, along="taxon", repeat=4)
            slide({shared: -per_level, slopes[0]: term}, repeat=2)
