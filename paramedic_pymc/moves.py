"""The Metropolis scheme of the abundance model.

Given the rest, taxa are independent, and so are samples, so one pass over the cells updates all
of either. Slides follow the ridges between them, and most leave the cells' likelihood unchanged.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from scipy.linalg import helmert

from omics_pymc.inference.metropolis.moves import Block, Slide
from paramedic_pymc.data.study import Study
from paramedic_pymc.layout import Layout

type Move = Block | Slide

_MOST_LEVEL_SLIDES = 60


def scheme(model: pm.Model, study: Study, layout: Layout) -> list[Move]:
    """The moves of one sweep, on the variables that this model has."""
    free = {variable.name for variable in model.free_RVs}
    moves = [
        *_blocks(layout),
        *_scale_slides(layout),
        *_level_slides(model, study, layout),
        *_effect_slides(study, layout, free),
        *_batch_slides(study, free),
        *_anchor_rounds(layout),
    ]
    return complete(model, moves, free)


def sample_scheme(model: pm.Model, local: set[str]) -> list[Move]:
    """The moves for predicting, when only the ``local`` variables are sampled."""
    return complete(model, list(_sample_blocks()), local)


def complete(model: pm.Model, moves: list[Move], free: set[str]) -> list[Move]:
    """Keep the moves' parts that are free, and give every other variable a block by its dims."""
    kept: list[Move] = []
    for move in moves:
        if isinstance(move, Block):
            if names := [name for name in move.variables if name in free]:
                kept.append(replace(move, variables=names))
        elif move.variables[0] in free:  # a slide is named after its first variable
            shift, stretch = (
                {name: rate for name, rate in rates.items() if name in free}
                for rates in (move.shift, move.stretch)
            )
            kept.append(replace(move, shift=shift, stretch=stretch))
    covered = {name for move in kept if isinstance(move, Block) for name in move.variables}
    for variable in model.free_RVs:
        if variable.name in free - covered:
            dims = model.named_vars_to_dims.get(variable.name, ())
            kept.append(Block([variable.name], along=tuple(dims) or None))
    return kept


def _sample_blocks() -> Iterator[Move]:
    yield Block(["reads_per_copy", "apparent_level"], along="sample_id")
    # Alone, the rate needs only the anchored cells. Discordant ones can give it several modes.
    yield Block(["reads_per_copy"], along="sample_id")


def _blocks(layout: Layout) -> Iterator[Move]:
    yield Block(["abundance", "log_spread"], along="taxon")
    yield from _sample_blocks()
    yield Block(["own_effect"], along="taxon")
    yield Block(["dominant_efficiency"], along="dominant", repeat=3 if layout.n_anchors else 1)
    yield Block(["major_batch_effect"], along="major")
    yield Block(["batch_effect"], along="non_major")
    yield Block(["reference_efficiency", "efficiency_variance"], repeat=2)
    yield Block(["changed_share", "effect_sd"], along="term", repeat=2)
    yield Block(["shared_effect"], repeat=3)


