"""screen(): known truth, calibration, and agreement with textbook tests and the full model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from scdeco_pymc import CopulaModel, LogTails, Marginal, edge_list, rank_features, simulate
from scdeco_pymc.screening import significance
from scdeco_pymc.screening.pooling import Heterogeneity, Summariser, disagreement, pool
from scdeco_pymc.screening.significance import Moderation, QValues

ALONE = {"features": ["y1", "y2"], "depth": None}


def test_the_planted_change_is_the_only_hit(results):
    assert len(results) == 24 * 23 // 2
    assert set(results["status"]) == {"ok"}
    assert set(zip(results["term"], results["reference"], strict=True)) == {("Group[Post]", "Pre")}
    hit = results.iloc[0]
    assert abs(hit["estimate"] - 1.2) < 3 * hit["se"] < 0.5
    assert_allclose(hit[["rho_reference", "rho_level"]].tolist(), np.tanh([0.3, 0.9]), atol=0.08)
    taus = 2 * np.arctanh(results[["rho_reference", "rho_level"]])
    assert_allclose(results["estimate"], taus["rho_level"] - taus["rho_reference"], atol=1e-5)
    edges = edge_list(results)[["source", "target", "weight"]]
    assert edges.to_numpy().tolist() == [["g0", "g1", hit["estimate"]]]
    assert stats.kstest(results["p_value"][1:], "uniform").pvalue > 0.01
    ranked = rank_features(results)
    assert set(ranked["feature"][:2]) == {"g0", "g1"}
    assert ranked.loc[0, ["pairs", "discoveries", "gains", "losses"]].tolist() == [23, 1, 1, 0]


@pytest.mark.parametrize("family", ["PLN", "PG"])
@pytest.mark.parametrize(("mean", "size"), [(0.1, 400_000), (1, 20_000), (20, 5000)])
def test_rho_is_that_of_expression_at_any_level(run, family, mean, size):
    truth = {"beta1": np.log(mean), "beta2": np.log(mean), "alpha1": 1, "alpha2": 2}
    table = pd.DataFrame({"x": np.zeros(size)})
    data = simulate(family, table, correlation="~ 1", tau=np.log(3), **truth, random_seed=1)
    row = run(data, None, correlation="~ 1", donor=None, **ALONE).iloc[0]
    assert row["rho"] == pytest.approx(0.5, abs=0.05)
    assert abs(row["estimate"] - np.log(3)) < 3 * row["se"]


@pytest.mark.parametrize("donor", ["donor", None])
@pytest.mark.parametrize("change", ["depth", "level"])
def test_thinning_two_cell_states_changes_no_correlation(run, cells, change, donor):
    """Expression is neither lognormal nor gamma, and the depth is the counts' own small sum."""
    rng, post = np.random.default_rng(1), (cells["Group"] == "Post").to_numpy()[:, None]
    state = rng.random((len(cells), 1)) < 0.3
    rates = np.exp(rng.normal(0, 1, 30) + state * rng.normal(0, 1, 30))
    rates = rates * rng.gamma(4, 0.5, rates.shape)
    true = np.corrcoef(np.log(rates / rates.sum(axis=1, keepdims=True)).T)[np.triu_indices(30, 1)]
    y = rng.poisson(2 * rates * rng.lognormal(0, 0.3, state.shape))
    y = rng.binomial(y, np.where(post & (change == "depth"), 1 / 3, 1))
    table = cells.assign(depth=y.sum(axis=1))
    y[:, ::2] = rng.binomial(y[:, ::2], np.where(post & (change == "level"), 1 / 3, 1))
    found = run(pd.DataFrame(y, cells.index).add_prefix("g"), table, donor=donor)
    strong = np.abs(true) > 0.25
    aligned = found[["rho_reference", "rho_level"]].mul(np.sign(true), axis=0)[strong]
    assert strong.sum() > 50
    assert found["q_value"].min() > 0.05
    assert aligned["rho_level"].mean() == pytest.approx(aligned["rho_reference"].mean(), rel=0.1)
    assert 0.02 < (found["p_value"] < 0.05).mean() < 0.08


