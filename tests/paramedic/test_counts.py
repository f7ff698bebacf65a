"""Tables of counts that hold more than reads of taxa, or something else."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from omics_pymc import InputError
from paramedic_pymc import ParamedicModel, simulate

DATA = simulate(12, 6, 3, random_seed=0)
COUNTS, TOTALS = DATA.counts, DATA.totals
DEPTH = COUNTS.sum(axis=1)
SPARSE = simulate(12, 60, 3, depth=(500, 5000), random_seed=0).counts
SHARES = COUNTS.div(DEPTH, axis=0)


def reads(counts, **options):
    return ParamedicModel(counts, **{"totals": TOTALS} | options).study.reads


def same(found, expected=COUNTS):
    assert_frame_equal(found, expected, check_dtype=False, check_names=False)


@pytest.fixture
def exports(inputs):
    return inputs / "exports"


@pytest.mark.parametrize(
    ("file", "samples"),
    [
        ("kraken_nested.tsv", None),
        ("level-6.csv", "metadata.tsv"),
        ("level-6.csv", None),
        ("bracken_combined.tsv", None),
        ("psmelt.csv", None),
        ("seqtab_space.txt", None),
    ],
)
def test_exports_give_the_clean_table(exports, file, samples):
    sheet = samples and exports / samples
    study = ParamedicModel(exports / file, samples=sheet, totals=exports / "totals.csv").study
    assert_array_equal(study.reads, pd.read_csv(exports / "counts.csv", index_col=0))
    assert study.naive().iloc[0, 0] == pytest.approx(750_000)


def test_semicolons_in_lineages_are_not_delimiters(exports):
    totals = pd.read_csv(exports / "totals.csv")[:4]
    found = reads(exports / "collapsed_lineages.tsv", totals=totals)
    assert found.shape == (4, 8)
    assert found.columns[0].endswith(";f__F;g__G0;s__x")


def test_estimated_counts_are_rounded_with_a_note(exports):
    model = ParamedicModel(exports / "estimated_counts.tsv", totals=exports / "totals.csv")
    assert model.study.reads.loc["s1"].tolist() == [499, 299, 199]
    assert "rounded" in model.notes[0]


def test_metaphlan_needs_depths(exports):
    tables = {"counts": exports / "metaphlan.tsv", "totals": exports / "totals.csv"}
    with pytest.raises(InputError, match=r"proportions.*depth="):
        ParamedicModel(**tables)
    found = ParamedicModel(**tables, depth=2000).study.reads
    assert found.loc["s3"].to_dict() == {"k__Bacteria|p__P": 1230, "k__Bacteria|p__Q": 770}


def test_typed_sums_and_percentages(inputs):
    typed = inputs / "typed"
    clean = reads(typed / "counts.csv", totals=typed / "totals.csv")
    same(reads(typed / "counts_Reads.csv", totals=typed / "totals.csv"), clean)
    with pytest.raises(InputError, match=r"proportions.*depth="):
        reads(typed / "counts_percent.csv", totals=typed / "totals.csv")
    model = ParamedicModel(typed / "counts_percent.csv", typed / "qpcr.csv", depth=20_000)
    assert (model.study.reads - clean).abs().max(axis=None) <= 100
    assert "rounded to about 200 reads" in model.notes[0]


EXTRAS = {
    "a sum of any name": COUNTS.assign(x=DEPTH),
    "two sums": COUNTS.assign(x=DEPTH, y=DEPTH),
    "reads before filtering": COUNTS.assign(raw_reads=DEPTH + 50),
    "sums both ways": pd.concat([COUNTS, COUNTS.sum().to_frame("all").T]).pipe(
        lambda table: table.assign(Gesamt=table.sum(axis=1))
    ),
    "words": COUNTS.assign(diet=["low", "high"] * 6),
    "a covariate of samples": COUNTS.assign(case=DATA.samples["case"]),
    "a usual covariate": COUNTS.assign(Age=np.arange(30, 42)),
    "ids": COUNTS.assign(mouse_id=np.arange(101, 113)),
    "R's old row numbers": COUNTS.assign(X=np.arange(1, 13)),
    "turned, with taxonomy ids": COUNTS.T.assign(taxID=np.arange(562, 568), lineage="a;b"),
    "turned, with sums": COUNTS.T.assign(n=COUNTS.sum()),
}


@pytest.mark.parametrize("case", EXTRAS)
def test_what_is_no_taxon_is_left_out_and_listed(case, tmp_path):
    EXTRAS[case].rename_axis(None).to_csv(tmp_path / "counts.csv")
    for source in (EXTRAS[case], tmp_path / "counts.csv"):
        model = ParamedicModel(source, samples=DATA.samples, totals=TOTALS)
        same(model.study.reads)
        assert "left out" in model.notes[0]


@pytest.mark.parametrize("header", ["SampleID", "tube"])
def test_numeric_ids_beside_row_names_are_no_taxon(tmp_path, header):
    ids = pd.Index([str(k) for k in range(101, 113)], name="sample_id")
    COUNTS.set_axis(ids).assign(**{header: ids}).rename_axis(None).to_csv(tmp_path / "counts.csv")
    same(reads(tmp_path / "counts.csv", totals=TOTALS.set_axis(ids)), COUNTS.set_axis(ids))


def test_taxonomy_ids_are_known_by_their_values():
    numbered = SPARSE.T.assign(accession=np.arange(60) * 17 + 562)
    same(reads(numbered), SPARSE)


def test_estimates_of_sparse_reads_pass():
    rng = np.random.default_rng(0)
    same(reads(SPARSE + (SPARSE > 0) * rng.uniform(-0.4, 0.4, SPARSE.shape)), SPARSE)


def test_ids_of_any_header_may_follow_r_s_row_numbers(tmp_path):
    for name, table in {"counts": COUNTS.T, "totals": TOTALS}.items():
        table.reset_index(names="what").rename(lambda k: k + 1).to_csv(tmp_path / f"{name}.csv")
    same(reads(tmp_path / "counts.csv", totals=tmp_path / "totals.csv"))
    same(reads(COUNTS, totals=TOTALS.assign(SampleID=TOTALS.index)))


def test_a_dominant_taxon_and_rarefied_reads_are_kept():
    dominated = COUNTS.assign(taxon_7=2 * DEPTH)
    same(reads(dominated), dominated)
    rng = np.random.default_rng(0)
    for depth in (1000, 10**6, (2000 * TOTALS["total"] / TOTALS["total"].min()).astype(int)):
        rarefied = pd.DataFrame(rng.multinomial(depth, SHARES), COUNTS.index, COUNTS.columns)
        rarefied.iloc[0, 0] -= 1  # as when singletons are filtered out
        same(reads(rarefied), rarefied)


def test_reads_of_a_higher_taxon_alone_stay_as_unclassified():
    a, b, c = (COUNTS.iloc[:, k] for k in range(3))
    table = {"k__K": a + b + c, "k__K;g__A": a, "k__K;g__B": b, "k__K;g__B;s__x": b}
    expected = {"k__K;g__A": a, "k__K;g__B;s__x": b, "k__K;unclassified": c}
    same(reads(pd.DataFrame(table)), pd.DataFrame(expected))


def test_lineages_of_unequal_length_are_not_nested_unless_their_reads_are():
    names = ["k;p;A", "k;p;A;x", "k;p;B;y", "k;p;C;z", "k;q;D;v", "k;q;E;w"]
    table = COUNTS.set_axis(names, axis=1).assign(**{"k;p;A": DEPTH // 2 + COUNTS["taxon_2"]})
    same(reads(table), table)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (SHARES, "proportions"),
        (100 * SHARES.iloc[:, 1:], "proportions"),
        ((1e6 * SHARES).round(), "proportions"),
        (SHARES.mul(TOTALS["total"], axis=0).round(), "concentrations"),
        (1e5 * COUNTS, "concentrations"),
        (DATA.mu * 10, "concentrations"),
        (SPARSE.div(SPARSE.sum(axis=1) / 7000, axis=0).round(2), "normalised"),
        (SPARSE.mul(np.linspace(150, 900, 12) + 0.3, axis=0).round(), "normalised"),
        (np.log1p(SPARSE + 5), "logarithms"),
        (SPARSE > 0, "presence and absence"),
        (COUNTS.T.assign(GC=0.5), "fractional.*'GC'"),
        (COUNTS.assign(crp=np.linspace(0.1, 9, 12)), "fractional.*'crp'"),
        (COUNTS.add_prefix("k__K;g__").assign(score=3), "last columns are not: 'score'"),
        (COUNTS.add_prefix("g__").assign(p__P=DEPTH - 1, p__Q=1), "ranks 'g__', 'p__'"),
        (COUNTS.add_prefix("k__K;g__").assign(k__K=DEPTH * ([0] + [1] * 11)), "hold less than"),
        (COUNTS.T.assign(rank=list("GGGSSS")), "several ranks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_reads_is_refused(counts, message):
    with pytest.raises(InputError, match=message):
        reads(counts)


@pytest.mark.parametrize("scale", [1, 100, 1e6, 3.7e9 * np.arange(1, 13)], ids=str)
def test_depths_turn_shares_into_reads(scale):
    samples = DEPTH.to_frame("n")[::-1]
    same(reads(SHARES.mul(scale, axis=0), samples=samples, depth="n"))


def test_shares_of_some_taxa_keep_their_meaning():
    same(reads(SHARES.iloc[:, 1:], samples=DEPTH.to_frame("n"), depth="n"), COUNTS.iloc[:, 1:])
    with pytest.raises(InputError, match=r"depth is 'n'. Give a column of samples"):
        reads(SHARES, depth="n")


def test_blanks_are_zeros_only_in_a_file_that_writes_none(tmp_path):
    counts, path = COUNTS.where(COUNTS.median(axis=None) / 3 < COUNTS), tmp_path / "counts.csv"
    counts.to_csv(path)
    same(reads(path), counts.fillna(0))
    for text in (
        counts.to_csv(na_rep="NA"),
        counts.assign(none=0).to_csv(),
        COUNTS.add(100).mask(COUNTS.max(axis=None) == COUNTS).to_csv(),
        COUNTS.add(1).to_csv().rsplit(",", 2)[0],  # cut off
    ):
        path.write_text(text)
        with pytest.raises(InputError, match="missing values"):
            reads(path)


def test_a_long_table_may_omit_zeros_but_not_repeat_a_cell():
    counts = COUNTS.where(COUNTS.min(axis=None) < COUNTS, 0)
    long = counts.melt(var_name="taxon", value_name="n", ignore_index=False).query("n > 0")
    assert_frame_equal(reads(long), reads(counts), check_like=True)
    with pytest.raises(InputError, match=r"taxon twice.*'s01'"):
        reads(pd.concat([long, long[:1]]))
