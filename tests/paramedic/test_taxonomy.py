"""Taxonomies and mock communities."""

import zipfile

import biom
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from omics_pymc import InputError
from paramedic_pymc import ParamedicModel, simulate
from paramedic_pymc.data.mocks import read_mocks
from paramedic_pymc.data.taxonomy import find_taxonomy, groups_at, read_taxonomy

TAXA = ["007", "b", "c"]
NAMES = [["Bacteria", "P", "K"], ["Bacteria", "P", ""], ["Bacteria", "Q", ""]]
EXPECTED = pd.DataFrame(
    {
        "kingdom": "Bacteria",
        "phylum": list("PPQ"),
        "class": ["K", "unclassified P", "unclassified Q"],
    },
    pd.Index(TAXA, name="taxon"),
)
STYLES = {
    "Greengenes": lambda names: "; ".join(f"{r}__{n}" for r, n in zip("kpc", names, strict=True)),
    "MetaPhlAn": lambda names: "|".join(
        f"{r}__{n}" for r, n in zip("kpc", names, strict=True) if n
    ),
    "SILVA": lambda names: ";".join(f"D_{k}__{n or 'uncultured'}" for k, n in enumerate(names)),
    "mothur": lambda names: "".join(f"{n or names[1] + '_unclassified'}(98);" for n in names),
    "SINTAX": lambda names: ",".join(f"{r}:{n}" for r, n in zip("kpc", names, strict=True) if n),
    "RDP": lambda names: ";".join(["Root", *filter(None, names)]),
}
LINEAGES = dict(zip(TAXA, map(STYLES["Greengenes"], NAMES), strict=True))


@pytest.mark.parametrize("style", STYLES)
def test_lineages_in_any_style(style):
    lineages = dict(zip(TAXA, map(STYLES[style], NAMES), strict=True))
    assert_frame_equal(read_taxonomy(lineages, TAXA), EXPECTED)
    counts = pd.DataFrame(1, ["s"], list(lineages.values()))
    found = find_taxonomy(counts, counts.columns)
    assert_frame_equal(found.set_axis(EXPECTED.index), EXPECTED)


def test_qiime_2_s_taxonomy(tmp_path):
    rows = [f"{taxon}\t{lineage}\t0.9" for taxon, lineage in (LINEAGES | {"z": "k__X"}).items()]
    (tmp_path / "taxonomy.tsv").write_text(
        "\n".join(["Feature ID\tTaxon\tConfidence", *rows[::-1]])
    )
    with zipfile.ZipFile(tmp_path / "taxonomy.qza", "w") as archive:
        archive.write(tmp_path / "taxonomy.tsv", "uuid/data/taxonomy.tsv")
    for name in ("taxonomy.tsv", "taxonomy.qza"):
        assert_frame_equal(read_taxonomy(tmp_path / name, TAXA), EXPECTED)


def test_a_table_of_ranks_as_phyloseq_writes_it(tmp_path):
    table = pd.DataFrame(NAMES, TAXA, ["Kingdom", "Phylum", "Class"]).replace("", None)
    table.assign(Sequence="ACGT").to_csv(tmp_path / "taxa.csv", na_rep="NA")
    for source in (tmp_path / "taxa.csv", table.iloc[::-1, ::-1], EXPECTED):
        assert_frame_equal(read_taxonomy(source, TAXA), EXPECTED)


def test_counts_may_hold_their_own_taxonomy(tmp_path):
    about = [{"taxonomy": lineage.split("; ")} for lineage in LINEAGES.values()]
    table = biom.Table(np.arange(6).reshape(3, 2), TAXA, ["s", "t"], about)
    with h5py.File(tmp_path / "hdf5.biom", "w") as file:
        table.to_hdf5(file, "test")
    (tmp_path / "json.biom").write_text(table.to_json("test"))
    (tmp_path / "classic.tsv").write_text(table.to_tsv("taxonomy", "taxonomy", "; ".join))
    long = pd.DataFrame(NAMES * 2, columns=["Kingdom", "Phylum", "Class"])
    long.assign(OTU=TAXA * 2, Sample=list("sssttt"), Abundance=1).to_csv(tmp_path / "psmelt.csv")
    for name in ("hdf5.biom", "json.biom", "classic.tsv", "psmelt.csv"):
        assert_frame_equal(find_taxonomy(tmp_path / name, TAXA), EXPECTED)
    (tmp_path / "bare.biom").write_text(biom.Table(np.eye(3), TAXA, list("stu")).to_json("test"))
    assert find_taxonomy(tmp_path / "bare.biom", TAXA) is None
    assert find_taxonomy(pd.DataFrame(1, ["s"], TAXA), TAXA) is None


def test_equal_names_under_different_parents_stay_apart():
    lineages = {"a": "f__F;g__Clostridium;s__x", "b": "f__G;g__Clostridium", "c": "f__G;g__H;s__x"}
    found = read_taxonomy(lineages, list("abc"))
    assert list(groups_at(found, "Genus")) == ["Clostridium (F)", "Clostridium (G)", "H"]
    assert list(found["species"]) == ["Clostridium x", "unclassified Clostridium (G)", "H x"]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.sampled_from(["A", "B", ""])] * 3), min_size=1, max_size=8))
