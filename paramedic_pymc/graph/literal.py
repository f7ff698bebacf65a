"""The likelihood as it is written down, with every concentration a variable."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.community import Community, Graph
from paramedic_pymc.graph.totals import efficiencies_in_total, observe_totals
from paramedic_pymc.layout import Layout
from paramedic_pymc.qpcr.base import QpcrModel
from paramedic_pymc.qpcr.cells import Measurements


def literal(
    study: Study,
    layout: Layout,
    community: Community,
    qpcr_model: QpcrModel,
    log_concentration: Callable[[TensorVariable, TensorVariable], TensorVariable],
) -> Graph:
    """Add ``log_mu``, and the reads, qPCR and totals that measure it, to the model being built."""
    model, n_spiked = pm.modelcontext(None), len(layout.spike_ins)
    spreads, level = community.spreads, community.level_mean
    if community.level_sd is not None:
        level = pm.Normal("level", level, community.level_sd, dims="sample_id")
    mean = community.intercept[:, None] + community.own_effects + level
    log_mu = log_concentration(mean.T + study.log_conversion[:, None], spreads.sd).T
    log_mu -= study.log_conversion

    amounts = study.spike_ins.reindex(columns=layout.spike_ins).to_numpy(dtype=float).T
    added = ~np.isnan(amounts)
    sequenced = pt.concatenate([np.log(np.where(added, amounts, 1.0)), log_mu])
    measurements = Measurements.of(study, layout)
    state = {}
    if spreads.scatter is not None:
        share = np.zeros((len(layout.sequenced), len(study.sample_ids)))
        measured = n_spiked + measurements.cell_taxon, measurements.cell_sample
        share[measured] = qpcr_model.discordant_share()
        scatter = pt.concatenate([spreads.spike_in_scatter, spreads.scatter])[:, None]
        concordant = pm.Normal.dist(sequenced, scatter)
        fresh = pm.Normal.dist(
            sequenced[n_spiked:].set(mean), scatter[n_spiked:].set(spreads.total[:, None])
        )
        weights = np.stack([1 - share, share], axis=-1)
        dims = ("sequenced", "sample_id")
        sequenced = pm.Mixture("log_sequenced", weights, [concordant, fresh], dims=dims)
        log_odds = (pm.logp(fresh, sequenced) - pm.logp(concordant, sequenced))[measured]
        state["discordant"] = pt.sigmoid(log_odds + pt.log(share[measured] / (1 - share[measured])))

    efficiencies = community.efficiencies
    weight = (sequenced + efficiencies.relative[:, None])[:, study.run_sample]
    if study.batches is not None and efficiencies.by_batch is not None:
        weight += efficiencies.by_batch[:, study.batches.codes]
    if not added.all():
        weight = weight[:n_spiked].inc(np.where(added, 0.0, -np.inf)[:, study.run_sample])
    reads = study.usable_reads(layout.sequenced).T.astype(np.int64)
    model.add_coord("run", study.run_labels)
    shares = pt.special.softmax(weight.T, axis=1)
    pm.Multinomial("reads", reads.sum(axis=1), shares, observed=reads, dims=("run", "sequenced"))

    if len(measurements.value):
        mu = pt.exp(log_mu[measurements.cell_taxon, measurements.cell_sample])
        model.add_coord("measurement", range(len(measurements.value)))
        model.register_rv(
            qpcr_model.readings(mu, measurements, community.parameters),
            "qpcr",
            observed=np.maximum(measurements.value, measurements.limit),
            dims=("measurement",),
        )
    if layout.has_totals:
        spiked = np.where(added, amounts, 0.0) * study.totals_include_spike_ins
        n_major = layout.n_major
        bias = efficiencies.relative[:n_major] - efficiencies_in_total(layout, efficiencies)
        weights = pt.exp(pt.zeros(len(layout.sequenced))[:n_major].set(bias))
        observe_totals(study, layout, pt.log(weights @ pt.concatenate([spiked, pt.exp(log_mu)])))
    return Graph(model, community, log_mu, log_sequenced=sequenced[n_spiked:], state=state)
