"""Each sample's level, which its taxa share, and its rate of reads per copy.

Reads are taken as ``Poisson(u * e * mu)``, with a flat prior on each run's ``log u``. That gives
exactly the multinomial posterior, and makes the cells independent.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import NOT_SEQUENCED, Rough
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.effects import Effects
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.graph.variables import has_dim, report, standard_normal, stored
from paramedic_pymc.moves import Role, block, coordinate, join, slide
from paramedic_pymc.priors import Priors


@dataclass(frozen=True)
class LevelPrior:
    """The ``mean`` of each sample's level per extract, and its ``sd`` if it has any."""

    mean: TensorVariable
    sd: TensorVariable | None = None

    def variable(self, name: str, offset: TensorLike = 0.0) -> TensorVariable:
        """Add the levels, plus an offset."""
        # Under a normal prior, a sample of very low load would be put down to failed measurements.
        precision = 2 / pt.sqr(self.sd)
        return pm.StudentT(name, 4, mu=self.mean + offset, lam=precision, dims="sample_id")


@dataclass(frozen=True)
class Levels:
    """Vectors over samples: the ``level`` per extract, the ``log_rate``, and their sum."""

    level: TensorVariable
    log_rate: TensorVariable
    apparent: TensorVariable


def learns_levels(priors: Priors, arrangement: Arrangement) -> bool:
    """Whether each sample has a level of its own, which only an anchor can measure."""
    return priors.hierarchical and arrangement.has_scale


def fixed_levels(study: Study, effects: Effects) -> LevelPrior:
    """The published model, in which only the formula moves all taxa together."""
    return LevelPrior(effects.shared - study.log_conversion)


def sampled_level_prior(
    study: Study,
    arrangement: Arrangement,
    effects: Effects,
    bias: TensorVariable | None,
    may_be_absent: bool,
) -> LevelPrior:
    """Add ``sigma_level`` and ``crowding``.

    Where a habitat holds a fairly constant load, a bloom of one taxon lowers all the others. The
    level may therefore follow the evenness of the reads, which do not themselves depend on it.
    """
    design, measures = study.scaled_design, _evenness(study, arrangement, may_be_absent)
    crowding = [pm.Normal(name, 0.0, 1.0) for name in measures]
    block(*crowding, repeat=2)
    crowded = pt.add(*map(pt.mul, crowding, measures.values()), 0.0)
    mean = fixed_levels(study, effects).mean + crowded
    if has_dim("term"):
        # Terms differ in evenness by chance too, and that is no effect of theirs.
        chance = standard_normal("chance_evenness", "term")
        mean += (np.linalg.qr(design)[0][:, 1:] @ chance) * pt.sqrt((crowded**2).mean() + 1e-12)
    # This prior keeps the variance off 0, where the levels would form a funnel.
    variance = coordinate(pm.InverseGamma("level_variance", 1.0, 0.5))
    unexplained = 0.0 if bias is None else (bias - design @ (np.linalg.pinv(design) @ bias)).var()
    pm.Deterministic("sigma_level", pt.sqrt(variance + unexplained))

    slide({Role.LEVEL: -1, Role.INTERCEPT: 1, Role.CENTRE: 1})
    # Levels follow their prior, for when the data say less about them than it does. That costs a
    # pass over all cells, and helps little when many taxa pin each level.
    pinned = np.count_nonzero(study.reads) > 10 * len(study.reads)
    every = 12 if pinned else 1 if len(study.reads) < 500 else 3
    slide({variance: 2}, {Role.LEVEL: 1}, about={Role.LEVEL: mean}, every=every)
    for coefficient, evenness in zip(crowding, measures.values(), strict=True):
        slide({coefficient: 1, Role.LEVEL: evenness}, every=2 * every)
        if not arrangement.n_anchors:  # then no cell notices the rates
            slide({coefficient: 1, Role.RATE: -evenness})
    return LevelPrior(mean, pt.sqrt(variance))


def stored_level_prior(
    study: Study, arrangement: Arrangement, effects: Effects, may_be_absent: bool
) -> LevelPrior:
    """The prior that a fitted model gives to a sample."""
    mean = fixed_levels(study, effects).mean
    for name, evenness in _evenness(study, arrangement, may_be_absent).items():
        mean += stored(name) * evenness
    return LevelPrior(mean, stored("sigma_level"))


def _evenness(study: Study, arrangement: Arrangement, may_be_absent: bool) -> dict[str, np.ndarray]:
    """Each measure, by the name of its coefficient."""
    of_all, of_present = arrangement.evenness(study.sample_reads, study.scaled_design)
    return {"crowding": of_all} | ({"crowding_present": of_present} if may_be_absent else {})


def sampled_levels(
    arrangement: Arrangement, rough: Rough, prior: LevelPrior, efficiencies: Efficiencies
) -> Levels:
    """Add ``level`` and ``log_rate``. Unassayed taxa see only their sum, so that is sampled."""
    if not arrangement.has_scale:
        return _without_scale(rough, prior)
    rate = coordinate(pm.Flat("reads_per_copy", dims="sample_id"), Role.RATE, rough.log_rate)
    if (unsequenced := rough.origin == NOT_SEQUENCED).any():
        pm.Potential("unsequenced", -0.5 * rate[unsequenced] ** 2)
    if arrangement.n_anchors or prior.sd is None:
        join(rate, along="sample_id")
    # Alone, the rate needs only the anchors. Discordant ones can give it several modes, and so can
    # an outlying total, for which steps are cheap.
    block(rate, along="sample_id", repeat=1 if arrangement.n_anchors else 3)
    apparent, level = rate + prior.mean, prior.mean
    if prior.sd is not None:
        apparent = prior.variable("apparent_level", rate)
        join(coordinate(apparent, Role.LEVEL, np.zeros(len(unsequenced))), along="sample_id")
        level = apparent - rate

    bias, reference = efficiencies.bias, efficiencies.reference
    to_true_rate = bias if bias is not None else None if reference is None else -reference
    return Levels(
        report("level", level, None if bias is None else bias.mean() - bias, "sample_id"),
        report("log_rate", rough.origin + rate, to_true_rate, "sample_id"),
        rough.origin + apparent,
    )


def _without_scale(rough: Rough, prior: LevelPrior) -> Levels:
    """Nothing tells level from rate, so levels are as stated. A wide prior fixes the units."""
    apparent = pm.Normal("apparent_level", 0.0, 5.0, dims="sample_id")
    join(coordinate(apparent, Role.LEVEL), along="sample_id")
    slide({apparent: -1, Role.INTERCEPT: 1, Role.CENTRE: 1})
    return Levels(
        report("level", prior.mean, None, "sample_id"),
        report("log_rate", rough.origin + apparent - prior.mean, None, "sample_id"),
        rough.origin + apparent,
    )