def test_a_genes_own_curve_does_not_pass_for_correlation(run, cells):
    rng, time = np.random.default_rng(1), cells[["time"]].to_numpy()
    curves = 3 * np.exp(-((time - rng.uniform(5, 10, 16)) ** 2) / 2)
    y = rng.poisson(np.exp(curves + rng.normal(0, 0.5, curves.shape)))
    given = {"correlation": "~ time", "donor": None, "depth": None}
    counts = pd.DataFrame(y, cells.index).add_prefix("g")
    found = run(counts, **given)
    assert found["q_value"].min() > 0.05
    together = np.log1p(counts).corr().to_numpy()[np.triu_indices(16, 1)] > 0.5
    assert together.sum() > 20
    assert abs(found.loc[together, "rho"].mean()) < 0.03


def test_pairs_that_vary_between_samples_fool_only_the_cell_level_test(run, experiment):
    counts, cells = experiment(genes=80, size=250, donor_sd=0.5, change=0)
    by_donor, by_cell = (run(counts, cells, donor=donor) for donor in ("donor", None))
    varying = by_donor["rho"] > 0.15
    assert (by_cell["q_value"] < 0.05).sum() >= 5
    assert (by_donor["q_value"] < 0.05).sum() == 0
    assert by_donor.loc[varying, "se"].median() > 2 * by_donor.loc[~varying, "se"].median()


def test_terms_between_donors_and_continuous_terms(run):
    found = run(correlation="~ Group + arm + time")
    assert list(found["term"][:3]) == ["Group[Post]", "arm[drug]", "time"]
    assert list(found.index[found["q_value"] < 0.05]) == [0]
    for _, rows in found[3:].groupby("term"):
        assert stats.kstest(rows["p_value"], "uniform").pvalue > 0.005


def test_differences_between_donors_do_not_pass_for_a_within_donor_term(run):
    rng = np.random.default_rng(1)
    donor = np.repeat(np.arange(8), 1000)
    cells = pd.DataFrame({"donor": donor, "time": donor + rng.normal(0, 1, 8000), "level": donor})
    truth = {"beta1": 2, "beta2": 2, "tau": (-1, 0.3)}
    data = simulate("PLN", cells, correlation="~ level", mean="~ 1", **truth, random_seed=1)
    within, between = (
        run(data, None, correlation=f"~ {x}", **ALONE).iloc[0] for x in ("time", "level")
    )
    assert abs(within["estimate"]) < 0.1
    assert between["estimate"] == pytest.approx(0.3, abs=0.05)
    assert between["p_value"] < 1e-3
    ends = np.tanh((0.3 * np.quantile(donor, [0.1, 0.9]) - 1) / 2)
    assert_allclose(between[["rho_reference", "rho_level"]].tolist(), ends, atol=0.05)


@pytest.mark.parametrize("levels", [2, 4])
@pytest.mark.parametrize("paired", [True, False])
def test_with_equal_donors_one_pair_gets_the_analysis_of_variance(paired, levels):
    y = np.random.default_rng(0).normal(0, 1, (6, levels))
    level = np.tile(np.arange(levels), 6)
    x = np.column_stack([np.ones(y.size), np.eye(levels)[level, 1:]])
    donors = np.arange(y.size) // (levels if paired else 1)
    summaries = Summariser(x, donors)(y.reshape(-1, 1), np.full((y.size, 1), 20.0))
    spread = Heterogeneity(0.2, 0.0).spread(np.full(levels, paired), paired)
    test = disagreement(pool(summaries, spread), np.eye(levels)[1:])

    residuals = y - y.mean(axis=0) - paired * (y.mean(axis=1, keepdims=True) - y.mean())
    df = 5 * (levels - paired)
    f = 6 * y.mean(axis=0).var(ddof=1) / ((residuals**2).sum() / df)
    assert_allclose([test.z**2 / test.dispersion, test.df], [[f], [df]], rtol=1e-2)
    p_value = Moderation.learn(test.dispersion, test.df, levels - 1).test(*test)[1]
    assert p_value == pytest.approx(stats.f.sf(f, levels - 1, df), rel=1e-2)


