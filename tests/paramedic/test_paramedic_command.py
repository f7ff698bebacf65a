"""From files to a report. The fits are short, so they also show what an unconverged one does."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import omics_pymc
from omics_pymc.errors import InputError
from paramedic_pymc import ParamedicModel, Priors, plots
from paramedic_pymc.presentation.cli import app

NAMES = {"taxon_1": "L. crispatus/helv. [é]", "taxon_2": "<b>$x^$</b>", "taxon_5": "=1+1"}
SHORT = ["--draws", "100", "--tune", "300", "--chains", "2", "--cores", "1", "--seed", "1"]


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--quiet"])


def new_axes():
    return Figure().subplots()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A simulated study as a laboratory might hold it: taxa in rows, long qPCR, decimal commas."""
    folder = tmp_path_factory.mktemp("study")
    size = ["--n-samples", 16, "--n-taxa", 6, "--n-assayed", 3, "--qpcr-model", "robust"]
    assert (
        run("simulate", "--out", folder, *size, "--effects", "0,0,0,3,0,0", "--seed", 1).exit_code
        == 0
    )
    counts, qpcr = (
        pd.read_csv(folder / f"{name}.csv", index_col=0).rename(columns=NAMES)
        for name in ("counts", "qpcr")
    )
    counts.T.to_csv(folder / "counts.csv", sep="\t")
    long = qpcr.melt(var_name="Target", value_name="Quantity", ignore_index=False)
    long.to_csv(folder / "qpcr.csv", sep=";", decimal=",")
    (folder / "genera.csv").write_text("taxon,genus\ntaxon_3,G\ntaxon_4,G\n")
    return folder


@pytest.fixture(scope="module")
def tables(study):
    return [study / "counts.csv", study / "qpcr.csv", "--samples", study / "samples.csv"]


@pytest.fixture(scope="module")
def out(study, tables):
    extras = ["--groups", study / "genera.csv", "--contrast", "case=1", "case=0", "--prob", 0.9]
    result = run("fit", *tables, "--formula", "~ case", "--out", study / "out", *SHORT, *extras)
    assert result.exit_code == 3, result.output
    assert "Not converged" in result.stdout
    return study / "out"


@pytest.fixture(scope="module")
def fit(out):
    return omics_pymc.load(out / "fit.nc")


def test_the_tables_are_those_of_the_saved_fit_and_near_the_truth(study, out, fit):
    table = pd.read_csv(out / "concentrations.csv")
    assert_allclose(table["upper"], fit.concentrations(prob=0.9)["upper"])
    assert set(table["warning"]) == {"not converged"}
    assert {NAMES["taxon_1"], NAMES["taxon_2"], "'=1+1"} < set(table["taxon"])
    truth = pd.read_csv(study / "true_concentrations.csv", index_col=0).to_numpy().ravel()
    assert np.median(np.abs(np.log(table["estimate"] / truth))) < 0.6

    effects, contrast = (pd.read_csv(out / f"{name}.csv") for name in ("effects", "contrast"))
    assert effects.set_index("taxon")["estimate"].idxmax() == "taxon_4"
    assert_allclose(contrast["estimate"], -effects["estimate"])
    assert pd.read_csv(out / "groups.csv")["taxon"].nunique() == 5


def test_the_report_gives_the_verdict_the_model_and_plots(out, fit):
    page = BeautifulSoup((out / "report.html").read_text("utf-8"), "html.parser")
    assert page.select_one(".unsound").text == fit.verdict
    assert "~ case" in page.dl.text
    assert {"Effects of case by taxon", "Efficiencies by taxon"} < {i["alt"] for i in page("img")}
    assert NAMES["taxon_2"] in page.table.text
    assert page.b is None


def test_predict_gives_new_samples_their_concentrations(study, tables, out):
    result = run("predict", out, *tables, "--out", study / "new")
    assert result.exit_code == 3, result.output
    new, fitted = (pd.read_csv(f / "concentrations.csv") for f in (study / "new", out))
    assert np.median(np.abs(np.log(new["estimate"] / fitted["estimate"]))) < 0.2
    assert run("predict", out, *tables, "--out", out, "--overwrite").exit_code == 2


