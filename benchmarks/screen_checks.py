"""Error rates and power of screen() and screen_sets(). Arguments choose among CHECKS."""

import sys
import warnings
from functools import cache
from itertools import combinations

import known_truth
import numpy as np
import pandas as pd
from screen_data import OPTIONS, modular, real, study

from scdeco_pymc import CopulaModel, screen, screen_sets, simulate

SEEDS = range(101, 121)  # none of which the method was tuned on
NULLS = ("none", "depth", "level")

warnings.simplefilter("ignore", UserWarning)
known_truth._read = cache(known_truth._read)


def report_null(label, runs):
    """`runs` may mark the pairs that are `correlated`. A pair with no result is not a hit."""
    runs = list(runs)
    rows = pd.concat(runs, ignore_index=True)
    tested, found = rows.dropna(subset="p_value"), [(r["q_value"] <= 0.05).sum() for r in runs]
    text = f"{label}: p < 0.05 in {(tested['p_value'] < 0.05).mean():.1%} of pairs"
    if "correlated" in rows:
        text += (
            f" and {(tested['p_value'][tested['correlated']] < 0.05).mean():.1%} of the correlated"
        )
    print(
        f"{text}; no discovery in {found.count(0)} of {len(runs)} runs (at most {max(found)}); "
        f"{1 - len(tested) / len(rows):.1%} without a result",
        flush=True,
    )


def tissues():
    for name in known_truth.TISSUES:
        for change in known_truth.CORRELATION_CHANGES:
            data = (known_truth.tissue(name, change, seed) for seed in SEEDS[:10])
            runs = [screen(t.counts, t.cells, **OPTIONS).merge(t.pairs) for t in data]
            if change in NULLS:
                report_null(f"{name}, {change}", runs)
                continue
            rows = pd.concat(runs).query("correlated and decoupled")
            print(f"{name}, {change}: power {(rows['p_value'] < 0.01).mean():.1%}", flush=True)


def swaps():
    counts, cells = real("sc_tnbc_myeloid_gse266919")
    donor, rng = pd.factorize(cells["Patient"])[0], np.random.default_rng(0)
    cells = cells.assign(donor=donor)
    swapped = (
        cells.assign(arm=(cells["Group"] == "Post") ^ (rng.random(8) < 0.5)[donor]) for _ in SEEDS
    )
    report_null("Pre and Post swapped", (screen(counts, t, **OPTIONS) for t in swapped))
    arms = (cells.assign(arm=np.isin(donor, (0, *rest))) for rest in combinations(range(1, 8), 3))
    runs = (screen(counts, table, mean="~ Group", **OPTIONS) for table in arms)
    report_null("Every split of the patients into two arms", runs)


