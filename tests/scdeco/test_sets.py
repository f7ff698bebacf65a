"""Sets, modules, and rho itself: in groups, along a curve and in each donor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from omics_pymc import InputError
from scdeco_pymc import correlation_matrices, correlations, find_modules, screen_sets, simulate

MODULES = {
    name: [f"{name}{k}" for k in range(size)] for name, size in {"a": 20, "b": 15, "c": 10}.items()
}


@pytest.fixture(scope="module")
def modular(cells):
    """Sparse counts. Module a loses half its correlation of 0.5, and c opposes b throughout."""
    rng, n = np.random.default_rng(0), len(cells)
    a, b, c = rng.standard_normal((3, n, 1))
    share = np.where(cells[["Group"]] == "Post", 0.25, 0.5)
    programmes = [(a, share, 20), (b, 0.5, 15), (0.8 * c - 0.6 * b, 0.5, 10), (a, 0, 25)]
    z = np.hstack(
        [np.sqrt(s) * p + np.sqrt(1 - s) * rng.standard_normal((n, k)) for p, s, k in programmes]
    )
    names = [*(name for own in MODULES.values() for name in own), *(f"n{k}" for k in range(25))]
    y = rng.poisson(0.4 * np.exp(0.8 * z) * cells[["depth"]].to_numpy())
    return pd.DataFrame(y, cells.index, names)


@pytest.mark.parametrize("donor", ["donor", None])
def test_only_the_module_that_loosens_is_a_discovery(modular, cells, options, donor):
    found = screen_sets(modular, cells, MODULES, **options | {"donor": donor})
    found = found.set_index(found["set1"] + found["set2"])
    assert found["pairs"].to_dict() == {
        "aa": 190,
        "bb": 105,
        "cc": 45,
        "ab": 300,
        "ac": 200,
        "bc": 150,
    }
    assert list(found.index[found["q_value"] < 0.05]) == ["aa"]
    ends = found.loc[["aa", "bb", "bc"], ["rho_reference", "rho_level"]]
    assert_allclose(ends, [[0.5, 0.25], [0.5, 0.5], [0.3, 0.3]], atol=0.07)
    assert_allclose(found.loc[["bb", "bc"], "positive"], [1, 0], atol=0.01)
    assert abs(found.loc["aa", "estimate"] + 0.59) < 3 * found.loc["aa", "se"]


def test_modules_are_found_and_tested(modular, cells, options, small_blocks, monkeypatch):
    monkeypatch.setattr("scdeco_pymc.screening.tasks._BLOCK", (30, 30))
    found = screen_sets(modular, cells, **options)
    assert found.attrs["sets"] == find_modules(modular, cells, **options)
    assert sorted(map(sorted, found.attrs["sets"].values())) == list(map(sorted, MODULES.values()))
    assert found.loc[found["q_value"] < 0.05, ["set1", "set2"]].to_numpy().tolist() == [
        ["M1", "M1"]
    ]


def test_noise_has_no_modules(modular, cells, options):
    with pytest.warns(UserWarning, match="No module"):
        assert screen_sets(modular.filter(like="n"), cells, **options).empty


def test_a_larger_smallest_change_asks_for_more(modular, cells, options):
    given = {"sets": {"a": MODULES["a"]}} | options
    p = [
        screen_sets(modular, cells, **given, smallest_change=s)["p_value"][0] for s in (0, 0.2, 0.8)
    ]
    assert p[0] < p[1] < 0.05 < 0.9 < p[2]


def test_a_gmt_file_of_overlapping_sets_with_absent_members(modular, cells, options, tmp_path):
    lines = ["one\tx\ta0\ta1\ta2\tzz", "two\t\ta1\ta2\tb0\t", "gone\tx\ta0\tyy"]
    (tmp_path / "sets.gmt").write_text("\r\n".join(lines))
    with pytest.warns(UserWarning, match="'zz', 'yy'|'gone'") as warned:
        found = screen_sets(modular, cells, tmp_path / "sets.gmt", **options)
    assert (len(warned), list(found["pairs"])) == (2, [3, 3, 6])
    within = screen_sets(modular, cells, found.attrs["sets"], **options, between=False)
    pd.testing.assert_frame_equal(within.drop(columns="q_value"), found[:2].drop(columns="q_value"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sets": {"a": "a0"}}, "dict of lists"),
        ({"sets": {"a": ["A0", "A1"]}}, "No set has two members"),
        ({"sets": "absent.gmt"}, "Cannot read sets"),
        ({"sets": MODULES, "features": ["a0", "a1"]}, "Leave features= out"),
        ({"sets": dict.fromkeys(range(301), ("a0", "a1"))}, "between=False"),
        ({"correlation": "~ 1"}, "no term to test"),
        ({"smallest_change": 10}, "smallest_change"),
        ({"dept": "depth"}, "no option 'dept'"),
    ],
)
def test_bad_sets_are_refused_by_name(modular, cells, options, given, message):
    with pytest.raises(InputError, match=message):
        screen_sets(modular, cells, **options | given)


def test_a_matrix_for_each_group(experiment, options):
    matrices = correlation_matrices(correlations(*experiment(genes=4, size=1000), **options))
    assert list(matrices) == ["Pre", "Post"]
    for matrix, tau in zip(matrices.values(), (0.6, 1.8), strict=True):
        expected = np.eye(4)
        expected[[0, 1, 2, 3], [1, 0, 3, 2]] = np.tanh(np.array([tau, tau, 0.6, 0.6]) / 2)
        assert_allclose(matrix, expected, atol=0.05)


def test_each_donors_rho_has_an_honest_error(experiment, options):
    counts, cells = experiment(genes=60, change=0)
    pairs = list(zip(counts.columns[::2], counts.columns[1::2], strict=True))
    found = correlations(counts, cells, **options, pairs=pairs, each_donor=True)
    assert list(found) == ["feature1", "feature2", "donor", "Group", "rho", "se"]
    z = (found["rho"] - np.tanh(0.3)) / found["se"]
    assert len(z) == 30 * 16
    assert_allclose([z.mean(), z.std()], [0, 1], atol=0.15)


def test_rho_along_a_curve(cells, options):
    table = cells.assign(wave=np.sin(cells["time"] * np.pi / 10))
    truth = {"beta1": 3, "beta2": 3, "tau": (-1, 2)}
    data = simulate(
        "PLN", table, correlation="~ wave", mean="~ 1", depth="depth", **truth, random_seed=1
    )
    given = options | {"correlation": "~ bs(time)", "features": ["y1", "y2"]}
    assert len(correlations(data, **given)) == 25
    found = correlations(data, **given, at={"time": [1, 3, 5, 7, 9]})
    true = np.tanh(np.sin(found["time"] * np.pi / 10) - 0.5)
    assert ((found["rho"] - true).abs() < 3 * found["se"]).all()
    assert found["se"].max() < 0.08
