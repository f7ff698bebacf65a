"""Accuracy of the abundance model on simulated data with known truth.

Usage: python benchmarks/abundance_simulated.py [published | totals | effects | shift | null] ...

Checks that need many replicates use one short chain for each, which is marked in the output.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from paramedic_pymc import ParamedicModel, Priors, simulate

DEFAULT = {"random_seed": 1, "progressbar": False}
SHORT = DEFAULT | {"chains": 1, "tune": 400, "draws": 800}
PAPER = {"n_assayed": 7, "beta_0_mean": 0.0, "sigma_beta": np.sqrt(50), "Sigma": 1.0}
VISITS = {"n_samples": 100, "n_taxa": 200, "n_assayed": 0, "n_subjects": 20, "load_sd": 1.0}


def covers(table, truth):
    truth = np.ravel(truth)
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def published():
    """The paper's simulation, beside the model that made the data."""
    for seed, sigma_e in enumerate((0.0, 0.5, 1.0), start=11):
        data = simulate(100, 40, sigma_e=sigma_e, random_seed=seed, **PAPER)
        true = {"qpcr_model": "poisson", "priors": Priors.published(), "efficiency": sigma_e > 0}
        read = data.counts.to_numpy().ravel() > 0
        for name, options in (("default", {}), ("true model", true)):
            fit = ParamedicModel(data.counts, data.qpcr, **options).fit(**DEFAULT)
            table = fit.concentrations()
            error = np.log(table["estimate"] / data.mu.to_numpy().ravel())[read]
            print(
                f"sigma_e {sigma_e}, {name}: coverage {covers(table, data.mu).mean():.1%}, "
                f"on cells with reads {covers(table, data.mu)[read].mean():.1%} and RMSE "
                f"{np.sqrt(np.mean(error**2)):.3f}; converged {fit.converged}",
                flush=True,
            )


def totals():
    """Varying load, 200 taxa, and no qPCR for the last 30 of 100 samples."""
    covered = []
    for seed, sigma_e in enumerate((0.0, 0.5, 1.0), start=21):
        data = simulate(100, 200, sigma_e=sigma_e, load_sd=1.0, random_seed=seed, **PAPER)
        fit = ParamedicModel(data.counts, data.qpcr.iloc[:70]).fit(**DEFAULT)
        covered.append(covers(fit.totals(), data.mu.sum(axis=1)))
        print(f"sigma_e {sigma_e}: converged {fit.converged}", flush=True)
    covered = np.array(covered)
    print(
        f"totals covered: {covered[:, :70].mean():.1%} with qPCR, "
        f"{covered[:, 70:].mean():.1%} without"
    )


def mixed_linear_model(data):
    """q-values for ``case`` in log(proportion x total), with a random intercept for each subject.

    The variance components are Henderson's estimates, and the effect is generalised least squares.
    """
    shares = (data.counts + 0.5).div(data.counts.sum(axis=1), axis=0)
    y = np.log(shares.mul(data.totals["total"], axis=0))
    subject, x = data.samples["subject"], data.samples["case"].astype(float)
    y_mean, x_mean = y.groupby(subject).transform("mean"), x.groupby(subject).transform("mean")
    y, x, y_mean, x_mean = (part.to_numpy() for part in (y, x, y_mean, x_mean))
    n, subjects = len(x), subject.nunique()
    freedom = n - subjects - 1
    slope = (x - x_mean) @ (y - y_mean) / np.sum((x - x_mean) ** 2)
    within = ((y - y_mean - np.outer(x - x_mean, slope)) ** 2).sum(axis=0) / freedom
    between = (y_mean - np.outer(x_mean, slope)).var(axis=0) * n / (subjects - 1)
    kept = np.sqrt(within / np.maximum(between, within))
    x = (x - x_mean)[:, None] + kept * (x_mean - x.mean())[:, None]
    y = y - y_mean + kept * (y_mean - y.mean(axis=0))
    t = (x * y).sum(axis=0) / np.sqrt((x**2).sum(axis=0) * within)
    return stats.false_discovery_control(2 * stats.t.sf(np.abs(t), freedom))


def repeated_measures(effects, seed, subject_sd=1.0):
    data = simulate(**VISITS, effects=effects, subject_sd=subject_sd, random_seed=seed)
    model = ParamedicModel(
        data.counts, None, data.samples, "~ case + (1 | subject)", totals=data.totals
    )
    return data, model.fit(**SHORT)


def effects(replicates=8):
    """A tenth of the taxa rise or fall by a factor of e: rare ones, then the dominant ones."""
    for name, changed in (("rare", slice(150, 170)), ("dominant", slice(0, 20))):
        rows = []
        for seed in range(400, 400 + replicates):
            truth = np.zeros(200)
            truth[changed] = np.random.default_rng(seed).choice([-1.0, 1.0], 20)
            data, fit = repeated_measures(truth, seed)
            table = fit.effects()
            row = {
                "effects covered": covers(table, truth).mean(),
                "changed effects covered": covers(table, truth)[changed].mean(),
                "totals covered": covers(fit.totals(), data.mu.sum(axis=1)).mean(),
            }
            for method, q in (
                ("", table["q_value"].to_numpy()),
                ("mixed model ", mixed_linear_model(data)),
            ):
                found = q <= 0.05
                row[f"{method}FDR"] = (found & (truth == 0)).sum() / max(found.sum(), 1)
                row[f"{method}power"] = found[changed].mean()
            rows.append(row)
        summary = ", ".join(f"{k} {v:.1%}" for k, v in pd.DataFrame(rows).mean().items())
        print(f"{name} taxa changed, {replicates} short runs: {summary}", flush=True)


def shift():
    """Every taxon falls threefold."""
    data, fit = repeated_measures(-np.log(3), seed=200)
    log_mu = np.log(data.mu).mean(axis=1).groupby(data.samples["case"]).mean()
    print(
        f"mean estimated effect {fit.effects()['estimate'].mean():.2f}; true {-np.log(3):.2f}, and "
        f"{log_mu[1] - log_mu[0]:.2f} in these samples; one short run"
    )


def null():
    """No effect, and subjects that differ by a standard deviation of 2."""
    found = [
        int((repeated_measures(0.0, seed, subject_sd=2.0)[1].effects()["q_value"] <= 0.05).sum())
        for seed in range(300, 320)
    ]
    print(f"no discoveries in {found.count(0)} of 20 short runs: {found}")


if __name__ == "__main__":
    for check in sys.argv[1:] or ("published", "totals", "effects", "shift", "null"):
        globals()[check]()
