"""File formats, and text as people save it."""

import csv
import gzip
import io
import sys
import zipfile
from pathlib import Path

import anndata
import biom
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from omics_pymc.errors import InputError
from omics_pymc.io import limits
from omics_pymc.io.files import read_annotated
from omics_pymc.io.tables import read_table

DATA = Path(__file__).parents[3] / "shared" / "data"
CLEAN = "sample_id,L. iners,Böck [x]/2,site\n001,1234.5,7,gut\nNA,0.25,1200,skin\n1e5,,3,gut\n"
EXPECTED = pd.DataFrame(
    {
        "L. iners": [1234.5, 0.25, np.nan],
        "Böck [x]/2": [7, 1200, 3],
        "site": ["gut", "skin", "gut"],
    },
    index=pd.Index(["001", "NA", "1e5"], name="sample_id"),
)
SEMICOLONS = CLEAN.replace(",", ";")


def read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, "counts", **options)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace("4.5", "4,5").replace("0.25", "0,25"),
    "thousands points": SEMICOLONS.replace("1234.5", "1.234,5").replace("0.25;1200", "0,25;1.200"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "thousands spaces": CLEAN.replace("1200", "1\u00a0200"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "title": "Run 4\nExported,2024,,\n\n" + CLEAN,
    "title, unknown id header": "Run 4\n\n" + CLEAN.replace("sample_id", "tube"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("gut\n", "gut\n,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "R write.csv": CLEAN.replace("sample_id", '""').replace(",,", ",NA,"),
    "R write.table": CLEAN.replace("sample_id,", "").replace(",", "\t"),
    "R write.table, spaces": '"L. iners" "Böck [x]/2" "site"\n'
    + CLEAN.split("\n", 1)[1].replace(",,", ",NA,").replace(",", " "),
    "row numbers": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())),
    "QIIME 2": CLEAN.replace("sample_id", "#SampleID").replace(
        "site\n", "site\n#q2:types,numeric,numeric,\n# a comment\n"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(tmp_path, form):
    assert_frame_equal(read(tmp_path, SAVED[form]), EXPECTED)


def test_gzip_and_parquet(tmp_path):
    assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.GZ"), EXPECTED)
    for frame in (EXPECTED, EXPECTED.reset_index(), EXPECTED.rename_axis(None)):
        assert_frame_equal(read(tmp_path, frame.to_parquet(), "t.parquet"), EXPECTED)


def test_excel_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    EXPECTED.to_excel(path, sheet_name="Run 1", startrow=2, startcol=1)
    assert_frame_equal(read_table(path, "counts"), EXPECTED)
    with pd.ExcelWriter(path, mode="a") as book:
        EXPECTED[:1].to_excel(book, sheet_name="qPCR")
    assert len(read_table(path, "qpcr")) == 1
    assert_frame_equal(read_table(f"{path}#Run 1", "counts"), EXPECTED)
    with pytest.raises(InputError, match=r"'Run 1', 'qPCR'\. Name the one"):
        read_table(path, "counts")


def test_biom_and_qza(tmp_path):
    table = biom.Table(np.array([[1, 0, 5], [0, 2, 9]]), ["a/b", "c"], ["001", "NA", "s"])
    with h5py.File(tmp_path / "hdf5.biom", "w") as file:
        table.to_hdf5(file, "test")
    (tmp_path / "json.biom").write_text(table.to_json("test"))
    with zipfile.ZipFile(tmp_path / "table.qza", "w") as archive:
        archive.write(tmp_path / "hdf5.biom", "uuid/data/feature-table.biom")
    for name in ("hdf5.biom", "json.biom", "table.qza"):
        found = read_table(tmp_path / name, "counts").to_dict()
        assert found == {"a/b": {"001": 1, "NA": 0, "s": 5}, "c": {"001": 0, "NA": 2, "s": 9}}


def test_h5ad_is_opened_backed_or_read_as_a_table(tmp_path):
    counts = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], ["c1", "c2"], ["a", "b"])
    anndata.AnnData(counts).write_h5ad(tmp_path / "cells.h5ad")
    assert read_annotated(tmp_path / "cells.h5ad").isbacked
    assert read_table(tmp_path / "cells.h5ad", "data").to_dict() == counts.to_dict()


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "biom", None)
    with pytest.raises(InputError, match="pip install biom-format"):
        read(tmp_path, "{}", "t.biom")


def test_a_first_column_that_is_not_the_ids_holds_numbers(tmp_path):
    assert read(tmp_path, "age;Sample ID\n\N{MINUS SIGN}3,5;01\n").to_dict() == {
        "age": {"01": -3.5}
    }