def test_q_values_found_a_range_at_a_time_are_exact(monkeypatch):
    monkeypatch.setattr(significance, "_SORTED", 300)
    rng = np.random.default_rng(0)
    p = np.r_[rng.random(2000).round(3), rng.random(200) ** 8, 0, 1, np.nan]
    found = QValues.of(lambda: np.array_split(p, 7), len(p))(p)
    assert_allclose(found, [*stats.false_discovery_control(p[:-1]), np.nan], rtol=1e-12)


@pytest.mark.parametrize("marginals", ["PLN", "NB"])
def test_independent_cells_agree_with_the_full_model(run, marginals):
    data = simulate(marginals, 1500, tau=(0.1, 0.2), beta1=(2, 0.5), alpha1=2, random_seed=1)
    shape = {"marginals": marginals, "correlation": "~ x"}
    row = run(data, None, donor=None, **ALONE, **shape).iloc[0]
    fit = CopulaModel(data, ("y1", "y2"), **shape).fit("laplace", random_seed=1, progressbar=False)
    draws = fit.idata["posterior"]["tau"].to_numpy()[..., 1]
    assert abs(row["estimate"] - draws.mean()) < draws.std()
    assert row["se"] == pytest.approx(draws.std(), rel=0.2)


@pytest.mark.parametrize(("marginals", "tau"), [("NB", (3.2, 0.4)), ("ZIPLN", (0.8, 0.4))])
def test_other_marginals_recover_their_own_truth(run, marginals, tau):
    data = simulate(marginals, 5000, tau=tau, beta1=(2, 0.5), alpha1=2, random_seed=1)
    shape = {"marginals": marginals, "correlation": "~ x", "dropout": "~ w"}
    row = run(data, None, donor=None, **ALONE, **shape).iloc[0]
    assert abs(row["estimate"] - tau[1]) < 3 * row["se"] < 0.3
    assert row["rho"] == pytest.approx(np.tanh(tau[0] / 2), abs=0.05)


@pytest.mark.parametrize("level", [2, -1])
def test_a_large_change_is_not_understated(run, level):
    truth = {"beta1": (level, 0.3), "beta2": (level, 0.3), "alpha1": 1, "alpha2": 1}
    data = simulate("PLN", 30_000, tau=(0, 1.5), **truth, random_seed=1)
    row = run(data, None, correlation="~ x", donor=None, **ALONE).iloc[0]
    assert row["estimate"] == pytest.approx(1.5, rel=0.1)
    assert_allclose(row[["rho_reference", "rho_level"]].tolist(), [-0.745, 0.745], atol=0.06)


class Rayleigh(Marginal):
    """Written with stock functions. Its alpha plays no part."""

    def log_tails(self, y, mu, alpha):
        above = -((y / mu) ** 2) + 0 * alpha
        return LogTails(np.log(-np.expm1(above)), np.log(2 * y / mu**2) + above, above)

    def quantile(self, u, mu, alpha):
        return mu * np.sqrt(-np.log1p(-u))


def test_each_side_has_its_own_marginal_which_may_be_a_users(run, cells):
    marginals = ("PG", Rayleigh(zero_inflated=True))
    truth = {"beta1": (2, 0.5), "beta2": (0, 1), "alpha1": 2, "tau": (0.2, -0.9)}
    formulas = {"correlation": "~ Group", "dropout": "~ Group"}
    data = simulate(marginals, cells, **formulas, **truth, random_seed=1)
    row = run(data, None, features="y1", against="y2", marginals=marginals, depth=None).iloc[0]
    assert abs(row["estimate"] + 0.9) < 3 * row["se"] < 0.5


