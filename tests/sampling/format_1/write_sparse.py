"""How the fits in ``sparse`` were made, at the first release (a4bbd00), from simulated data.

Each has rare taxa, taxa with no reads and a covariate. Beside each are the tables that it gave,
and the mean over draws of each cell's expected log concentration and log reads per copy, which
have no Monte Carlo error. Do not run this to make a failing test pass.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from paramedic_pymc import ParamedicModel, Priors, QpcrModel, simulate

SHORT = {"draws": 60, "tune": 400, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


@dataclass(frozen=True)
class GammaQpcr(QpcrModel):
    cv: float = 0.3

    def distribution(self, mu, parameters):
        return pm.Gamma.dist(mu=mu, sigma=self.cv * mu)


class Seasonal(ParamedicModel):
    def efficiency_sd(self):
        return pm.LogNormal("efficiency_sd", np.log(0.5), 0.3)

    def predictor(self, own_effects, samples):
        swing = pm.Normal("swing", 0, 1, dims="taxon")
        return own_effects + swing[:, None] * np.sin(samples["age"].to_numpy())


def models():
    shape = {"sigma_beta": 3.5, "Sigma": 3, "depth": (300, 3000), "load_sd": 0.7, "effects": 0.5}
    shape |= {"n_subjects": 4, "subject_sd": 1, "random_seed": 3}
    data = simulate(12, 10, 3, qpcr_model="robust", **shape)
    runs = simulate(12, 10, 3, n_batches=2, **shape)
    samples = data.samples.assign(age=np.linspace(20, 70, 12), mass=np.linspace(1, 3, 12))
    counts = data.counts.assign(unseen=0, never=0).iloc[:, ::-1]
    formula = "~ case + age + (1 | subject)"
    yield "totals", ParamedicModel(counts, None, samples, formula, totals=data.totals)
    yield (
        "anchors",
        ParamedicModel(
            counts,
            data.qpcr.iloc[1:, :2],
            samples,
            "~ case + (age | subject)",
            totals=data.totals.iloc[:-2],
            spike_ins=data.mu[["taxon_03"]],
            conversion="mass",
            detection_limit=float(data.qpcr["taxon_02"].quantile(0.2)),
        ),
    )
    twice = runs.counts.assign(unseen=0).iloc[:-3]
    published = {"qpcr_model": "poisson", "priors": Priors.published(sigma_Sigma=1)}
    yield (
        "published",
        ParamedicModel(twice, runs.qpcr, samples, formula, batch="batch", **published),
    )
    yield (
        "batches",
        ParamedicModel(twice, None, samples, "~ age", totals=runs.totals, batch="batch"),
    )
    yield "subclass", Seasonal(counts, data.qpcr, samples, "~ case", GammaQpcr(0.5))


def cell_table(fit):
    recovery, model = fit._recovery, fit.builder
    table = fit.concentrations().set_index(["sample_id", "taxon"])[["estimate", "lower", "upper"]]
    tensors = {"log_mean": recovery.graph.log_mu, "log_rate": recovery.graph.log_rate}
    for name, draws in zip(
        tensors, recovery.evaluator.function([*tensors.values()])(), strict=True
    ):
        means = pd.DataFrame(draws.mean(axis=0).T, model.study.sample_ids, model.layout.taxa)
        table[name] = means.stack()
    given = model.arguments()
    anchors = {name: given[name] for name in ("qpcr", "totals", "spike_ins")}
    predicted = fit.predict(given["counts"], given["samples"], **anchors)
    return table.assign(predicted=predicted["estimate"].to_numpy())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, model in models():
        fit = model.fit(**SHORT)
        fit.save(folder / f"{name}.nc")
        cell_table(fit).to_csv(folder / f"{name}_cells.csv", float_format="%.9g")
        fit.effects().to_csv(folder / f"{name}_effects.csv", index=False, float_format="%.9g")
