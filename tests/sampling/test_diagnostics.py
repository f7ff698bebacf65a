"""R-hat and ESS against ArviZ's."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from omics_pymc.inference.diagnostics import Monitor, diagnose


@pytest.mark.parametrize(("chains", "length"), [(4, 500), (3, 101), (2, 9)])
def test_they_equal_arviz(chains, length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(chains, length))
    columns = [lfilter([1], [1, -rho], noise) for rho in (-0.7, 0, 0.6, 0.99)]
    columns += [
        noise + np.arange(chains)[:, None],  # chains that differ in location
        noise * (1 + np.arange(chains)[:, None]) ** 2,  # and in spread
        np.round(noise),  # ties
        rng.standard_cauchy((chains, length)),
    ]
    draws = np.dstack(columns)
    data = xr.DataArray(draws, dims=("chain", "draw", "column"))
    expected = np.c_[az.rhat(data), az.ess(data), az.ess(data, method="tail")]
    np.testing.assert_allclose(diagnose(draws), expected, rtol=1e-9)


def test_a_constant_is_harmless_unless_it_should_have_been_sampled():
    posterior = {"x": np.random.default_rng(0).normal(size=(4, 500)), "y": np.full((4, 500), 0.3)}
    assert Monitor(("x",)).judge(posterior).reached
    assert not Monitor(("x", "y")).judge(posterior).reached


def test_draws_that_are_not_numbers_never_pass():
    x = np.random.default_rng(0).normal(size=(4, 500, 2))
    x[0, 0, 1] = np.nan
    assert not Monitor(("x",)).judge({"x": x}).reached


def test_a_recheck_never_declares_convergence():
    rng, monitor = np.random.default_rng(0), Monitor(("x",))
    x = rng.normal(size=(4, 1000, 200))
    x[0, :, 7] += 1
    assert not monitor.judge({"x": x}).reached
    assert not monitor.recheck({"x": x}).reached
    x[0, :, 7] -= 1
    assert monitor.recheck({"x": x}) is None
