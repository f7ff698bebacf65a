"""Which taxa changed, in fits of simulated studies in which taxa come and go."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from omics_pymc import InputError
from omics_pymc.formulas.design import Design
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicModel, simulate
from paramedic_pymc.results import load

QUICK = {"chains": 1, "tune": 300, "draws": 800, "random_seed": 1, "progressbar": False}
RISES, VANISHES, RARE = "taxon_04", "taxon_07", "seen twice"
POSITION = np.arange(1, 25)
DATA = simulate(
    80,
    24,
    0,
    sigma_beta=1,
    Sigma=0.5,
    effects=1.5 * (POSITION == 4),
    prevalence=np.where(POSITION == 1, 1.0, 0.75),
    presence_effects=-4.0 * (POSITION == 7),
    load_sd=0.4,
    random_seed=2,
)
COUNTS = DATA.counts.assign(**{RARE: 40 * DATA.counts.index.isin(["s02", "s04"])})
FAMILY = pd.DataFrame({"family": [f"F{k // 2}" for k in range(25)]}, COUNTS.columns)


def discoveries(table):
    return list(table["taxon"][table["q_value"] <= 0.05])


@pytest.fixture(scope="module")
def fit():
    tables = {"samples": DATA.samples, "totals": DATA.totals, "taxonomy": FAMILY}
    return ParamedicModel(COUNTS, formula="~ case", **tables).fit(**QUICK)


def test_each_part_finds_its_own_change(fit):
    assert discoveries(fit.effects()) == [RISES, VANISHES]
    assert discoveries(fit.effects(part="abundance")) == [RISES]
    assert discoveries(fit.effects(part="presence")) == [VANISHES]
    for part, truth in [(None, "change"), ("abundance", "beta_1"), ("presence", "gamma_1")]:
        rows = fit.effects(part=part).set_index("taxon").drop(RARE)
        assert DATA.taxa[truth].between(rows["lower"], rows["upper"]).all(), part


def test_a_taxon_seen_twice_has_its_reads_but_no_discovery(fit):
    row = fit.effects().set_index("taxon").loc[RARE]
    assert (row["n_present"], row["reads"], row["q_value"]) == (2, 80, 1)
    cells = fit.concentrations().query("taxon == @RARE").set_index("sample_id")
    seen = cells.loc[["s02", "s04"]]
    assert seen["naive"].between(seen["lower"], seen["upper"]).all()
    assert cells["upper"].drop(seen.index).median() < seen["estimate"].min()


def test_totals_alone_leave_efficiencies_at_their_prior(fit):
    assert fit.efficiencies()["prior_only"].all()
    log_e = np.log(fit.idata["posterior"]["e"]).median(["chain", "draw"])
    assert abs(log_e).max() < 0.3
    # Whatever the efficiencies, the concentrations add up to the measured total.
    error = np.log(fit.totals()["estimate"].to_numpy() / DATA.totals["total"])
    assert abs(error.mean()) < 0.03


def test_the_load_follows_the_measured_totals(fit):
    measured = stats.linregress(DATA.samples["case"], np.log(DATA.totals["total"]))
    (row,) = fit.load_effects().itertuples()
    assert row.estimate == pytest.approx(measured.slope, abs=0.05)
    assert row.upper - row.lower == pytest.approx(3.92 * measured.stderr, rel=0.2)


def test_a_family_changes_as_the_sum_of_its_members(fit):
    table = fit.effects(rank="family").set_index("taxon")
    assert table["q_value"].idxmin() == "F1"
    means = fit.expected(DATA.samples[:2], rank="family").query("taxon == 'F1'")
    assert np.diff(np.log(means["estimate"])) == pytest.approx(table["estimate"]["F1"], abs=0.15)
    truth = DATA.mu[["taxon_03", RISES]].sum(axis=1).groupby(DATA.samples["case"]).mean()
    assert truth.reset_index(drop=True).between(*means[["lower", "upper"]].to_numpy().T).all()


def test_without_an_anchor_mocks_teach_the_proportions_and_doubt_is_as_stated():
    truth = DATA.mu.div(DATA.mu.sum(axis=1), axis=0)
    model = ParamedicModel(
        DATA.counts, samples=DATA.samples, formula="~ case", scale_sd=0.1, mocks=truth[:12]
    )
    fit = model.fit(**QUICK)
    cells = fit.proportions().assign(truth=truth[12:].to_numpy().ravel()).query("truth > 1e-3")
    assert np.log(cells["estimate"] / cells["truth"]).std() < 0.1
    assert np.log(cells["naive"] / cells["truth"]).std() > 0.3
    assert fit.idata["posterior"]["beta_shared"].std() == pytest.approx(0.1, rel=0.2)

    table = fit.effects().set_index("taxon")
    lost = table["lost_at_scale_sd"].dropna()
    assert list(lost.index) == [RISES, VANISHES]
    assert 0.4 < lost[RISES] < 1.5  # a rise of 1.5 is some two of those
    assert lost[VANISHES] > 3  # absence needs no scale
    with pytest.raises(InputError, match="no units"):
        fit.concentrations()


def test_a_joint_row_is_the_surest_rise_between_levels():
    samples = DATA.samples.assign(diet=np.resize(list("abc"), 80), day=np.arange(80.0))
    formula = "~ diet + bs(day, df=4)"
    fit = mock_fit(ParamedicModel(DATA.counts, None, samples, formula, totals=DATA.totals), 50)
    slopes = fit.idata["posterior"]["beta_1"]
    slopes.loc[{"taxon": RISES, "term": "diet[b]"}] += 1
    slopes.loc[{"taxon": RISES, "term": "diet[c]"}] -= 2
    table = fit.effects(joint=True)
    assert list(table["term"].unique()) == ["diet", "bs(day, df=4)"]
    days = table.query("term != 'diet'")[["reference", "level"]].astype(float)
    assert days.isin([0, 10, 20, 30, 40, 49, 59, 69, 79]).all(axis=None)
    assert discoveries(table) == [RISES]
    row = table.set_index(["term", "taxon"]).loc["diet", RISES]
    assert (row["reference"], row["level"]) == ("c", "b")
    assert row["estimate"] == pytest.approx(3, abs=0.1)


def test_each_kind_of_total_has_its_own_calibration():
    data = simulate(24, 6, 0, load_sd=1, random_seed=3)
    noise = np.random.default_rng(0).lognormal(0, 0.2, 24)
    totals = data.totals.assign(copies=50 * noise * data.mu.sum(axis=1))
    totals.iloc[:8, 0] = np.nan
    fit = ParamedicModel(data.counts, totals=totals, total_column=list(totals)).fit(**QUICK)
    assert np.exp(fit.idata["posterior"]["total_calibration"].mean()) == pytest.approx(50, rel=0.2)
    error = np.log(fit.totals()["estimate"].to_numpy() / data.mu.sum(axis=1))
    assert abs(error[:8].mean()) < 0.2


def test_a_sample_of_very_low_load_is_not_put_down_to_a_failed_total():
    data = simulate(80, 8, 0, load_sd=0.7, random_seed=4)
    totals = data.totals.copy()
    totals.iloc[0] /= 1000
    estimates = ParamedicModel(data.counts, totals=totals).fit(**QUICK).totals()["estimate"]
    assert estimates[0] == pytest.approx(totals.iloc[0, 0], rel=0.3)


def test_the_prior_on_effects_is_the_mixture_that_the_manual_states():
    samples = DATA.samples.assign(age=np.arange(80.0))
    counts = DATA.counts.assign(seldom=50 * (np.arange(80) < 5))
    model = ParamedicModel(counts, None, samples, "~ case + age", totals=DATA.totals).build()
    shares = np.array([[0.9, 0.07, 0.03], [0.3, 0.5, 0.2]])
    own = np.random.default_rng(0).normal(size=(25, 2)) * np.geomspace(0.01, 30, 25)[:, None]
    found = pm.logp(model["own_effect"], own).eval({"effect_sizes": shares}, mode="FAST_COMPILE")

    assert model.coords["taxon"][-1] == "seldom"
    for term, (none, *changed) in enumerate(shares):
        c, trust = 1 - none, np.ones((25, 1))
        trust[-1] = 0.05 + 0.95 * c
        weights = np.column_stack([1 - c * trust, trust * changed])
        parts = stats.norm.logpdf(own[:, [term]], scale=[0.1 + 0.7 * c**3, 0.8, 2.5])
        np.testing.assert_allclose(found[:, term], special.logsumexp(parts, axis=1, b=weights))


def test_the_interval_of_the_load_counts_subjects_and_not_samples():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(12), 8)
    samples = pd.DataFrame({"arm": subject % 2, "subject": [f"p{k}" for k in subject]})
    totals = rng.normal(0, 1, 12)[subject] + rng.normal(0, 0.3, 96)
    design = Design.from_formula("~ arm + (1 | subject)", samples, "samples")
    draws = load.coefficients(rng, np.tile(totals, (20_000, 1)), design)[:, 1]
    means = totals.reshape(12, 8).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    np.testing.assert_allclose(np.quantile(draws, [0.025, 0.975]), expected, atol=0.06)
