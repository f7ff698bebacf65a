"""Saving and loading fits."""

import json
import resource
import signal
import sys
from dataclasses import dataclass

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from omics_pymc import InputError, load
from omics_pymc.testing import assert_same_arguments, mock_fit


@dataclass(frozen=True)
class Prior:
    scale: float
    bounds: tuple = (0, np.inf)


@pytest.fixture(scope="module")
def fit(means):
    return mock_fit(means)


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "é fit.nc")
    return tmp_path / "é fit.nc"


def with_extras(fit, extras):
    return type(fit)(type(fit.builder)(fit.builder.table, extras), fit.idata, fit.run)


def test_a_full_disk_raises_and_loses_nothing(fit, saved):
    before = saved.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before
    fit.save(saved)
    xr.testing.assert_equal(load(saved).idata.posterior.dataset, fit.idata.posterior.dataset)


def test_arguments_of_every_kind_survive(fit, saved):
    columns = {
        "a/b é": pd.Categorical(["Pre", "Post", None], categories=["Pre", "Post"], ordered=True),
        "dose": pd.Categorical([10, 2, 2]),
        "id": ["001", "NA", None],
        "copies": [2**53 + 1, 0, 1],
        "value": [0.1 + 0.2, np.nan, 1e-300],
        "case": [True, False, True],
    }
    table = pd.DataFrame(columns, index=pd.Index(["x", "x", "1e5"], name="sample_id"))
    extras = {
        "tables": [table, table["value"], table.iloc[:0, 2:], table.iloc[:, :0]],
        ("tuple", 1): {"table": "not a tag", 3: None},
        "prior": Prior(np.float64(0.5)),
        "array": np.arange(6).reshape(2, 3),
    }
    with_extras(fit, extras).save(saved)
    assert_same_arguments(load(saved).builder.extras, extras)


def test_numbers_mixed_with_words_are_kept_as_text(fit, saved):
    with_extras(fit, pd.DataFrame({"qpcr": [1.5, "ND", None]})).save(saved)
    expected = pd.DataFrame({"qpcr": ["1.5", "ND", None]})
    pd.testing.assert_frame_equal(load(saved).builder.extras, expected)


def test_arviz_opens_the_file_and_a_loaded_fit_can_replace_it(fit, saved):
    load(saved).save(saved)
    with az.from_netcdf(saved) as tree:
        xr.testing.assert_equal(tree["posterior"].to_dataset(), fit.idata["posterior"].to_dataset())
        assert tree.attrs["format_version"] == 2
        assert json.loads(tree.attrs["versions"])["numpy"] == np.__version__


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(fit, saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match="frozen dataclass"):
        with_extras(fit, object()).save(saved)
    broken = with_extras(fit, None)
    broken.idata["late"] = xr.Dataset({"x": ("x_dim", np.array([{}, 1], dtype=object))})
    with pytest.raises(ValueError, match="mixed native types"):
        broken.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("format_version", 3, "Upgrade"),
        ("run", "{", "damaged"),
        ("builder_class", '"this.Model"', "Import or define it"),
        ("fit_class", '"builtins.dict"', "needs the class builtins.dict"),
        ("arguments", '{"object": "builtins.dict", "attributes": {"mapping": []}}', "damaged"),
    ],
)
def test_a_file_that_cannot_be_rebuilt_is_refused(saved, attribute, value, message):
    with h5py.File(saved, "r+") as file:
        file.attrs[attribute] = value
    with pytest.raises(InputError, match=message):
        load(saved)
    assert "this" not in sys.modules


def test_other_files_are_refused(fit, saved):
    saved.write_bytes(saved.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        load(saved)
    fit.idata.to_netcdf(saved)
    with pytest.raises(InputError, match="not written by"):
        load(saved)
    with pytest.raises(InputError, match="no file"):
        load(saved.with_name("absent.nc"))
    with pytest.raises(InputError, match="folder that exists"):
        fit.save(saved.parent / "absent" / "fit.nc")