def test_check_scores_each_assay(study, tables):
    result = run("check", *tables, "--formula", "~ case", "--out", study / "check", *SHORT)
    assert result.exit_code == 3, result.output
    assert pd.read_csv(study / "check/summary.csv")["cells"].tolist() == [16, 16, 16, 48]
    held_out = pd.read_csv(study / "check/leave_one_assay_out.csv")
    covered, missed = plots.leave_one_assay_out(held_out, ax=new_axes()).lines[:2]
    inside = held_out["observed"].between(held_out["lower"], held_out["upper"])
    assert_allclose(covered.get_xydata(), held_out[inside][["observed", "estimate"]])
    assert len(missed.get_xdata()) == (~inside).sum()


def test_options_reach_the_builder(tables, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(ParamedicModel, "fit", lambda model, **how: seen.extend([model, how]))
    options = "--no-efficiency --priors published --prior sigma_beta=3 --detection-limit taxon_3=50"
    run("fit", *tables, "--out", tmp_path, "--sampler", "nuts", *options.split())
    model, how = seen
    assert (model.efficiency, model.priors) == (False, Priors.published(sigma_beta=3))
    assert model.study.limits["taxon_3"] == 50
    assert (how["sampler"], how["progressbar"]) == ("nuts", False)


def test_options_say_how_the_tables_are_written(inputs, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(ParamedicModel, "fit", lambda model, **how: seen.append(model))
    (tmp_path / "groups.csv").write_text("mine, and not in this run's way")
    monkeypatch.chdir(inputs / "typed")
    tables = "counts_percent.csv qpcr.csv --totals totals_log10.csv"
    options = "--depth 20000 --amounts totals=log10 --incomplete drop"
    run("fit", *tables.split(), *options.split(), "--out", tmp_path)
    (model,) = seen
    assert model.study.reads.iloc[0, 0] == 12_200
    assert model.study.totals["S01"] == pytest.approx(10**5.45)
    assert model.options.incomplete == "drop"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--formula", "~ cas"], "Did you mean 'case'"),
        (["--totals", "absent.csv"], "no such file"),
        (["--prob", "95"], "between 0 and 1"),
        (["--prior", "sigma=1"], "no prior 'sigma'"),
        (["--detection-limit", "low"], "where a number belongs"),
        (["--formula", "~ case", "--contrast", "diet=a", "diet=b"], "no column 'diet'"),
        (["--sampler", "gibbs"], "Choose from"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tables, tmp_path, monkeypatch, options, message):
    monkeypatch.delattr(ParamedicModel, "graph")  # so nothing can have been built or sampled
    result = run("fit", *tables, "--out", tmp_path / "out", *options)
    assert result.exit_code == 2, result.output
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_concentrations_are_drawn_beside_their_own_qpcr(fit):
    ax = new_axes()
    assert plots.concentrations(fit, "taxon_3", ax) is ax
    rows = fit.concentrations().query("taxon == 'taxon_3'").sort_values("estimate")
    drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_allclose(drawn["estimate"], rows["estimate"])
    assert_allclose(drawn["naive"], rows["naive"])
    assert_allclose(drawn["qPCR"], fit.builder.study.qpcr.loc[rows["sample_id"], "taxon_3"])
    assert "not converged" in ax.get_title("left")
    assert len(plots.sample(fit, "s01", new_axes()).get_yticklabels()) == 6
    with pytest.raises(InputError, match="no taxon 'x'"):
        plots.concentrations(fit, "x", new_axes())


@pytest.mark.parametrize("plot", [plots.effects, plots.efficiencies])
def test_400_taxa_leave_labels_that_do_not_overlap(plot):
    estimate = np.linspace(1, 5, 400)
    table = pd.DataFrame(
        {"taxon": [f"{'k__Bacteria; ' * 9}t{i}" for i in range(400)], "estimate": estimate}
    ).assign(term="case", lower=estimate / 2, upper=estimate * 2, q_value=0.01, prior_only=False)
    ax = plot(table)
    ax.figure.draw_without_rendering()
    boxes = [name.get_window_extent() for name in ax.get_yticklabels()]
    assert len(boxes) == 30
    assert all(box.count_overlaps(boxes) == 1 and box.x0 >= 0 for box in boxes)
    assert ax.get_yticklabels()[0].get_text().endswith("t399")
