"""A contract that every builder should keep, as pytest tests for yours to inherit.

Examples
--------
>>> class TestMyModel(BuilderContract):
...     @pytest.fixture(scope="class")
...     @classmethod
...     def builder(cls):
...         return MyModel(counts, qpcr)
"""

import copy
from pathlib import Path
from typing import Any
from unittest import mock

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile import get_mode

from omics_pymc.builder import ModelBuilder
from omics_pymc.errors import InputError
from omics_pymc.fit import Fit
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.rounds import Chains
from omics_pymc.inference.settings import Settings
from omics_pymc.loading import load

_PYTHON = "FAST_COMPILE"  # PyTensor's mode that compiles nothing


class _ScatteredChains(Chains):
    tune, longest = 0, 1000

    def __init__(self, model: pm.Model, layout: Layout, settings: Settings) -> None:
        self._start, self._settings = layout.start, settings

    def advance(self, steps: int) -> list[int]:
        return [steps] * self._settings.chains

    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        shape = steps, len(self._start)
        return np.stack(
            [g.normal(self._start, 0.1, shape) for g in self._settings.generators()]
        ), {}

    def close(self) -> None:
        """There is nothing to release."""


def mock_fit[F: Fit](builder: ModelBuilder[F], draws: int = 10, random_seed: int = 0) -> F:
    """Go through ``fit`` without compiling, with two chains of noise around the initial values.

    Parameters
    ----------
    builder : ModelBuilder
    draws : int
        In each chain.
    random_seed : int

    Returns
    -------
    Fit
        Of the builder's own kind. Its numbers mean nothing.
    """
    with mock.patch.object(ModelBuilder, "_chains", _ScatteredChains):
        return builder.fit(draws=draws, chains=2, random_seed=random_seed, progressbar=False)


def assert_same_arguments(actual: Any, expected: Any) -> None:
    """Compare what ``ModelBuilder.arguments`` returns, tables included.

    Parameters
    ----------
    actual, expected : object
    """
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same_arguments(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_arguments(*pair)
    else:
        np.testing.assert_equal(actual, expected)


class BuilderContract:
    """Inherit from this and give a class-scoped ``builder`` fixture, which may have parameters.

    The sampler is mocked and nothing is compiled, so the tests are quick.
    """

    def tables(self, fit: Any) -> list[pd.DataFrame]:
        """List the fit's result tables. Extend this to hold your own to the contract.

        Parameters
        ----------
        fit : Fit

        Returns
        -------
        list of DataFrame
        """
        return [fit.diagnostics()]

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, builder: ModelBuilder[Any]) -> pm.Model:
        return builder.build()

    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls, builder: ModelBuilder[Any]) -> Fit:
        return mock_fit(builder)

    def test_every_axis_has_a_name(self, model: pm.Model) -> None:
        for variable in model.free_RVs + model.deterministics + model.observed_RVs:
            dims = model.named_vars_to_dims.get(variable.name, ())
            assert len(dims) == variable.ndim, f"{variable.name} needs dims"
            assert not {None, "sample", "chain", "draw"} & set(dims), f"{variable.name}: {dims}"

    def test_density_and_gradient_are_finite_at_the_start(
        self, builder: ModelBuilder[Any], model: pm.Model
    ) -> None:
        layout = Layout.of(model, builder.start(model))
        point = layout.split(layout.start)
        # Long sums must stay nested, as NumPy takes only 32 operands at once.
        logp = pt.stack([term.sum() for term in model.logp(sum=False)]).sum()
        mode = get_mode(_PYTHON).excluding("canonicalize", "specialize")
        function = model.compile_fn([logp, *pt.grad(logp, model.value_vars)], mode=mode)
        assert all(np.isfinite(value).all() for value in function(point))

    def test_moves_and_sampler_suit_the_model(
        self, builder: ModelBuilder[Any], model: pm.Model
    ) -> None:
        assert builder.default_sampler() in builder.samplers
        layout = Layout.of(model)
        for move in builder.moves(model) or ():
            index = move.place(layout.slots).index
            assert sum(len(set(unit)) for unit in index) == len(np.unique(index))

    def test_an_unknown_sampler_is_refused(self, builder: ModelBuilder[Any]) -> None:
        with pytest.raises(InputError, match="metropolis"):
            builder.fit(sampler="gibbs")

    def test_the_posterior_holds_every_variable(self, model: pm.Model, fit: Fit) -> None:
        for variable in model.free_RVs + model.deterministics:
            if variable.name not in fit.builder.coordinates(model):
                assert np.isfinite(fit.idata["posterior"][variable.name]).all(), variable.name

    def test_arviz_puts_each_value_under_its_own_label(self, fit: Fit) -> None:
        means = az.summary(fit.idata, kind="stats", round_to="none")["mean"]
        posterior = fit.idata["posterior"].data_vars.values()
        expected = np.concatenate([draws.values.mean(axis=(0, 1)).ravel() for draws in posterior])
        np.testing.assert_allclose(means, expected, atol=1e-12)

    def test_predictive_draws_have_the_shape_of_the_data(self, model: pm.Model, fit: Fit) -> None:
        if not model.observed_RVs:
            pytest.skip("the likelihood is made of Potentials")
        if fit.builder.coordinates(model):
            pytest.skip("the posterior leaves out the coordinates that PyMC would draw from")
        predicted = pm.sample_posterior_predictive(
            fit.idata, model, progressbar=False, random_seed=0, compile_kwargs={"mode": _PYTHON}
        )["posterior_predictive"]
        for rv in model.observed_RVs:
            assert predicted[rv.name].shape[2:] == fit.idata["observed_data"][rv.name].shape

    def test_a_seed_repeats_the_fit_and_leaves_the_builder_as_it_was(
        self, builder: ModelBuilder[Any], fit: Fit
    ) -> None:
        before = copy.deepcopy(builder.arguments())
        again = mock_fit(builder)
        xr.testing.assert_equal(again.idata, fit.idata)
        assert_same_arguments(self.tables(again), self.tables(fit))
        assert_same_arguments(builder.arguments(), before)

    def test_tables_say_that_a_short_run_did_not_converge(self, fit: Fit) -> None:
        assert not fit.converged
        for table in self.tables(fit):
            assert (table["warning"] == "not converged").all()

    def test_a_saved_fit_gives_the_same_tables(self, fit: Fit, tmp_path: Path) -> None:
        fit.save(tmp_path / "fit.nc")
        loaded = load(tmp_path / "fit.nc")
        assert type(loaded) is type(fit)
        assert loaded.run == fit.run
        xr.testing.assert_equal(loaded.idata, fit.idata)
        assert_same_arguments(loaded.builder.arguments(), fit.builder.arguments())
        assert_same_arguments(self.tables(loaded), self.tables(fit))
