"""What the builder accepts, what it reports, and how it refuses the rest."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytensor.compile import get_mode

from omics_pymc import InputError
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicModel, Priors, RobustQpcr, simulate
from paramedic_pymc.data.detection import find_floors

DATA = simulate(12, 6, 3, random_seed=0)
COUNTS, QPCR, SAMPLES = DATA.counts, DATA.qpcr, DATA.samples
MOCK = pd.DataFrame({"taxon_1": [0.5], "taxon_4": [0.5]}, ["s02"])
GENERA = pd.DataFrame({"genus": list("AABBCC")}, COUNTS.columns)


def changed(table, value, row=1, column=1):
    table = table.astype(float)
    table.iloc[row, column] = value
    return table


BAD = {
    "negative count": ({"counts": changed(COUNTS, -1)}, "counts has negative.*s02.*taxon_2"),
    "missing count": ({"counts": changed(COUNTS, np.nan)}, "counts has missing.*s02"),
    "fractional count": ({"counts": changed(COUNTS, 1.5)}, "counts has fractional.*s02"),
    "duplicate id": ({"counts": COUNTS.rename({"s02": "s01"})}, "counts has duplicate ids.*s01"),
    "unmatched id": ({"qpcr": QPCR.rename({"s02": "x"})}, "qpcr has ids that counts lacks: 'x'"),
    "row numbers": ({"qpcr": QPCR.reset_index(drop=True)}, "row numbers"),
    "negative qpcr": ({"qpcr": changed(QPCR, -3)}, "qpcr has negative.*s02"),
    "fraction under Poisson": (
        {"qpcr": changed(QPCR, 2.5), "qpcr_model": "poisson"},
        "fractional.*s02.*robust",
    ),
    "limit under Poisson": ({"qpcr_model": "poisson", "detection_limit": 5}, "robust"),
    "unknown qpcr model": ({"qpcr_model": "gamma"}, "'gamma'.*'negative_binomial'"),
    "no anchor": ({"qpcr": None}, "no anchor.*qpcr, totals or spike_ins"),
    "no assay matches": ({"qpcr": QPCR.add_prefix("q_")}, "No column of qpcr.*assays="),
    "assay of an unknown taxon": ({"assays": {"taxon_1": "typo"}}, "'typo'.*no column in counts"),
    "overlapping assays": ({"assays": {"taxon_1": ["taxon_1", "taxon_2"]}}, "cover 'taxon_2'"),
    "assayed taxa unread": (
        {"counts": COUNTS.assign(taxon_1=0, taxon_2=0, taxon_3=0)},
        "Nothing identifies the scale",
    ),
    "a group without anchors": (
        {"qpcr": QPCR.iloc[::2], "samples": SAMPLES, "formula": "~ case"},
        "Nothing identifies the scale of 'case'",
    ),
    "unknown covariate": ({"samples": SAMPLES, "formula": "~ cse"}, "'cse'.*'case'"),
    "missing covariate": (
        {"samples": changed(SAMPLES[["case"]], np.nan, column=0), "formula": "~ case"},
        "missing.*s02.*case",
    ),
    "collinear": (
        {"samples": SAMPLES.assign(twice=2 * SAMPLES["case"]), "formula": "~ case + twice"},
        "collinear.*'twice'",
    ),
    "no intercept": ({"samples": SAMPLES, "formula": "~ 0 + case"}, "no intercept"),
    "sample without covariates": ({"samples": SAMPLES.iloc[1:]}, "samples has no row.*s01"),
    "unknown batch": ({"batch": "plate"}, "'plate'.*column of counts or of samples"),
    "spike-in without reads": (
        {"spike_ins": DATA.totals.rename(columns={"total": "Salinibacter"})},
        "spike_ins.*'Salinibacter'.*no column",
    ),
    "assayed spike-in": ({"spike_ins": QPCR[["taxon_1"]]}, "'taxon_1'.*both qpcr and spike_ins"),
    "several totals": ({"totals": QPCR}, "total_column"),
    "total of zero": ({"totals": changed(DATA.totals, 0, column=0)}, "totals has values of 0.*s02"),
    "conversion of zero": ({"samples": SAMPLES, "conversion": "case"}, "conversion of 0.*s01"),
    "all too shallow": ({"min_depth": 10**7}, "Lower min_depth"),
    "limit of an unknown assay": ({"detection_limit": {"x": 1}}, "detection_limit names 'x'"),
    "negative limit": ({"detection_limit": -1}, "detection_limit has the value -1"),
    "mock of an unknown sample": ({"mocks": MOCK.rename({"s02": "x"})}, "mocks has samples.*'x'"),
    "mock of an unknown taxon": (
        {"mocks": MOCK.rename(columns={"taxon_4": "y"})},
        "mocks has taxa.*'y'",
    ),
    "mock that is not whole": ({"mocks": MOCK * 0.8}, "sum to 1, but do not for 's02'"),
    "mocks without efficiency": ({"mocks": MOCK, "efficiency": False}, "need efficiency=True"),
    "only mocks": (
        {"counts": COUNTS.loc[["s02"]], "qpcr": None, "mocks": MOCK},
        "leaves none to estimate",
    ),
    "mock without reads": (
        {
            "counts": COUNTS.assign(taxon_5=0, taxon_6=0),
            "qpcr": QPCR.drop("s02"),
            "mocks": MOCK.set_axis(["taxon_5", "taxon_6"], axis=1),
        },
        "mocks 's02' have no reads",
    ),
    "mocks for an anchor": (
        {"qpcr": None, "mocks": MOCK, "samples": SAMPLES, "formula": "~ case"},
        "no anchor.*scale_sd",
    ),
    "taxonomy that misses a taxon": ({"taxonomy": GENERA.iloc[1:]}, "no row for.*'taxon_1'"),
    "taxonomy without names": ({"taxonomy": GENERA.assign(genus="")}, "names no rank"),
    "scale_sd beside an anchor": ({"scale_sd": 0.5}, "scale_sd stands in for an anchor"),
    **{
        f"scale_sd of {value!r}": ({"qpcr": None, "scale_sd": value}, "scale_sd is.*positive")
        for value in (0, -1, np.nan, np.inf, True, "0.5")
    },
    "presence as text": ({"presence": "no"}, "presence is 'no'"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named(case):
    changes, message = BAD[case]
    with pytest.raises(InputError, match=message):
        ParamedicModel(**({"counts": COUNTS, "qpcr": QPCR} | changes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Priors.published(sigma_bta=1), "'sigma_bta'.*'sigma_beta'"),
        (lambda: Priors.published(alpha_sigma=0), "efficiency=False"),
        (lambda: replace(Priors(), sigma_xi=np.nan), "sigma_xi"),
        (lambda: RobustQpcr(discordance=1), "discordance"),
    ],
)
def test_bad_priors_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("taxonomy", "options", "message"),
    [
        (None, {"rank": "genus"}, "no taxonomy"),
        (GENERA, {"rank": "family"}, "'family'.*has 'genus'"),
        (GENERA, {"rank": "genus", "groups": {"taxon_1": "A"}}, "Give one of them"),
        (GENERA, {"groups": {"typo": "A"}}, "names none of the taxa"),
    ],
)
def test_a_bad_rank_is_named_by_every_table(taxonomy, options, message):
    fit = mock_fit(ParamedicModel(COUNTS, QPCR, SAMPLES, "~ case", taxonomy=taxonomy))
    at, new = partial(fit.expected, SAMPLES), partial(fit.predict, COUNTS, SAMPLES)
    for table in (fit.effects, fit.concentrations, fit.proportions, at, new):
        with pytest.raises(InputError, match=message):
            table(**options)


@pytest.mark.parametrize(
    ("tables", "assays", "message"),
    [
        ({"qpcr": QPCR}, ["taxon_1", "taxon_6"], "assays names 'taxon_6'.*'taxon_1'"),
        ({"qpcr": QPCR}, [], "assays names nothing"),
        ({"qpcr": QPCR[["taxon_1"]]}, "taxon_1", "'taxon_1' cannot be left out"),
        ({"totals": DATA.totals}, None, "no assay to leave out"),
    ],
)
def test_assays_to_leave_out_are_checked_before_any_fit(tables, assays, message, monkeypatch):
    monkeypatch.setattr(ParamedicModel, "build", None)
    with pytest.raises(InputError, match=message):
        ParamedicModel(COUNTS, **tables).leave_one_assay_out(assays=assays)


def test_the_description_is_in_words_and_follows_the_model():
    unanchored = ParamedicModel(COUNTS, scale_sd=0.25, priors=Priors(sigma_beta=3)).describe()
    assert "standard deviation of 0.25" in unanchored["Anchors"]
    assert "at most 3," in unanchored["Priors"]
    assert "qPCR model" not in unanchored
    totals = DATA.totals.assign(copies=4 * DATA.totals["total"])
    anchored = ParamedicModel(
        COUNTS, QPCR, totals=totals, total_column=["total", "copies"]
    ).describe()
    assert "3 qPCR assays, 24 measured totals of 2 kinds ('total', 'copies')" in anchored["Anchors"]
    assert "_" not in "".join([*anchored.values(), *unanchored.values()])


def test_samples_are_matched_by_id_and_taxa_by_name():
    def log_density(counts, qpcr, samples):
        builder = ParamedicModel(counts, qpcr, samples, "~ case")
        model = builder.build()
        point = model.initial_point() | builder.start(model)
        # Long sums must stay nested, as NumPy takes only 32 operands at once.
        mode = get_mode("FAST_COMPILE").excluding("canonicalize", "specialize")
        return sum(term.sum() for term in model.compile_logp(sum=False, mode=mode)(point))

    shuffled = (
        table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
        for seed, table in enumerate((COUNTS, QPCR, SAMPLES))
    )
    expected = log_density(COUNTS, QPCR, SAMPLES)
    assert log_density(*shuffled) == pytest.approx(expected, rel=1e-9)
    assert log_density(COUNTS, QPCR.set_axis(QPCR.index[::-1]), SAMPLES) != pytest.approx(expected)


def test_an_assay_may_cover_several_taxa():
    model = ParamedicModel(
        COUNTS, QPCR.rename(columns={"taxon_2": "pair"}), assays={"pair": ["taxon_2", "taxon_5"]}
    )
    assert list(model.study.taxa[:3]) == ["taxon_1", "taxon_2 + taxon_5", "taxon_3"]
    assert (model.study.reads["taxon_2 + taxon_5"] == COUNTS["taxon_2"] + COUNTS["taxon_5"]).all()
    assert (model.study.qpcr["taxon_2 + taxon_5"] == QPCR["taxon_2"]).all()


def test_an_assay_without_reads_is_reported_and_left_out():
    with pytest.warns(UserWarning, match="'Candida'"):
        model = ParamedicModel(COUNTS, QPCR.assign(Candida=500))
    assert list(model.study.qpcr.columns) == list(QPCR.columns)
    assert any("'Candida'" in note for note in model.notes)


def test_shallow_samples_are_dropped_and_listed():
    counts = COUNTS.copy()
    counts.loc["s04"] //= 1000
    model = ParamedicModel(counts, QPCR, min_depth=1000)
    assert list(model.study.sample_ids) == [s for s in COUNTS.index if s != "s04"]
    assert model.notes == ("Samples with fewer than 1000 reads (1) are dropped: 's04'.",)


def test_the_naive_estimate_scales_reads_by_the_assayed_taxa():
    expected = COUNTS.mul(QPCR.sum(axis=1) / COUNTS[QPCR.columns].sum(axis=1), axis=0)
    np.testing.assert_allclose(ParamedicModel(COUNTS, QPCR).study.naive(), expected)


def test_a_repeated_smallest_value_is_a_floor():
    floor = QPCR["taxon_3"].median()
    floors = find_floors(QPCR.clip(lower=floor))
    assert floors["taxon_3"] == floor
    assert not find_floors(QPCR).any()


def test_designed_ties_and_identical_replicates_are_no_floor():
    amounts = np.random.default_rng(0).choice([0.04, 0.04, 0.04, 0.2, 1.0], QPCR.shape)
    assert not find_floors(pd.DataFrame(amounts, QPCR.index, QPCR.columns)).any()
    assert not find_floors(pd.concat([QPCR] * 3)).any()


def test_a_zero_lies_below_the_smallest_positive_value():
    qpcr = changed(QPCR, 0)
    limits = ParamedicModel(COUNTS, qpcr, detection_limit=None).study.limits
    smallest = qpcr["taxon_2"].drop("s02").min()
    assert smallest * 0.999 < limits["taxon_2"] < smallest
    assert not limits.drop("taxon_2").any()


def test_detection_limits_of_real_data(shared_data):
    vaginal = shared_data / "mb_boshier2020_vaginal"
    assert (find_floors(pd.read_csv(vaginal / "qpcr.csv", index_col=0)) == 93.8).all()
    dilutions = pd.read_csv(shared_data / "mb_leopold2020_mock/dilution_factors.csv", index_col=0)
    assert not find_floors(1 / dilutions).any()
