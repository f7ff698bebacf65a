"""Posteriors against 60,000 NUTS draws from the literal published model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paramedic_pymc import ParamedicModel, Priors

REFERENCE = Path(__file__).parents[1] / "reference" / "paramedic_small"
PRIORS = Priors.published(
    sigma_beta=3,
    sigma_Sigma=1,
    alpha_sigma=3,
    kappa_sigma=1,
    alpha_phi=4,
    beta_phi=0.5,
    sigma_xi=0.3,
)
CASES = {
    "poisson": {},
    "covariate": {"samples": REFERENCE / "samples.csv", "formula": "~ case"},
    "negative_binomial": {"qpcr_model": "negative_binomial"},
    "batches": {
        "counts": REFERENCE / "counts_batches.csv",
        "qpcr": REFERENCE / "qpcr_batches.csv",
        "batch": "batch",
    },
}


def reference_model(case):
    tables = {"counts": REFERENCE / "counts.csv", "qpcr": REFERENCE / "qpcr.csv"}
    return ParamedicModel(**(tables | {"qpcr_model": "poisson", "priors": PRIORS} | CASES[case]))


def moments(fit):
    """Means and standard deviations, under the names that the reference uses."""
    posterior = fit.idata["posterior"].to_dataset().assign(mu=fit.concentration_draws())
    variables = {name: posterior[name] for name in ("beta_0", "beta_1") if name in posterior}
    for name in ("Sigma", "e", "xi", "sigma_e", "phi", "mu"):
        if name in posterior:
            variables[f"log_{name}"] = np.log(posterior[name])
    rows = {}
    for name, draws in variables.items():
        dims = [dim for dim in ("sample_id", "batch", "taxon") if dim in draws.dims]
        draws = draws.transpose(*dims, ...)
        for place in np.ndindex(draws.shape[: len(dims)]):
            labels = ", ".join(
                str(draws[dim].values[k]) for dim, k in zip(dims, place, strict=True)
            )
            values = draws.values[place]
            rows[f"{name}[{labels}]" if dims else name] = np.nanmean(values), np.nanstd(values)
    return pd.DataFrame(rows, ["mean", "sd"]).T


@pytest.mark.parametrize(("sampler", "draws"), [("nuts", 1000), ("metropolis", 5000)])
@pytest.mark.parametrize("case", CASES)
def test_matches_the_literal_model(case, sampler, draws):
    fit = reference_model(case).fit(sampler, draws, random_seed=1, cores=1, progressbar=False)
    expected = pd.read_csv(REFERENCE / f"posterior_{case}.csv", index_col="parameter")
    found = moments(fit).loc[expected.index]
    assert fit.converged
    np.testing.assert_array_less((found["mean"] - expected["mean"]).abs() / expected["sd"], 0.15)
    np.testing.assert_array_less((found["sd"] / expected["sd"] - 1).abs(), 0.10)
