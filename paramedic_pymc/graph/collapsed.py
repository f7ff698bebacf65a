"""The likelihood with every concentration integrated out.

Reads are taken as ``Poisson(u * e * mu)``, with a flat prior on each run's ``log u``. That gives
exactly the multinomial posterior, and makes the cells independent.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.community import Community, Graph
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.graph.totals import efficiencies_in_total, observe_totals
from paramedic_pymc.graph.variables import has_dim
from paramedic_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.layout import Layout
from paramedic_pymc.qpcr.base import QpcrModel, log_reads
from paramedic_pymc.qpcr.cells import Cells, Measurements

# The log rate of a sample with no reads, at which its cells say nothing.
_NOT_SEQUENCED = -1e4


def typical_log_rate(study: Study, layout: Layout) -> np.ndarray:
    """Each sample's log reads per copy, if its total were typical."""
    depth = study.sample_reads[layout.sequenced].to_numpy()[:, len(layout.spike_ins) :].sum(axis=1)
    sequenced = study.usable_reads(layout.sequenced)[:, : len(depth)].any(axis=0)
    return np.where(sequenced, np.log(np.maximum(depth, 1)) - layout.log_total, _NOT_SEQUENCED)


def collapsed(study: Study, layout: Layout, community: Community, qpcr_model: QpcrModel) -> Graph:
    """Add the likelihood to the model being built."""
    n_spiked, n_assayed, n_anchors = len(layout.spike_ins), layout.n_assayed, layout.n_anchors
    run_reads = study.usable_reads(layout.sequenced)
    reads = np.zeros((len(run_reads), len(study.sample_ids)))
    np.add.at(reads.T, study.run_sample, run_reads.T)
    efficiencies, spreads = community.efficiencies, community.spreads
    origin = typical_log_rate(study, layout)

    scale = pm.Flat("reads_per_copy", dims="sample_id")
    if (unsequenced := origin == _NOT_SEQUENCED).any():
        pm.Potential("unsequenced", -0.5 * scale[unsequenced] ** 2)
    by_batch = _pool_runs(study, run_reads, efficiencies)
    if layout.has_totals:
        counted = run_reads[:, : len(origin)].copy()  # each sample's deepest run
        counted[: 0 if study.totals_include_spike_ins else n_spiked] = 0.0
        correction = _log_mean_inverse_efficiency(study, layout, counted, efficiencies)
        if not n_anchors and community.level_sd is not None:
            # Totals alone pin the total, so sample that and let the rate follow the efficiencies.
            log_ratio, scale = -scale, scale + correction
        else:
            log_ratio = correction - scale
        log_depth = np.log(np.maximum(counted.sum(axis=0), 1))
        observe_totals(study, layout, log_depth - origin + log_ratio)

    # Unassayed taxa see only the sum of a sample's rate and level, so that sum is sampled.
    apparent = scale + community.level_mean
    level = community.level_mean
    if community.level_sd is not None:
        apparent = pm.Normal("apparent_level", apparent, community.level_sd, dims="sample_id")
        level = apparent - scale
    log_rate = (efficiencies.anchors[:, None] + by_batch[:n_anchors]) + (origin + scale)

    if has_dim("unassayed"):
        own = community.apparent_intercept[:, None] + community.own_effects + by_batch[n_spiked:]
        expected = own[n_assayed:] + (origin + apparent)
        logp = log_poisson_lognormal(reads[n_anchors:], expected, spreads.total[n_assayed:])
        pm.Potential("unassayed_cells", logp, dims=("unassayed", "sample_id"))

    logps = []
    state: dict[str, TensorVariable] = {}
    if n_spiked:
        amounts = study.spike_ins.reindex(columns=layout.spike_ins).to_numpy().T
        taxon, sample = np.nonzero(~np.isnan(amounts))
        expected = np.log(amounts[taxon, sample]) + log_rate[taxon, sample]
        scatter = None if spreads.spike_in_scatter is None else spreads.spike_in_scatter[taxon]
        logps.append(log_reads(reads[taxon, sample], expected, scatter))
    if n_assayed:
        mean = (community.apparent_intercept[:, None] + community.own_effects)[:n_assayed] + level
        assayed_reads, assayed_rate = reads[n_spiked:n_anchors], log_rate[n_spiked:]
        measurements = Measurements.of(study, layout)
        taxon, sample = at = measurements.cell_taxon, measurements.cell_sample
        if len(taxon):
            scatter = None if spreads.assayed_scatter is None else spreads.assayed_scatter[taxon]
            cells = Cells(
                assayed_reads[at], mean[at], spreads.assayed_sd[taxon], assayed_rate[at], scatter
            )
            logp, state = qpcr_model.integrate(cells, measurements, community.parameters)
            logps.append(logp)
        unmeasured = np.ones(assayed_reads.shape, bool)
        unmeasured[at] = False
        if unmeasured.any():
            taxon, sample = np.nonzero(unmeasured)
            at = taxon, sample
            expected = (mean + assayed_rate)[at]
            logps.append(log_poisson_lognormal(assayed_reads[at], expected, spreads.total[taxon]))
    if logps:
        pm.Potential("anchored_cells", pt.concatenate(logps))

    return Graph(
        pm.modelcontext(None),
        community,
        log_mu=community.intercept[:, None] + community.own_effects + level,
        log_rate=(efficiencies.relative[:, None] + by_batch)[n_spiked:] + (origin + scale),
        state=state,
    )


def _pool_runs(study: Study, run_reads: np.ndarray, efficiencies: Efficiencies) -> TensorVariable:
    """What batches add to the log rate of each sequenced taxon in each sample.

    A sample's runs add up to one Poisson count, which is then split between them.
    """
    n = len(study.sample_ids)
    if study.batches is None or efficiencies.by_batch is None:
        by_run = pt.zeros((len(run_reads), len(study.reads) if has_dim("further_run") else 1))
    else:
        by_run = efficiencies.by_batch[:, study.batches.codes]
    if not has_dim("further_run"):
        return by_run
    by_run = by_run[:, n:].inc(pm.Flat("run_depth", dims="further_run"))
    pooled = pt.log(pt.exp(by_run[:, :n])[:, study.run_sample[n:]].inc(pt.exp(by_run[:, n:])))
    pm.Potential("split_between_runs", run_reads * (by_run - pooled[:, study.run_sample]))
    return pooled


def _log_mean_inverse_efficiency(
    study: Study, layout: Layout, reads: np.ndarray, efficiencies: Efficiencies
) -> TensorVariable:
    """The log of ``sum(share of reads / efficiency)``, which turns a run's depth into a total.

    The errors of the many minor taxa average out, so they enter with their expected value.
    """
    shares = reads / np.maximum(reads.sum(axis=0), 1)
    major = shares[: layout.n_major]
    minor = np.where(reads.any(axis=0), shares[layout.n_major :].sum(axis=0), 1.0)  # stays finite
    if study.batches is not None and efficiencies.major_by_batch is not None:
        major = major * pt.exp(-efficiencies.major_by_batch)[:, study.batches.codes[: len(minor)]]
    inverse = pt.exp(-efficiencies_in_total(layout, efficiencies))
    return pt.log(inverse @ major + minor * pt.exp(-efficiencies.typical))
