"""Speed of the abundance model, beside the literal model in plain PyMC.

Usage: python benchmarks/abundance_speed.py [published | example | vaginal | options | whole] ...

``whole``, the 1,320 vaginal samples, takes a few minutes and runs only when named.
"""

import sys
import time

import abundance_data
import arviz as az
import numpy as np
import nutpie
import pymc as pm
from measure import ess_per_second, measure, report

from paramedic_pymc import ParamedicModel, Priors, simulate

DEFAULT = {"random_seed": 1, "progressbar": False}


def timed(label, tables, sampler=None, **options):
    with measure() as usage:
        fit = ParamedicModel(**tables, **options).fit(sampler, **DEFAULT)
    report(label, fit, usage)
    return fit


def beside_plain_pymc(fit, tables):
    """Sample the published model as one would write it, and print our speed over its speed."""
    reads, qpcr = tables["counts"].to_numpy(), tables["qpcr"].to_numpy()
    n, q = reads.shape
    with pm.Model() as model:
        beta_0, log_Sigma = (pm.Normal(name, 0, np.sqrt(50), shape=q) for name in ("b", "s"))
        log_e = pm.Normal("log_e", 0, pm.InverseGamma("variance", 2, 1) ** 0.5, shape=q)
        log_mu = pm.Normal("log_mu", beta_0, pm.math.exp(log_Sigma / 2), shape=(n, q))
        pm.Poisson("V", pm.math.exp(log_mu[:, : qpcr.shape[1]]), observed=qpcr)
        shares = pm.math.softmax(log_mu + log_e, axis=1)
        pm.Multinomial("W", reads.sum(axis=1), shares, observed=reads)
    compiled = nutpie.compile_pymc_model(model)
    began = time.process_time()
    trace = nutpie.sample(compiled, draws=1000, chains=4, seed=1, progress_bar=False)
    seconds, shared = time.process_time() - began, ["b", "s", "log_e", "variance"]
    ess = min(float(v.min()) for v in az.ess(trace, var_names=shared).data_vars.values())
    r_hat = max(float(v.max()) for v in az.rhat(trace, var_names=shared).data_vars.values())
    print(
        f"  plain PyMC, 4 x 1,000 draws: {seconds:.0f} s CPU, R-hat {r_hat:.2f}, "
        f"{ess / seconds:.3f} ESS per CPU second; "
        f"ours is {ess_per_second(fit) * seconds / ess:,.0f} times that",
        flush=True,
    )


def published():
    tables, options = (
        abundance_data.example(10),
        {"qpcr_model": "poisson", "priors": Priors.published()},
    )
    timed("10 taxa, published", tables, "metropolis", **options)
    beside_plain_pymc(timed("10 taxa, published", tables, "nuts", **options), tables)


def example():
    timed("433 taxa", abundance_data.example())


def vaginal():
    timed("60 vaginal samples, 100 taxa", abundance_data.vaginal(n_others=92))


def options():
    """Other options, and each result, on simulated tables."""
    overdispersed = {"qpcr_model": "negative_binomial"}
    for label, simulated, chosen in (
        ("negative binomial", overdispersed, overdispersed),
        ("two batches and totals", {"n_batches": 2}, {"batch": "batch"}),
        ("covariate", {"effects": 0.5}, {"formula": "~ case"}),
    ):
        data = simulate(40, 60, 6, load_sd=1, random_seed=5, **{"qpcr_model": "robust"} | simulated)
        tables = {"counts": data.counts, "qpcr": data.qpcr, "samples": data.samples}
        tables |= {"totals": data.totals} if "totals" in label else {}
        fit = timed(f"40 x 60, {label}", tables, **chosen)
    results = "concentrations", "effects", "qpcr_intervals", "diagnostics", "predict"
    for name in results:
        with measure() as usage:
            getattr(fit, name)(
                *([data.counts, data.samples, data.qpcr] if name == "predict" else [])
            )
        print(f"  {name}: {usage}", flush=True)


def whole():
    tables = abundance_data.vaginal(every=1, n_others=None)
    fit = timed("1,320 x 365", tables)
    with measure() as usage:
        fit.concentrations()
    print(f"  concentrations: {usage}")


if __name__ == "__main__":
    for check in sys.argv[1:] or ("published", "example", "vaginal", "options"):
        globals()[check]()