def test_codes_stay_text_in_any_column(tmp_path):
    table = read(tmp_path, "id\tsubject\trun\n#q2:types\t\tcategorical\na\t01\t1\nb\t1\t2\n")
    assert table.to_dict("list") == {"subject": ["01", "1"], "run": ["1", "2"]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("y1,y2\n1,2\n3,4\n", 2),
        ("g,y\na,2\na,4\n", 2),
        ("bc,y\na,2\nb,4\n", 1),
        (",y\n0,2\n1,4", 1),
    ],
)
def test_where_ids_are_optional_a_first_column_of_data_is_kept(tmp_path, content, columns):
    assert read(tmp_path, content, require_ids=False).shape == (2, columns)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "id,a\n", "no rows"),
        ("t.csv", "id;a;b\ns1;1.234;5\ns2;7;8\n", "'1.234'.*thousands separator"),
        ("t.csv", "id\ta\tb\ns1\t1,234\t5\ns2\t7\t8\n", "'1,234'.*thousands separator"),
        ("t.csv", "id,a,b\ns1,1,2\ns2,1,5,2\ns3,1,2\n", "column 4 has no name.*lines '3'"),
        ("t.csv", "id,g\ns1,a\ns2,b,note\ns3,c\n", "column 3 has no name"),
        ("t.csv", "id\ta\ns1\t15.000\ns2\t35\n", "'15.000'.*thousands separator"),
        ("t.csv", "id,,b\ns1,1,2\ns2,3,4\n", "column 2 has no name"),
        ("t.csv", "sample_id,a,b\ns1,1,5,2\ns2,3,5,4\n", "column 4 has no name"),
        ("t.csv", 'id,a\ns1,"1\ns2,2\n', "quotation mark"),
        ("t.csv", "id,a,a\ns1,1,2\n", "duplicate columns"),
        ("t.csv", ",a\n0,5\n1,6\n", "row numbers"),
        ("t.csv", "id,a\ns1,1\ns2,2\nTotal,3\n", "'Total' is the sum"),
        ("t.csv", b"PK\x03\x04\0\0", "not plain text"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-9], "is complete"),
        ("t.xlsx", CLEAN, "extension matches"),
        ("t.parquet", CLEAN, "extension matches"),
        ("t.ods", b"", "Save it as .xlsx"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_unusable_files_are_explained(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"counts from .*absent\.csv.*no such file"):
        read_table(tmp_path / "absent.csv", "counts")


def test_archives_that_unpack_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("uuid/data/feature-table.biom", b"0" * 200_000)
    with h5py.File(tmp_path / "sparse", "w") as file:
        file.create_dataset("data", (10**11,), "f8", chunks=True)
    for name, content in {
        "t.csv.gz": gzip.compress(b"0" * 200_000),
        "t.qza": packed.getvalue(),
        "t.xlsx": packed.getvalue(),
        "t.biom": (tmp_path / "sparse").read_bytes(),
        "t.h5ad": (tmp_path / "sparse").read_bytes(),
    }.items():
        with pytest.raises(InputError, match="more than the limit"):
            read(tmp_path, content, name)


def test_small_files_that_describe_huge_tables_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["XFD1"] = book.active["A1000000"] = "x"
    book.save(tmp_path / "far.xlsx")
    for name, content in {
        "t.csv": "a," * 50_000 + "\n1" * 50_000,
        "t.biom": '{"shape": [1000000, 1000000]}',
        "t.xlsx": (tmp_path / "far.xlsx").read_bytes(),
    }.items():
        with pytest.raises(InputError, match="the limit is"):
            read(tmp_path, content, name)


names = st.text("abé01 /-[]();,.'\"=", min_size=1, max_size=12).map(lambda text: f"x{text}".strip())
amounts = st.integers(0, 10**12) | st.floats(0, 1e12).map(lambda x: round(x, 2))


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(
    data=st.data(),
    ids=st.lists(
        names | st.sampled_from(["001", "NA", "1e5"]), min_size=2, max_size=6, unique=True
    ),
    taxa=st.lists(names, min_size=1, max_size=5, unique=True),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]),
    title=st.sampled_from(["", "Plate 1\n\n", "Counts, by sample; final\n\n"]),
)
def test_any_table_survives_a_round_trip(tmp_path_factory, data, ids, taxa, dialect, title):
    values = [[data.draw(amounts) for _ in taxa] for _ in ids]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect[0])
    writer.writerow(["sample_id", *taxa])
    for sample, row in zip(ids, values, strict=True):
        writer.writerow([sample, *(str(value).replace(".", dialect[1]) for value in row)])
    table = read(tmp_path_factory.getbasetemp(), title + text.getvalue())
    assert (list(table.index), list(table.columns)) == (ids, taxa)
    assert table.to_numpy().tolist() == values


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data sets")
def test_files_written_by_other_programs():
    tables = [read_table(path, "counts") for path in (DATA / "fmt_biom").glob("*.biom")]
    assert len(tables) == 5
    assert all(table.loc["Sample1"].tolist() == [0, 5, 0, 2, 0] for table in tables)
    artifact = read_table(DATA / "fmt_qiime2/table.qza", "counts")
    assert artifact.to_numpy().sum() == 157_298
    metadata = read_table(DATA / "fmt_qiime2/sample-metadata.tsv", "samples")
    assert set(metadata.index) == set(artifact.index)
    assert read_annotated(DATA / "fmt_h5ad/anndata_0.7.0.h5ad").shape == (30, 20)
    assert read_annotated(DATA / "fmt_h5ad/mudata_0.3.10.h5mu").mod["mod2"].shape == (100, 30)
