"""screen(): known truth, calibration, awkward features, resuming, Dask, and its hits."""

from unittest import mock

import anndata
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse, special, stats

from omics_pymc import InputError
from scdeco_pymc import NB, CopulaModel, LogTails, Marginal, edge_list, refit, screen, simulate
from scdeco_pymc.screening import checkpoint, panel, tasks
from scdeco_pymc.screening.pooling import Heterogeneity, Summaries, term_tests
from scdeco_pymc.screening.significance import moderated

OPTIONS = {"correlation": "~ Group", "donor": "donor", "depth": "depth", "progressbar": False}


def experiment(genes=24, donors=8, size=120, donor_sd=0.0, change=1.2):
    """Genes 2k and 2k + 1 are correlated. Only the first pair changes, by `change` in tau.

    Means and depths differ between groups, and correlations between samples by `donor_sd`.
    """
    rng = np.random.default_rng(0)
    sample = np.repeat(np.arange(2 * donors), rng.integers(size // 2, 2 * size, 2 * donors))
    post, n = sample % 2, len(sample)
    cells = pd.DataFrame(
        {
            "donor": [f"d{k}" for k in sample // 2],
            "Group": pd.Categorical.from_codes(post, ["Pre", "Post"]),
            "arm": np.where(sample < donors, "control", "drug"),
            "time": rng.uniform(0, 10, n),
            "depth": rng.lognormal(0.7 * post, 0.4),
        },
        index=pd.Index([f"c{k}" for k in range(n)], name="cell_id"),
    )
    tau = 0.6 + rng.normal(0, donor_sd, (genes // 2, 2 * donors))[:, sample]
    tau[0] += change * post
    z = rng.standard_normal((genes, n))
    z[1::2] = np.tanh(tau / 2) * z[::2] + z[1::2] / np.cosh(tau / 2)
    mu = np.exp(rng.normal(1, 0.5, (genes, 1)) + rng.normal(0, 0.7, (genes, 1)) * post)
    counts = NB().draw(special.ndtr(z), mu=mu * cells["depth"].to_numpy(), alpha=3.0)
    return pd.DataFrame(counts.T, cells.index, [f"g{k}" for k in range(genes)]), cells


COUNTS, CELLS = experiment()


def run(counts=COUNTS, cells=CELLS, **options):
    return screen(counts, cells, **(OPTIONS | {"cores": 1} | options))


@pytest.fixture(scope="module")
def results():
    return run()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(panel, "_BLOCK", 5)


def test_the_planted_change_is_the_only_hit(results):
    assert len(results) == 24 * 23 // 2
    assert set(results["status"]) == {"ok"}
    assert set(zip(results["term"], results["reference"], strict=True)) == {("Group[Post]", "Pre")}
    hit = results.iloc[0]
    assert abs(hit["estimate"] - 1.2) < 3 * hit["se"] < 0.4
    edges = edge_list(results)
    assert edges[["source", "target", "weight"]].to_numpy().tolist() == [
        ["g0", "g1", hit["estimate"]]
    ]
    assert stats.kstest(results["p_value"][1:], "uniform").pvalue > 0.01


def test_pairs_that_vary_between_samples_fool_only_the_cell_level_test():
    counts, cells = experiment(genes=80, donor_sd=0.5, change=0)
    by_donor, by_cell = (run(counts, cells, donor=donor) for donor in ("donor", None))
    varying = by_donor["rho"] > 0.15
    assert (by_cell["q_value"] < 0.05).sum() >= 5
    assert (by_donor["q_value"] < 0.05).sum() == 0
    assert by_donor.loc[varying, "se"].median() > 2 * by_donor.loc[~varying, "se"].median()


def test_terms_between_donors_and_continuous_terms():
    found = run(correlation="~ Group + arm + time")
    assert list(found["term"][:3]) == ["Group[Post]", "arm[drug]", "time"]
    assert list(found.index[found["q_value"] < 0.05]) == [0]
    for _, rows in found[3:].groupby("term"):
        assert stats.kstest(rows["p_value"], "uniform").pvalue > 0.005


def test_differences_between_donors_do_not_pass_for_a_within_donor_term():
    rng = np.random.default_rng(1)
    donor = np.repeat(np.arange(8), 300)
    cells = pd.DataFrame({"donor": donor, "time": donor + rng.normal(0, 1, 2400), "level": donor})
    truth = {"beta1": 2, "beta2": 2, "tau": (-1, 0.3)}
    data = simulate("NB", cells, correlation="~ level", mean="~ 1", **truth, random_seed=1)
    given = {"features": ["y1", "y2"], "depth": None}
    within, between = (
        run(data, None, correlation=f"~ {x}", **given).iloc[0] for x in ("time", "level")
    )
    assert abs(within["estimate"]) < 0.1
    assert between["estimate"] == pytest.approx(0.3, abs=0.05)
    assert between["p_value"] < 1e-3


@pytest.mark.parametrize("paired", [True, False])
def test_with_equal_donors_one_pair_gets_students_test(paired):
    tau = np.random.default_rng(0).normal(0, 1, (8, 2))
    rows = [np.array([[1, 0], [1, 1]] if paired else [[1, k % 2]] * 2, float) for k in range(8)]
    information = np.stack([20 * x.T @ x for x in rows], axis=-1)[..., None]
    shift = np.stack([20 * x.T @ y for x, y in zip(rows, tau, strict=True)], axis=-1)[..., None]
    found = term_tests(
        Summaries(information, shift), np.array([False, paired]), Heterogeneity(0.2, 0.2), [1]
    )
    means = tau.mean(axis=1)
    exact = stats.ttest_rel(*tau.T[::-1]) if paired else stats.ttest_ind(means[1::2], means[::2])
    z = found["estimate"][0] / np.sqrt(found["variance"][0])
    assert z / np.sqrt(found["dispersion"][0]) == pytest.approx(exact.statistic, rel=1e-2)
    assert found["df"].item() == pytest.approx(exact.df, rel=1e-2)
    assert moderated(z, found["dispersion"][0], found["df"][0])[1] == pytest.approx(
        exact.pvalue, rel=1e-2
    )


@pytest.mark.parametrize(("marginals", "tau"), [("NB", (0.1, 0.2)), ("NB", (3.2, 0.4))])
def test_independent_cells_agree_with_the_full_model(marginals, tau):
    data, pair = simulate(marginals, 1200, tau=tau, random_seed=1), ["y1", "y2"]
    shape = {"marginals": marginals, "correlation": "~ x", "dropout": "~ w"}
    row = run(data, None, donor=None, depth=None, features=pair, **shape).iloc[0]
    fit = CopulaModel(data, pair, **shape).fit("laplace", random_seed=1, progressbar=False)
    draws = fit.idata["posterior"]["tau"].to_numpy()[..., 1]
    assert abs(row["estimate"] - draws.mean()) < 0.3 * draws.std()
    assert row["se"] == pytest.approx(draws.std(), rel=0.2)


class Rayleigh(Marginal):
    """Written with stock functions. Its alpha plays no part."""

    def log_tails(self, y, mu, alpha):
        above = -((y / mu) ** 2) + 0 * alpha
        return LogTails(np.log(-np.expm1(above)), np.log(2 * y / mu**2) + above, above)

    def quantile(self, u, mu, alpha):
        return mu * np.sqrt(-np.log1p(-u))


def test_each_side_has_its_own_marginal_which_may_be_a_users():
    marginals = ("NB", Rayleigh(zero_inflated=True))
    truth = {"beta1": (1, 0.5), "beta2": (0, 1), "tau": (0.2, -0.9)}
    data = simulate(
        marginals, CELLS, correlation="~ Group", dropout="~ Group", **truth, random_seed=1
    )
    row = run(data, None, features="y1", against="y2", marginals=marginals, depth=None).iloc[0]
    assert abs(row["estimate"] + 0.9) < 3 * row["se"] < 0.5


@pytest.mark.parametrize("donor", ["donor", None])
def test_awkward_features_get_a_status(donor):
    post = CELLS["Group"] == "Post"
    counts = COUNTS[["g0", "g2"]].assign(
        zero=0,
        constant=7,
        off_on=COUNTS["g4"] * post,
        copy=COUNTS["g0"],
        single=(np.arange(len(CELLS)) == 3) * 1,
        binary=(COUNTS["g2"] > 3) * 1000,
        huge=COUNTS["g6"] * 10**9,
    )
    found = run(counts, donor=donor).set_index(["feature1", "feature2"])
    assert len(found) == 36
    assert found.loc["g0", "status"][
        ["g2", "zero", "constant", "off_on", "copy", "single", "huge"]
    ].tolist() == [
        "ok",
        "constant feature",
        "constant feature",
        "no information",
        "nearly perfect correlation",
        "no information",
        "ok",
    ]
    numbers = found[["estimate", "se", "p_value", "q_value", "rho"]]
    assert (np.isfinite(numbers).all(axis=1) == (found["status"] == "ok")).all()
    assert found["rho"].abs().max() < 0.995


def test_a_screen_with_no_testable_pair_still_returns():
    assert list(run(COUNTS[["g0"]].assign(zero=0))["status"]) == ["constant feature"]


def test_order_container_and_blocks_change_nothing(results, small_blocks):
    counts = COUNTS.sample(frac=1, random_state=0).iloc[:, ::-1]
    var = pd.DataFrame(index=counts.columns)
    data = anndata.AnnData(
        obs=CELLS.loc[counts.index], var=var, layers={"counts": sparse.csr_array(counts.to_numpy())}
    )
    found = run(data, None, layer="counts", cores=2).set_index(["feature2", "feature1"])
    found = found.loc[list(zip(results["feature1"], results["feature2"], strict=True))]
    np.testing.assert_allclose(found["estimate"], results["estimate"], atol=0.003)
    np.testing.assert_allclose(found["se"], results["se"], rtol=0.02)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": ["g3", "g1", "g2"]}, ["g3 g1", "g3 g2", "g1 g2"]),
        ({"features": "g2"}, ["g2 g0", "g2 g1", "g2 g3"]),
        ({"against": ["g1", "g0"]}, ["g2 g1", "g2 g0", "g3 g1", "g3 g0"]),
        ({"features": ["g0", "g1"], "against": ["g1", "g0", "g3"]}, ["g0 g1", "g0 g3", "g1 g3"]),
    ],
)
def test_chosen_features_give_each_pair_once(options, expected):
    found = run(COUNTS.iloc[:, :4], **options)
    assert list(found["feature1"] + " " + found["feature2"]) == expected


def test_a_killed_run_resumes_to_the_same_result(tmp_path, small_blocks):
    expected, write, written = run(), checkpoint.Checkpoint.write, []

    def die_after_six(self, name, table):
        if len(written) == 6:
            raise KeyboardInterrupt
        written.append(write(self, name, table))

    with (
        mock.patch.object(checkpoint.Checkpoint, "write", die_after_six),
        pytest.raises(KeyboardInterrupt),
    ):
        run(out=tmp_path)
    with mock.patch.object(tasks, "_tile", wraps=tasks._tile) as tile:
        pd.testing.assert_frame_equal(run(out=tmp_path), expected, check_exact=True)
    assert tile.call_count == 15 - 6
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "screen.parquet"), expected)
    with pytest.raises(InputError, match="other data or with other options"):
        run(COUNTS.assign(g5=COUNTS["g5"] + 1), out=tmp_path)


def test_dask_gives_the_same_result_when_a_worker_is_lost(small_blocks):
    expected, collect, collected = run(), tasks._collect, []
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its status server too
    two = {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    cluster = LocalCluster(**two, **loopback, scheduler_kwargs=scheduler)
    with cluster, Client(cluster) as client:

        def lose_a_worker(*arguments):
            collected.append(collect(*arguments))
            if len(collected) == 3:
                busiest = max((held := client.has_what()), key=lambda address: len(held[address]))
                (worker,) = (w for w in cluster.workers.values() if w.address == busiest)
                client.sync(worker.close)
            return collected[-1]

        with mock.patch.object(tasks, "_collect", lose_a_worker):
            found = run(client=client)
        assert len(client.nthreads()) == 1
    pd.testing.assert_frame_equal(found, expected)


def test_hits_are_refitted_with_the_screens_design(results):
    with mock.patch.object(CopulaModel, "fit", lambda self, **options: (self, options)):
        fits = refit(results, COUNTS, CELLS, top=2, correlation="~ T(Group, 'Post') + arm", draws=5)
    assert next(iter(fits)) == ("g0", "g1")
    assert len(fits) == 2
    builder, options = fits["g0", "g1"]
    assert options == {"draws": 5}
    assert [term.name for term in builder.correlation.design.groups] == [
        "1|donor",
        "Group[Pre]|donor",
    ]
    assert builder.arguments()["depth"] == ["depth", "depth"]

    quick = {"donor": None, "sampler": "laplace", "progressbar": False}
    (fit,) = refit(results, COUNTS, CELLS, top=1, **quick).values()
    assert fit.summary().loc["tau1", "estimate"] == pytest.approx(results["estimate"][0], abs=0.1)
    with pytest.raises(InputError, match="does not remember"):
        refit(pd.DataFrame(results.to_dict()), COUNTS, CELLS)


def test_tiny_samples_are_left_out_aloud():
    cells = CELLS.copy()
    cells.iloc[:3, 0] = "stray"
    with pytest.warns(UserWarning, match="3 cells are left out.*'stray / Pre'"):
        found = run(COUNTS.iloc[:, :3], cells)
    pd.testing.assert_frame_equal(found, run(COUNTS.iloc[3:, :3]), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": CELLS.assign(donor=CELLS["arm"])}, r"Too few donors to test 'Group\[Post\]'"),
        ({"cells": CELLS.assign(donor="one")}, "Too few donors"),
        ({"cells": CELLS.assign(donor=CELLS.index)}, "Too few donors"),
        ({"donor": "Group"}, "Too few donors"),
        (
            {"cells": CELLS.assign(arm=CELLS["donor"] == "d0"), "correlation": "~ Group + arm"},
            "test 'arm",
        ),
        (
            {"cells": CELLS.assign(donor=CELLS["donor"].mask(CELLS.index == "c4"))},
            "no donor: row 'c4'",
        ),
        ({"donor": "Patient"}, "no column 'Patient'"),
        ({"correlation": "~ Group + (1 | donor)"}, "pass donor='donor'"),
        ({"correlation": "~ 0 + Group"}, "needs an intercept"),
        ({"counts": COUNTS.assign(g9=0.5)}, "fractional.*'g9'"),
        ({"features": ["g1", "g1"]}, "repeats 'g1'"),
        ({"features": ["g1", "g99"]}, "no column 'g99'"),
        ({"marginals": ("NB", "ZINB")}, "is for features= and against="),
        ({"marginals": {"g0": "NB"}}, "no entry for 'g1'"),
        ({"counts": COUNTS[["g0"]]}, "make 0 pairs"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
