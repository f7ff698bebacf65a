"""Real fits, against the truth that their data were simulated from."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from omics_pymc import InputError
from omics_pymc.testing import mock_fit
from paramedic_pymc import HeldOut, ParamedicModel, PoissonQpcr, Priors, simulate
from paramedic_pymc.results.differential import q_values

QUICK = {"chains": 1, "tune": 400, "draws": 1000, "random_seed": 1, "progressbar": False}
EFFECTS = np.where(np.arange(16) % 8 == 5, 2.5, 0.0)
DATA = simulate(48, 16, 4, qpcr_model="robust", effects=EFFECTS, load_sd=1.0, random_seed=3)
OLD, NEW = DATA.counts.index[:40], DATA.counts.index[40:]
NOT_ASSAYED, UNREAD, FAILED = "s05", "s06", ("s09", "taxon_02")


def covered(table, truth):
    return ((table["lower"] <= np.ravel(truth)) & (np.ravel(truth) <= table["upper"])).mean()


def width(table):
    return np.log(table["upper"] / table["lower"])


@pytest.fixture(scope="module")
def fit():
    counts = DATA.counts.loc[OLD].assign(absent=0)
    counts.loc[UNREAD] = 0
    qpcr = DATA.qpcr.loc[OLD].drop(NOT_ASSAYED)
    qpcr.loc[FAILED] /= 200
    qpcr["taxon_04"] = qpcr["taxon_04"].clip(lower=qpcr["taxon_04"].quantile(0.25))
    return ParamedicModel(counts, qpcr, DATA.samples, "~ case").fit(**QUICK)


@pytest.fixture(scope="module")
def cells(fit):
    return fit.concentrations().set_index(["sample_id", "taxon"])


def test_intervals_cover_the_truth(fit, cells):
    assert covered(cells.drop("absent", level="taxon"), DATA.mu.loc[OLD]) > 0.9
    assert covered(fit.totals(), DATA.mu.loc[OLD].sum(axis=1)) > 0.85
    assert covered(fit.efficiencies().iloc[:-1], DATA.taxa["e"]) > 0.85


def test_an_assayed_cell_keeps_the_error_of_qpcr(cells):
    assayed = cells.xs("taxon_01", level="taxon").query("assayed")
    assert width(assayed).median() == pytest.approx(2 * 1.96 * 0.2, rel=0.2)


def test_samples_without_qpcr_or_reads_are_less_certain(fit, cells):
    totals = width(fit.totals().set_index("sample_id"))
    assert totals[NOT_ASSAYED] > 2 * totals.median()
    taxon = width(cells.xs("taxon_08", level="taxon")).drop(NOT_ASSAYED)
    zeros = DATA.counts["taxon_08"].loc[lambda reads: reads == 0].index  # these may be absences
    assert taxon.drop(zeros, errors="ignore").idxmax() == UNREAD


def test_a_taxon_without_reads_lies_below_the_reads_that_a_denoiser_drops(cells):
    one_read = (DATA.mu.sum(axis=1) / DATA.counts.sum(axis=1))[OLD]
    absent = cells.xs("absent", level="taxon").drop([UNREAD, NOT_ASSAYED])
    assert (absent["upper"] < 20 * one_read[absent.index]).all()


def test_the_failed_assay_is_listed(fit):
    assert list(fit.discordant(threshold=0.9)[["sample_id", "taxon"]].itertuples(False)) == [FAILED]


def test_efficiencies_say_which_are_only_the_prior(fit):
    assert list(fit.efficiencies().query("~prior_only")["taxon"]) == list(DATA.qpcr.columns)


def test_tables_summarise_the_same_draws(fit, cells):
    draws = fit.concentration_draws()
    medians = draws.median(["chain", "draw"]).to_series()
    np.testing.assert_allclose(medians[cells.index], cells["estimate"])
    few = fit.concentration_draws(["s07", "s02"], "taxon_09")
    np.testing.assert_array_equal(few, draws.sel(sample_id=["s07", "s02"], taxon=["taxon_09"]))
    np.testing.assert_allclose(
        draws.sum("taxon").median(["chain", "draw"]), fit.totals()["estimate"]
    )
    genus = fit.concentrations({"taxon_01": "genus", "taxon_09": "genus"}).query("taxon == 'genus'")
    summed = draws.sel(taxon=["taxon_01", "taxon_09"]).sum("taxon").median(["chain", "draw"])
    np.testing.assert_allclose(genus["estimate"], summed)


def test_qpcr_intervals_hold_what_was_measured(fit):
    table = fit.qpcr_intervals(taxa=list(DATA.qpcr.columns)).query("sample_id != @NOT_ASSAYED")
    assert covered(table, fit.builder.study.qpcr) > 0.95


def test_effects_find_the_changed_taxa(fit):
    table = fit.effects().set_index("taxon")
    assert list(table.index[table["q_value"] < 0.05]) == list(DATA.taxa.index[EFFECTS != 0])
    assert covered(table.drop("absent"), EFFECTS) > 0.9
    backwards = fit.effects(contrast=({"case": 1}, {"case": 0}))
    np.testing.assert_allclose(backwards["lower"], -table["upper"])


def test_a_taxon_that_the_fit_never_saw_is_predicted_from_its_new_reads(fit):
    # It has half the reads of another, so half the concentration if it is as efficient.
    counts = DATA.counts.loc[NEW].eval("absent = taxon_01 // 2")
    table = fit.predict(counts, DATA.samples, DATA.qpcr.loc[NEW]).query("taxon == 'absent'")
    true = DATA.mu.loc[NEW, "taxon_01"] * DATA.taxa.loc["taxon_01", "e"] / 2
    assert abs(np.log(table["estimate"] / true.to_numpy()).median()) < 0.4
    assert covered(table, true) == 1


def test_predictions_are_wide_without_qpcr_and_tighten_with_it(fit, cells):
    counts, truth = DATA.counts.loc[NEW].assign(absent=0), DATA.mu.loc[NEW]
    alone, anchored = (
        fit.predict(counts, DATA.samples, qpcr).query("taxon != 'absent'")
        for qpcr in (None, DATA.qpcr.loc[NEW])
    )
    assert min(covered(alone, truth), covered(anchored, truth)) > 0.88
    assert width(alone).min() > 3  # the load alone has a standard deviation of 1
    assert (width(anchored) < width(alone)).mean() > 0.9
    fitted = width(cells.drop("absent", level="taxon").drop([UNREAD, NOT_ASSAYED]))
    assert width(anchored).mean() == pytest.approx(fitted.mean(), rel=0.05)
    with pytest.raises(InputError, match=r"lacks taxa.*'absent'"):
        fit.predict(DATA.counts.loc[NEW], DATA.samples)
    with pytest.raises(InputError, match="as qpcr="):
        fit.predict(counts, DATA.qpcr.loc[NEW])


def test_totals_and_subjects():
    """A shift that all taxa share is recovered, and a new subject can be predicted."""
    data = simulate(
        66, 15, 0, effects=-1.1, load_sd=0.5, n_subjects=11, subject_sd=1, random_seed=4
    )
    old, new = data.counts.index[:60], data.counts.index[60:]
    fit = ParamedicModel(
        data.counts.loc[old],
        None,
        data.samples,
        "~ case + (1 | subject)",
        totals=data.totals.loc[old],
    ).fit(**QUICK)
    assert fit.effects()["estimate"].mean() == pytest.approx(-1.1, abs=0.3)
    assert covered(fit.totals(), data.mu.loc[old].sum(axis=1)) > 0.9
    predicted = fit.predict(data.counts.loc[new], data.samples, totals=data.totals.loc[new])
    assert covered(predicted, data.mu.loc[new]) > 0.85
    assert width(predicted).median() < 1.05 * width(fit.concentrations()).median()


def test_totals_tie_down_samples_that_were_sequenced_in_two_batches():
    data = simulate(16, 40, 0, load_sd=1.0, n_batches=2, sigma_xi=0.6, random_seed=2)
    model = ParamedicModel(data.counts, totals=data.totals, batch="batch")
    fit = model.fit(**QUICK | {"draws": 400})
    assert fit.run.sampler == "metropolis"
    error = np.log(fit.totals()["estimate"].to_numpy() / data.mu.sum(axis=1))
    assert abs(error.mean()) < 0.15
    assert error.std() < 0.3
    assert covered(fit.concentrations(), data.mu) > 0.9


def test_spike_ins_anchor_the_scale_and_stay_out_of_it():
    data = simulate(20, 10, 0, load_sd=1.0, random_seed=5)
    spiked = ["taxon_03", "taxon_04"]
    samples = data.samples.assign(per_gram=np.linspace(1, 50, 20))
    model = ParamedicModel(
        data.counts, None, samples, spike_ins=data.mu[spiked], conversion="per_gram"
    )
    fit = model.fit(**QUICK)
    truth = data.mu.drop(columns=spiked).mul(samples["per_gram"], axis=0)
    assert covered(fit.concentrations(), truth) > 0.9
    error = np.log(fit.totals()["estimate"].to_numpy() / truth.sum(axis=1))
    assert error.std() < 0.25


def test_poisson_qpcr_up_to_1e12_and_its_wald_intervals():
    data = simulate(10, 6, 3, beta_0_mean=24.5, sigma_beta=1, random_seed=6)
    counts = data.counts.copy()
    counts.iloc[0, :3] = 0  # no reads of any assayed taxon
    assert data.qpcr.max(axis=None) > 5e11
    fit = ParamedicModel(counts, data.qpcr, qpcr_model="poisson").fit(**QUICK)
    wald = fit.qpcr_intervals("wald", taxa=list(data.qpcr.columns))
    measured = data.qpcr.to_numpy(dtype=float).ravel()
    np.testing.assert_allclose(wald["estimate"], measured, rtol=1e-5)
    # The concentration's variance is the count, and a new measurement adds as much again.
    np.testing.assert_allclose(
        wald["upper"] - wald["estimate"], 1.96 * np.sqrt(2 * measured), rtol=0.1
    )


def test_a_subclass_is_sampled_with_its_own_density():
    class Doubled(PoissonQpcr):
        def distribution(self, mu, parameters):
            return pm.Poisson.dist(2 * mu)

    class Seasonal(ParamedicModel):
        def efficiency_sd(self):
            return pm.LogNormal("tight", np.log(0.3), 0.01)

        def predictor(self, own_effects, samples):
            season = pm.Normal("season", 0, 5, dims="taxon")
            return own_effects + season[:, None] * samples["case"].to_numpy()

    data = simulate(
        20,
        5,
        3,
        beta_0_mean=4,
        sigma_beta=0.5,
        effects=[2, 0, 0, 0, 0],
        depth=(200, 300),
        random_seed=7,
    )
    priors = Priors.published(sigma_Sigma=1)
    fit = Seasonal(data.counts, data.qpcr, data.samples, qpcr_model=Doubled(), priors=priors).fit(
        **QUICK
    )
    posterior = fit.idata["posterior"].mean(["chain", "draw"])
    assert posterior["sigma_e"] == pytest.approx(0.3, abs=0.01)
    assert posterior["season"][0] == pytest.approx(2, abs=1)
    estimates = fit.concentrations().query("assayed")["estimate"]
    assert np.median(estimates / data.qpcr.to_numpy().ravel()) == pytest.approx(0.5, abs=0.03)


def test_leaving_an_assay_out_hides_it():
    data = simulate(16, 8, 3, random_seed=8)
    qpcr = data.qpcr.assign(taxon_3=30 * data.qpcr["taxon_3"])  # wrongly calibrated
    table = ParamedicModel(data.counts, qpcr, qpcr_model="poisson").leave_one_assay_out(**QUICK)
    wrong = table.query("taxon == 'taxon_3'")
    np.testing.assert_array_equal(wrong["observed"], qpcr["taxon_3"])
    assert (wrong["observed"] / wrong["estimate"]).median() > 8
    with pytest.raises(InputError, match="cannot be left out"):
        ParamedicModel(data.counts, data.qpcr[["taxon_1"]]).leave_one_assay_out()


def test_held_out_scores_by_hand():
    logs = {
        "observed": [0, 3, 9],
        "estimate": [1, 0, 0],
        "lower": [-1, -1, 0],
        "upper": [2, 2, 0],
        "naive": [2, 3, 0],
    }
    table = HeldOut(np.exp(pd.DataFrame(logs))).assign(
        taxon="a", reads=[5, 5, 0], detected=True, prob=0.9
    )
    scores = table.summary().iloc[-1].drop("taxon").astype(float).to_dict()
    expected = {
        "cells": 2,
        "coverage": 0.5,
        "rmse": 5**0.5,
        "naive_rmse": 2**0.5,
        "interval_score": 13,
    }
    assert scores == pytest.approx(expected)


def test_q_values_by_hand():
    np.testing.assert_allclose(q_values(np.array([0.9, 0.0, 0.1, 0.1])), [0.9, 0, 0.2 / 3, 0.2 / 3])


def test_effects_do_not_depend_on_a_covariates_units():
    ages = DATA.samples.assign(age=np.linspace(20, 70, 48))
    years, days = (
        mock_fit(ParamedicModel(DATA.counts, DATA.qpcr, samples, "~ age")).effects()
        for samples in (ages, ages.assign(age=365 * ages["age"] + 1000))
    )
    np.testing.assert_allclose(
        years["estimate"], 365 * days["estimate"], atol=1e-9
    )  # single precision
    np.testing.assert_allclose(years["q_value"], days["q_value"])
