"""Batches, in which each taxon has another efficiency, and the runs of one sample."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import helmert

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.variables import has_dim
from paramedic_pymc.moves import Role, block, coordinate, declare, slide


@dataclass(frozen=True)
class Batches:
    """Departures of log efficiency from its average over batches, as taxon by batch.

    Attributes
    ----------
    sequenced : matrix
    major : matrix
        The rows that enter a measured total, as a variable that the other taxa leave alone.
    """

    sequenced: TensorVariable
    major: TensorVariable


def sampled_batches(study: Study, sigma_xi: float) -> Batches | None:
    """Add the departures to the model as orthonormal contrasts, if there are batches."""
    if study.batches is None:
        return None
    basis, n = helmert(len(study.batches.categories)), len(study.sample_ids)
    contrasts, departures = [], []
    for dim in ("major", "non_major"):
        if has_dim(dim) and len(basis):
            variable = pm.Normal(f"{dim}_batch_effect", 0, sigma_xi, dims=(dim, "batch_contrast"))
            block(coordinate(variable), along=dim, every=2)  # many reads pin them, so they mix fast
            contrasts.append(variable)
            departures.append(variable @ basis)
        else:
            count = len(pm.modelcontext(None).coords.get(dim, ()))
            departures.append(pt.zeros((count, basis.shape[1])))

    # All taxa become more efficient in some batches, and those runs' rates fall to match.
    for contrast, by_run in zip(np.eye(len(basis)), basis[:, study.batches.codes], strict=True):
        same_reads = {
            Role.RATE: -by_run[:n],
            Role.LEVEL: -by_run[:n],
            Role.RUN_DEPTH: by_run[study.run_sample[n:]] - by_run[n:],
        }
        if study.mocks is not None and study.mocks.batches is not None:
            same_reads[Role.MOCK_RATE] = -(contrast @ basis)[study.mocks.batches.codes]
        slide(dict.fromkeys(contrasts, contrast) | same_reads)
    return Batches(pt.concatenate(departures), departures[0])


def pool_runs(study: Study, run_reads: np.ndarray, batches: Batches | None) -> TensorVariable:
    """What batches add to the log rate of each sequenced taxon in each sample.

    A sample's runs add up to one Poisson count, which is then split between them.
    """
    n = len(study.sample_ids)
    if study.batches is None or batches is None:
        by_run = pt.zeros((len(run_reads), len(study.reads) if has_dim("further_run") else 1))
    else:
        by_run = batches.sequenced[:, study.batches.codes]
    if not has_dim("further_run"):
        return by_run
    depth = study.reads.to_numpy().sum(axis=1)
    start = np.log(depth[n:] / depth[study.run_sample[n:]])
    run_depth = declare(pm.Flat("run_depth", dims="further_run"), Role.RUN_DEPTH, start)
    block(run_depth, along="further_run", every=2)
    by_run = by_run[:, n:].inc(run_depth)
    pooled = pt.log(pt.exp(by_run[:, :n])[:, study.run_sample[n:]].inc(pt.exp(by_run[:, n:])))
    pm.Potential("split_between_runs", run_reads * (by_run - pooled[:, study.run_sample]))
    return pooled
