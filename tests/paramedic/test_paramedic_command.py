"""From files to a report. The fits are short, so they also show what an unconverged one does."""

import re
from inspect import signature

import numpy as np
import pandas as pd
import pytest
import typer
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import omics_pymc
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicFit, ParamedicModel, Priors, plots, simulate
from paramedic_pymc.presentation import findings
from paramedic_pymc.presentation.cli import app
from paramedic_pymc.presentation.mixing import of_poor_mixing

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
    assert page.select_one(".finding").find_next("img")["alt"] == "Effects of case[0] by taxon"
    assert re.search(r"taxon_4, \d+-fold lower", page.select_one(".finding").text)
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
        (["--rank", "genus"], "no taxonomy"),
        (["--joint"], "no terms"),
        (["--scale-sd", "0.5"], "stands in for an anchor"),
        (["--formula", "~ case", "--along", "day"], "no column 'day'"),
        (["--along", "case", "--expected", "at.csv"], "Give one"),
        (["--null-interval", "0"], "positive"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tables, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(ParamedicModel, "build", None)  # so nothing can have been built or sampled
    result = run("fit", *tables, "--out", tmp_path / "out", *options)
    assert result.exit_code == 2, result.output
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def mocked(monkeypatch):
    """Skip the sampling, for tests of where numbers go and not of what they are."""
    fit = ParamedicModel.fit

    def quick(model, **_):
        with monkeypatch.context() as inner:
            inner.setattr(ParamedicModel, "fit", fit)
            return mock_fit(model)

    monkeypatch.setattr(ParamedicModel, "fit", quick)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """Three diets over eight days, with absences, a taxonomy and one mock community."""
    folder = tmp_path_factory.mktemp("course")
    size = ["--n-samples", 25, "--n-taxa", 6, "--n-assayed", 2, "--seed", 1]
    absence = ["--prevalence", "1,1,1,1,0.5,0.9", "--presence-effects", "0,0,0,0,1,0"]
    assert run("simulate", "--out", folder, *size, *absence).exit_code == 0
    for name in ("qpcr", "totals", "samples"):
        table = pd.read_csv(folder / f"{name}.csv", index_col=0).drop("s25")
        if name == "samples":
            table = table.assign(diet=list("abc") * 8, day=np.arange(24) // 3)
        table.to_csv(folder / f"{name}.csv")
    ranks = {"family": list("FFFFGG"), "genus": list("AABBCC")}
    taxa = pd.Index([f"taxon_{k}" for k in range(1, 7)], name="taxon")
    pd.DataFrame(ranks, taxa).to_csv(folder / "taxonomy.csv")
    (folder / "mocks.csv").write_text("sample_id,taxon_1,taxon_3\ns25,0.5,0.5\n")
    (folder / "at.csv").write_text("diet,day\na,0\nb,3.5\n")
    (folder / "unseen.csv").write_text("diet\nz\n")
    return folder


COURSE = "counts.csv --samples samples.csv --mocks mocks.csv --taxonomy taxonomy.csv"


def written(folder):
    return {path.stem for path in folder.glob("*.csv")}


def test_simulate_takes_absence(course):
    truth = pd.read_csv(course / "true_parameters.csv")
    assert truth["prevalence"].tolist() == [1, 1, 1, 1, 0.5, 0.9]
    assert truth["gamma_1"].tolist() == [0, 0, 0, 0, 1, 0]
    assert (pd.read_csv(course / "counts.csv")["taxon_5"] == 0).any()


@pytest.mark.parametrize(
    ("command", "function", "renamed"),
    [
        ("fit", ParamedicModel, {}),
        ("check", ParamedicModel, {}),
        ("predict", ParamedicFit.predict, {}),
        ("simulate", simulate, {"Sigma": "variance"}),
    ],
)
def test_commands_mirror_every_argument(command, function, renamed):
    options = {option.name for option in typer.main.get_command(app).commands[command].params}
    arguments = {renamed.get(name, name) for name in signature(function).parameters}
    assert arguments - {"self"} <= options


def test_every_table_is_that_of_its_method(course, tmp_path, mocked, monkeypatch):
    monkeypatch.chdir(course)
    options = "--totals totals.csv --rank Genus --rank family --expected at.csv --prob 0.8"
    model = ["--formula", "~ diet + bs(day, df=3)", "--contrast", "diet=b", "diet=c"]
    result = run("fit", *COURSE.split(), *options.split(), *model, "--out", tmp_path)
    assert result.exit_code == 3, result.output
    fit, sides = omics_pymc.load(tmp_path / "fit.nc"), ({"diet": "b"}, {"diet": "c"})
    ranks = ("genus", "family")
    for name, table in {
        "effects": fit.effects(0.8),
        "effects_abundance": fit.effects(0.8, part="abundance"),
        "joint_presence": fit.effects(0.8, part="presence", joint=True),
        "contrast": fit.effects(0.8, sides),
        "load_effects": fit.load_effects(0.8),
        "load_contrast": fit.load_effects(0.8, sides),
        "expected": fit.expected("at.csv", prob=0.8),
        "proportions": fit.proportions(prob=0.8),
        "rank_effects": pd.concat(fit.effects(0.8, rank=rank) for rank in ranks),
        "rank_concentrations": pd.concat(fit.concentrations(prob=0.8, rank=r) for r in ranks),
    }.items():
        assert_allclose(pd.read_csv(tmp_path / f"{name}.csv")["upper"], table["upper"], 1e-5, 1e-6)
    curve = fit.effects(joint=True).loc[lambda table: table["term"].str.startswith("bs")]
    assert {*curve["reference"], *curve["level"]} <= set("01234567")
    assert (curve["reference"] != curve["level"]).sum() == 6
    summed = pd.read_csv(tmp_path / "rank_joint.csv").groupby("rank")["taxon"].nunique()
    assert summed.to_dict() == {"family": 2, "genus": 3}
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert {"Joint tests", "Ranks", "Load", "Expected means"} < {h.text for h in page("h2")}

    new, mine = tmp_path / "new", tmp_path / "mine.csv"
    pd.read_csv("counts.csv", index_col=0).drop("s25").to_csv(mine)
    run("predict", tmp_path, mine, "--samples", "samples.csv", "--rank", "family", "--out", new)
    assert set(pd.read_csv(new / "concentrations.csv")["taxon"]) == {"F", "G"}

    # A plainer run replaces them all, and leaves none of the tables that it does not write.
    options = "--scale-sd 0.5 --no-presence --formula ~case --overwrite"
    result = run("fit", *COURSE.split(), *options.split(), "--out", tmp_path)
    assert result.exit_code == 3, result.output
    assert written(tmp_path) == {"effects", "proportions", "efficiencies", "diagnostics", "mine"}
    assert "lost_at_scale_sd" in pd.read_csv(tmp_path / "effects.csv")


@pytest.mark.parametrize(
    ("options", "heading"), [("", "Proportions"), ("--totals totals.csv", "Absolute abundance")]
)
def test_with_no_terms_the_report_opens_with_amounts(
    course, tmp_path, mocked, monkeypatch, options, heading
):
    monkeypatch.chdir(course)
    result = run("fit", *COURSE.split(), *options.split(), "--out", tmp_path)
    assert "The most abundant taxa in 24 samples" in result.stdout, result.output
    assert f"<h1>{heading}</h1>" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scale-sd 1 --along diet", "--along gives concentrations"),
        ("--scale-sd 1 --qpcr-intervals wald", "--qpcr-intervals gives concentrations"),
        ("--totals totals.csv --rank order", "The taxonomy has 'family', 'genus'"),
        ("--totals totals.csv --expected unseen.csv", "'z'"),
        ("--totals totals.csv --expected totals.csv", "formula's covariates: 'diet'"),
        ("", "no anchor"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused_before_sampling(
    course, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(course)
    monkeypatch.setattr(ParamedicModel, "build", None)
    result = run("fit", *COURSE.split(), "--formula", "~ diet", *options.split(), "--out", tmp_path)
    assert result.exit_code == 2, result.output
    assert message in result.stderr


def test_check_leaves_out_the_chosen_assays(tables, tmp_path, mocked):
    assert run("check", *tables, "--leave-out", "taxon_3", "--out", tmp_path).exit_code == 3
    assert pd.read_csv(tmp_path / "summary.csv")["taxon"].tolist() == ["taxon_3", "all assays"]


def effects_of(term, reference, rows):
    table = pd.DataFrame(rows, columns=["taxon", "estimate", "lower", "upper", "q_value"])
    table[["estimate", "lower", "upper"]] = np.log(table[["estimate", "lower", "upper"]])
    return table.assign(term=term, reference=reference)


def test_the_finding_says_which_taxa_changed_and_by_how_much(fit):
    rows = [("a", 4, 2, 8, 0.01), ("b", 0.1, 0.05, 0.5, 0), ("c", 1.1, 0.5, 2, 0.04)]
    unchanged = effects_of("age", "", [("a", 1, 0.5, 2, 0.9)])
    changed = effects_of("diet[b]", "a", [*rows, ("d", 9, 1, 20, 0.3)])
    tables = {
        "effects": pd.concat([unchanged, changed]),
        "load_effects": effects_of("diet[b]", "a", [("", 0.8, 0.5, 1.5, 1)]),
    }
    assert findings.of_changes(fit, tables, *findings.leading(tables), 0.9) == (
        "3 of 4 taxa changed where diet is b and not a, at a false discovery rate of 5%: 1 rose "
        "and 1 fell, and 1 changed in abundance or presence with no clear net change. "
        "In detail: b, "
        "10-fold lower (90% interval 2.0 to 20); a, 4.0-fold higher; c, 1.1-fold higher. The total "
        "load did not clearly change (2.0-fold lower to 1.5-fold higher). "
        "Other changes: 0 with age."
    )
    assert findings.of_changes(fit, {"effects": unchanged}, "effects", "age", 0.9).startswith(
        "None"
    )


@pytest.mark.parametrize(
    ("poor", "touched"),
    [
        (["sigma_e", "e[taxon_3]"], "efficiencies"),
        (["level[s01]"], "totals and load effects"),
        (["sigma_e", "beta_1[taxon_3, case]"], None),
        (["sigma_e", "level[s01]", "Sigma[taxon_3]", "richness[s01]"], None),
        (["a_subclass_s_own"], None),
        ([], None),
    ],
)
def test_poor_mixing_is_excused_only_where_it_spares_the_effects(fit, monkeypatch, poor, touched):
    rows = [("beta_0[taxon_3]", 1.0, 900), *((name, 1.2, 20) for name in poor)]
    table = pd.DataFrame(rows, columns=["parameter", "r_hat", "ess_bulk"])
    monkeypatch.setattr(fit, "diagnostics", lambda: table)
    text = of_poor_mixing(fit)
    assert text == "" if touched is None else f"and: {touched}." in text
