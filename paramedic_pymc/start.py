"""Rough values from which the chains start."""

import numpy as np
import pandas as pd

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.collapsed import typical_log_rate
from paramedic_pymc.layout import Layout


def initial_values(study: Study, layout: Layout) -> dict[str, np.ndarray]:
    """Estimate the sampled variables from log ratios. A model uses those that it has."""
    anchors = layout.sequenced[: layout.n_anchors]
    reads = study.sample_reads
    log_ratios = np.log(reads[anchors].where(reads[anchors] > 0) / study.detected[anchors])

    # A median polish splits the log ratios into a rate for each sample and an efficiency.
    efficiency = pd.Series(0.0, index=anchors)
    for _ in range(4):
        efficiency = log_ratios.sub((log_ratios - efficiency).median(axis=1), axis=0).median()
        efficiency = efficiency.fillna(0.0)
    if layout.reference is not None:
        efficiency -= efficiency.iloc[layout.reference]
    origin = typical_log_rate(study, layout)
    log_rate = (log_ratios - efficiency).median(axis=1).to_numpy(dtype=float)
    log_rate = np.where(np.isnan(log_rate), -study.log_copies_per_read, log_rate)
    scale = np.where(np.isfinite(log_rate) & (origin > -1e3), log_rate - origin, 0.0)

    # Levels start where they put every sample's total at its naive value.
    sequenced = origin > -1e3
    log_shares = np.log(reads[layout.taxa] + 0.3).sub(origin, axis=0)[sequenced]
    assayed = layout.taxa[: layout.n_assayed]
    measured = np.log(study.mean_qpcr[assayed].where(study.mean_qpcr[assayed] > 0))
    log_shares[assayed] = measured.add(scale, axis=0)[sequenced].fillna(log_shares[assayed])
    spread = np.maximum(log_shares.std().fillna(1.0).to_numpy(), 0.3) - layout.lean
    if not sequenced.any():
        log_shares = log_shares.reindex(study.sample_ids).fillna(0.0)
    n, depth = len(study.sample_ids), study.reads.to_numpy().sum(axis=1)
    values = {
        "reads_per_copy": scale,
        "apparent_level": np.zeros(n),
        "abundance": log_shares.mean().to_numpy(),
        "log_spread": np.log(spread),
        "run_depth": np.log(depth[n:] / depth[study.run_sample[n:]]),
    }
    if layout.reference is not None:
        values["relative_efficiency"] = np.delete(efficiency.to_numpy(), layout.reference)
    return values
