from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from omics_pymc.errors import InputError
from paramedic_pymc.data.count_exports import open_counts
from paramedic_pymc.data.counts import tidy_counts
from paramedic_pymc.data.readers import read_assays, read_qpcr, read_study

DATA = Path(__file__).parents[3] / "shared" / "data"
IDS = ["001", "NA", "s3", "s4"]
COUNTS = pd.DataFrame(
    np.arange(24.0).reshape(4, 6), pd.Index(IDS, name="sample_id"), list("abcdef")
)
QPCR = pd.DataFrame({"a": [100.5, 0, np.nan, 7], "b": [3e9, 40, 5, 0]}, COUNTS.index)


def read_counts(source, name, sample_ids, keep=()):
    ids = pd.Index(list(sample_ids), dtype="str")
    return tidy_counts(open_counts(source, name, keep), name, ids, keep, None, ())


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return save


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    rows=st.permutations(IDS),
    taxa=st.permutations(list(COUNTS)),
    turned=st.booleans(),
    layout=st.sampled_from(["wide", "turned", "long"]),
    header=st.sampled_from([None, "sample_id"]),
    as_files=st.booleans(),
)
def test_layout_and_order_change_nothing(
    tmp_path_factory, rows, taxa, turned, layout, header, as_files
):
    counts, qpcr = COUNTS.loc[rows, taxa].rename_axis(header), QPCR.rename_axis(header)
    if layout == "long":
        qpcr = QPCR.melt(var_name="Target", value_name="Quantity", ignore_index=False)[::-1]
    tables = [counts.T if turned else counts, qpcr.T if layout == "turned" else qpcr]
    if as_files:
        paths = [tmp_path_factory.getbasetemp() / name for name in ("counts.csv", "qpcr.csv")]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path)
        tables = paths
    counts, anchors, _ = read_study(tables[0], {"qpcr": tables[1], "totals": None})
    assert_frame_equal(counts, COUNTS, check_like=True)
    assert_frame_equal(anchors["qpcr"], QPCR, check_like=True)


def test_a_classic_table_loses_its_taxonomy(saved):
    path = saved(
        "# from biom\n#OTU ID\t1\t2\ttaxonomy\n1\t5.0\t6\tk; p; c; o\n2\t7\t8\tk; p; c; o\n"
    )
    for source in (path, pd.read_csv(path, sep="\t", skiprows=1)):
        table = read_counts(source, "counts", sample_ids=["1", "2"])
        assert table.to_dict("index") == {"1": {"1": 5, "2": 7}, "2": {"1": 6, "2": 8}}


def test_mothur_shared(saved):
    path = saved("label\tGroup\tnumOtus\tOtu1\tOtu2\n0.03\t007\t2\t4\t5\t\n0.03\t8\t2\t6\t7\t\n")
    table = read_counts(path, "counts", sample_ids=["007"])
    assert table.to_dict() == {"Otu1": {"007": 4, "8": 6}, "Otu2": {"007": 5, "8": 7}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,1,2\n1,5,6\n2,7,8\n", "samples or taxa"),
        ("id,a\n1,5\n1,6\n", "duplicate ids"),
        ("id,run,a\n1,x,5\n1,x,6\n", "duplicate ids within one 'run'"),
        ("id,run,a\n1,x,5\n2,,6\n", "no 'run' in rows '2'"),
        ("id|a|b\n1|5|6\n", "no taxa"),
    ],
)
def test_bad_counts_are_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_counts(saved(text), "counts", sample_ids=["1", "2"], keep=["run"])


def test_a_sample_may_recur_across_batches(saved):
    table = read_counts(saved("id,a,run\ns,5,1\ns,6,2\n"), "counts", sample_ids=["s"], keep=["run"])
    assert table.to_dict("list") == {"run": ["1", "2"], "a": [5, 6]}


