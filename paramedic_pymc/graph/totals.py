"""Measured totals, such as broad-range qPCR or flow cytometry."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from paramedic_pymc.data import Study
from paramedic_pymc.layout import Layout

# The scale of a Student-t with four degrees of freedom: a standard deviation of 0.28.
_TYPICAL_ERROR = 0.2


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
