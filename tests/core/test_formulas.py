import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design
from omics_pymc.formulas.writing import smoothed


@pytest.fixture
def cells():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Group": ["Pre", "Post"] * 12,
            "body site": ["gut", "gut", "skin", "skin", "tongue", "tongue"] * 4,
            "x": rng.uniform(1, 5, 24),
            "z": rng.normal(size=24),
            "dose": [0, 5, 10] * 8,
            "donor": np.repeat([3, 1, 2, 10], 6),
        },
        index=[f"c{i}" for i in range(24)],
    )


def design(formula, table):
    return Design.from_formula(formula, table, "cells")


def test_matrix_is_the_one_written_by_hand(cells):
    found = design("~ Group * x + log(x)", cells)
    pre = (cells.Group == "Pre").to_numpy(float)
    assert found.terms == ("Intercept", "Group[Pre]", "x", "Group[Pre]:x", "log(x)")
    assert found.term_references == ("", "Post", "", "Post", "")
    assert_allclose(found.matrix.T, [np.ones(24), pre, cells.x, pre * cells.x, np.log(cells.x)])
    assert_allclose(found.centre[:3], [0, 0.5, cells.x.mean()])
    assert_allclose(found.scale[:3], [1, 1, 2 * cells.x.std(ddof=0)])
    assert found.columns == ("Group", "x")


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("~ 1", ("Intercept",)),
        ("x", ("Intercept", "x")),
        ("~ 0 + Group", ("Group[Post]", "Group[Pre]")),
        ("~ x - 1", ("x",)),
        ("~ 0 + (1 | donor)", ()),
        ("~ `body site`", ("Intercept", "body site[skin]", "body site[tongue]")),
        ("~ C(dose)", ("Intercept", "dose[5]", "dose[10]")),
        ("~ T(dose, 10)", ("Intercept", "dose[0]", "dose[5]")),
        ("~ (x + z) ** 2", ("Intercept", "x", "z", "x:z")),
        ("~ I(x ** 2) + np.log(x)", ("Intercept", "I(x ** 2)", "np.log(x)")),
        ("~ Group / x", ("Intercept", "Group[Pre]", "Group[Post]:x", "Group[Pre]:x")),
    ],
)
def test_terms_are_named(cells, formula, terms):
    found = design(formula, cells)
    assert found.terms == terms
    assert found.matrix.shape == (24, len(terms))
    assert found.has_intercept == ("Intercept" in terms)


@pytest.mark.parametrize("formula", ["~ T(Group, 'Pre')", "~ C(Group, Treatment('Pre'))", None])
def test_reference_level_is_the_users(cells, formula):
    if formula is None:
        cells["Group"] = pd.Categorical(cells.Group, ["unused", "Pre", "Post"])
    found = design(formula or "~ Group", cells)
    assert found.terms == ("Intercept", "Group[Post]")
    assert found.references == {"Group": "Pre"}
    assert_array_equal(found.matrix[:, 1], cells.Group == "Post")


@pytest.mark.parametrize(
    "formula",
    [
        "~ bs(x, df=5) + scale(z)",
        "~ cr(x, df=3) + poly(z, 2)",
        "~ T(Group, 'Pre') * `body site` + S(dose):x",
        "~ (Group + C(dose)) * z + (bs(x, df=3) | donor)",
    ],
)
def test_transform_keeps_levels_and_knots(cells, formula):
    trained = pickle.loads(pickle.dumps(design(formula, cells)))  # as workers receive it
    assert_allclose(trained.transform(cells.iloc[[7, 1]]).matrix, trained.matrix[[7, 1]])


def test_group_terms(cells):
    found = design("~ Group + (Group + x | donor) + (1 | donor:Group)", cells)
    names = ["1|donor", "Group[Pre]|donor", "x|donor", "1|donor:Group"]
    assert [term.name for term in found.groups] == names
    intercept, step, slope, nested = found.groups
    assert_array_equal(np.array(intercept.levels)[intercept.index], cells.donor.astype(str))
    assert_array_equal(intercept.values, 1)
    assert_array_equal(step.values, cells.Group == "Pre")
    assert_array_equal(slope.values, cells.x)
    assert nested.levels[nested.index[0]] == "3:Pre"


def test_new_groups_are_appended_or_left_out(cells):
    trained = design("~ x + (z | donor)", cells)
    term = trained.transform(pd.DataFrame({"x": 1, "z": 2, "donor": [0.0, 3.0]})).groups[0]
    assert term.levels == (*trained.groups[0].levels, "0")
    assert [term.levels[i] for i in term.index] == ["0", "3"]
    assert trained.transform(pd.DataFrame({"x": [1]}), groups=False).groups == ()