@pytest.mark.parametrize("donor", ["donor", None])
@pytest.mark.parametrize("marginals", ["PLN", "NB"])
def test_awkward_features_get_a_status(run, counts, cells, donor, marginals):
    counts = counts[["g0", "g2"]].assign(
        zero=0,
        constant=7,
        off_on=counts["g4"] * (cells["Group"] == "Post"),
        copy=counts["g0"],
        single=(np.arange(len(cells)) == 3) * 1,
        binary=(counts["g2"] > 3) * 1000,
        huge=counts["g6"] * 10**9,
    )
    found = run(counts, donor=donor, marginals=marginals).set_index(["feature1", "feature2"])
    assert len(found) == 36
    assert found.loc["g0", "status"].drop("binary").to_dict() == {
        "g2": "ok",
        "zero": "constant feature",
        "constant": "constant feature",
        "off_on": "no information",
        "copy": "nearly perfect correlation",
        "single": "no information",
        "huge": "ok",
    }
    numbers = found.select_dtypes("number")
    assert (np.isfinite(numbers).all(axis=1) == (found["status"] == "ok")).all()
    assert numbers.filter(like="rho").abs().max().max() < 1


def test_a_screen_with_no_testable_pair_still_returns(run, counts):
    assert list(run(counts[["g0"]].assign(zero=0))["status"]) == ["constant feature"]


def test_a_joint_test_finds_a_rise_and_fall_that_a_line_misses(run, cells):
    table = cells.assign(wave=np.sin(cells["time"] * np.pi / 10))
    truth = {"beta1": 2, "beta2": 2, "tau": (-1, 2)}
    data = simulate("PLN", table, correlation="~ wave", mean="~ 1", **truth, random_seed=1)
    line, curve = (
        run(data, None, correlation=f"~ Group + {x}", joint=True, **ALONE)
        for x in ("time", "bs(time)")
    )
    assert list(curve["term"]) == ["Group[Post]", "bs(time)"]
    assert curve["p_value"][1] < 1e-5 < 0.01 < line["p_value"][1]


@pytest.mark.parametrize("donor", ["donor", None])
def test_joint_tests_of_random_labels_and_a_surface_are_uniform(run, cells, donor):
    rng = np.random.default_rng(1)
    table = cells.assign(kind=rng.choice(list("abcd"), len(cells)), y=rng.random(len(cells)))
    for formula in "kind", "bs(time) * bs(y)":
        found = run(cells=table, correlation=f"~ {formula}", joint=True, donor=donor)
        assert set(zip(found["term"], found["status"], strict=True)) == {(formula, "ok")}
        assert stats.kstest(found["p_value"], "uniform").statistic < 0.15


def test_many_conditions_are_each_compared_with_the_control(run):
    rng = np.random.default_rng(1)
    target = rng.choice(["control"] * 10 + [f"t{k:02}" for k in range(25)], 12_000)
    table = pd.DataFrame(
        {"target": target, "hit": target == "t07", "donor": rng.integers(4, size=12_000)}
    )
    truth = {"beta1": 3, "beta2": 3, "tau": (1.5, -2.5)}
    data = simulate(
        "PLN", table.astype({"hit": int}), correlation="~ hit", mean="~ 1", **truth, random_seed=1
    )
    found = run(data, None, correlation="~ target", **ALONE).set_index("term")
    assert (len(found), set(found["reference"])) == (25, {"control"})
    assert found["estimate"].idxmin() == "target[t07]"
    ends = found.loc["target[t07]", ["rho_reference", "rho_level"]].tolist()
    assert_allclose(ends, np.tanh([0.75, -0.5]), atol=0.1)


def test_a_gene_that_is_off_but_for_a_few_outliers_makes_no_discovery(run, cells):
    rng, post = np.random.default_rng(3), (cells["Group"] == "Post").to_numpy()
    z = 0.6 * rng.standard_normal((len(cells), 1)) + 0.8 * rng.standard_normal((len(cells), 40))
    y = rng.poisson(np.exp(0.6 * z + np.where((np.arange(40) < 10) & ~post[:, None], -5, 1.5)))
    y[rng.choice(np.flatnonzero(~post), (2, 10)), np.arange(10)] = 25
    found = run(pd.DataFrame(y, cells.index).add_prefix("g"), donor=None, depth=None)
    assert found["q_value"].min() > 0.05
