"""The likelihood as it is written down, with every concentration a variable."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph import assays, spike_ins
from paramedic_pymc.graph.community import Community
from paramedic_pymc.graph.totals import observe_totals
from paramedic_pymc.qpcr.base import QpcrModel
from paramedic_pymc.qpcr.cells import Measurements

_NO_READS = -1e3  # a log weight that is finite, in case a sample has nothing else


@dataclass(frozen=True)
class Literal:
    """A model whose posterior holds its concentrations.

    Attributes
    ----------
    model : pymc.Model
    community : Community
    level : vector over samples
    log_mu, log_sequenced : taxon by sample
        The log concentration per extract, and the one that the reads follow.
    discordant : vector over measured cells
    """

    model: pm.Model
    community: Community
    level: TensorVariable
    log_mu: TensorVariable
    log_sequenced: TensorVariable
    discordant: TensorVariable


def literal(
    study: Study,
    arrangement: Arrangement,
    community: Community,
    qpcr_model: QpcrModel,
    log_concentration: Callable[[TensorVariable, TensorVariable], TensorVariable],
) -> Literal:
    """Add ``log_mu``, and the reads, qPCR and totals that measure it, to the model being built."""
    model, taxa, level = pm.modelcontext(None), arrangement.community, community.level.mean
    if community.level.sd is not None:
        level = community.level.variable("level")
    mean, spreads = community.log_mu(level), community.spreads
    log_mu = log_concentration(mean.T + study.log_conversion[:, None], spreads.sd).T
    log_mu -= study.log_conversion

    amounts = spike_ins.amounts(study, arrangement)
    added = ~np.isnan(amounts)
    sequenced = pt.concatenate([np.log(np.where(added, amounts, 1.0)), log_mu])
    measurements = Measurements.of(study, arrangement)
    measured = taxa.start + measurements.cell_taxon, measurements.cell_sample
    share = np.zeros((len(arrangement.sequenced), len(study.sample_ids)))
    share[measured] = qpcr_model.discordant_share()
    dims, discordant = ("sequenced", "sample_id"), pt.zeros(share.shape)
    if community.presence is not None and share.any():
        discordant = pm.Bernoulli("discordant", share, dims=dims)
    if spreads.scatter is not None:
        scatter = pt.concatenate([spreads.spike_in_scatter, spreads.scatter])[:, None]
        concordant = pm.Normal.dist(sequenced, scatter)
        fresh = pm.Normal.dist(sequenced[taxa].set(mean), scatter[taxa].set(spreads.total[:, None]))
        chance = share if community.presence is None else discordant
        weights = pt.stack([1 - chance, chance], axis=-1)
        sequenced = pm.Mixture("log_sequenced", weights, [concordant, fresh], dims=dims)
        if community.presence is None:
            log_ratio = pm.logp(fresh, sequenced) - pm.logp(concordant, sequenced)
            discordant = pt.sigmoid(log_ratio + pt.log(share / (1 - share)))
    if community.presence is not None:
        log_mu, readable = _with_absence(study, arrangement, community, log_mu, discordant[taxa])
        sequenced = sequenced[taxa].inc(pt.where(readable, 0.0, _NO_READS))

    efficiencies = community.efficiencies
    weight = (sequenced + efficiencies.relative[:, None])[:, study.run_sample]
    if study.batches is not None and efficiencies.batches is not None:
        weight += efficiencies.batches.sequenced[:, study.batches.codes]
    if not added.all():
        weight = weight[: taxa.start].inc(np.where(added, 0.0, -np.inf)[:, study.run_sample])
    reads = study.usable_reads(arrangement.sequenced).T.astype(np.int64)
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
    if arrangement.has_totals:
        spiked = np.where(added, amounts, 0.0) * study.totals_include_spike_ins
        major = slice(arrangement.n_major)
        bias = efficiencies.relative[major] - community.efficiencies_in_total
        factors = pt.exp(pt.zeros(len(arrangement.sequenced))[major].set(bias))
        observe_totals(
            study, arrangement, pt.log(factors @ pt.concatenate([spiked, pt.exp(log_mu)]))
        )
    return Literal(model, community, level, log_mu, sequenced[taxa], discordant[measured])


def _with_absence(
    study: Study,
    arrangement: Arrangement,
    community: Community,
    log_mu: TensorVariable,
    discordant: TensorVariable,
) -> tuple[TensorVariable, TensorVariable]:
    """The log concentrations with absences, and whether each cell can have reads."""
    dims, scarce = ("taxon", "sample_id"), pt.full_like(log_mu, _NO_READS)
    present = pm.Bernoulli("present", logit_p=community.presence, dims=dims)
    if not arrangement.n_assayed:
        return pt.where(present, log_mu, scarce), present
    floor = assays.absent_floor(arrangement)[:, None] - study.log_conversion
    residue = pm.Normal("log_mu_absent", floor, assays.ABSENT_SD, dims=("assayed", "sample_id"))
    afresh = pm.Bernoulli("present_afresh", logit_p=community.presence, dims=dims)
    log_mu = pt.where(present, log_mu, scarce[arrangement.assayed].set(residue))
    return log_mu, pt.where(discordant, afresh, present)
