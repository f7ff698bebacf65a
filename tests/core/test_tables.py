import numpy as np
import pandas as pd
import pytest

from omics_pymc.errors import InputError
from omics_pymc.io.tables import align, numbers, read_table


def test_ids_come_from_the_id_column_or_the_index():
    frame = pd.DataFrame({"sample_id": [7.0, 8.0], 5: [1, 2]})
    for source in (frame, frame.set_index("sample_id")):
        table = read_table(source, "counts")
        assert table.to_dict() == {"5": {"7": 1, "8": 2}}
        assert table.index.name == "sample_id"
    assert list(frame.columns) == ["sample_id", 5]


def test_row_numbers_are_ids_only_where_none_are_needed():
    shuffled = pd.DataFrame({"a": [1, 2, 3]}).iloc[[2, 0, 1]]
    with pytest.raises(InputError, match="row numbers"):
        read_table(shuffled, "counts")
    assert list(read_table(shuffled, "data", require_ids=False).index) == ["2", "0", "1"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"a": [1, 2]}, index=["s", "s "]), "duplicate ids: 's'"),
        (pd.DataFrame({"a": [1, 2]}, index=["s", None]), "no id in rows '2'"),
        (pd.DataFrame([[1, 2]], index=["s"], columns=["a", "a"]), "duplicate columns: 'a'"),
        (pd.DataFrame({"a": []}), "no rows"),
        (np.ones((2, 2)), "DataFrame or a path"),
    ],
)
def test_bad_tables_are_explained(source, message):
    with pytest.raises(InputError, match=f"counts.*{message}"):
        read_table(source, "counts")


def test_numbers_takes_every_numeric_type():
    table = pd.DataFrame({"a": pd.array([1, None]), "b": ["2", "1e3"], "c": [True, False]})
    found = numbers(table, "qpcr", whole=True, missing=True)
    np.testing.assert_array_equal(found, [[1, 2, 1], [np.nan, 1000, 0]])
    assert (found.dtypes == "float64").all()


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (-1, "negative"),
        (np.nan, "missing"),
        (0.5, "fractional"),
        (np.inf, "infinite"),
        ("x", "text"),
    ],
)
def test_numbers_names_the_faulty_cell(value, problem):
    table = pd.DataFrame({"a": [1, 2], "b": [3, value]}, index=["s1", "s2"])
    with pytest.raises(InputError, match=f"counts has {problem}.*row 's2', column 'b'"):
        numbers(table, "counts", whole=True)


def test_align_matches_by_id():
    table = pd.DataFrame({"a": [1, 2, 3]}, index=["x", "y", "z"])
    assert align(table, ["z", "x", "z"], "samples", "counts").a.tolist() == [3, 1, 3]
    with pytest.raises(InputError, match="samples has no row for these ids of counts: 'w'"):
        align(table, ["x", "w"], "samples", "counts")
