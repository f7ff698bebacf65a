"""The contract that every builder keeps, over the abundance model's options."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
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


class OwnError(QpcrModel):
    def parameters(self, layout, priors):
        return {"cv": pm.Gamma("cv", 3, 10, dims="sample_id")}

    def distribution(self, mu, parameters):
        return pm.Gamma.dist(mu=mu, sigma=parameters["cv"] * mu)


class OwnPriors(Priors):
    def log_sd_centre(self):
        return 0.2

    def intercept_centre(self, layout, above_beta_0):
        return np.full(len(layout.taxa), 9.0)

    def slopes(self, scale):
        sd = pm.HalfNormal("slope_sd")
        return pm.Normal("common", dims="term"), sd * pm.Normal("z", dims=("taxon", "term"))

    def presence_slopes(self, scale):
        return pt.zeros(len(scale)), pm.Laplace("odds", 0, 1, dims=("taxon", "term"))


class Hooked(ParamedicModel):
    def efficiency_sd(self):
        return pt.as_tensor(0.5)

    def spread(self):
        return pm.Gamma("spread", 4, 4, dims="taxon")

    def predictor(self, own_effects, samples):
        swing = pm.Normal("swing", dims="taxon")
        return own_effects + swing[:, None] * np.sin(np.arange(len(samples)))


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
    "no anchor": lambda: ParamedicModel(
        AWKWARD, samples=DATA.samples, formula="~ case + (1 | subject)", scale_sd=0.5
    ),
    "mocks and two totals": lambda: ParamedicModel(
        RUNS.counts,
        samples=RUNS.samples.iloc[2:],
        formula="~ case",
        batch="batch",
        totals=RUNS.totals.assign(copies=7 * RUNS.totals["total"]),
        total_column=["total", "copies"],
        mocks=RUNS.mu.iloc[:2, :4].pipe(lambda mu: mu.div(mu.sum(axis=1), axis=0)),
    ),
    "always present": lambda: ParamedicModel(AWKWARD, DATA.qpcr, presence=False),
    "every hook": lambda: Hooked(
        AWKWARD, DATA.qpcr.iloc[1:], DATA.samples, "~ case", OwnError(), OwnPriors()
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
        tables, has_terms = [fit.proportions()], "beta_1" in fit.idata["posterior"]
        if fit.builder.study.is_anchored:
            tables += [fit.concentrations(), fit.totals(), fit.qpcr_intervals()]
            tables += [fit.load_effects(), fit.expected(DATA.samples[:2])] if has_terms else []
        tables += [fit.efficiencies()] if fit.builder.efficiency else []
        tables += [fit.effects()] if has_terms else []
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
