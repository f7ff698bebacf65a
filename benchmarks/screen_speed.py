"""Time and memory of screen(). Arguments choose among CASES."""

import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from measure import measure
from scipy import stats
from screen_data import OPTIONS, dense_genome, real, sparse_genome

from scdeco_pymc import screen, screen_sets


def timed(label, function, *data, **options):
    with measure() as usage:
        results = function(*data, **OPTIONS | options)
    print(f"{label}: {len(results):,} rows, {usage}", flush=True)
    return usage


def by_moments(counts, cells):
    """The moment estimator in each sample and a paired t-test, in plain NumPy."""
    upper, rho = np.triu_indices(counts.shape[1], 1), []
    for rows in cells.groupby(["donor", "arm"]).indices.values():
        y, depth = counts.to_numpy()[rows], cells["n_counts"].to_numpy()[rows, None]
        mu = depth * y.sum(axis=0) / depth.sum() + 1e-9
        phi = np.maximum(((y - mu) ** 2 - y).sum(axis=0) / (mu**2).sum(axis=0), 0.01)
        h, r = np.sqrt(phi) * (y - mu) / (1 + phi * mu), phi * mu / (1 + phi * mu)
        rho.append((h.T @ h)[upper] / (r.T @ r)[upper])
    return stats.false_discovery_control(stats.ttest_rel(rho[1::2], rho[::2]).pvalue)


def products(counts, cells):
    """CPU seconds of the two single-precision products of each sample, and nothing else."""
    samples = [np.ones((counts.shape[1], n), "f4") for n in cells.value_counts(["donor", "arm"])]
    began = time.process_time()
    for scores in samples * 2:
        scores @ scores.T
    return time.process_time() - began


def peers():
    screen(*dense_genome(40, 500, 0), **OPTIONS)  # imports
    for genes, size in (1081, 4500), (2000, 20_000):
        data = dense_genome(genes, size, seed=1)
        usage = timed(f"{genes:,} x {size:,}", screen, *data, cores=1)
        with measure() as plain:
            by_moments(*data)
        floor = products(*data)
        print(f"    NumPy {plain.cpu:.1f} s CPU; products {floor:.2f}, 1/{usage.cpu / floor:.0f}")
    timed("Its modules", screen_sets, *data, cores=1)


def first():
    code = (
        "import numpy as np, pandas as pd; from scdeco_pymc import screen; k = np.arange(2000); "
        "y = pd.DataFrame(np.random.default_rng(0).negative_binomial(2, 0.5, (2000, 10))); "
        "cells = y.assign(donor=k % 8, arm=k // 1000); "
        f"screen(cells, depth=None, **{OPTIONS})"
    )
    with measure() as usage:
        subprocess.run([sys.executable, "-c", code], check=True)
    print(f"A new process screens ten genes: {usage}")


def others():
    counts, cells = real("sc_tnbc_myeloid_gse266919")
    macrophages = {"correlation": "~ Group", "donor": "Patient"}
    for marginals in None, "NB", "NB":
        timed(
            f"Macrophages, {marginals}", screen, counts, cells, **macrophages, marginals=marginals
        )
    timed("Macrophages, modules", screen_sets, counts, cells, **macrophages)
    targets = {"correlation": "~ T(target, 'non-targeting')", "donor": "bio_rep"}
    timed("CRISPR, 25 targets", screen, *real("sc_papalexi2021_perturb"), **targets)


def genome():
    data, rng = sparse_genome(10_000, 100_000, seed=2), np.random.default_rng(2)
    print(f"{1 - data.X.nnz / np.prod(data.shape):.0%} zeros")
    listed = pd.DataFrame(data.var_names.to_numpy()[rng.integers(10_000, size=(100_020, 2))])
    timed("100,000 listed pairs", screen, data, pairs=listed[listed[0] != listed[1]][:100_000])
    for genes in 5000, 10_000:
        with tempfile.TemporaryDirectory() as out:
            chosen = {"features": data.var_names[:genes], "top": 10_000, "out": out}
            timed(f"{genes:,} x 100,000, streamed", screen, data, **chosen)


def million():
    timed("300 x 1,000,000", screen, sparse_genome(300, 1_000_000, seed=3))


def whole():
    timed("10,000 x 100,000, every row returned", screen, sparse_genome(10_000, 100_000, seed=2))


CASES = {case.__name__: case for case in (peers, first, others, genome, million, whole)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
