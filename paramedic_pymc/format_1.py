"""The migration of abundance fits that were saved in format 1.

Their posteriors hold the coordinates that the first release sampled, and lack some variables on
the model's own scale. Those are added here, by that release's formulas, which must not change.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors
from pytensor.tensor import as_tensor

from omics_pymc.inference.draws import OverDraws
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.evenness import Evenness
from paramedic_pymc.data.study import Study
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.cells import Measurements

#: That release's model, in today's arguments.
ARGUMENTS = {"presence": False}
_DRAWS = ("chain", "draw")


def migrate(idata: xr.DataTree, study: Study, priors: Priors) -> xr.DataTree:
    """Add what format 2 holds. Nothing is taken away or changed."""
    old = idata["posterior"].to_dataset()
    arrangement = _arrangement(old, study)
    zero = xr.zeros_like(old["beta_0"].isel(taxon=0, drop=True))
    new: dict[str, Any] = {}
    if "beta_1" in old:
        new["beta_shared"] = zero + _shared_slopes(old, study, priors)
    if "log_scatter" in old and len(study.spike_ins.columns):
        new["tau_spike_in"] = np.exp(_as(old["log_scatter"], "anchor", "spike_in", study.spike_ins))
    reference = zero + _reference(old, study, priors)
    if "total_efficiency" in old:
        major = _relative(old, reference).sel(taxon=old["major"]).drop_vars("taxon")
        new["total_factor"] = np.exp(major - old["total_efficiency"])
    if "reads_per_copy" in old:
        new |= _samples(old.assign(new), study, arrangement, priors, reference)

    idata = idata.copy()
    idata["posterior"] = xr.DataTree(old.assign(new))
    constants = idata["constant_data"].to_dataset() if "constant_data" in idata else xr.Dataset()
    idata["constant_data"] = xr.DataTree(constants.merge(arrangement.constants()))
    return idata


def _arrangement(old: xr.Dataset, study: Study) -> Arrangement:
    """The order of the taxa, which the posterior's labels record."""
    unseen = study.taxa[~study.sample_reads[study.taxa].any()].difference(study.qpcr.columns)
    rare = unseen if "twin" in old else unseen[:0]
    dominant = pd.Index(old["dominant"].values if "dominant" in old.dims else [], dtype=rare.dtype)
    first = study.qpcr.columns.append(dominant)
    taxa = first.append(study.taxa.drop(first).drop(rare))
    evenness = Evenness.fit(study.sample_reads[taxa], study.scaled_design)
    changes = {"taxa": taxa, "n_dominant": len(dominant), "evenness": evenness}
    return Arrangement(**vars(Arrangement.of(study, rare)) | changes)


def _as(draws: xr.DataArray, dim: str, name: str, table: pd.DataFrame) -> xr.DataArray:
    return draws.sel({dim: list(table.columns)}).rename({dim: name})


def _shared_slopes(old: xr.Dataset, study: Study, priors: Priors) -> xr.DataArray:
    """A subclass of the priors may have made them from variables of its own."""
    terms, scale = old["term"].values, study.design.scale[1:]
    with pm.Model(coords={"term": terms, "taxon": old["taxon"].values}) as model:
        shared = as_tensor(priors.slopes(scale)[0]) / scale
        variables = [v for v in model.free_RVs if v.name in old and v in ancestors([shared])]
    if not variables:
        return xr.DataArray(shared.eval(mode="FAST_COMPILE"), {"term": terms})
    draws = [old[v.name].stack(row=_DRAWS).transpose("row", ...).values for v in variables]
    values = OverDraws(variables, [shared])(draws)[0].reshape(*old["beta_0"].shape[:2], -1)
    return xr.DataArray(values, dims=(*_DRAWS, "term"), coords={"term": terms})


def _log_e(old: xr.Dataset) -> xr.DataArray:
    e = [old["e"], *([old["e_spike_in"].rename(spike_in="taxon")] if "e_spike_in" in old else [])]
    return xr.ufuncs.log(xr.concat(e, "taxon"))


def _relative(old: xr.Dataset, reference: xr.DataArray) -> xr.DataArray:
    """Each sequenced taxon's log efficiency, averaged over batches, less the reference."""
    if "e" not in old:
        return reference.expand_dims(taxon=old["major"].values, axis=2)
    log_e = _log_e(old)
    return (log_e.mean("batch") if "batch" in log_e.dims else log_e) - reference


