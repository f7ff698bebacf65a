"""Calibration and power of screen(). Arguments: swaps, arms, levels, power or agreement."""

import sys

import numpy as np
import pandas as pd
from scipy import stats
from screen_data import OPTIONS, genome, tnbc

from scdeco_pymc import CopulaModel, screen

RUNS = 20


def report_null(label, runs):
    rates, clean = np.transpose([[(r.p_value < 0.05).mean(), r.q_value.min() > 0.05] for r in runs])
    print(
        f"{label}: {rates.mean():.1%} of p-values below 0.05 (runs: {rates.min():.1%} to "
        f"{rates.max():.1%}); no pair at FDR 5% in {clean.sum():.0f} of {len(clean)} runs",
        flush=True,
    )


def swaps():
    counts, cells = tnbc()
    patient, rng = pd.factorize(cells["Patient"])[0], np.random.default_rng(0)

    def swapped():
        post = (cells["Group"] == "Post") ^ (rng.random(patient.max() + 1) < 0.5)[patient]
        return cells.assign(Group=np.where(post, "Post", "Pre"))

    report_null("TNBC, labels swapped", (screen(counts, swapped(), **OPTIONS) for _ in range(RUNS)))


def arms():
    counts, cells = tnbc()
    patient, rng = pd.factorize(cells["Patient"])[0], np.random.default_rng(0)
    options = OPTIONS | {"correlation": "~ arm", "mean": "~ Group"}
    assigned = (cells.assign(arm=(rng.permutation(8) % 2)[patient]) for _ in range(RUNS))
    report_null("TNBC, patients in random arms", (screen(counts, t, **options) for t in assigned))


def levels():
    for shift, marginal in ("mean", "NB"), ("depth", "NB"), ("dropout", "ZINB"), ("dropout", "NB"):
        data = (genome(60, 4500, seed, shift=shift)[:2] for seed in range(RUNS))
        runs = (screen(*tables, marginals=marginal, **OPTIONS) for tables in data)
        report_null(f"Only {shift} differs, {marginal}", runs)


def fisher_z(counts, cells):
    """q-values of a paired t-test on each sample's Fisher's z of log-normalised counts."""
    logs = np.log1p(counts.div(cells["n_counts"], axis=0) * 1e4)
    upper = np.triu_indices(counts.shape[1], 1)
    samples = logs.groupby([cells["Patient"], cells["Group"]])
    z = np.array([np.arctanh(sample.corr().to_numpy()[upper]) for _, sample in samples])
    p = stats.ttest_rel(z[1::2], z[::2], nan_policy="omit").pvalue
    return stats.false_discovery_control(np.nan_to_num(p, nan=1))


def power():
    for donor_sd, effect in (0.1, 0.6), (0.2, 1.2):
        tallies = {"screen": [], "Fisher's z": []}
        for seed in range(RUNS):
            counts, cells, planted = genome(
                100, 4500, seed, changed=0.6, effect=effect, donor_sd=donor_sd
            )
            results = screen(counts, cells, **OPTIONS)
            pairs = zip(results["feature1"], results["feature2"], strict=True)
            true = np.array([pair in planted for pair in pairs])
            for name, q in ("screen", results["q_value"]), ("Fisher's z", fisher_z(counts, cells)):
                found = np.asarray(q <= 0.05)
                tallies[name].append(
                    [(found & ~true).sum() / max(1, found.sum()), found[true].mean()]
                )
        for name, tally in tallies.items():
            fdr, found = np.mean(tally, axis=0)
            print(f"Donor sd {donor_sd}, change {effect}, {name}: FDR {fdr:.1%}, power {found:.1%}")


def agreement():
    options = OPTIONS | {"donor": None}
    for label, (counts, cells) in ("Simulated", genome(100, 4500, 0)[:2]), ("TNBC", tnbc()):
        results = screen(counts, cells, **options)
        strongest = results.loc[results["rho"].abs().nlargest(15).index]
        chosen = pd.concat([strongest, results.drop(strongest.index).sample(35, random_state=0)])
        gaps = []
        for row in chosen.itertuples():
            pair = row.feature1, row.feature2
            model = CopulaModel(counts, pair, "NB", cells, correlation="~ Group", depth="n_counts")
            fit = model.fit("laplace", random_seed=0, progressbar=False)
            tau = fit.idata["posterior"]["tau"].to_numpy()[..., 1]
            gaps.append(abs(row.estimate - tau.mean()) / tau.std())
        print(
            f"{label}, 50 pairs with |rho| up to {chosen['rho'].abs().max():.2f}: the screen is "
            f"{np.median(gaps):.2f} posterior sd from CopulaModel at the median, "
            f"{max(gaps):.2f} at most; {sum(gap > 0.3 for gap in gaps)} beyond 0.3",
            flush=True,
        )


if __name__ == "__main__":
    checks = {check.__name__: check for check in (swaps, arms, levels, power, agreement)}
    for name in sys.argv[1:] or checks:
        checks[name]()
