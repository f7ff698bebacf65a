"""The contract that every builder keeps, over the abundance model's options."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from omics_pymc.testing import BuilderContract
from paramedic_pymc import ParamedicModel, Priors, QpcrModel, simulate

DATA = simulate(8, 7, 3, n_subjects=4, random_seed=0)
RUNS = simulate(8, 7, 3, n_batches=2, random_seed=0)
AWKWARD = DATA.counts.assign(empty=0, **{"Lactobacillus crispatus/helveticus": 3})
AWKWARD.iloc[2] = 0
SPIKE = pd.DataFrame({"taxon_3": DATA.mu["taxon_3"]}).rename_axis(columns=None)


class GammaQpcr(QpcrModel):
    def distribution(self, mu, parameters):
        return pm.Gamma.dist(mu=mu, sigma=0.3 * mu)


class HeavyTails(ParamedicModel):
    def log_concentration(self, mean, sd):
        return pm.StudentT("log_mu", 4, mu=mean, sigma=sd, dims=("sample_id", "taxon"))


BUILDERS = {
    "robust": lambda: ParamedicModel(
        AWKWARD, DATA.qpcr.iloc[1:], DATA.samples, "~ case", detection_limit={"taxon_3": 2e4}
    ),
    "published": lambda: ParamedicModel(
        RUNS.counts,
        RUNS.qpcr,
        RUNS.samples,
        "~ case",
        "negative_binomial",
        Priors.published(sigma_Sigma=1),
        batch="batch",
    ),
    "naive": lambda: ParamedicModel(DATA.counts, DATA.qpcr, qpcr_model="poisson", efficiency=False),
    "totals": lambda: ParamedicModel(
        AWKWARD.drop(index="s3"),
        None,
        DATA.samples,
        "~ case + (case | subject)",
        totals=DATA.totals.drop(index="s3"),
    ),
    "all anchors": lambda: ParamedicModel(
        DATA.counts,
        pd.concat([DATA.qpcr, DATA.qpcr * 1.1]).iloc[:, :2],
        DATA.samples.assign(mass=np.linspace(1, 2, 8), plate=list("aabbccab")),
        totals=DATA.totals.iloc[2:],
        spike_ins=SPIKE.iloc[:-1],
        conversion="mass",
        batch="plate",
    ),
    "own qpcr": lambda: ParamedicModel(DATA.counts, DATA.qpcr, qpcr_model=GammaQpcr()),
    "literal": lambda: HeavyTails(DATA.counts.assign(empty=0), DATA.qpcr, totals=DATA.totals),
}


class TestParamedicModel(BuilderContract):
    @pytest.fixture(scope="class", params=BUILDERS)
    @classmethod
    def builder(cls, request):
        return BUILDERS[request.param]()

    def tables(self, fit):
        tables = [fit.concentrations(), fit.totals(), fit.qpcr_intervals()]
        tables += [fit.efficiencies()] if fit.builder.efficiency else []
        tables += [fit.effects()] if "beta_1" in fit.idata["posterior"] else []
        for table in tables:
            assert (table["lower"] <= table["estimate"]).all()
            assert (table["estimate"] <= table["upper"]).all()
        if fit.builder.qpcr_model.discordant_share():
            tables.append(fit.discordant(threshold=0))
        return [*super().tables(fit), *tables]

    def test_the_literal_graph_gives_prior_predictive_draws(self, builder):
        draws = pm.sample_prior_predictive(
            3, builder.build(collapse=False), random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"}
        )
        reads = draws["prior_predictive"]["reads"].sum("sequenced")
        assert (reads == draws["observed_data"]["reads"].sum("sequenced")).all()

    def test_posterior_predictive_reads_keep_each_depth(self, fit):
        tree = fit.posterior_predictive(draws=6)
        replicated, observed = tree["posterior_predictive"], tree["observed_data"]
        assert (replicated["reads"].sum("taxon") == observed["reads"].sum("taxon")).all()
        assert replicated["qpcr"].shape[2:] == observed["qpcr"].shape
