"""Measured totals, such as broad-range qPCR or flow cytometry."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.layout import Layout

# The scale of a Student-t with four degrees of freedom: a standard deviation of 0.28.
_TYPICAL_ERROR = 0.2


def efficiencies_in_total(layout: Layout, efficiencies: Efficiencies) -> TensorVariable:
    """The log efficiency of reads against the total, for the anchors and the dominant taxa.

    A total and a taxon's own assay count that taxon differently, as primers and gene copies
    differ. Were they taken to agree, totals would pin efficiencies far too tightly.
    """
    major = pt.concatenate([efficiencies.anchors, efficiencies.dominant])
    if not layout.n_anchors:
        return major
    sd = pm.InverseGamma("total_efficiency_variance", 2.0, 0.5) ** 0.5
    return pm.Normal("total_efficiency", major, sd, dims="major")


def observe_totals(study: Study, layout: Layout, log_total: TensorVariable) -> None:
    """Tie each measured total to its sample's ``log_total`` per extract.

    Alone, totals define the scale, and only replicates tell their error from the spread between
    samples. Beside another anchor they have a calibration of their own.
    """
    calibration, error = 0.0, _TYPICAL_ERROR
    if layout.n_anchors:
        calibration = pm.Normal("total_calibration", 0.0, 10.0)
    if layout.n_anchors or layout.replicated_totals:
        error = pm.Deterministic(
            "sigma_total", pm.InverseGamma("total_variance", 2.0, 2 * error**2) ** 0.5
        )
    if len(study.totals):
        pm.modelcontext(None).add_coord("total", range(len(study.totals)))
        expected = log_total[study.sample_ids.get_indexer(study.totals.index)] + calibration
        observed = np.log(study.totals.to_numpy())
        pm.StudentT("log_total", nu=4, mu=expected, sigma=error, observed=observed, dims="total")