def _reference(old: xr.Dataset, study: Study, priors: Priors) -> xr.DataArray | float:
    """The log efficiency of the best anchor or, with none, of a sample of mean composition."""
    if "reference_efficiency" in old:
        return old["reference_efficiency"]
    if "dominant_efficiency" not in old:
        return 0.0
    reads = study.sample_reads[study.taxa]
    shares = reads[old["dominant"].values].div(reads.sum(axis=1), axis=0).mean().to_numpy()
    batches = 0.0 if study.batches is None else priors.sigma_xi**2 / len(study.batches.categories)
    minor = (1 - shares.sum()) * np.exp((old["sigma_e"] ** 2 + batches) / 2)
    return -np.log((shares * np.exp(-old["dominant_efficiency"])).sum("dominant") + minor)


def _log_mean_inverse(old: xr.Dataset, study: Study, priors: Priors) -> xr.DataArray:
    """With totals alone, the log of each sample's ``sum(share of reads / efficiency)``."""
    runs = study.reads[study.taxa].iloc[: len(study.sample_ids)]
    dominant = list(old["dominant"].values) if "dominant" in old.dims else []
    shares = runs[dominant].div(runs.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    weights = xr.DataArray(shares, dims=("sample_id", "taxon"))
    inverse, variance = 1 / old["e"].sel(taxon=dominant), old["sigma_e"] ** 2
    if study.batches is not None:
        batch = xr.DataArray(study.batches.codes[: len(runs)], dims="sample_id")
        inverse, variance = (
            inverse.isel(batch=batch).drop_vars("batch"),
            variance + priors.sigma_xi**2,
        )
    minor = np.exp(variance / 2) * (1 - weights.sum("taxon"))
    return xr.ufuncs.log((inverse * weights).sum("taxon") + minor)


def _samples(
    old: xr.Dataset, study: Study, arrangement: Arrangement, priors: Priors, reference: xr.DataArray
) -> dict[str, xr.DataArray]:
    """Each sample's level and rate, and the concentrations of a user's qPCR model."""
    depth = study.sample_reads[study.taxa].sum(axis=1).to_numpy()
    sequenced = study.usable_reads(arrangement.sequenced)[:, : len(depth)].any(axis=0)
    origin = np.where(sequenced, np.log(np.maximum(depth, 1)) - arrangement.log_total, -1e4)
    rate = old["reads_per_copy"]
    if "apparent_level" in old:
        if "e" in old and not arrangement.n_anchors:
            rate = rate + _log_mean_inverse(old, study, priors) + reference
        level = old["apparent_level"] - rate
    else:
        level = 0 * rate - study.log_conversion
        if "beta_shared" in old:
            steps = (study.design.matrix - study.design.centre)[:, 1:]
            level = level + xr.dot(
                old["beta_shared"], xr.DataArray(steps, dims=("sample_id", "term"))
            )
    new = {"level": level, "log_rate": rate + origin - reference}
    if "cell_level" in old:
        new["log_mu_measured"] = old["cell_level"] - _cell_shift(old, study, arrangement, new)
    return new


def _cell_shift(
    old: xr.Dataset, study: Study, arrangement: Arrangement, new: dict[str, xr.DataArray]
) -> np.ndarray | float:
    """With no scatter, a cell with ten reads or more was sampled as its log expected reads."""
    if "tau" in old:
        return 0.0
    cells, n = Measurements.of(study, arrangement), len(study.sample_ids)
    taxa = arrangement.taxa[cells.cell_taxon]
    depth = np.exp(new["log_rate"].transpose(*_DRAWS, ...).values)[..., study.run_sample]
    if "run_depth" in old:
        depth[..., n:] *= np.exp(old["run_depth"].values)
    rate = np.zeros(old["cell_level"].shape)
    for run, sample in enumerate(study.run_sample):
        own, efficiency = cells.cell_sample == sample, np.ones(1)
        if "e" in old:
            e = old["e"].sel(taxon=taxa[own]).transpose(*_DRAWS, "taxon", ...).values
            efficiency = e if study.batches is None else e[..., study.batches.codes[run]]
        rate[..., own] += depth[..., run, None] * efficiency
    reads = study.sample_reads[arrangement.taxa].to_numpy()[cells.cell_sample, cells.cell_taxon]
    return np.log(np.where(reads >= 10, rate, 1.0))
