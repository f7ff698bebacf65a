"""The likelihood with every concentration integrated out."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import Rough
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph import assays, cells, spike_ins, totals
from paramedic_pymc.graph.batches import pool_runs
from paramedic_pymc.graph.community import Community
from paramedic_pymc.graph.levels import sampled_levels
from paramedic_pymc.qpcr.base import QpcrModel


@dataclass(frozen=True)
class Collapsed:
    """A model, with the tensors from which its concentrations are drawn.

    Attributes
    ----------
    model : pymc.Model
    community : Community
    level : vector over samples
    log_rate : taxon by sample
        The log of the expected reads per copy.
    explanations : Explanations, or None if no cell is measured
    """

    model: pm.Model
    community: Community
    level: TensorVariable
    log_rate: TensorVariable
    explanations: assays.Explanations | None


def collapsed(
    study: Study,
    arrangement: Arrangement,
    rough: Rough,
    community: Community,
    qpcr_model: QpcrModel,
) -> Collapsed:
    """Add the likelihood to the model being built."""
    efficiencies, spreads, presence = community.efficiencies, community.spreads, community.presence
    run_reads = study.usable_reads(arrangement.sequenced)
    reads = np.zeros((len(run_reads), len(study.sample_ids)))
    np.add.at(reads.T, study.run_sample, run_reads.T)
    levels = sampled_levels(arrangement, rough, community.level, efficiencies)
    by_batch = pool_runs(study, run_reads, efficiencies.batches)
    apparent, taxa = (
        community.abundance.apparent[:, None] + community.own_effects,
        arrangement.community,
    )

    if len(arrangement.taxa[rows := arrangement.unassayed]):
        expected = (apparent + by_batch[taxa])[rows] + levels.apparent
        log_odds = None if presence is None else presence[rows]
        logp = cells.log_reads(reads[taxa][rows], expected, spreads.total[rows], log_odds)
        pm.Potential("unassayed_cells", logp)

    logps, explanations = [], None
    log_rate = efficiencies.anchors[:, None] + by_batch[: arrangement.n_anchors] + levels.log_rate
    if len(arrangement.spike_ins):
        added = spike_ins.amounts(study, arrangement)
        logps.append(spike_ins.log_spiked(added, reads, log_rate, spreads.spike_in_scatter))
    if arrangement.n_assayed:
        rows = arrangement.assayed
        given = reads[taxa][rows], apparent[rows] + levels.level, log_rate[taxa]
        found, explanations = assays.log_assayed(study, arrangement, community, qpcr_model, *given)
        logps += found
    if logps:
        pm.Potential("anchored_cells", pt.concatenate(logps))

    if arrangement.has_totals:
        in_total = efficiencies, community.efficiencies_in_total, levels.log_rate
        totals.observe_totals(
            study, arrangement, totals.log_total_of_reads(study, arrangement, *in_total)
        )
    log_rate = efficiencies.relative[taxa][:, None] + by_batch[taxa] + levels.log_rate
    return Collapsed(pm.modelcontext(None), community, levels.level, log_rate, explanations)
