"""Each plot draws the numbers of its table, under the right names."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from omics_pymc import InputError
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicModel, plots, simulate

DATA = simulate(18, 6, 3, prevalence=[1, 1, 1, 1, 0.6, 0.8], random_seed=1)
SAMPLES = DATA.samples.assign(diet=list("abc") * 6, day=np.arange(18) // 2)
GENERA = pd.DataFrame({"genus": list("AABBCC")}, DATA.counts.columns)


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def fit():
    totals = DATA.totals.assign(copies=5 * DATA.totals["total"])
    options = {"totals": totals, "total_column": ["total", "copies"], "taxonomy": GENERA}
    return mock_fit(ParamedicModel(DATA.counts, DATA.qpcr, SAMPLES, "~ diet + day", **options))


def drawn(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def rows(ax):
    """A forest's estimates, by their labels."""
    names = [label.get_text() for label in ax.get_yticklabels()]
    points = (point for line in ax.lines if line.get_marker() == "o" for point in line.get_xydata())
    return {names[int(y)]: x for x, y in points}


def effects(estimates, q_values):
    table = pd.DataFrame({"taxon": list("abcd"), "estimate": estimates, "q_value": q_values})
    return table.assign(term="case", lower=table["estimate"] - 1, upper=table["estimate"] + 1)


def test_concentrations_are_drawn_beside_their_own_qpcr(fit, ax):
    assert plots.concentrations(fit, "taxon_3", ax) is ax
    table = fit.concentrations().query("taxon == 'taxon_3'").sort_values("estimate")
    lines = drawn(ax)
    assert_allclose(lines["estimate"][:, 1], table["estimate"])
    assert_allclose(lines["naive"][:, 1], table["naive"])
    assert_allclose(lines["qPCR"][:, 1], DATA.qpcr.loc[table["sample_id"], "taxon_3"])
    assert "not converged" in ax.get_title("left")
    with pytest.raises(InputError, match="no taxon 'x'"):
        plots.concentrations(fit, "x", ax)


def test_a_sample_shows_its_taxa_at_a_rank(fit, ax):
    table = fit.concentrations(rank="genus").query("sample_id == 's01'").set_index("taxon")
    assert rows(plots.sample(fit, "s01", ax, rank="genus")) == table["estimate"].to_dict()


def test_proportions_are_drawn_beside_the_share_of_reads(fit, ax):
    lines = drawn(plots.proportions(fit, "taxon_4", ax))
    table = fit.proportions().query("taxon == 'taxon_4'").sort_values("estimate")
    shares = DATA.counts["taxon_4"] / DATA.counts.sum(axis=1)
    assert_allclose(lines["estimate"][:, 1], table["estimate"])
    assert_allclose(lines["share of reads"][:, 1], shares[table["sample_id"]])


def test_two_kinds_of_total_are_drawn_in_the_unit_of_the_first(fit, ax):
    order = fit.totals().sort_values("estimate")["sample_id"]
    assert_allclose(drawn(plots.totals(fit, ax))["measured"][:, 1], DATA.totals["total"][order])


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "Natural log fold change against a"),
        ({"part": "presence"}, "Natural log odds ratio of presence against a"),
        ({"rank": "genus", "part": "abundance"}, "Natural log fold change where present against a"),
    ],
)
def test_effects_show_the_part_and_rank_that_are_asked_for(fit, ax, options, label):
    plots.effects(fit, "diet[c]", ax, **options)
    table = fit.effects(**options).query("term == 'diet[c]'").set_index("taxon")
    assert rows(ax) == pytest.approx(table["estimate"].to_dict())
    assert ax.get_xlabel() == label


def test_a_joint_row_names_the_levels_that_it_compares(fit, ax):
    table = fit.effects(joint=True).query("term == 'diet'")
    expected = {f"{r.taxon}: {r.level} vs {r.reference}": r.estimate for r in table.itertuples()}
    assert rows(plots.effects(fit, "diet", ax, joint=True)) == pytest.approx(expected)


def test_a_table_is_not_summed_after_the_fact(fit, ax):
    with pytest.raises(InputError, match="'rank' cannot change a finished table"):
        plots.effects(fit.effects(), ax=ax, rank="genus")


def test_a_table_of_several_ranks_is_drawn_one_rank_at_a_time(ax):
    ranks = [effects([k, 2, 3, 4], 0.01).assign(rank=r) for k, r in enumerate(["genus", "order"])]
    assert rows(plots.effects(pd.concat(ranks), ax=ax, rank="order")) == {
        "a": 1,
        "b": 2,
        "c": 3,
        "d": 4,
    }


def test_parts_pair_taxa_by_name_and_mark_which_changed(ax):
    abundance = effects([1, 2, 3, 0], [0.01, 0.5, 0.01, 0.9])
    presence = effects([0, -4, 5, 0.5], [0.9, 0.01, 0.01, 0.9])
    lines = drawn(plots.parts((abundance, presence[::-1]), ax=ax))
    points = {"abundance": [1, 0], "presence": [2, -4], "both": [3, 5], "neither": [0, 0.5]}
    assert {name: lines[name].ravel().tolist() for name in points} == points
    assert {text.get_text(): text.xy for text in ax.texts}["b"] == (2, -4)
    with pytest.raises(InputError, match="Only one of the two tables has 'a'"):
        plots.parts((abundance, presence[1:]), ax=ax)


def test_the_load_has_a_row_for_each_term(fit, ax):
    expected = fit.load_effects().set_index("term")["estimate"].to_dict()
    assert rows(plots.load_effects(fit, ax)) == expected


def test_discoveries_are_counted_down_as_they_are_lost(fit, ax):
    table = effects(1.0, 0.01).assign(lost_at_scale_sd=[0.5, np.nan, np.inf, 2])
    (curve,) = drawn(plots.lost_at_scale_sd(table, ax=ax, start=0.1)).values()
    assert curve.tolist() == [[0.1, 3], [0.5, 2], [2, 1], [10, 1]]
    with pytest.raises(InputError, match="has an anchor"):
        plots.lost_at_scale_sd(fit, ax=ax)


def test_a_course_has_a_line_and_a_band_for_each_level(fit, ax):
    x, y = drawn(plots.expected(fit, "taxon_5", ax=ax, by="diet"))["diet = b"].T
    table = fit.expected(pd.DataFrame({"day": x, "diet": "b"})).query("taxon == 'taxon_5'")
    assert (x.min(), x.max(), len(ax.lines)) == (0, 8, 3)
    assert_allclose(y, table["estimate"], rtol=1e-5)
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [table["lower"].min(), table["upper"].max()], 1e-5)


def test_a_factor_s_means_stand_at_their_levels(fit, ax):
    table = fit.expected(pd.DataFrame({"diet": ["c", "a"]}))
    plots.expected(table, "taxon_1", ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["c", "a"]
    assert_allclose(ax.lines[0].get_ydata(), table.query("taxon == 'taxon_1'")["estimate"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"covariate": "dya"}, "no column 'dya'"), ({"by": "day"}, "a number")],
)
def test_a_course_needs_covariates_that_can_be_drawn(fit, ax, options, message):
    with pytest.raises(InputError, match=message):
        plots.expected(fit, ax=ax, **options)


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
