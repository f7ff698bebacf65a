"""Spike-ins: taxa whose concentration is known, and whose reads therefore give the rate."""

import numpy as np
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.qpcr.base import log_reads_given


def amounts(study: Study, arrangement: Arrangement) -> np.ndarray:
    """Spike-in by sample: the amount that was added, or NaN."""
    return study.spike_ins.reindex(columns=arrangement.spike_ins).to_numpy(dtype=float).T


def log_spiked(
    added: np.ndarray, reads: np.ndarray, log_rate: TensorVariable, scatter: TensorVariable | None
) -> TensorVariable:
    """The log probability of the reads of each known amount."""
    taxon, _ = at = np.nonzero(~np.isnan(added))
    own_scatter = None if scatter is None else scatter[taxon]
    return log_reads_given(reads[at], np.log(added[at]) + log_rate[at], own_scatter)