def _anchor_rounds(layout: Layout) -> Iterator[Move]:
    """More turns for the anchors when they are few among many taxa, and so cost next to nothing.

    With few anchors, one whose scatter may be near 0 forms a funnel with the samples' rates.
    """
    rounds = min(len(layout.taxa) // (60 * layout.n_anchors), 12) if layout.n_anchors else 0
    for _ in range(rounds):
        yield Block(["log_scatter"], along="anchor")
        yield Block(["reads_per_copy"], along="sample_id")
        yield Block(["log_scatter_centre"])


def _scale_slides(layout: Layout) -> Iterator[Move]:
    unassayed = (np.arange(len(layout.taxa)) >= layout.n_assayed).astype(float)
    # Every level falls, and every taxon rises.
    yield Slide({"apparent_level": -1, "abundance": 1, "beta_0_centre": 1}, repeat=2)
    # The reference anchor becomes less efficient than all the others.
    others = {"reference_efficiency": -1, "reads_per_copy": -1, "dominant_efficiency": 1}
    same_reads: dict[str, ArrayLike] = {
        "apparent_level": -1,
        "abundance": unassayed,
        "beta_0_centre": [0, 1],
    }
    yield Slide({"relative_efficiency": 1, "total_efficiency": 1, **others, **same_reads}, every=2)
    # The anchors together become less efficient than the rest, and the totals do not notice.
    same_totals = {"total_calibration": 1, "total_efficiency": 1, "dominant_efficiency": 1}
    yield Slide({**same_totals, "reference_efficiency": -1}, repeat=2)
    yield Slide({"total_efficiency": 1, "total_calibration": 1}, repeat=2)
    if layout.n_dominant:
        yield Slide({"efficiency_variance": 2}, {"dominant_efficiency": 1})
    yield Slide({"log_sd_centre": 1, "log_spread": 1}, every=4)
    yield Slide({"log_scatter_centre": 1, "log_scatter": 1}, every=3)


def _level_slides(model: pm.Model, study: Study, layout: Layout) -> Iterator[Move]:
    """Carry the levels along with their prior, for when the data say less about them than it."""
    if "apparent_level" not in model.named_vars:
        return
    level = model["apparent_level"]
    mean, _ = level.owner.op.dist_params(level.owner)
    # These cost a pass over all cells, and help little when many taxa pin each level.
    pinned = np.count_nonzero(study.reads) > 50 * len(study.reads)
    every = 6 if pinned else 1 if len(study.reads) < 500 else 3
    about = {"apparent_level": mean}
    yield Slide({"level_variance": 2}, {"apparent_level": 1}, about=about, every=every)
    yield Slide({"crowding": 1, "apparent_level": layout.evenness_of(study)}, every=2 * every)


def _effect_slides(study: Study, layout: Layout, free: set[str]) -> Iterator[Move]:
    columns = study.scaled_design[:, 1:]
    by_level = "apparent_level" if "apparent_level" in free else "reads_per_copy"
    for term, column in zip(np.eye(columns.shape[1]), columns.T, strict=True):
        rates = {"own_effect": term, "abundance": layout.pivots @ term, "shared_effect": -term}
        # What all taxa share is traded against what each has of its own.
        yield Slide(rates | {by_level: -column}, repeat=2)
        if len(term) > 1:
            yield Slide({"own_effect": term}, along="taxon")
    for group, scale in zip(study.design.groups, layout.group_scales, strict=True):
        name, values = group.key, group.values / scale
        own, shared, log_sd = f"{name}_own", f"{name}_shared", f"{name}_log_sd"
        yield Slide({log_sd: 1}, {own: 1}, along="taxon", every=2)
        yield Slide({f"{log_sd}_centre": 1, log_sd: 1}, {own: 1}, every=4)
        yield Slide({f"{shared}_variance": 2}, {shared: 1})
        yield Block([shared], along=group.dim)
        n_levels = len(group.levels)
        for level in np.eye(n_levels) if n_levels <= _MOST_LEVEL_SLIDES else ():
            rates = {shared: -level, own: level, "apparent_level": -level[group.index] * values}
            yield Slide(rates, every=1 + n_levels // 20)
        # A common term that the group effects can reproduce trades against them.
        squares = np.maximum(np.bincount(group.index, values**2), 1e-300)
        for position, column in enumerate([np.ones(len(values)), *columns.T]):
            per_level = np.bincount(group.index, values * column) / squares
            if not np.allclose(per_level[group.index] * values, column):
                continue
            if position == 0:
                yield Slide({own: -per_level, "abundance": 1}, along="taxon")
                yield Slide({shared: -per_level, "apparent_level": -1, "abundance": 1})
            else:
                term = np.eye(columns.shape[1])[position - 1]
                rates = {own: -per_level, "own_effect": term, "abundance": layout.pivots @ term}
                yield Slide(rates, along="taxon")
                yield Slide({shared: -per_level, "shared_effect": term}, repeat=2)


def _batch_slides(study: Study, free: set[str]) -> Iterator[Move]:
    """All taxa become more efficient in some batches, and those runs' rates fall to match."""
    batches, n = study.batches, len(study.sample_ids)
    if batches is None or not free & {"batch_effect", "major_batch_effect"}:
        return
    basis = helmert(len(batches.categories))
    for contrast, by_run in zip(np.eye(len(basis)), basis[:, batches.codes], strict=True):
        yield Slide(
            {
                "reads_per_copy": -by_run[:n],
                "apparent_level": -by_run[:n],
                "run_depth": by_run[study.run_sample[n:]] - by_run[n:],
                "batch_effect": contrast,
                "major_batch_effect": contrast,
            }
        )
