"""From files to a report, for one pair and for a screen."""

import re
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from distributed import LocalCluster
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import omics_pymc
from omics_pymc.errors import InputError
from omics_pymc.testing import mock_fit
from scdeco_pymc import (
    CopulaModel,
    correlation_matrices,
    correlations,
    plots,
    rank_features,
    screen_sets,
    simulate,
)
from scdeco_pymc.presentation import findings, report
from scdeco_pymc.presentation.cli import app
from scdeco_pymc.screening.parts import Checkpoint

FEATURES = ["HLA-DR [é]", "<b>CD4/8</b>"]
MODEL = ["--marginals", "zinb", "ZIGA", "--correlation", "~ x", "--dropout", "~ w"]


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--quiet"])


def new_axes():
    return Figure().subplots()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each feature in a file of its own, the second in another order and format."""
    folder = tmp_path_factory.mktemp("cells")
    assert run("simulate", "--out", folder, "--truth", "tau=0,1", "--seed", 1).exit_code == 0
    cells = pd.read_csv(folder / "cells.csv", index_col=0)
    cells.pop("y1").rename(FEATURES[0]).to_csv(folder / "rna.csv.gz")
    cells.pop("y2").rename(FEATURES[1])[::-1].to_frame().to_parquet(folder / "protein.parquet")
    cells.to_excel(folder / "cells.xlsx")
    return folder


@pytest.fixture(scope="module")
def arguments(folder):
    data = [folder / "rna.csv.gz", folder / "protein.parquet", "--cells", folder / "cells.xlsx"]
    return ["fit", *data, "--features", *FEATURES, *MODEL, "--sampler", "laplace", "--seed", 1]


@pytest.fixture(scope="module")
def out(folder, arguments):
    result = run(*arguments, "--out", folder / "out", "--cores", 1, "--contrast", "x=0", "x=1")
    assert (result.exit_code, result.stderr) == (0, ""), result.output
    return folder / "out"


@pytest.fixture(scope="module")
def fit(out):
    return omics_pymc.load(out / "fit.nc")


def test_the_tables_recover_the_truth(folder, out):
    summary = pd.read_csv(out / "summary.csv", index_col=0)
    truth = pd.read_csv(folder / "truth.csv", index_col=0)["value"][summary.index]
    assert ((summary["estimate"] - truth).abs() < summary["upper"] - summary["lower"]).all()
    rho = pd.read_csv(out / "correlation.csv")
    assert_allclose(rho["estimate"], np.tanh(rho["x"] / 2), atol=0.1)
    contrast = pd.read_csv(out / "contrast.csv").iloc[0]
    assert (contrast["to"], contrast["estimate"]) == ("x=1", pytest.approx(np.tanh(0.5), abs=0.07))


def test_the_report_names_the_features_as_text(out, fit):
    page = BeautifulSoup((out / "report.html").read_text("utf-8"), "html.parser")
    assert page.h1.text == f"Correlation of {FEATURES[0]} and {FEATURES[1]}"
    assert page.select_one(".verdict").text == fit.verdict
    assert len(page("img")) == 3
    finding = page.select_one(".finding")
    assert [tag.name for tag in finding.find_next_siblings(limit=2)] == ["img", "p"]
    assert re.fullmatch(
        r"The correlation of .* is -0.\d+ at x = -1.\d+ and 0.\d+ at .*: a rise .*", finding.text
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--marginals", "NB", "GA"], "zeros"),
        (["--depth", "size"], "no column 'size'"),
        (["--contrast", "w=0", "w=1"], "no column 'w'"),
        (["--mean", "~ 1"] * 3, "3 times"),
    ],
)
def test_bad_input_exits_with_2_before_sampling(arguments, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(CopulaModel, "build", None)
    result = run(*arguments, "--out", tmp_path / "out", *options)
    assert result.exit_code == 2, result.output
    assert message in result.stderr


def test_a_failure_after_sampling_keeps_the_draws(arguments, fit, tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(CopulaModel, "fit", lambda *_, **__: fit)
    monkeypatch.setattr(report, "of_fit", exhausted)
    result = run(*arguments, "--out", tmp_path)
    (kept,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert (result.exit_code, str(kept) in result.stderr) == (1, True)
    pd.testing.assert_frame_equal(omics_pymc.load(kept).summary(), fit.summary())


def test_rho_is_drawn_along_its_covariate(fit):
    ax = new_axes()
    assert plots.correlation(fit, ax=ax) is ax
    x, rho = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (fit.builder.cells["x"].min(), fit.builder.cells["x"].max())
    assert_allclose(rho, fit.correlation({"x": x})["estimate"])
    with pytest.raises(InputError, match="does not depend on 'w'"):
        plots.correlation(fit, "w", ax=ax)


def test_rho_is_drawn_for_each_level_of_factors():
    cells = simulate(cells=60, random_seed=1).assign(group=["b", "a"] * 30, dose=[0, 5, 10] * 20)
    formula = "~ group + C(dose) + x + (1 | donor)"
    model = CopulaModel(
        cells.assign(donor=np.arange(60) // 10), ("y1", "y2"), ("ZINB", "ZIGA"), correlation=formula
    )
    fit = mock_fit(model)
    ax = plots.correlation(fit, "dose", by="group", at={"x": 1}, ax=new_axes())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0", "5", "10"]
    expected = fit.correlation({"dose": [0, 5, 10], "group": "b", "x": 1})["estimate"]
    assert ax.lines[1].get_label() == "group = b"
    assert_allclose(ax.lines[1].get_ydata(), expected)


@pytest.mark.parametrize("feature", FEATURES)
def test_the_true_marginal_fits_its_histogram(fit, feature):
    ax = plots.marginal_fit(fit, feature, ax=new_axes())
    observed = [bar.get_height() for bar in ax.patches]
    assert observed[0] == (fit.builder.values[feature] == 0).mean()
    assert sum(observed) == pytest.approx(1)
    assert_allclose(ax.lines[0].get_ydata(), observed, atol=0.03)


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    """Six donors, of whose genes only y1 and y2 change their correlation; one sample is tiny."""
    folder, rng = tmp_path_factory.mktemp("screen"), np.random.default_rng(1)
    cells = pd.DataFrame({"donor": np.repeat(list("abcdefg"), 200), "x": [0, 1] * 700})[:1204]
    cells = simulate("PLN", cells, tau=(0, 1.5), beta1=(2, 0), beta2=(2, 0), random_seed=1)
    genes = cells[["y1", "y2"]].assign(silent=0, **{g: rng.poisson(5, 1204) for g in ("=g", "h")})
    annotated = anndata.AnnData(
        genes.to_numpy(float), cells[["donor", "x"]], pd.DataFrame(index=genes.columns)
    )
    annotated.write_h5ad(folder / "cells.h5ad")
    return [
        "screen",
        folder / "cells.h5ad",
        "--correlation",
        "~ x",
        "--donor",
        "donor",
        "--cores",
        1,
    ]


@pytest.fixture(scope="module")
def screened(screening):
    out = screening[1].parent / "out"
    result = run(*screening, "--out", out)
    assert result.exit_code == 0, result.output
    return out


def test_a_screen_finds_the_planted_pair_and_says_what_it_left_out(screened):
    tables = {"screen", "edges", "features", "donors"}
    assert {path.stem for path in screened.glob("*.csv")} == tables
    assert len(pd.read_csv(screened / "screen.csv")) == 10
    assert pd.read_csv(screened / "edges.csv")[["source", "target"]].to_numpy().tolist() == [
        ["y1", "y2"]
    ]
    page = BeautifulSoup((screened / "report.html").read_text("utf-8"), "html.parser")
    assert "4 cells are left out" in page.ul.text
    assert "4 tests have no result" in page.ul.text
    assert "1 is a discovery" in (finding := page.select_one(".finding").text)
    assert "The surest is y1 with y2" in finding
    assert "none was allowed for" in page.dl.text


def test_a_stopped_screen_resumes(screening, screened, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(report, "of_screen", interrupt)
        assert run(*screening, "--out", tmp_path).exit_code == 130
    assert not list(tmp_path.glob("*.csv"))
    monkeypatch.setattr(Checkpoint, "write", None)  # every part is already there
    assert run(*screening, "--out", tmp_path).exit_code == 0
    assert (tmp_path / "screen.csv").read_text() == (screened / "screen.csv").read_text()


def test_chosen_features_on_a_dask_scheduler_with_a_refit(screening, tmp_path):
    chosen = ["--features", "y1,h", "--against", "y2", "--refit", 1, "--sampler", "laplace"]
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, n_workers=1, threads_per_worker=1, **loopback) as dask:
        result = run(*screening, *chosen, "--scheduler", dask.scheduler_address, "--out", tmp_path)
        assert dask.scheduler.n_tasks > 0
    refits = pd.read_csv(tmp_path / "refits.csv", index_col="parameter")
    assert result.exit_code == (3 if "warning" in refits else 0), result.output
    assert len(pd.read_csv(tmp_path / "screen.csv")) == 2
    assert refits.loc["tau1", "estimate"] == pytest.approx(1.5, abs=0.4)
    saved = omics_pymc.load(tmp_path / "refit1.nc").summary()
    assert saved.loc["tau1", "estimate"] == pytest.approx(refits.loc["tau1", "estimate"])


def test_refits_stop_at_an_interruption_and_outlive_a_failure(screening, tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError("no room")

    fit = mock_fit(CopulaModel(simulate("PLN", 50, random_seed=1), ("y1", "y2")))
    fit.run = replace(fit.run, interrupted=True)
    monkeypatch.setattr(CopulaModel, "fit", lambda *_, **__: fit)
    result = run(*screening, "--refit", 3, "--out", tmp_path / "stopped")
    assert (result.exit_code, "interrupted at pair 1" in result.stdout) == (3, True)
    assert [path.name for path in tmp_path.rglob("*.nc")] == ["refit1.nc"]

    monkeypatch.setattr(report, "of_screen", exhausted)
    result = run(*screening, "--refit", 3, "--out", tmp_path / "failed")
    (kept,) = (tmp_path / "failed").rglob("*.nc")
    assert (result.exit_code, str(kept.parent) in result.stderr) == (1, True)
    pd.testing.assert_frame_equal(omics_pymc.load(kept).summary(), fit.summary())


@pytest.fixture(scope="module")
def study(tmp_path_factory, counts, cells):
    """A file of 24 genes with a mask of the first six, and the options that go with it."""
    path = tmp_path_factory.mktemp("study") / "cells.h5ad"
    var = pd.DataFrame({"highly_variable": np.arange(24) < 6}, counts.columns)
    obs = cells.assign(kind=np.where(np.arange(len(cells)) % 2, "<T>", "B"))
    anndata.AnnData(counts.to_numpy(), obs, var).write_h5ad(path)
    return [path, "--donor", "donor", "--correlation", "~ Group"]


def finding_in(folder):
    page = BeautifulSoup((folder / "report.html").read_text("utf-8"), "html.parser")
    return page.select_one(".finding").text


def test_listed_pairs_by_cell_type_with_only_the_best_kept(study, tmp_path):
    (tmp_path / "pairs.csv").write_text("ligand,receptor\ng2,g3\ng1,g0\ng4,g9\n")
    chosen = ["--pairs", tmp_path / "pairs.csv", "--by", "kind", "--top", 1, "--joint"]
    result = run("screen", *study, *chosen, "--out", tmp_path)
    assert result.exit_code == 0, result.output
    best = pd.read_csv(tmp_path / "screen.csv").iloc[:, :3]
    assert best.to_numpy().tolist() == [["<T>", "g1", "g0"], ["B", "g1", "g0"]]
    assert len(pd.read_parquet(tmp_path / "screen.parquet")) == 6
    assert re.search("at least 2 are discoveries.*g1 with g0 in (<T>|B)", finding_in(tmp_path))


def test_sets_from_a_gmt_file(study, options, tmp_path):
    (tmp_path / "sets.gmt").write_text("=first\t\tg0\tg1\nrest\t\tg2\tg3\tg4\tg5\n")
    result = run("sets", *study, "--sets", tmp_path / "sets.gmt", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    expected = screen_sets(study[0], sets=tmp_path / "sets.gmt", **options)
    assert_allclose(pd.read_csv(tmp_path / "sets.csv")["p_value"], expected["p_value"])
    assert list(pd.read_csv(tmp_path / "members.csv")["set"]) == ["'=first"] * 2 + ["rest"] * 4
    assert "The surest is within =first" in finding_in(tmp_path)
    assert run("sets", *study, "--out", tmp_path, "--overwrite").exit_code == 0
    assert finding_in(tmp_path) == "No module was found."


def test_correlations_of_marked_genes_as_matrices(study, tmp_path):
    result = run(
        "correlations", *study, "--mask", "highly_variable", "--matrices", "--out", tmp_path
    )
    assert result.exit_code == 0, result.output
    matrices = pd.read_csv(tmp_path / "matrices.csv", index_col=["Group", "feature"])
    assert matrices.shape == (12, 6)
    assert matrices.loc[("Post", "g0"), "g1"] == pytest.approx(np.tanh(0.9), abs=0.07)
    assert "most widely for g0 with g1" in finding_in(tmp_path)


def test_changes_rankings_curves_and_matrices_are_drawn_from_their_tables(
    results, counts, cells, options
):
    ax = plots.changes(results, ax=new_axes())
    assert ax.get_yticklabels()[0].get_text() == "g0 with g1"
    assert_allclose(
        [line.get_xdata()[0] for line in ax.lines[:2]],
        results.loc[0, ["rho_reference", "rho_level"]].tolist(),
    )
    ranked = rank_features(results)
    assert_allclose(
        [bar.get_width() for bar in plots.ranking(ranked, new_axes()).patches], ranked["score"][:15]
    )

    table = correlations(counts.iloc[:, :3], cells, **options, each_donor=True)
    ax = plots.curves(table, ("g1", "g0"), ax=new_axes())
    assert_allclose(
        [line.get_ydata() for line in ax.lines[:8]], table["rho"][:16].to_numpy().reshape(8, 2)
    )
    matrix = correlation_matrices(table)["d0", "Pre"]
    ax = plots.matrix(matrix, ax=new_axes())
    order = [tick.get_text() for tick in ax.get_xticklabels()]
    assert_allclose(ax.images[0].get_array(), matrix.loc[order, order])
    turned = matrix.iloc[[2, 0, 1], [2, 0, 1]].set_axis(matrix.index).set_axis(matrix.index, axis=1)
    ax = plots.matrix(turned, like=matrix, ax=new_axes())
    assert_allclose(ax.images[0].get_array(), turned.loc[order, order])


def test_a_finding_starts_from_the_reference_level():
    cells = pd.DataFrame({"Group": ["Pre", "Post"] * 20})
    formula = "~ T(Group, 'Pre')"
    data = simulate("GA", cells, correlation=formula, random_seed=1)
    fit = mock_fit(CopulaModel(data, ("y1", "y2"), "GA", correlation=formula))
    fit.idata["posterior"]["tau"].values[..., 1] += 1
    assert re.search("at Group = Pre and .* at Group = Post: a rise", findings.of_fit(fit, 0.9)[0])


def test_poor_mixing_of_a_margin_alone_is_said_to_be_so(fit):
    idata = fit.idata.copy(deep=True)
    idata["posterior"]["alpha2"].values[0] += 1
    stuck = type(fit)(fit.builder, idata, replace(fit.run, pareto_k=1.0))
    assert f"dropout of {FEATURES[1]}, and" in findings.of_poor_mixing(stuck)
    idata["posterior"]["tau"].values[0] += 1
    assert findings.of_poor_mixing(type(fit)(fit.builder, idata, stuck.run)) == ""


def test_volcano_and_heat_map_put_each_pair_in_its_place(screened):
    results = pd.read_csv(screened / "screen.csv")
    hit = results.loc[results["p_value"].idxmin()]
    unchanged, rising = plots.volcano(results, ax=new_axes()).lines[:2]
    assert len(unchanged.get_xdata()) == 5
    assert_allclose(rising.get_xydata(), [[hit["estimate"], -np.log10(hit["p_value"])]])
    ax = plots.heat_map(results, ax=new_axes())
    names = [tick.get_text() for tick in ax.get_xticklabels()]
    i, j = names.index("y1"), names.index("y2")
    assert ax.images[0].get_array()[i, j] == hit["estimate"]
    assert sorted(map(tuple, ax.lines[0].get_xydata())) == sorted([(i, j), (j, i)])
