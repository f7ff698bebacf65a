"""Which taxa changed: default fits of real data with a known answer, beside MaAsLin 3.

Usage: python benchmarks/abundance_changes.py [totals | no_anchor | summary] [seeds]

Each run is appended to build/abundance_changes.csv, and is not repeated. Delete that file after
a change to the model.
"""

import sys
import time
from itertools import product
from pathlib import Path

import known_truth
import numpy as np
import pandas as pd
from measure import data_folder

from paramedic_pymc import ParamedicModel

RESULTS = Path("build/abundance_changes.csv")
PLANTED = ("stool", "rarefied", "oral")
KEYS = ["anchor", "community", "change", "seed"]
RUNS = {
    "totals": [
        *product(PLANTED, known_truth.ABUNDANCE_CHANGES),
        *product(["vaginal"], ["none", "depth", "subjects"]),
    ],
    "no_anchor": list(product(PLANTED, ["abundance", "presence", "load"])),
}


def run(anchor, community, change, seed):
    data = known_truth.community(community, change, seed)
    scale = {"totals": data.totals}
    if anchor == "no_anchor":
        scale = {"scale_sd": 1.0 if change == "load" else 0.1}
    began = time.perf_counter()
    model = ParamedicModel(data.counts, samples=data.samples, formula=data.formula, **scale)
    fit = model.fit(random_seed=seed, progressbar=False)
    table = fit.effects().query("term == 'arm[b]'").set_index("taxon")
    seconds = time.perf_counter() - began

    found, changed, finite = table["q_value"] <= 0.05, data.truth != 0, np.isfinite(data.truth)
    covered = data.truth.between(table["lower"], table["upper"])
    load_covered = np.nan
    if change == "load" and anchor == "totals":
        load = fit.load_effects().iloc[0]
        load_covered = float(load["lower"] <= -np.log(3) <= load["upper"])
    return dict(zip(KEYS, (anchor, community, change, seed), strict=True)) | {
        "converged": fit.converged,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(fit.sampling_seconds, 1),
        "changed": changed.sum(),
        "true": (found & changed).sum(),
        "false": (found & ~changed).sum(),
        "finite": finite.sum(),
        "covered": covered.sum(),
        "finite_changed": (finite & changed).sum(),
        "covered_changed": (covered & changed).sum(),
        "load_covered": load_covered,
    }


def summary():
    runs = pd.read_csv(RESULTS).assign(runs=1, silent=lambda r: r["true"] + r["false"] == 0)
    sums = runs.drop(columns=["community", "seed"]).groupby(["anchor", "change"]).sum()
    sums["most_false"] = runs.groupby(["anchor", "change"])["false"].max()
    sums["covered"] /= sums.pop("finite")
    sums["covered_changed"] /= sums.pop("finite_changed")
    print(sums.drop(columns=["seconds", "cpu_seconds"]).round(3).to_string())
    costs = runs.groupby(["anchor", "community"])["cpu_seconds"]
    print(costs.agg(["count", "min", "median", "max"]).to_string())
    peer = pd.read_csv(data_folder("").parent / "reference" / "maaslin3.csv")
    print("MaAsLin 3", peer.groupby("change")[["true", "false"]].sum(), sep="\n")


if __name__ == "__main__":
    anchor, *seeds = sys.argv[1:] or ["totals"]
    RESULTS.parent.mkdir(exist_ok=True)
    for seed, case in product(map(int, seeds or (1, 2, 3)), RUNS.get(anchor, ())):
        key = (anchor, *case, seed)
        if not (RESULTS.exists() and key in pd.read_csv(RESULTS).set_index(KEYS).index):
            row = pd.DataFrame([run(*key)])
            row.to_csv(RESULTS, mode="a", header=not RESULTS.exists(), index=False)
    summary()
