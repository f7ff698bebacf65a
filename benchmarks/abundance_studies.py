"""Default fits of real studies whose answer is partly known, or that are hard to sample.

Usage: python benchmarks/abundance_studies.py [crohns | constant_total | mocks | diet | ...]

``families`` and ``joint`` make many fits, and ``oral`` a large one. They run only when named.
"""

import sys

import abundance_data
import known_truth
import numpy as np
import pandas as pd
from abundance_data import table
from measure import measure, report

from paramedic_pymc import ParamedicModel

DEFAULT = {"random_seed": 1, "progressbar": False}


def tables(study, *names):
    return {name: table(study, f"{name}.csv") for name in names}


def of_samples(given, query):
    ids = given["samples"].query(query).index
    chosen = {name: rows.loc[ids] for name, rows in given.items()}
    return chosen | {"counts": chosen["counts"].loc[:, chosen["counts"].any()]}


def timed(label, **arguments):
    with measure() as usage:
        fit = ParamedicModel(**arguments).fit(**DEFAULT)
        effects = fit.effects()
    report(label, fit, usage)
    print(f"  {(effects['q_value'] <= 0.05).sum()} of {len(effects)} effects are discoveries")
    return fit


def crohns():
    """Totals alone: fold changes of the genera that are nearly always present, beside the naive."""
    given = tables("mb_vieirasilva2019_flow", "counts", "totals", "samples")
    given = of_samples(given, "diagnosis in ['mHC', 'CD']")
    fit = timed("Crohn's, Vieira-Silva", **given, formula="~ T(diagnosis, 'mHC')")
    counts, group = given["counts"], given["samples"]["diagnosis"]
    naive = counts.div(counts.sum(axis=1), axis=0).mul(given["totals"]["cells"], axis=0)
    logs = np.log(naive.where(naive > 0)).groupby(group).mean()
    gap = fit.effects().set_index("taxon")["estimate"] - (logs.loc["CD"] - logs.loc["mHC"])
    for least in (0.9, 0.8):
        chosen = gap[(counts > 0).mean() >= least]
        print(f"  {len(chosen)} genera in {least:.0%}: median gap {chosen.abs().median():.2f}")


def flow():
    """The fall of the total load in Crohn's disease, beside the measured one."""
    given = abundance_data.flow_cytometry()
    fit = timed("Crohn's, Vandeputte", **given)
    logs = np.log(given["totals"][given["total_column"]])
    means = logs.groupby(given["samples"]["Health_status"]).mean()
    print(fit.load_effects().round(2), f"measured: {means['CD'] - means['Healthy']:.2f}", sep="\n")


def diet():
    """A small study: the stool of twelve mice on the tenth day."""
    given = tables("mb_barlow2020_dpcr", "counts", "totals", "samples")
    timed("Barlow, day 10", **of_samples(given, "Site == 'Stool' and Day == 10"), formula="~ Diet")


def oral():
    """A large study, with eight terms."""
    study = "mb_davis2018_oral"
    given = tables(study, "totals", "samples") | {"counts": table(study, "counts.csv.gz")}
    given = of_samples(given, "Sample_or_Control == 'True Sample'")
    timed("Davis", **given, formula="~ Habitat + C(Subject)")


def score(label, fit, estimates, truth):
    cells = estimates.join(truth.stack().rename("truth"), on=["sample_id", "taxon"])
    cells = cells[cells["truth"] > 0]
    covered = cells["truth"].between(cells["lower"], cells["upper"]).mean()
    errors = np.log(cells[["estimate", "naive"]].div(cells["truth"], axis=0).replace(0, np.nan))
    rmse = (errors**2).mean() ** 0.5
    print(
        f"{label}: {covered:.0%} of {len(cells)} covered, RMSE {rmse['estimate']:.2f} "
        f"(naive {rmse['naive']:.2f}); converged {fit.converged}",
        flush=True,
    )


def brooks(mixture):
    given = tables("mb_brooks2015_mock", "counts", "samples", "truth")
    given = of_samples(given, f"Mixture_type == {mixture!r}")
    return given["counts"], given["truth"]


def constant_total():
    """Mixtures of cells, whose efficiencies are far from equal, with nothing but their total."""
    counts, truth = brooks("Cells")
    fit = ParamedicModel(counts, totals=pd.DataFrame({"total": 1e6}, counts.index)).fit(**DEFAULT)
    score("cells, a constant total", fit, fit.concentrations(), 1e6 * truth)


def mocks():
    """Twenty mixtures of each experiment are known, and the other sixty are estimated."""
    for mixture in table("mb_brooks2015_mock", "samples.csv")["Mixture_type"].unique():
        counts, truth = brooks(mixture)
        fit = ParamedicModel(counts, mocks=truth.sample(20, random_state=1)).fit(**DEFAULT)
        score(mixture, fit, fit.proportions(), truth)


def mouse_stool():
    given = tables("mb_barlow2020_dpcr", "counts", "totals", "samples")
    return of_samples(given, "Site == 'Stool'")


def families(seeds=range(1, 4)):
    """All members of a quarter of the common families are threefold lower in one random arm."""
    given, lineages = mouse_stool(), table("mb_barlow2020_dpcr", "taxonomy.csv")
    counts, found = given["counts"], []
    family = ParamedicModel(counts, totals=given["totals"], taxonomy=lineages).taxonomy["family"]
    common = (counts.T.groupby(family).sum() > 0).mean(axis=1).loc[lambda seen: seen >= 0.25].index
    for seed in seeds:
        rng = np.random.default_rng(seed)
        arm = pd.Series(rng.permutation(len(counts)) % 2, counts.index, name="arm")
        changed = rng.choice(common, len(common) // 4, replace=False)
        lower = family.map(dict(zip(changed, rng.integers(2, size=len(changed)), strict=True)))
        kept = np.where(arm.to_numpy()[:, None] == lower.to_numpy(), 1 / 3, 1)
        fit = ParamedicModel(
            pd.DataFrame(rng.binomial(counts, kept), counts.index, counts.columns),
            samples=given["samples"].join(arm),
            formula="~ arm + Diet",
            totals=given["totals"].mul((counts * kept).sum(axis=1) / counts.sum(axis=1), axis=0),
            taxonomy=lineages,
        ).fit(**DEFAULT)
        for rank, names in (("family", changed), (None, family.index[family.isin(changed)])):
            rows = fit.effects(rank=rank).query("term == 'arm' and n_present >= 3")
            hit, true = rows["q_value"] <= 0.05, rows["taxon"].isin(names)
            counted = {"changed": true, "true": hit & true, "false": hit & ~true}
            sums = {name: flags.sum() for name, flags in counted.items()}
            found.append({"rank": rank or "member", "converged": fit.converged, **sums})
    print(pd.DataFrame(found).groupby("rank").sum())


def joint(seeds=range(1, 21)):
    """A random factor of three levels, tested as a whole."""
    data, silent, converged = known_truth.community("stool", "none", 1), 0, 0
    for seed in seeds:
        order = np.random.default_rng(seed).permutation(len(data.counts))
        samples = pd.DataFrame({"group": np.array(list("abc"))[order % 3]}, data.counts.index)
        model = ParamedicModel(data.counts, samples=samples, formula="~ group", totals=data.totals)
        fit = model.fit(**DEFAULT)
        silent += (fit.effects(joint=True)["q_value"] > 0.05).all()
        converged += fit.converged
        print(f"after seed {seed}: no discovery in {silent}, {converged} converged", flush=True)


if __name__ == "__main__":
    for check in sys.argv[1:] or ("crohns", "flow", "diet", "constant_total", "mocks"):
        globals()[check]()