def test_not_detected_is_zero_and_empty_is_not_measured(saved):
    words = ["Undetermined", "neg", "ND", "n.d.", "<LOD", "< 93,8", "", "NA", "1500,5"]
    path = saved("id;a\n" + "".join(f"s{i};{word}\n" for i, word in enumerate(words)))
    assert_array_equal(read_qpcr(path, "qpcr")["a"], [0] * 6 + [np.nan, np.nan, 1500.5])


def test_wells_become_replicate_rows(saved):
    path = saved(
        "* Instrument = X\n\n[Results]\n"
        "Well,Omit,Sample Name,Target Name,Task,CT,Quantity,plate\n"
        '1,false,007,a,UNKNOWN,27.1,"5,720.5",1\n'
        "2,false,007,a,UNKNOWN,27.2,5600,1\n"
        "3,true,007,a,UNKNOWN,12.0,9e9,1\n"
        "4,false,007,b,UNKNOWN,Undetermined,,1\n"
        "5,false,007,b,UNKNOWN,30,60,2\n"
        "6,false,,a,STANDARD,20,1e6,1\n"
    )
    table = read_qpcr(path, "qpcr", keep=["plate"])
    assert list(table.index) == ["007"] * 3
    assert table.pop("plate").tolist() == ["1", "1", "2"]
    assert_array_equal(table, [[5720.5, 0], [5600, np.nan], [np.nan, 60]])


def test_only_the_chosen_columns_are_read(saved):
    table = read_qpcr(
        saved("id,cells,state\ns,5e9,thawed\n"), "totals", columns=lambda _: ["cells"]
    )
    assert table.to_dict() == {"cells": {"s": 5e9}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,target,Cq\ns,a,20\n", "cycle thresholds"),
        ("id,iners Ct\ns,20\n", "cycle thresholds"),
        ("sample,target,x,y\ns,a,1,2\n", "Head that column 'quantity'"),
        ("sample,target,quantity\ns,a,1\n,a,2\n", "no 'sample'"),
        ("sample,target,quantity\ns,a,1\nt,A,2\n", "several ways"),
        ("id,a\ns,failed\n", "text.*row 's', column 'a'"),
    ],
)
def test_bad_qpcr_is_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_qpcr(saved(text), "qpcr")


def test_assays_from_a_dict_a_frame_or_a_file(saved):
    expected = {"M": ("001", "NA"), "B": ("b c",)}
    frame = pd.DataFrame({"assay": ["M", "B", "M"], "taxon": ["001", "b c", "NA"]})
    path = saved("Taxon,Assay\n001,M\nb c,B\nNA,M\n")
    for source in ({"M": ["001", "NA"], "B": "b c"}, frame, frame.set_index("assay"), path):
        assert read_assays(source) == expected
    with pytest.raises(InputError, match="pairs 'M' with nothing"):
        read_assays({"M": []})
    with pytest.raises(InputError, match="needs the columns"):
        read_assays(saved("a,b\nx,y\n"))


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data sets")
def test_real_exports():
    study = DATA / "mb_staemmler2016_spikein"
    classic = DATA / "fmt_biom/staemmler2016_classic.tsv.gz"
    counts, anchors, _ = read_study(classic, {"qpcr": study / "qpcr.csv"})
    assert_frame_equal(
        counts, pd.read_csv(study / "counts.csv", index_col=0) * 1.0, check_like=True
    )
    assert (anchors["qpcr"].loc["MID39"] == 0).all()

    wells = read_qpcr(DATA / "fmt_qpcr_exports/quantstudio7_standard_curve.txt", "qpcr")
    assert wells.index.value_counts().to_dict() == {"5K": 36, "10K": 35}
    assert wells.loc["5K", "RNase P"].mean() == pytest.approx(5314.592)  # the instrument's own mean
    for name in ("biorad_cfx_cq_results.csv", "lightcycler480_cq.txt"):
        with pytest.raises(InputError, match="cycle thresholds"):
            read_qpcr(DATA / "fmt_qpcr_exports" / name, "qpcr")
