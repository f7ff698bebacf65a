"""New measurements of the concentrations that a fit has drawn."""

import threading

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from paramedic_pymc.qpcr.cells import Recovered
from paramedic_pymc.results.recovery import Recovery


class Assay:
    """Draws what qPCR would report for every taxon of a sample, from the model's distribution."""

    def __init__(self, recovery: Recovery) -> None:
        fitted = recovery.fitted
        study, parameters = fitted.study, fitted.graph.community.parameters
        self._seed, self._log_conversion = fitted.seed, study.log_conversion
        self._limit = study.limits.reindex(study.taxa, fill_value=0.0).to_numpy()
        # Where an assay's zeros are what stands for "not detected", so are its predictions.
        zeros = (study.qpcr == 0).any().reindex(study.taxa, fill_value=False).to_numpy(dtype=bool)
        self._reported = np.where(zeros, 0.0, self._limit)
        self._parameters = fitted.function(list(parameters.values()))()

        mu, symbols = pt.dmatrix(), {name: pt.dcol() for name in parameters}
        reading = fitted.qpcr_model.distribution(mu, symbols)
        self._draw = pm.compile(
            [mu, *symbols.values()], reading, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        self._generators = [
            shared
            for shared in self._draw.get_shared()
            if not isinstance(shared.type, pt.TensorType)
        ]
        self._lock = threading.Lock()

    def __call__(self, sample: int, log_mu: np.ndarray) -> np.ndarray:
        """Readings per extract, draw by taxon."""
        mu = np.exp(log_mu - self._log_conversion[sample])
        own = [(p[:, sample] if p.ndim > 1 else p)[:, None] for p in self._parameters]
        with self._lock, np.errstate(divide="ignore"):
            for stream, generator in enumerate(self._generators):
                generator.set_value(np.random.default_rng([self._seed, 4, sample, stream]))
            readings = self._draw(mu, *own)
        return np.where(readings <= self._limit, self._reported, readings)


def posterior_predictive(recovery: Recovery) -> dict[str, xr.Dataset]:
    """ArviZ groups of replicated and observed reads and qPCR, given each run's depth."""
    fitted, assay = recovery.fitted, Assay(recovery)
    study, posterior = fitted.study, fitted.posterior
    reads = study.reads[study.taxa].to_numpy(dtype=np.int64)
    assayed = study.taxa.get_indexer(study.qpcr.columns)
    n_draws = fitted.n_draws
    efficiency = np.ones((n_draws, len(study.taxa), 1))
    if "e" in posterior:
        efficiency = posterior["e"].transpose("chain", "draw", "taxon", ...).to_numpy()
        efficiency = efficiency.reshape(n_draws, len(study.taxa), -1)
    batch = np.zeros(len(reads), int)
    if study.batches is not None and efficiency.shape[2] > 1:
        batch = study.batches.codes
    new_reads = np.empty((n_draws, *reads.shape), np.int64)

    def replicate(sample: int, drawn: Recovered) -> np.ndarray:
        rng = np.random.default_rng([fitted.seed, 5, sample])
        for run in np.flatnonzero(study.run_sample == sample):
            log_weight = np.maximum(drawn.log_sequenced, -1e3) + np.log(
                efficiency[:, :, batch[run]]
            )
            shares = special.softmax(log_weight, axis=1)
            new_reads[:, run] = rng.multinomial(reads[run].sum(), shares)
        return assay(sample, drawn.log_mu)[:, assayed]

    new_qpcr = np.stack(recovery.each_sample(replicate), axis=1)
    # One value stands for a cell, so that it has the same error as its replicate.
    first = study.qpcr.groupby(level=0).first().reindex(study.sample_ids)
    coords = {
        "run": study.run_labels,
        "taxon": study.taxa,
        "sample_id": study.sample_ids,
        "assay": pd.Index(study.qpcr.columns, name="assay"),
    }
    observed = {"reads": (("run", "taxon"), reads), "qpcr": (("sample_id", "assay"), first)}
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    replicated = {
        name: (("chain", "draw", *observed[name][0]), values.reshape(*shape, *values.shape[1:]))
        for name, values in (("reads", new_reads), ("qpcr", new_qpcr))
    }
    draws = {"chain": posterior["chain"], "draw": posterior["draw"]}
    return {
        "observed_data": xr.Dataset(observed, coords),
        "posterior_predictive": xr.Dataset(replicated, coords | draws),
    }