def simulated():
    def runs(size, donors, correlation="~ arm", **change):
        for rng in map(np.random.default_rng, SEEDS[:10]):
            cells = study(size, donors, rng)
            if donors == 100:  # each donor has 0, 1 or 2 copies of the allele
                cells["allele"] = rng.binomial(2, 0.4, donors)[cells["donor"]]
                cells["arm"] = np.where(cells["allele"] > 0, "b", "a")
            counts = modular(cells, rng, **change).iloc[:, :60]
            rows = screen(counts, cells, **OPTIONS | {"correlation": correlation})
            i, j = (rows[side].str[4:].astype(int) for side in ("feature1", "feature2"))
            yield rows.assign(correlated=(i // 20 == j // 20) & ((i % 2 == 0) | (j % 2 == 0)))

    report_null("100 donors, level 1.7-fold", runs(20_000, 100, "~ allele", level=-0.5, factor=1.7))
    report_null("Spread of expression doubled", runs(4500, 8, level=0, spread=2))


def shuffled_pancreas(rng):
    counts, cells = real("sc_bastidas2019_pancreas")
    cells = cells.sort_values("pseudotime")
    window = np.arange(len(cells))[:, None] // 20
    order = np.argsort(window + rng.random(counts.shape), axis=0)
    values = np.take_along_axis(counts.loc[cells.index].to_numpy(), order, axis=0)
    return pd.DataFrame(values, cells.index, counts.columns), cells[["pseudotime"]]


def pancreas():
    given = {"donor": None, "depth": None, "joint": True, "progressbar": False}
    data = [shuffled_pancreas(np.random.default_rng(seed)) for seed in SEEDS[:10]]
    for formula in "~ pseudotime", "~ bs(pseudotime, df=5)":
        runs = (screen(*tables, correlation=formula, **given) for tables in data)
        report_null(f"Pancreas shuffled within windows, {formula}", runs)


def joint():
    given = {"joint": True, "progressbar": False}
    rngs = [np.random.default_rng(seed) for seed in SEEDS[:10]]
    counts, cells = real("sc_bastidas2019_pancreas")
    shuffled = (cells.assign(pseudotime=rng.permutation(cells["pseudotime"])) for rng in rngs)
    runs = (
        screen(counts, t, correlation="~ bs(pseudotime, df=5)", donor=None, depth="total", **given)
        for t in shuffled
    )
    report_null("Pancreas, a spline along a shuffled pseudotime", runs)
    counts, cells = real("sc_tnbc_myeloid_gse266919")
    for formula in "kind", "bs(x, df=5)", "bs(x) * bs(y)":
        for donor in "Patient", None:
            tables = (
                cells.assign(kind=rng.choice(list("abcd"), n), x=rng.random(n), y=rng.random(n))
                for rng, n in zip(rngs[:5], [len(cells)] * 5, strict=True)
            )
            own = {"correlation": f"~ {formula}", "donor": donor} | given
            runs = (screen(counts.iloc[:, ::3], table, **own) for table in tables)
            report_null(f"Macrophages, random {formula}, donor={donor}", runs)
    counts, cells = real("sc_papalexi2021_perturb")
    own = {
        "correlation": "~ T(target, 'non-targeting')",
        "donor": "bio_rep",
        "features": counts.mean().nlargest(60).index,
    }
    for together in True, False:
        tables = (cells.assign(target=rng.permutation(cells["target"])) for rng in rngs[:3])
        runs = (screen(counts, t, **own, **given | {"joint": together}) for t in tables)
        report_null(f"CRISPR, 25 shuffled targets, joint={together}", runs)


def sets():
    def halves(t):
        genes = list(t.counts)
        return screen_sets(
            t.counts, t.cells, {"swapped": genes[:20], "rest": genes[20:]}, **OPTIONS
        )

    def runs_with(tables):
        return sum((table["q_value"] <= 0.05).any() for table in tables)

    rows = [halves(known_truth.tissue("sparse", "decoupled", seed))[2:] for seed in SEEDS]
    fall = np.mean([1 - row["rho_level"] / row["rho_reference"] for row in rows])
    print(f"sparse, decoupled: a fall of {fall:.0%} between sets, found in {runs_with(rows)} of 20")
    hits = 0
    for rng in map(np.random.default_rng, SEEDS):
        cells = study(4500, 8, rng)
        table = screen_sets(modular(cells, rng, share_in_b=0.25), cells, **OPTIONS)
        planted = {f"gene{k}" for k in range(20)}
        own = [
            n
            for n, m in table.attrs["sets"].items()
            if len(planted & {*m}) > 0.5 * len(planted | {*m})
        ]
        hits += runs_with([table.query("set1 == set2 and set1 in @own and estimate < 0")]) and bool(
            own
        )
    print(f"A sparse module that loses half its correlation: found and a discovery in {hits} of 20")
    for name in known_truth.TISSUES:
        for change in NULLS:
            data = [known_truth.tissue(name, change, seed) for seed in SEEDS]
            modules = runs_with(screen_sets(t.counts, t.cells, **OPTIONS) for t in data)
            given = runs_with(map(halves, data))
            clean = f"{20 - given} of 20 with the sets, {20 - modules} with modules"
            print(f"{name}, {change}: no discovery in {clean}", flush=True)


def recovery():
    """A rho of 0.5, by the default marginal whichever made the data."""
    for family in "PLN", "PG":
        for mean, size in (0.1, 40_000), (1, 5000), (20, 2000):
            truth = {"beta1": np.log(mean), "beta2": np.log(mean), "alpha1": 1, "alpha2": 2}
            found = []
            for seed in SEEDS[:10]:
                data = simulate(
                    family, size, correlation="~ 1", tau=np.log(3), **truth, random_seed=seed
                )
                data = data[["y1", "y2"]]
                row = screen(data, correlation="~ 1", donor=None, progressbar=False).iloc[0]
                fit = CopulaModel(data, ("y1", "y2")).fit(random_seed=seed, progressbar=False)
                rho, lower, upper = fit.correlation().iloc[0, :3]
                covers = abs(row["estimate"] - np.log(3)) < 1.96 * row["se"]
                found.append([row["rho"], covers, rho, lower < 0.5 < upper, fit.converged])
            text = "screen {:.3f}, covers {:.0%}; model {:.3f}, covers {:.0%}, converged {:.0%}"
            print(
                f"{family}, mean {mean}, {size:,} cells:",
                text.format(*np.mean(found, axis=0)),
                flush=True,
            )


CHECKS = {f.__name__: f for f in (tissues, swaps, simulated, pancreas, joint, sets, recovery)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name]()
