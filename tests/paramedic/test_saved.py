"""What a saved abundance fit holds, and that it comes back as the same model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from omics_pymc import InputError, load
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicModel, QpcrModel, simulate
from paramedic_pymc.data import arrangement, rough

DATA = simulate(12, 8, 2, sigma_beta=4, depth=(200, 900), prevalence=0.9, random_seed=1)


class Noisy(QpcrModel):
    def __init__(self, cv=0.3):
        self.cv = cv

    def distribution(self, mu, parameters):
        return pm.Gamma.dist(mu=mu, sigma=self.cv * mu)


class Shifted(ParamedicModel):
    def __init__(self, *tables, shift=0.0, **options):
        super().__init__(*tables, **options)
        self.shift = shift

    def predictor(self, own_effects, samples):
        return own_effects + self.shift * pm.Normal("lift", 1, 0.1)


def test_subclasses_keep_their_own_arguments(tmp_path):
    fit = mock_fit(Shifted(DATA.counts, DATA.qpcr + 1, qpcr_model=Noisy(2.0), shift=3.0))
    fit.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert (loaded.builder.qpcr_model.cv, loaded.builder.shift) == (2.0, 3.0)
    pd.testing.assert_frame_equal(loaded.qpcr_intervals(), fit.qpcr_intervals())

    del fit.idata["posterior"]["lift"]
    with pytest.raises(InputError, match="lacks 'lift'"):
        type(fit)(fit.builder, fit.idata, fit.run).concentrations()


@pytest.mark.parametrize("presence", [True, False])
def test_results_outlive_the_samplers_coordinates(presence, tmp_path, monkeypatch):
    model = ParamedicModel(DATA.counts, DATA.qpcr, DATA.samples, "~ case", presence=presence)
    fit = mock_fit(model)
    fit.save(tmp_path / "fit.nc")
    assert not {"abundance", "own_effect", "reads_per_copy"} & set(fit.idata["posterior"])
    expected = fit.concentrations()
    monkeypatch.setattr(rough.Sightings, "of", None)
    monkeypatch.setattr(arrangement, "_MINOR_SHARE", 1.0)
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").concentrations(), expected)


def test_draws_are_saved_in_single_precision_unless_a_covariate_lies_far_from_0(tmp_path):
    sizes = []
    for origin in (0, 1e9):
        samples = DATA.samples.assign(time=origin + np.arange(12.0))
        fit = mock_fit(ParamedicModel(DATA.counts, DATA.qpcr, samples, "~ time"), draws=2000)
        fit.save(tmp_path / "fit.nc")
        sizes.append((tmp_path / "fit.nc").stat().st_size)
    assert sizes[0] < 0.6 * sizes[1]
