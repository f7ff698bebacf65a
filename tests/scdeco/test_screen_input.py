"""What a screen takes: containers, chosen pairs, depths, cell types, and bad input."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from omics_pymc import InputError
from scdeco_pymc import CopulaModel, Priors, simulate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def annotated(counts, obs):
    return anndata.AnnData(
        sparse.csr_array(counts.to_numpy()), obs, pd.DataFrame(index=counts.columns)
    )


def same_numbers(first, second, **tolerance):
    pd.testing.assert_frame_equal(
        first.select_dtypes("number"), second.select_dtypes("number"), **tolerance
    )


@pytest.fixture(scope="module")
def wide(experiment):
    return experiment(genes=110, donors=4, size=40)


def test_order_container_and_blocks_change_nothing(
    run, counts, cells, results, small_blocks, tmp_path
):
    counts = counts.sample(frac=1, random_state=0).iloc[:, ::-1]
    annotated(counts, cells.loc[counts.index]).write_h5ad(tmp_path / "cells.h5ad")
    found = run(tmp_path / "cells.h5ad", None, cores=2).set_index(["feature2", "feature1"])
    found = found.loc[list(zip(results["feature1"], results["feature2"], strict=True))]
    assert_allclose(found["estimate"], results["estimate"], atol=0.003)
    assert_allclose(found["se"], results["se"], rtol=0.02)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"features": ["g3", "g1", "g2"]}, ["g3 g1", "g3 g2", "g1 g2"]),
        ({"features": "g2"}, ["g2 g0", "g2 g1", "g2 g3"]),
        ({"against": ["g1", "g0"]}, ["g2 g1", "g2 g0", "g3 g1", "g3 g0"]),
        ({"features": ["g0", "g1"], "against": ["g1", "g0", "g3"]}, ["g0 g1", "g0 g3", "g1 g3"]),
        ({"features": np.array([True, False, False, True])}, ["g0 g3"]),
        ({"features": pd.Series({"g3": True, "g0": False, "g1": True})}, ["g3 g1"]),
        ({"pairs": [("g3", "g0"), ("g1", "g3"), ("g0", "g3")]}, ["g3 g0", "g1 g3"]),
    ],
)
def test_chosen_features_give_each_pair_once(run, counts, chosen, expected):
    found = run(counts.iloc[:, :4], **chosen)
    assert list(found["feature1"] + " " + found["feature2"]) == expected


def test_listed_pairs_get_the_numbers_of_the_whole_screen(run, wide, monkeypatch):
    monkeypatch.setattr("scdeco_pymc.screening.tasks._BLOCK", (60, 60))
    whole = run(*wide, donor=None)
    rows = whole.sample(60, random_state=0).reset_index(drop=True)
    same_numbers(
        run(*wide, donor=None, pairs=rows).drop(columns="q_value"),
        rows.drop(columns="q_value"),
        atol=1e-4,
    )


@pytest.mark.parametrize("column", ["total_counts", "n_counts", "nCount_RNA", "depth"])
def test_a_usual_column_is_the_depth(run, counts, cells, results, column):
    found = run(annotated(counts, cells.rename(columns={"depth": column})), None, depth="auto")
    assert found.attrs["depth"] == {"counts": [column]}
    same_numbers(found, results)


def test_otherwise_the_depth_is_the_sum_over_enough_features(run, wide):
    counts, cells = wide[0].copy(), wide[1].assign(depth=np.arange(len(wide[1])) % 7 + 1)
    counts.iloc[0] = 0
    with pytest.warns(UserWarning, match="1 cells are left out, as they have no counts"):
        found = run(counts, cells, depth="auto", features=["g0", "g1"])
    assert found.attrs["depth"] == {"counts": ["sum over 110 features of counts"]}
    same_numbers(
        found, run(counts[1:], cells.assign(depth=counts.sum(axis=1)), features=["g0", "g1"])
    )
    model = CopulaModel(counts[1:], ("g0", "g1"))
    assert_allclose(model.margins[0].predictors["mu"].offset, np.log(counts[1:].sum(axis=1)))
    assert "PLN; mean ~ 1; depth sum over 110" in model.describe()["Feature 1"]


def test_with_no_depth_to_find_only_a_few_features_go_on(run, counts, cells):
    cells = cells.drop(columns="depth")
    with pytest.raises(InputError, match=r"Cannot find the sequencing depth.*depth=None"):
        run(counts, cells, depth="auto")
    assert run(counts.iloc[:, :3], cells, depth="auto").attrs["depth"] == {"counts": [None]}
    assert CopulaModel(counts, ("g0", "g1")).describe()["Feature 1"].endswith("no depth")


def test_a_sum_that_follows_a_few_features_is_no_depth(run, wide):
    with pytest.raises(InputError, match="would follow a few of them"):
        run(wide[0].assign(g0=wide[0]["g0"] * 100), wide[1].drop(columns="depth"), depth="auto")


def test_each_modality_has_its_own_depth(run, counts, cells, wide):
    counts, cells = wide
    genes, peaks = counts.iloc[:, :4], counts.iloc[:, 4:].add_prefix("p")
    rna = annotated(genes, pd.DataFrame({"total_counts": cells["depth"]}))
    data = mudata.MuData({"rna": rna, "atac": annotated(peaks, cells[[]])})
    given = {"pairs": [("g0", "pg4"), ("g1", "pg9")], "cells": cells.drop(columns="depth")}
    found = run(data, **given, depth="auto")
    assert found.attrs["depth"] == {
        "rna": ["total_counts of rna"],
        "atac": ["sum over 106 features of atac"],
    }
    given["cells"] = cells.assign(reads=peaks.sum(axis=1))
    same_numbers(found, run([genes, peaks], **given, depth=("depth", "reads")))


def test_peaks_beside_genes_in_one_table_have_their_own_depth(run, counts, cells):
    table = counts.iloc[:, :2].set_axis(["MALAT1", "chr11-65013281-65014841"], axis=1)
    found = run(table, cells.assign(nCount_RNA=cells["depth"], nCount_peak=2.5), depth="auto")
    assert found.attrs["depth"] == {"counts": ["nCount_RNA", "nCount_peak"]}


def test_annotations_in_a_table_are_not_genes(run, counts, cells):
    table = counts.rename(columns={"g3": "ID2", "g4": "MT-CO1"})
    extras = {
        "seurat_clusters": np.arange(len(cells)) % 5,
        "percent.mt": 1.5,
        "all": 2 * counts.sum(axis=1),
    }
    with pytest.warns(UserWarning, match="describe cells"):
        found = run(
            table.join(cells.rename(columns={"depth": "n_counts"})).assign(**extras),
            None,
            depth="auto",
        )
    assert {*found["feature1"], *found["feature2"]} == set(table)
    assert set(found.attrs["left_out"]["annotations"]) == {"time", *extras}


def test_features_too_sparse_to_say_anything_are_listed(run, wide):
    counts = wide[0].assign(g7=0, g9=np.arange(len(wide[0])) < 5).astype(int)
    with pytest.warns(UserWarning, match="2 features are left out"):
        found = run(counts, wide[1])
    assert found.attrs["left_out"]["features"] == ["g7", "g9"]
    assert len(found) == 108 * 107 // 2


def test_by_screens_each_cell_type_and_reports_the_rest(run, counts, cells):
    kind = np.where(np.arange(len(cells)) % 2, "T", "B").astype(object)
    kind[np.flatnonzero(cells["donor"] == "d0")[::3]], kind[-4:] = "NK", "rare"
    with pytest.warns(UserWarning, match="is not screened") as warned:
        found = run(cells=cells.assign(kind=kind), by="kind")
    assert len(warned) == 2
    assert list(found.attrs["left_out"]["levels"]) == ["NK", "rare"]
    for level, rows in found.groupby("kind"):
        same_numbers(rows.reset_index(drop=True), run(counts[kind == level]))


def test_tiny_samples_are_left_out_aloud(run, counts, cells):
    cells = cells.copy()
    cells.iloc[:3, 0] = "stray"
    with pytest.warns(UserWarning, match="3 cells are left out.*'stray / Pre'"):
        found = run(counts.iloc[:, :3], cells)
    pd.testing.assert_frame_equal(found, run(counts.iloc[3:, :3]), atol=1e-3)


def test_the_full_models_mean_bends_only_where_the_data_do():
    cells = pd.DataFrame({"x": np.linspace(-2, 2, 1000)})
    cells["bump"] = np.exp(-4 * cells["x"] ** 2)
    data = simulate("PLN", cells, mean=("~ bump", "~ x"), beta1=(0, 2), random_seed=1)
    bent, straight = CopulaModel(data, ("y1", "y2"), correlation="~ x").arguments()["mean"]
    assert (bent[:6], straight) == ("~ bs(x", "~ x")
    published = CopulaModel(data, ("y1", "y2"), correlation="~ x", priors=Priors.published())
    assert published.arguments()["mean"] == ["~ x", "~ x"]


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({"donor": lambda c: c["arm"]}, {}, r"Too few donors to test 'Group\[Post\]'"),
        ({"donor": "one"}, {}, "Too few donors"),
        ({"donor": lambda c: c.index}, {}, "Too few donors"),
        ({}, {"donor": "Group"}, "Too few donors"),
        ({"arm": lambda c: c["donor"] == "d0"}, {"correlation": "~ Group + arm"}, "test 'arm"),
        ({"donor": lambda c: c["donor"].mask(c.index == "c4")}, {}, "no donor: row 'c4'"),
        ({"depth": lambda c: c["depth"].mask(c.index == "c4", 0)}, {}, "depth of 0: row 'c4'"),
        ({}, {"donor": "Patient"}, "no column 'Patient'"),
        ({}, {"by": "donor"}, "No level of 'donor' can be screened"),
        ({}, {"correlation": "~ Group + (1 | donor)"}, "pass donor='donor'"),
        ({}, {"correlation": "~ 0 + Group"}, "needs an intercept"),
        ({}, {"features": ["g1", "g1"]}, "repeats 'g1'"),
        ({}, {"features": ["g1", "g99"]}, "no column 'g99'"),
        ({}, {"features": [True, False]}, "mask of 2 values"),
        ({}, {"pairs": [("g1", "g1")]}, "without two different features: 'g1 with g1'"),
        ({}, {"pairs": [("g1", "g2", "g3")]}, "3 columns"),
        ({}, {"pairs": [("g1", "g2")], "features": "g1"}, "not both"),
        ({}, {"marginals": ("NB", "ZINB")}, "is for features= and against="),
        ({}, {"marginals": {"g0": "NB"}}, "no entry for 'g1'"),
        ({}, {"top": 0}, "top"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bad_input_is_refused_by_name(run, cells, change, given, message):
    with pytest.raises(InputError, match=message):
        run(cells=cells.assign(**change), **given)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0.5, "fractional.*'g9'"),
        (-1, "negative.*'g9'"),
        (np.nan, "missing.*'g9'"),
        (np.inf, "infinite"),
    ],
)
def test_bad_counts_are_refused_by_name(run, counts, cells, value, message):
    with pytest.raises(InputError, match=message):
        run(annotated(counts.assign(g9=value), cells), None)
