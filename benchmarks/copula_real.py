"""CopulaModel on real data, with default settings. Add "donors" for a fit with donor effects."""

import sys
from functools import partial

from measure import data_folder, measure, report

from scdeco_pymc import CopulaModel


def macrophages(marginals, correlation="~ T(Group, 'Pre')"):
    folder = data_folder("sc_tnbc_myeloid_gse266919")
    counts, cells = folder / "counts.csv.gz", folder / "cells.csv.gz"
    pair = ("C1QB", "C1QC")
    return CopulaModel(counts, pair, marginals, cells, correlation=correlation)


def rna_and_protein():
    folder = data_folder("cite_bremsc_pbmc")
    return CopulaModel(
        [folder / "counts.csv.gz", folder / "adt_counts.csv"],
        ("CD3E", "CD3-TATCCCTTGGGATGG"),
        None,
        folder / "cells.csv",
        depth=("rna_total", "adt_total"),
    )


def main():
    cases = {f"TNBC, C1QB with C1QC, {name}": partial(macrophages, name) for name in ("PLN", "NB")}
    cases["PBMC, CD3E with CD3"] = rna_and_protein
    if "donors" in sys.argv[1:]:
        formula = "~ T(Group, 'Pre') + (T(Group, 'Pre') | Patient)"
        cases = {
            f"With donors, {name}": partial(macrophages, name, formula) for name in ("PLN", "NB")
        }
    for label, make in cases.items():
        with measure() as usage:
            fit = make().fit(random_seed=1, progressbar=False)
        report(label, fit, usage)
        print(fit.correlation().round(3).to_string(index=False))


if __name__ == "__main__":
    main()
