"""qPCR, totals and spike-ins as they are written, and samples that a table lacks."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from omics_pymc import InputError
from omics_pymc.storage.builders import rebuild
from omics_pymc.storage.codec import decode, encode
from paramedic_pymc import ParamedicModel, simulate
from paramedic_pymc.data.arguments import Tables
from paramedic_pymc.data.inputs import prepare
from paramedic_pymc.data.readers import read_qpcr

DATA = simulate(12, 6, 3, qpcr_model="robust", random_seed=0)
COUNTS, QPCR, SAMPLES, TOTALS = DATA.counts, DATA.qpcr, DATA.samples, DATA.totals
TOTAL = TOTALS["total"]
CYCLES = (40 - 3.3 * np.log10(QPCR + 1)).round(2)


def study(counts=COUNTS, **arguments):
    return ParamedicModel(counts, **arguments).study


def for_new_samples(model, counts=COUNTS, qpcr=None, totals=None):
    tables = Tables.read(counts, qpcr, None, totals, None, model.options, model.study)
    return prepare(tables, model.options, model.qpcr_model, model.study)


@pytest.fixture
def typed(inputs):
    return inputs / "typed"


@pytest.mark.parametrize(
    ("file", "first"),
    [
        ("quantasoft_low.csv", 6.1),
        ("design_and_analysis.xlsx", 141),
        ("quantstudio_repeated_headers.txt", 141),
        ("qx_manager.csv", 141),
    ],
)
def test_instruments_exports(inputs, file, first):
    qpcr = study(inputs / "exports/counts.csv", qpcr=inputs / "exports" / file).qpcr
    assert (qpcr.shape, qpcr.loc["s1", "A"]) == ((6, 1), first)


def test_one_column_of_logs_among_amounts_is_refused_but_a_scarce_taxon_is_not():
    taxon = QPCR.columns[1]
    logs = QPCR.assign(**{taxon: np.log10(QPCR[taxon])})
    with pytest.raises(InputError, match=f"'{taxon}' of qpcr may hold logarithms.*one scale"):
        study(qpcr=logs)
    assert_allclose(study(qpcr=logs, amounts="linear").qpcr, logs)

    factor = 40 / QPCR[taxon].max()
    counts = COUNTS.assign(**{taxon: np.ceil(factor * COUNTS[taxon])})
    scarce = QPCR.assign(**{taxon: factor * QPCR[taxon]})
    assert_allclose(study(counts, qpcr=scarce).qpcr, scarce)


def test_excel_s_ids_match(inputs):
    exports = inputs / "exports"
    assert (
        len(study(exports / "float_ids_counts.csv", totals=exports / "float_ids.xlsx").totals) == 6
    )


@pytest.mark.parametrize("name", ["qpcr", "totals"])
def test_logs_are_refused_until_amounts_says_so(typed, name):
    tables = {"counts": typed / "counts.csv", name: typed / f"{name}_log10.csv"}
    with pytest.raises(InputError, match=f"{name} may hold logarithms.*amounts='log10'"):
        study(**tables)
    written = pd.read_csv(tables[name], index_col=0).squeeze()
    assert_allclose(getattr(study(**tables, amounts="log10"), name), 10**written)
    assert_allclose(getattr(study(**tables, amounts="linear"), name), written)


@pytest.mark.parametrize(
    "tables",
    [
        {"qpcr": CYCLES},
        {"qpcr": CYCLES.round()},
        *({"qpcr": CYCLES.mask(CYCLES.quantile(0.8) < CYCLES, code)} for code in (0, 40, 50, 999)),
        {"qpcr": np.log10(QPCR + 1)},
        {"qpcr": np.log(QPCR + 1)},
        {"totals": np.log2(TOTALS)},
        {"spike_ins": pd.DataFrame({"taxon_6": 7.3}, COUNTS.index)},
        {"spike_ins": np.log10(TOTALS).set_axis(["taxon_6"], axis=1)},
    ],
)
def test_other_scales_do_not_pass_as_copies(tables):
    with pytest.raises(InputError, match="logarithms or cycle thresholds"):
        study(**tables)


def test_small_amounts_pass_if_their_spread_or_the_reads_vouch_for_them():
    shares = COUNTS.div(COUNTS.sum(axis=1), axis=0)[["taxon_1"]]
    small = 44 * shares / shares.max()
    assert small.median(axis=None) > 2
    assert_allclose(study(qpcr=small).qpcr, small)
    for values in (np.geomspace(1.5, 40, 12), np.linspace(0.2, 0.9, 12)):
        assert_allclose(study(totals=TOTALS.assign(total=values)).totals, values)


def test_logs_of_one_table_with_non_detects():
    logs = np.log10(QPCR + 1).astype(object)
    logs.iloc[:4, 0] = ["ND", 0, -np.inf, "<2"]
    found = study(qpcr=logs, totals=TOTALS, amounts={"qpcr": "log10"})
    assert_array_equal(found.qpcr.iloc[:4, 0], 0)
    assert found.limits.iloc[0] == 100
    assert_allclose(found.totals, TOTAL)
    logs.iloc[3, 0] = -1
    assert_allclose(study(qpcr=logs, amounts="log10").qpcr.iloc[:4, 0], [0, 1, 0, 0.1])
    with pytest.raises(InputError, match="totals has values too large to be logs"):
        study(qpcr=logs, totals=TOTALS, amounts="log10")
    with pytest.raises(InputError, match="amounts is 'log'"):
        study(qpcr=logs, amounts="log")


def test_a_well_with_no_cq_is_not_detected(typed):
    found = study(typed / "counts.csv", qpcr=typed / "qpcr_cfx.csv")
    assert found.qpcr.loc["S01"].tolist() == [2014764, 0]


def test_a_target_without_a_standard_curve_gives_no_zeros():
    wells = pd.DataFrame({"Well": 1, "Sample": list("stst"), "Target": list("aabb")})
    wells = wells.assign(Cq=[20, np.nan, 21, np.nan], SQ=[500, np.nan, np.nan, np.nan])
    assert_array_equal(read_qpcr(wells, "qpcr"), [[500, np.nan], [0, np.nan]])


def test_a_stated_limit_is_the_limit(typed):
    model = ParamedicModel(typed / "counts.csv", typed / "qpcr_lt100.csv")
    assert model.study.limits.tolist() == [0, 100]
    higher = pd.DataFrame({"Gardnerella vaginalis": {"S01": "<250"}})
    assert for_new_samples(model, typed / "counts.csv", higher).limits.tolist() == [0, 250]


@pytest.mark.parametrize(
    ("word", "limit"),
    [
        *((word, None) for word in ("<LOQ", "BLQ", "No Amp", "N/D", "below LLOQ", "non-detect")),
        *((word, 50) for word in ("< 50", "<=5e1", "<LOD (50)", "below 50 copies/mL")),
    ],
)
def test_words_for_not_detected(word, limit):
    qpcr = QPCR.astype(object)
    qpcr.iloc[0, 0] = word
    found = study(qpcr=qpcr)
    assert found.qpcr.iloc[0, 0] == 0
    assert found.limits.iloc[0] == pytest.approx(limit or QPCR.iloc[1:, 0].min())


def test_assays_of_one_taxon_are_summed():
    whole = QPCR["taxon_1"]
    parts = QPCR.drop(columns="taxon_1").assign(a=0.25 * whole, b=0.75 * whole)
    parts.loc["s02", "a"] = np.nan
    replicate = pd.DataFrame({"b": {"s01": 1.25 * whole["s01"]}})
    options = {"assays": {"a": "taxon_1", "b": "taxon_1"}, "detection_limit": {"a": 5, "b": 7}}
    found = study(qpcr=pd.concat([parts, replicate]), **options)
    assert_allclose(found.mean_qpcr["taxon_1"], whole * [1.25, np.nan, *[1] * 10])
    assert found.limits["taxon_1"] == 12


@pytest.mark.parametrize(
    "names", [("rep1", "rep2"), ("cells_a", "cells_b"), ("n", "n.1"), ("n (1)", "n (2)")]
)
def test_totals_may_have_replicates_in_columns(names):
    wide = pd.DataFrame({names[0]: TOTAL, names[1]: 1.1 * TOTAL[1:]})
    found = study(totals=wide)
    assert_array_equal(found.totals, pd.concat([TOTAL, 1.1 * TOTAL[1:]]))
    assert list(found.totals.index) == [*TOTAL.index, *TOTAL.index[1:]]
    assert len(found.total_kinds.categories) == 1


@pytest.mark.parametrize(
    ("names", "factor"), [(("day1", "day2"), 1), (("cells", "sd"), 1), (("n_1", "n_2"), 50)]
)
def test_other_columns_of_totals_must_be_chosen(names, factor):
    with pytest.raises(InputError, match="Set total_column"):
        study(totals=pd.DataFrame({names[0]: TOTAL, names[1]: factor * TOTAL}))


def test_two_kinds_of_total():
    wide = pd.DataFrame({"16S": 5 * TOTAL[2:], "cells_1": TOTAL[:8], "cells_2": TOTAL[:8], "sd": 1})
    model = ParamedicModel(COUNTS, totals=wide, total_column=["cells", "16S"])
    kinds = model.study.total_kinds
    assert list(kinds.value_counts().items()) == [("cells", 16), ("16S", 10)]
    assert_array_equal(model.study.totals[kinds == "16S"].sort_index(), 5 * TOTAL[2:])
    assert_allclose(model.study.naive().sum(axis=1), TOTAL)
    assert set(for_new_samples(model, totals=wide[["16S"]]).total_kinds.codes) == {1}


def test_samples_without_a_total_are_listed():
    assert study(totals=TOTALS[2:]).notes == ("Samples without a total (2): 's01', 's02'.",)


def test_letter_case_splits_no_batch():
    with pytest.raises(InputError, match="several ways: 'Run1', 'run1'"):
        study(COUNTS.assign(plate=["Run1", "run1", "run2"] * 4), qpcr=QPCR, batch="plate")


def test_incomplete_samples_are_dropped_and_listed():
    samples = SAMPLES.drop("s02").assign(unused=np.nan, case=SAMPLES["case"].drop("s03"))
    tables = {"counts": COUNTS.drop("s01"), "qpcr": QPCR, "samples": samples, "formula": "~ case"}
    with pytest.raises(InputError, match="incomplete='drop'"):
        study(**tables)
    found = study(**tables, incomplete="drop")
    assert list(found.sample_ids) == list(found.qpcr.index) == list(COUNTS.index[3:])
    assert_array_equal(found.design.matrix[:, 1], SAMPLES["case"][3:])
    assert [note[-6:-1] for note in found.notes[:4]] == ["'s01'", "'s01'", "'s02'", "'s03'"]
    with pytest.raises(InputError, match="Spell the ids alike"):
        study(qpcr=QPCR.rename(str.upper), totals=TOTALS, incomplete="drop")


def test_saved_arguments_rebuild_the_same_study():
    depth = COUNTS.sum(axis=1)
    qpcr = np.log10(QPCR + 1).astype(object)
    qpcr.iloc[0, 0] = "<2"
    model = ParamedicModel(
        COUNTS.div(depth, axis=0).assign(all=1.0, age=30),
        qpcr,
        SAMPLES.assign(n=depth).drop("s05"),
        totals=pd.DataFrame({"cells_1": TOTAL, "cells_2": 1.2 * TOTAL, "copies": 4 * TOTAL}),
        total_column=["cells", "copies"],
        depth="n",
        amounts={"qpcr": "log10"},
        incomplete="drop",
    )
    tables = {}
    arguments = decode(encode(model.arguments(), tables), xr.Dataset(tables))
    for again in (rebuild(ParamedicModel, arguments, None), ParamedicModel(**arguments)):
        for field in fields(model.study):
            found, expected = (getattr(m.study, field.name) for m in (again, model))
            if hasattr(expected, "equals"):
                assert expected.equals(found), field.name
        assert again.notes == model.notes


def test_a_saved_fit_s_tables_are_not_judged_again():
    counts = COUNTS.assign(sum=COUNTS.sum(axis=1), age=30)
    samples = pd.DataFrame({"week": ["02", "04", "10"] * 4, "who": ["a", "A"] * 6}, COUNTS.index)
    arguments = {"counts": counts, "qpcr": CYCLES, "samples": samples}
    found = rebuild(ParamedicModel, arguments | {"formula": "~ week + (1 | who)"}, None).study
    assert_array_equal(found.reads, counts)
    assert_array_equal(found.qpcr, CYCLES)
