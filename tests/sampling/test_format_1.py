"""Fits saved by the first release, which every later one must open."""

from pathlib import Path

import numpy as np
import pandas as pd

from omics_pymc import load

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