def test_memory_does_not_grow_with_the_number_of_groups():
    n = 100_000
    table = pd.DataFrame({"x": np.linspace(0, 1, n), "donor": np.arange(n) // 20})
    tracemalloc.start()
    found = design("~ x + (x | donor)", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.groups[1].levels) == 5000
    assert peak < 50e6  # a dense indicator matrix would take 4 GB


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ group", "no column 'group'.*Did you mean 'Group'"),
        ("~ (1 | patient)", "no column 'patient'"),
        ("y ~ x", "left of"),
        ("~ body site", "backticks"),
        ("~ `body site", "not closed"),
        ("~ x )", "out of place"),
        ("~ x +", "Cannot read"),
        ("~ x ** 2", r"I\(x \*\* 2\)"),
        ("~ Group[Pre]", "reference level"),
        ("~ x + I(2 * x + 1)", "collinear.*determined by.*'x'"),
        ("~ log(dose)", "not finite.*'c0'"),
        ("~ T(Group, 'pre')", "reference"),
        ("~ bs(x, df=2)", "df"),
        ("~ bs(x, 100000000)", "up to 50"),
        ("~ I(x + 9 ** 9 ** 9 ** 9)", "Cannot evaluate"),
        ("~ " + "*".join("abcdefghijklmnopqrstuvwxyz"), "too many"),
        ("~ np.load('f')", "cannot call 'np.load'"),
        ("~ I(log.__class__(x))", "cannot call"),
        ("~ (1 | C(open('f')))", "Groups must be a column"),
        ("~ offset(x)", "depths as depth="),
        ("~ cc(x, df=4)", "length of its cycle.*period=24"),
        ("~ bs(x, knots=[1, 2])", "knots cannot be listed.*df=5"),
    ],
)
def test_bad_formulas_are_explained(cells, formula, message):
    with pytest.raises(InputError, match=message):
        design(formula, cells)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([np.nan, *range(23)], "missing values.*row 'c0', column 'v'"),
        (["unknown", *map(str, range(23))], "mixes numbers with text: 'unknown'"),
        (["case", "Case", "control"] * 8, "several ways: 'Case', 'case'"),
        (["a"] * 24, "every row"),
        ([0.1] * 24, "'v' is constant"),
    ],
)
def test_bad_covariates_are_explained(cells, values, message):
    with pytest.raises(InputError, match=message):
        design("~ v", cells.assign(v=values))


def test_a_new_level_of_a_common_factor_is_refused(cells):
    with pytest.raises(InputError, match=r"not fitted to: 'Mid'.*'Post', 'Pre'"):
        design("~ Group", cells).transform(pd.DataFrame({"Group": ["Mid"]}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["02", "04", "10"], "numbers written as text"),
        (["5%", "10%", "20%"], "numbers written as text"),
        (["1,5", "2,5", "3"], "numbers written as text"),
        (["-inf", "0.0", "1.0"], "numbers written as text"),
        (["2024-01-03", "2024-01-14", "2024-02-03"], "dates"),
        (["3/1/24", "14/1/24", "3/2/24"], "dates"),
        (["3-Jan-2024", "14-Jan-2024", "3-Feb-2024"], "dates"),
        (list(pd.date_range("2024-01-03", periods=3)), "dates"),
        (list(pd.to_timedelta([1, 2, 30], "h")), "dates or times"),
    ],
)
def test_numbers_and_dates_are_a_factor_only_by_asking(values, message):
    table = pd.DataFrame({"v": values * 2})
    with pytest.raises(InputError, match=rf"'v'.*{message}.*C\(v\)"):
        design("~ v", table)
    assert len(design("~ C(v)", table).terms) == 3


def test_digits_are_numbers_where_a_function_needs_them():
    table = pd.DataFrame({"week": ["02", "04", "10"]})
    assert_allclose(design("~ log(week)", table).matrix[:, 1], np.log([2, 4, 10]))


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("formula", ["~ {}", "~ (1 | {})", "~ (1 | site/{})"])
def test_letter_case_splits_no_factor_or_group(formula, dtype):
    table = pd.DataFrame({"who": ["P1", "p1", "P2", "P2"], "site": list("aabb")}, dtype=dtype)
    with pytest.raises(InputError, match="several ways: 'P1', 'p1'"):
        design(formula.format("who"), table)
    found = design(formula.format("C(who)"), table)
    assert len(found.groups[-1].levels if found.groups else found.terms) == 3


def test_the_columns_of_a_factor_or_spline_share_their_source(cells):
    found = design("~ C(dose) + cc(x, period=2, df=3) + z", cells)
    doses = cells["dose"].nunique() - 1
    spline = ["cc(x, period=2, df=3)"] * 3
    assert found.term_sources == ("Intercept", *["dose"] * doses, *spline, "z")


def test_a_surface_is_the_product_of_two_splines():
    table = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["x", "y"])
    surface = Design.from_formula("~ bs(x) * bs(y, df=3)", table, "cells")
    x = Design.from_formula("~ bs(x, df=4)", table, "cells").matrix[:, 1:]
    y = Design.from_formula("~ bs(y, df=3)", table, "cells").matrix[:, 1:]
    products = (x[:, :, None] * y[:, None]).reshape(60, 12)
    np.testing.assert_allclose(surface.matrix[:, 1:], np.hstack([x, y, products]))
    np.testing.assert_allclose(surface.transform(table[:5]).matrix, surface.matrix[:5])
    assert surface.terms[-1] == "bs(x)[3]:bs(y, df=3)[2]"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("~ T(g, 'b')", "~ T(g, 'b')"),
        ("~ x + I(x ** 2) + dose", "~ bs(x, df=8) + C(dose)"),
        ("~ g * log1p(`a-b`)", "~ g + bs(log1p(`a-b`), df=8) + g:bs(log1p(`a-b`), df=8)"),
        ("~ bs(x, df=4) + (g | dose)", "~ bs(x, df=8) + (1 + g | dose)"),
        ("~ bs(x, df=12)", "~ bs(x, df=12)"),
        ("~ x * `a-b`", "~ bs(x, df=6) + bs(`a-b`, df=6) + bs(x, df=6):bs(`a-b`, df=6)"),
    ],
)
def test_smoothing_bends_each_number(formula, expected):
    table = pd.DataFrame(np.random.default_rng(0).random((90, 2)), columns=["x", "a-b"])
    table = table.assign(g=["a", "b"] * 45, dose=[0, 5, 10] * 30)
    assert smoothed(formula, table, 8) == expected
    assert Design.from_formula(expected, table, "cells").has_intercept