def test_groups_are_equal_exactly_where_lineages_are(rows):
    names = pd.DataFrame([("A", "A", "A"), *rows], columns=["order", "family", "genus"]).rename(str)
    found = read_taxonomy(names, names.index)
    for end, rank in enumerate(names.columns, start=1):
        paths = names.iloc[:, :end].agg("/".join, axis=1)
        assert list(pd.factorize(found[rank])[0]) == list(pd.factorize(paths)[0])


def test_taxa_that_an_assay_sums_keep_what_they_share():
    found = read_taxonomy(LINEAGES, ["007 + b", "c"], {"pair": ("007", "b")})
    assert found.loc["007 + b"].tolist() == ["Bacteria", "P"]


def test_a_faulty_taxonomy_is_explained():
    with pytest.raises(InputError, match="no row for 2 taxa of counts: 'x', 'y'"):
        read_taxonomy(LINEAGES, [*TAXA, "x", "y"])
    with pytest.raises(InputError, match="no row for 1 taxa of counts: 'x'"):
        read_taxonomy(LINEAGES, ["x"])
    with pytest.raises(InputError, match="two lineages: row 'b'"):
        read_taxonomy(pd.Series(["k__A", "k__B"], ["b", "b"]), ["b"])
    with pytest.raises(InputError, match="names no rank"):
        read_taxonomy({"b": "Unassigned"}, ["b"])
    with pytest.raises(InputError, match=r"rank is 'genus'.*'phylum'"):
        groups_at(EXPECTED, "genus")


def test_real_taxonomies(shared_data):
    folder = shared_data / "mb_barlow2020_dpcr"
    taxa = pd.read_csv(folder / "counts.csv", index_col=0).columns
    found = read_taxonomy(folder / "taxonomy.csv", taxa)
    assert found.loc["Bifidobacterium", "family"] == "Bifidobacteriaceae"
    assert found.loc["Eggerthellaceae_unc", "genus"] == "unclassified Eggerthellaceae"
    folder = shared_data / "mb_staemmler2016_spikein"
    taxa = pd.read_csv(folder / "counts.csv", index_col=0).columns
    found = find_taxonomy(shared_data / "fmt_biom/staemmler2016_classic.tsv.gz", taxa)
    assert_frame_equal(found, read_taxonomy(folder / "taxonomy.csv", taxa))
    assert found.loc["EF096569", "genus"] == "unclassified Lachnospiraceae"


DATA = simulate(6, 5, 2, random_seed=0)
MOCKS = pd.DataFrame(
    {"taxon_1": [0.5, 1 / 3], "taxon_2": [0.5, 1 / 3], "taxon_4": [0, 1 / 3]},
    DATA.counts.index[[1, 4]],
)


@pytest.mark.parametrize(
    "source",
    [
        MOCKS.iloc[::-1, ::-1],
        MOCKS.T.assign(genus="G"),
        MOCKS.round(2),
        (100 * MOCKS).round(),
        MOCKS.where(MOCKS > 0),
        MOCKS.melt(var_name="taxon", value_name="share", ignore_index=False),
    ],
)
def test_mocks_in_any_layout(source, tmp_path):
    source.to_csv(tmp_path / "mocks.csv")
    for given_as in (source, tmp_path / "mocks.csv"):
        assert_frame_equal(read_mocks(given_as, DATA.counts), MOCKS, check_names=False)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MOCKS.rename({MOCKS.index[0]: "x"}), "samples that counts lacks: 'x'"),
        (MOCKS.rename(columns={"taxon_4": "y"}), "taxa that counts lacks: 'y'"),
        (MOCKS.drop(columns="taxon_4"), f"sum to 1, but do not for '{MOCKS.index[1]}'.*0.6667"),
        (MOCKS.mul([0.9, 1], axis=0), f"sum to 1, but do not for '{MOCKS.index[0]}'"),
        (-MOCKS, "negative"),
    ],
)
def test_faulty_mocks_are_named(source, message):
    with pytest.raises(InputError, match=message):
        read_mocks(source, DATA.counts)


def test_mocks_follow_merged_taxa_and_stay_out_of_the_community():
    qpcr = DATA.qpcr.drop(MOCKS.index)
    model = ParamedicModel(
        DATA.counts, qpcr, assays={"taxon_2": ["taxon_2", "taxon_4"]}, mocks=MOCKS
    )
    shares = model.study.mocks.shares
    assert shares.loc[MOCKS.index[1]].to_dict() == {"taxon_1": 1 / 3, "taxon_2 + taxon_4": 2 / 3}
    assert list(model.study.sample_ids) == list(qpcr.index)
    assert model.describe()["Mock communities"] == "2 samples, with 2 of the taxa"


def test_real_mocks(shared_data):
    folder = shared_data / "mb_brooks2015_mock"
    truth = pd.read_csv(folder / "truth.csv", index_col=0)
    counts = pd.read_csv(folder / "counts.csv", index_col=0)
    assert_allclose(read_mocks(folder / "truth.csv", counts), truth)
