"""Tables, AnnData and MuData give the same model, and bad input is refused by name."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from omics_pymc import InputError
from scdeco_pymc import CopulaModel, Priors, simulate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*names:UserWarning")

DATA = simulate("NB", 40, random_seed=1).assign(depth=np.arange(1.0, 41), group=["a", "b"] * 20)
COUNTS, CELLS = DATA[["y1", "y2"]], DATA.drop(columns=["y1", "y2"])
DEFAULTS = {"features": ("y1", "y2"), "marginals": "NB", "correlation": "~ x", "depth": "depth"}


def model(data=DATA, **options):
    return CopulaModel(data, **(DEFAULTS | options))


def assert_same(found, expected=None):
    expected = expected or model()
    for part in "values", "cells":
        pd.testing.assert_frame_equal(getattr(found, part).loc[DATA.index], getattr(expected, part))


def annotated(counts=COUNTS, kind=np.asarray, obs=CELLS):
    var = pd.DataFrame(index=counts.columns)
    return anndata.AnnData(kind(counts.to_numpy(np.float32)), obs.loc[counts.index].copy(), var)


def changed(column, value):
    table = DATA.astype({column: object if isinstance(value, str) else float})
    table.loc["cell7", column] = value
    return table


def test_tables_are_joined_by_id_whatever_their_order(tmp_path):
    COUNTS[["y2"]].iloc[::-1].to_csv(tmp_path / "second.csv")
    more = pd.concat([CELLS, CELLS.iloc[:1].rename({"cell1": "other"})]).sample(
        frac=1, random_state=0
    )
    assert_same(model([COUNTS[["y1"]], tmp_path / "second.csv"], cells=more))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_anndata_in_memory_and_on_disk(kind, tmp_path):
    data = annotated(COUNTS.assign(other=1)[["y2", "other", "y1"]], kind)
    assert_same(model(data))
    assert_same(model(data[::-1]))
    data.write_h5ad(tmp_path / "cells.h5ad")
    assert_same(model(tmp_path / "cells.h5ad"))
    assert_same(model(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")))


def test_only_the_used_columns_are_made_dense():
    n = 200_000  # 320 GB if dense
    matrix = sparse.csr_matrix(([1.0, 2.0, 3.0], ([0, 1, 2], [0, 1, 0])), shape=(n, n))
    with pytest.warns(UserWarning, match="199,997 cells are left out, as they have no counts"):
        found = CopulaModel(anndata.AnnData(matrix), ("0", "1"), "NB")
    assert list(found.values.sum()) == [4, 2]


def test_normalised_values_point_to_the_layer_of_counts():
    data = annotated(kind=sparse.csr_matrix)
    data.raw = data.copy()
    data.layers["scaled"], data.layers["counts"] = data.X / 3, data.X.copy()
    data.X = data.X.log1p()
    with pytest.raises(InputError, match=r"fractional values.*'y1'.*layer='counts'"):
        model(data)
    assert_same(model(data, layer="counts"))
    assert_same(model(data, layer=("raw", "counts")))
    with pytest.raises(InputError, match=r"no layer 'count'.*'counts'"):
        model(data, layer="count")
    with pytest.raises(InputError, match="no layer holds counts"):
        model(annotated(COUNTS / 7))


def test_modalities_are_matched_by_cell_name():
    rna, protein = annotated(COUNTS[["y1"]]), annotated(COUNTS[["y2"]].iloc[::-1], obs=CELLS[[]])
    assert_same(model(mudata.MuData({"rna": rna, "protein": protein})))
    with pytest.raises(InputError, match=r"data\['protein'\] has no row.*'cell40'.*intersect_obs"):
        model(mudata.MuData({"rna": rna, "protein": protein[1:].copy()}))

    protein.var_names = ["y1"]
    both = mudata.MuData({"rna": rna, "protein": protein})
    with pytest.raises(InputError, match="Write it as 'rna:y1'"):
        model(both)
    found = model(both, features=("rna:y1", "protein:y1"))
    np.testing.assert_array_equal(found.values, COUNTS)


def test_a_third_gene_may_be_the_covariate():
    found = model(annotated(COUNTS.assign(y3=np.arange(40))), correlation="~ log1p(y3)")
    np.testing.assert_allclose(found.correlation.design.matrix[:, 1], np.log1p(np.arange(40)))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (changed("y1", -1), {}, "data has negative values.*'cell7', column 'y1'"),
        (changed("y2", np.nan), {}, "data has missing values: row 'cell7', column 'y2'"),
        (changed("y1", 1.5), {}, "fractional.*'cell7'.*raw counts"),
        (changed("y1", "many"), {}, "text where numbers belong.*'cell7'"),
        (DATA, {"marginals": "GA"}, "zeros, which GA cannot give.*'ZIGA'"),
        (DATA, {"marginals": "ZIBeta", "depth": None}, r"outside \(0, 1\).*not percentages"),
        (DATA.assign(y1=[0, 1, 0.5, 0.2] * 10), {"marginals": ("Beta", "NB")}, "'ZOIBeta'"),
        (
            DATA.assign(y1=[0, 1] * 20),
            {"marginals": ("ZOIBeta", "NB"), "depth": None},
            "no values inside",
        ),
        (DATA.assign(y1=[0.1, 0.5] * 20), {"marginals": ("Beta", "NB")}, "no sense for Beta"),
        (DATA.assign(y2=0), {}, "'y2' is 0 in every cell"),
        (DATA.rename({"cell2": "cell1"}), {}, "duplicate ids: 'cell1'"),
        (COUNTS, {"cells": CELLS.iloc[1:]}, "cells has no row for these ids of data: 'cell1'"),
        (COUNTS.reset_index(drop=True), {"cells": CELLS}, "never paired by position"),
        ([DATA.drop(columns="y2"), COUNTS[["y2"]][2:]], {}, r"data\[1\] has no row.*'cell1'"),
        (DATA, {"cells": CELLS.assign(x=0.0)}, "'x' differs between cells and data"),
        (DATA, {"features": ("y1", "Y2")}, "no column 'Y2'. Did you mean 'y2'"),
        (DATA, {"features": ("y1", "y1")}, "two different columns"),
        (DATA, {"features": "y1"}, "two different columns"),
        (DATA, {"marginals": ("NB", "Poisson")}, "Unknown marginal 'Poisson'.*'ZINB'"),
        (DATA, {"marginals": ("NB", "NB", "NB")}, "marginals has 3 entries"),
        (DATA, {"correlation": "~ age"}, "no column 'age'"),
        (DATA.assign(v=2 * DATA["x"]), {"mean": "~ x + v"}, "collinear"),
        (changed("x", np.nan), {}, "missing values.*'cell7', column 'x'"),
        (changed("depth", 0), {}, "depth of 0: row 'cell7'"),
        (DATA, {"depth": DATA["depth"]}, "depth must name a column"),
        (changed("depth", 5000), {"offset": "depth"}, "too large to be logs.*depth="),
        (DATA, {"layer": "counts"}, "is a table and has no layers"),
        (DATA, {"priors": {}}, "priors must be"),
    ],
)
def test_bad_input_is_refused_by_name(data, options, message):
    with pytest.raises(InputError, match=message):
        model(data, **options)


def test_bad_priors_and_truth_are_refused():
    with pytest.raises(InputError, match="mean_sd is -1"):
        Priors(mean_sd=-1)
    with pytest.raises(InputError, match="tau has 3 values"):
        simulate(tau=(0, 1, 2))
    with pytest.raises(InputError, match="has no 'eta2'"):
        simulate(("ZINB", "NB"), eta2=(0, 1))
