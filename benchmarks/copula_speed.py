"""Speed of CopulaModel. Arguments choose among: reference, plain, nuts, large, others."""

import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from measure import ess_per_second, measure, report

from omics_pymc.inference.diagnostics import diagnose
from scdeco_pymc import CopulaModel, simulate

REFERENCE = Path(__file__).resolve().parents[1] / "tests" / "reference" / "copula_r"
R_RATES = {"zinb_ziga": 3.0, "zinb_nb": 3.1, "ga_zibeta": 3.9}  # ESS per CPU second of R scDECO
QUIET = {"random_seed": 1, "progressbar": False}


def model_of(data, marginals, **options):
    options = {"correlation": "~ x", "dropout": "~ w"} | options
    return CopulaModel(data, ("y1", "y2"), marginals, **options)


def reference_model(name):
    return model_of(REFERENCE / f"{name}_data.csv", name.split("_"))


def timed(label, model, **options):
    with measure() as usage:
        fit = model.fit(**options, **QUIET)
    report(label, fit, usage)
    return fit


def reference():
    for name, rate in R_RATES.items():
        fit = timed(f"{name}, 4 x 2,000 draws", reference_model(name), draws=2000)
        print(f"    {ess_per_second(fit) / rate:.0f} times R scDECO")
    data = REFERENCE.parent / "poisson_gamma_data.csv"
    fit = timed("scdeco.pg's data", model_of(data, "ZIPG", correlation="~ x3", dropout="~ 1"))
    print(f"    {ess_per_second(fit) / 0.016:,.0f} times R scDECO")
    fit = timed("zinb_ziga, Laplace", reference_model("zinb_ziga"), sampler="laplace")
    print(f"    {fit.sampling_seconds:.2f} CPU s without building; k = {fit.run.pareto_k:.2f}")


def nuts():
    timed("zinb_ziga, 4 x 2,000 draws", reference_model("zinb_ziga"), sampler="nuts", draws=2000)


def plain_model(data):
    """The ZINB/ZIGA copula from stock functions, with the clipping that keeps it finite.

    PyTensor has no bivariate normal CDF, so cells whose second feature is 0 integrate over its
    latent interval by Gauss-Legendre quadrature.
    """
    data = data.sort_values("y2")
    y1, y2, x, w = (data[column].to_numpy(float) for column in ("y1", "y2", "x", "w"))
    zeros = int((y2 == 0).sum())

    def line(name, covariate):
        coefficients = pm.Normal(name, 0, 3, shape=2)
        return coefficients[0] + coefficients[1] * covariate

    def score(u):
        return np.sqrt(2) * pt.erfinv(2 * pt.clip(u, 1e-12, 1 - 1e-12) - 1)

    with pm.Model() as model:
        mu1, mu2 = pt.exp(line("beta1", x)), pt.exp(line("beta2", x))
        p1, p2 = pt.sigmoid(line("eta1", w)), pt.sigmoid(line("eta2", w))
        alpha1, alpha2 = pm.LogNormal("alpha1", 1, 2.5), pm.LogNormal("alpha2", 1, 2.5)
        rho = pt.tanh(line("tau", x) / 2)
        cdf = pt.betainc(alpha1, y1 + 1, alpha1 / (alpha1 + mu1))
        mass = pt.exp(pm.logp(pm.NegativeBinomial.dist(mu1, alpha1), y1))
        high = score(p1 + (1 - p1) * cdf)
        low = pt.switch(y1 > 0, score(p1 + (1 - p1) * (cdf - mass)), -30)

        def given(z, rows):
            sd = pt.sqrt(2 * (1 - rho[rows] ** 2))
            ends = (pt.erf((bound[rows] - rho[rows] * z) / sd) for bound in (high, low))
            return pt.maximum((next(ends) - next(ends)) / 2, 1e-300)

        off, on = slice(zeros), slice(zeros, None)
        shape, kept = mu2[on] * alpha2, 1 - p2[on]
        z = score(p2[on] + kept * pt.gammainc(shape, alpha2 * y2[on]))
        density = pm.logp(pm.Gamma.dist(shape, alpha2), y2[on])
        pm.Potential("positive", pt.log(kept * given(z, on)) + density)
        nodes, weights = np.polynomial.legendre.leggauss(16)
        inside = given(score(p2[off] * (nodes[:, None] + 1) / 2), off)
        pm.Potential("zero", pt.log(p2[off] * (weights[:, None] * inside).sum(axis=0) / 2))
    return model


def plain():
    """One chain of each, as the plain model would take many minutes for four."""
    model = plain_model(pd.read_csv(REFERENCE / "zinb_ziga_data.csv"))
    # It starts at the truth: from its default start it had not finished after six minutes.
    truth = {"beta1": [1, 0.5], "beta2": [1, 1], "eta1": [-2, 0.8], "eta2": [-2, 0.8]}
    start = {name: np.array(v, float) for name, v in (truth | {"alpha1": 7, "alpha2": 3}).items()}
    compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())
    began = time.process_time()
    trace = nutpie.sample(compiled, draws=500, chains=1, seed=1, progress_bar=False)
    seconds = time.process_time() - began
    draws = [trace["posterior"][rv.name].to_numpy() for rv in model.free_RVs]
    rate = min(diagnose(values)[:, 1].min() for values in draws) / seconds
    tau = draws[-1].mean(axis=(0, 1)).round(2)
    print(f"Plain PyMC, 1 x 500 draws: {rate:.1f} ESS per CPU second, tau {tau}", flush=True)
    fit = timed("CopulaModel, 1 x 500 draws", reference_model("zinb_ziga"), draws=500, chains=1)
    print(f"    {ess_per_second(fit) / rate:.0f} times plain PyMC")


def large():
    for cells in 25_000, 100_000:
        data = simulate(cells=cells, random_seed=1)
        timed(f"{cells:,} cells", model_of(data, ("ZINB", "ZIGA")))


def others():
    groups = pd.DataFrame({"Group": np.arange(100_000) % 2})
    cases = {
        "200 cells": (("ZINB", "ZIGA"), 200, {}, {}),
        "Counts near 10,000": ("NB", 2500, {}, {"beta1": (9, 0.5), "beta2": (9, 0.5)}),
        "Counts near 0.1": ("NB", 2500, {}, {"beta1": (-2.5, 0.5), "beta2": (-2.5, 0.5)}),
        "NB with rho 0.96": ("NB", 2500, {}, {"tau": (4, 0.1)}),
        "PLN": ("PLN", 2500, {}, {}),
        "PLN near 0.1": ("PLN", 2500, {}, {"beta1": (-2.5, 0.5), "beta2": (-2.5, 0.5)}),
        "ZOIBeta and NB": (("ZOIBeta", "NB"), 2500, {}, {}),
        "100,000 cells in two groups, NB": ("NB", groups, {"correlation": "~ Group"}, {}),
    }
    for label, (marginals, cells, formulas, truth) in cases.items():
        data = simulate(marginals, cells, **formulas, **truth, random_seed=1)
        timed(label, model_of(data, marginals, **formulas))
    fit = reference_model("zinb_ziga").fit(**QUIET)
    for method in fit.summary, fit.diagnostics, fit.correlation, fit.posterior_predictive, fit.loo:
        with measure() as usage:
            method()
        print(f"zinb_ziga, fit.{method.__name__}(): {usage}")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (reference, plain, nuts, large, others)}
    for name in sys.argv[1:] or cases:
        cases[name]()
