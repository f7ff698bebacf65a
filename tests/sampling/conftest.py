"""A small builder whose posterior is known exactly, shared so that it is compiled once."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from omics_pymc import Block, Fit, ModelBuilder, Slide

TAXA = ["E. coli/Shigella", "Bactéroïdes [x]", "001", "NA"]


class Means(ModelBuilder[Fit]):
    """Normal data of unit variance, with a mean for each taxon around a common centre."""

    samplers = ("nuts", "metropolis", "laplace")

    def __init__(self, table, extras=None):
        self.table, self.extras = table, extras

    def build(self):
        coords = {"row": self.table.index, "taxon": self.table.columns, "side": ["up", "down"]}
        with pm.Model(coords=coords) as model:
            centre = pm.Normal("centre", 1.5, 2)
            mean = pm.Normal("mean", centre, 1, dims="taxon")
            pm.LogNormal("idle", 0.2, 0.7)
            pm.Deterministic("signed", mean * np.array([[1], [-2]]), dims=("side", "taxon"))
            pm.Normal("y", mean, 1, observed=self.table.to_numpy(), dims=("row", "taxon"))
        return model

    def result(self, idata, run):
        return Fit(self, idata, run)

    def arguments(self):
        return {"table": self.table, "extras": self.extras}

    def moves(self, model):
        return [Block(["mean"], along="taxon"), Slide(shift={"centre": 1, "mean": 1})]

    def assert_exact(self, posterior, tolerance=0.15):
        """Compare draws with the normal posterior of (centre, mean), and the prior of idle."""
        rows, taxa = self.table.shape
        precision = np.diag([1 / 4 + taxa, *[1.0 + rows] * taxa])
        precision[0, 1:] = precision[1:, 0] = -1
        covariance = np.linalg.inv(precision)
        mean = np.append(covariance @ [1.5 / 4, *self.table.sum()], 0.2)
        sd = np.append(np.sqrt(np.diag(covariance)), 0.7)
        parts = [posterior["centre"], posterior["mean"], np.log(posterior["idle"])]
        draws = np.dstack([part.values for part in parts])
        np.testing.assert_allclose((draws.mean(axis=(0, 1)) - mean) / sd, 0, atol=tolerance)
        np.testing.assert_allclose(draws.std(axis=(0, 1)), sd, rtol=tolerance * 0.7)


@pytest.fixture(scope="session")
def means():
    values = np.random.default_rng(0).normal([0, 1, 3, 6], size=(5, 4))
    return Means(pd.DataFrame(values, index=list("abcde"), columns=TAXA))
