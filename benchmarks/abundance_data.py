"""The real abundance data sets, as the benchmarks use them."""

import pandas as pd
from measure import data_folder


def table(study, name):
    return pd.read_csv(data_folder(study) / name, index_col=0, dtype={"sample_id": str})


def example(n_taxa=None):
    """The R package's example: 20 samples, 433 taxa, the first 7 assayed."""
    counts, qpcr = (table("mb_paramedic_example", f"{name}.csv") for name in ("counts", "qpcr"))
    return {"counts": counts.iloc[:, :n_taxa], "qpcr": qpcr}


def vaginal(first=0, every=22, n_others=18, totals=False):
    """Every so many vaginal samples, with the assayed taxa and the most read of the others."""
    study = "mb_boshier2020_vaginal"
    counts = table(study, "counts.csv.gz").iloc[first::every]
    assays = pd.read_csv(data_folder(study) / "assay_map.csv")
    if n_others is not None:
        others = counts.drop(columns=assays["taxon"]).sum().nlargest(n_others).index
        counts = counts[[*assays["taxon"], *others]]
    tables = {
        "counts": counts,
        "qpcr": table(study, "qpcr.csv").loc[counts.index],
        "assays": assays,
    }
    if totals:
        tables["totals"] = table(study, "totals.csv").loc[counts.index]
    return tables


def flow_cytometry():
    """Stool with cell counts, from people with and without Crohn's disease."""
    tables = {
        n: table("mb_vandeputte2017_flow", f"{n}.csv") for n in ("counts", "totals", "samples")
    }
    return tables | {
        "total_column": "cells_per_g_frozen",
        "formula": "~ T(Health_status, 'Healthy')",
    }


def spiked():
    """A dilution series of mouse caecum, with three spike-ins."""
    study = "mb_staemmler2016_spikein"
    return {
        "counts": table(study, "counts.csv"),
        "spike_ins": table(study, "spikein.csv"),
        "assays": pd.read_csv(data_folder(study) / "assay_map.csv"),
    }
