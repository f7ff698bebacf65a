"""Measured totals, such as broad-range qPCR or flow cytometry."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.efficiencies import Efficiencies, counted_reads
from paramedic_pymc.graph.variables import has_dim, stored
from paramedic_pymc.moves import Role, behind, coordinate, declare, slide

# The scale of a Student-t with four degrees of freedom: a standard deviation of 0.28.
TYPICAL_ERROR = 0.2


def sampled_efficiencies_in_total(
    arrangement: Arrangement, efficiencies: Efficiencies
) -> TensorVariable:
    """The log efficiency of reads against the total, for the anchors and the dominant taxa.

    A total and a taxon's own assay count that taxon differently, by ``total_factor``, as primers
    and gene copies differ. Were they taken to agree, totals would pin efficiencies far too tightly.
    """
    major = efficiencies.major
    if not arrangement.calibrates_totals:
        return major
    variance = pm.InverseGamma("total_efficiency_variance", 2.0, 0.5)
    in_total = pm.Normal("total_efficiency", major, variance**0.5, dims="major")
    coordinate(in_total, Role.EFFICIENCY_IN_TOTAL)
    slide({in_total: 1, Role.CALIBRATION: 1}, repeat=2)
    slide({variance: 2}, {in_total: 1}, about={in_total: major}, repeat=2)
    # Totals say little of each dominant taxon, so its two efficiencies move as one.
    for dominant in behind(efficiencies.dominant, "dominant"):
        unit = np.arange(arrangement.n_major) - arrangement.n_anchors
        slide({dominant: 1, in_total: unit >= 0}, along="dominant", units={in_total: unit})
        slide({Role.EFFICIENCY_VARIANCE: 2}, {dominant: 1, in_total: unit >= 0})
    pm.Deterministic("total_factor", pt.exp(major - in_total), dims="major")
    return in_total


def stored_efficiencies_in_total(
    arrangement: Arrangement, efficiencies: Efficiencies
) -> TensorVariable:
    """Those of a fitted model."""
    major = efficiencies.major
    if not arrangement.calibrates_totals:
        return major
    return major - pt.log(stored("total_factor", "major"))


def log_total_of_reads(
    study: Study,
    arrangement: Arrangement,
    efficiencies: Efficiencies,
    in_total: TensorVariable,
    log_rate: TensorVariable,
) -> TensorVariable:
    """Each sample's log total per extract, as its reads imply."""
    log_total = np.log(np.maximum(counted_reads(study, arrangement).sum(axis=0), 1)) - log_rate
    if efficiencies.bias is not None:
        return log_total
    count = arrangement.n_major
    return log_total + efficiencies.log_mean_inverse(study, arrangement, in_total, count)


def observe_totals(study: Study, arrangement: Arrangement, log_total: TensorVariable) -> None:
    """Tie each measured total to its sample's ``log_total`` per extract.

    Alone, totals define the scale, and only replicates tell their error from the spread between
    samples. Beside another anchor, or after the first kind, each has a calibration of its own.
    """
    calibration, error, kind = 0.0, TYPICAL_ERROR, study.total_kinds.codes
    dims = ("total_kind",) if has_dim("other_total_kind") else ()
    if arrangement.n_anchors:
        calibration = pm.Normal("total_calibration", 0.0, 10.0, dims=dims)
        declare(calibration, Role.CALIBRATION)
    elif dims:
        others = pm.Normal("total_calibration", 0.0, 10.0, dims="other_total_kind")
        calibration = pt.concatenate([pt.zeros(1), others])
    if arrangement.n_anchors or arrangement.replicated_totals or dims:
        variance = pm.InverseGamma("total_variance", 2.0, 2 * error**2, dims=dims)
        error = pm.Deterministic("sigma_total", variance**0.5, dims=dims)
    if dims:
        calibration, error = (pt.as_tensor(by_kind)[kind] for by_kind in (calibration, error))
    if len(study.totals):
        pm.modelcontext(None).add_coord("total", range(len(study.totals)))
        expected = log_total[study.sample_ids.get_indexer(study.totals.index)] + calibration
        observed = np.log(study.totals.to_numpy())
        pm.StudentT("log_total", nu=4, mu=expected, sigma=error, observed=observed, dims="total")
