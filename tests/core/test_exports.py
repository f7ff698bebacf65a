"""Files that other tools write: metadata, workbooks and single cells."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
import xlwt
from pandas.testing import assert_frame_equal

from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design
from omics_pymc.io.cells import read_cells
from omics_pymc.io.files import read_annotated
from omics_pymc.io.tables import read_table
from scdeco_pymc.data.dataset import Dataset

CELLS = pd.DataFrame(
    {"CD3E": [0, 4, 1], "CD4": [2, 0, 7]}, pd.Index(["c1", "c2", "c3"], name="cell_id")
)


@pytest.fixture
def exports(inputs):
    return inputs / "exports"


def test_a_header_one_short_names_no_ids(exports):
    totals = read_table(exports / "totals_write_table.tsv", "totals")
    assert_frame_equal(totals, read_table(exports / "totals.csv", "totals"))
    samples = read_table(exports / "phyloseq_sample_data.tsv", "samples")
    assert samples.loc["s2"].to_dict() == {"SampleID": "s2", "group": "b"}


def test_qiime_2_declares_missing_values_and_semantic_types(exports):
    sex = read_table(exports / "metadata_insdc.tsv", "samples")["sex"]
    assert list(sex.index[sex.isna()]) == ["s3", "s6"]
    with pytest.raises(InputError, match=r"FeatureTable\[PresenceAbsence\], which holds no reads"):
        read_table(exports / "presence_absence.qza", "counts")


def test_a_workbook_is_read_as_excel_shows_it(exports):
    assert list(read_table(exports / "float_ids.xlsx", "totals").index[:2]) == ["101", "102"]
    with pytest.raises(InputError, match="'B2', 'B3' hold formulas with no stored value"):
        read_table(exports / "uncached_formulas.xlsx", "totals")


def test_xls_is_a_workbook_or_text(tmp_path, monkeypatch):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Run 1")
    for i, row in enumerate([["sample_id", "a"], [101, 1.234], ["s2", 850]]):
        for j, value in enumerate(row):
            sheet.write(i, j, value)
    book.save(tmp_path / "book.xls")
    (tmp_path / "text.xls").write_text("sample_id\ta\n101\t1.2340\ns2\t850\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("~/book.xls", "~/book.xls#Run 1", "~/text.xls"):
        assert read_table(name, "qpcr").to_dict() == {"a": {"101": 1.234, "s2": 850}}


def test_thousands_points_have_one_reading_or_none(inputs):
    table = read_table(inputs / "typed/qpcr_points.xlsx", "qpcr")
    assert_frame_equal(table, read_table(inputs / "typed/qpcr.csv", "qpcr"))
    with pytest.raises(InputError, match=r"'12\.345'.*thousands separator"):
        read_table(inputs / "typed/qpcr_points.tsv", "qpcr")


@pytest.mark.parametrize(
    ("file", "formula", "message"),
    [
        ("cells_inf.csv", "~ logdose", "infinite values.*'logdose'"),
        ("samples_week.csv", "~ week", "numbers written as text: '02'"),
        ("samples.csv", "~ visit_date", "holds dates"),
        ("samples_subject_case.csv", "~ (1 | subject)", "'P1', 'p1'"),
    ],
)
def test_a_covariate_never_changes_its_type(inputs, file, formula, message):
    with pytest.raises(InputError, match=message):
        Design.from_formula(formula, read_table(inputs / "typed" / file, "samples"), "samples")


def test_cell_ranger_files_have_their_genes_names(exports, tmp_path):
    for path in (exports / "10x_folder").iterdir():  # as GEO names them, and unpacked
        with gzip.open(path) as packed, (tmp_path / f"GSM1_{path.stem}").open("wb") as file:
            shutil.copyfileobj(packed, file)
    features = pd.read_csv(exports / "10x_folder/features.tsv.gz", sep="\t", header=None)
    entries = pd.read_csv(tmp_path / "GSM1_matrix.mtx", sep=" ", comment="%").to_numpy()
    expected = np.zeros(entries[:, [1, 0]].max(axis=0))
    expected[entries[:, 1] - 1, entries[:, 0] - 1] = entries[:, 2]
    for path in (exports / "10x.h5", exports / "10x_folder", tmp_path):
        (source,) = Dataset(path, None, None, "data").measurements
        np.testing.assert_array_equal(source.take(list(features[1])), expected)


def test_h5ad_files_with_raw_counts_or_no_x(exports):
    genes = list(read_annotated(exports / "seuratdisk_raw.h5ad").var_names)
    (source,) = Dataset(exports / "seuratdisk_raw.h5ad", None, "raw", "data").measurements
    assert list(source.take(genes).columns) == genes
    assert (source.positions(genes) >= 0).all()
    (source,) = Dataset(exports / "no_X.h5ad", None, None, "data").measurements
    with pytest.raises(InputError, match=r"no X. Set layer= to one of: 'counts'"):
        source.take(source.columns[:1])


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("cell_id,CD3E,CD4\nc1,0,2\nc2,4,0\nc3,1,7\n", ["c1"]),
        ("Gene,c1,c2,c3\nCD3E,0,4,1\nCD4,2,0,7\n", []),
        ("gene_id,gene_name,c1,c2,c3\nENSG1,CD3E,0,4,1\nENSG2,CD4,2,0,7\n", []),
        (",c1,c2,c3\nCD3E,0,4,1\nCD4,2,0,7\n", ["c1", "c2", "c3", "c4"]),
        ("c1\tc2\tc3\nCD3E\t0\t4\t1\nCD4\t2\t0\t7\n", ["c1", "c2", "c3"]),
    ],
)
def test_genes_may_be_in_rows(tmp_path, text, known):
    (tmp_path / "t.csv").write_text(text)
    found = read_cells(tmp_path / "t.csv", "data", require_ids=bool(known), known=known)
    assert_frame_equal(found, CELLS)


def test_barcodes_show_where_the_cells_are():
    cells = CELLS.set_axis([f"AAACCTGAGAAACC{end}-1" for end in "ACG"]).rename_axis("cell_id")
    assert_frame_equal(read_cells(cells.T, "data", require_ids=False), cells)
    with pytest.raises(InputError, match=r"'CD4' is a row of data.*'gene'"):
        Dataset(CELLS.rename_axis(None).T, None, None, "data").locate(["CD4"])


def test_a_column_of_target_genes_leaves_cells_in_rows():
    cells = pd.DataFrame({"gene": ["KLF1", "KLF1", "none"], "HBB": [3, 4, 9]})
    assert read_cells(cells, "data", require_ids=False).shape == (3, 2)
