"""Fits saved by version 0.2.0, which every later one must open."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from omics_pymc import load

FOLDER = Path(__file__).parent / "format_2"
INTERVAL = ["estimate", "lower", "upper"]
tables = runpy.run_path(FOLDER / "write.py")["tables"]


@pytest.mark.parametrize(
    "name", ["anchors", "totals", "unanchored", "published", "donors", "sampled"]
)
def test_a_fit_loses_no_variable_and_gives_the_tables_that_it_gave(name):
    fit, expected = load(FOLDER / f"{name}.nc"), pd.read_csv(FOLDER / f"{name}.csv")
    with xr.open_datatree(FOLDER / f"{name}.nc") as tree:
        assert tree.attrs["format_version"] == 2
        for variable, draws in tree["posterior"].data_vars.items():
            xr.testing.assert_equal(fit.idata["posterior"][variable].transpose(*draws.dims), draws)

    found, drawn = tables(fit), expected["drawn"]
    np.testing.assert_allclose(found[~drawn][INTERVAL], expected[~drawn][INTERVAL], 1e-5, 1e-6)
    error = np.log(found["estimate"][drawn] / expected["estimate"][drawn])
    assert (abs(error) <= 0.25 * np.log(expected["upper"][drawn] / expected["lower"][drawn])).all()
