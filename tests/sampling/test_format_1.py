"""Fits saved by the first release, which every later one must open."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from omics_pymc import load
from paramedic_pymc import ParamedicModel, QpcrModel

FOLDER = Path(__file__).parent / "format_1"
INTERVAL = ["estimate", "lower", "upper"]


def test_a_copula_fit_gives_the_tables_that_it_gave_when_saved():
    fit = load(FOLDER / "copula.nc")
    assert (fit.run.seed, fit.run.draws, fit.converged) == (1, 50, False)
    assert fit.builder.features == ("HLA-A/B", "protéine")
    expected = pd.read_csv(FOLDER / "summary.csv", index_col=0)
    pd.testing.assert_frame_equal(fit.summary()[INTERVAL], expected[INTERVAL])
    rho = np.tanh(fit.idata["posterior"]["tau"].values @ [1, 2.0] / 2)
    np.testing.assert_allclose(fit.correlation({"x": [2.0]})["estimate"], np.median(rho))


def test_an_abundance_fit_gives_the_tables_that_it_gave_when_saved_and_predicts():
    fit = load(FOLDER / "abundance.nc")
    columns = ["taxon", *INTERVAL]
    expected = pd.read_csv(FOLDER / "efficiencies.csv")
    pd.testing.assert_frame_equal(fit.efficiencies()[columns], expected[columns])

    # Concentrations are drawn anew, so a later release need only agree within Monte Carlo error.
    expected = pd.read_csv(FOLDER / "concentrations.csv")
    assert list(fit.concentrations()["taxon"]) == list(expected["taxon"])
    np.testing.assert_allclose(fit.concentrations()["estimate"], expected["estimate"], rtol=0.3)

    given = fit.builder.arguments()
    predicted = fit.predict(given["counts"], qpcr=given["qpcr"])
    assert predicted["estimate"].between(expected["lower"], expected["upper"]).all()


def test_a_fit_with_every_anchor_batches_and_subjects_gives_its_totals():
    expected = pd.read_csv(FOLDER / "totals.csv")
    totals = load(FOLDER / "every_option.nc").totals()
    np.testing.assert_allclose(totals["estimate"], expected["estimate"], rtol=0.02)


def test_a_fit_with_donors_gives_their_correlations():
    expected = pd.read_csv(FOLDER / "correlation.csv")
    found = load(FOLDER / "donors.nc").correlation(expected[["x", "donor"]])
    np.testing.assert_allclose(found[INTERVAL], expected[INTERVAL])


@dataclass(frozen=True)
class GammaQpcr(QpcrModel):
    cv: float = 0.3
    saved_as = "__main__.GammaQpcr"

    def distribution(self, mu, parameters):
        return pm.Gamma.dist(mu=mu, sigma=self.cv * mu)


class Seasonal(ParamedicModel):
    saved_as = "__main__.Seasonal"

    def predictor(self, own_effects, samples):
        swing = pm.Normal("swing", 0, 1, dims="taxon")
        return own_effects + swing[:, None] * np.sin(samples["age"].to_numpy())


@pytest.fixture(scope="module", params=["totals", "anchors", "published", "batches", "subclass"])
def sparse(request):
    path = FOLDER / "sparse" / request.param
    cells = pd.read_csv(f"{path}_cells.csv", index_col=["sample_id", "taxon"])
    return load(f"{path}.nc"), cells, path


def test_a_sparse_fit_keeps_the_mean_and_the_rate_of_every_cell(sparse):
    fit, expected, _ = sparse
    fitted, graph = fit._fitted, fit._fitted.graph
    tensors = [graph.community.log_mu(graph.level), graph.log_rate]
    mean, rate = (
        pd.DataFrame(draws.mean(axis=0).T, fitted.study.sample_ids, fitted.arrangement.taxa).stack()
        for draws in fitted.function(tensors)()
    )
    expected = expected.dropna(subset="log_mean")
    np.testing.assert_allclose(mean[expected.index], expected["log_mean"], atol=1e-6)
    np.testing.assert_allclose(rate[expected.index], expected["log_rate"], atol=1e-6)


def test_a_sparse_fit_gives_its_tables_and_loses_no_variable(sparse, tmp_path):
    fit, expected, path = sparse
    found = fit.concentrations().set_index(["sample_id", "taxon"])
    error = np.log(found["estimate"] / expected["estimate"])
    assert (abs(error) < 0.25 * np.log(expected["upper"] / expected["lower"])).all()
    effects = pd.read_csv(f"{path}_effects.csv")
    np.testing.assert_allclose(fit.effects()[INTERVAL], effects[INTERVAL], atol=1e-7)

    with xr.open_datatree(f"{path}.nc") as tree:
        for name, draws in tree["posterior"].data_vars.items():
            xr.testing.assert_equal(fit.idata["posterior"][name].transpose(*draws.dims), draws)
    fit.save(tmp_path / "again.nc")
    pd.testing.assert_frame_equal(
        load(tmp_path / "again.nc").concentrations(), fit.concentrations()
    )


@pytest.mark.parametrize("sparse", ["anchors"], indirect=True)
def test_a_sparse_fit_predicts_as_it_did(sparse):
    fit, expected, _ = sparse
    given = fit.builder.arguments()
    anchors = {name: given[name] for name in ("qpcr", "totals", "spike_ins")}
    found = fit.predict(given["counts"], given["samples"], **anchors)
    error = np.log(found["estimate"].to_numpy() / expected["predicted"])
    assert (abs(error) < 0.25 * np.log(expected["upper"] / expected["lower"])).mean() > 0.98
