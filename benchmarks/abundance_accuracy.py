"""Accuracy of the abundance model on real data, with default settings unless marked.

Usage: python benchmarks/abundance_accuracy.py [held_out | untuned | with_totals | ...]
"""

import sys

import abundance_data
import numpy as np
import pandas as pd
from measure import measure, report

from paramedic_pymc import HeldOut, ParamedicModel

DEFAULT = {"random_seed": 1, "progressbar": False}
SHORT = DEFAULT | {"chains": 2, "tune": 500, "draws": 1000}


def show(label, table):
    verdict = "NOT all converged" if "warning" in table else "all converged"
    print(f"{label} ({verdict})\n{table.summary().round(2).to_string(index=False)}", flush=True)
    unread = table[table["detected"] & (table["reads"] == 0)]
    below = (unread["observed"] <= unread["upper"]).mean()
    print(f"{below:.0%} of {len(unread)} detected values with no reads lie below the upper bound")


def held_out():
    """Every 22nd vaginal sample, on which the robust model's form was chosen."""
    show(
        "vaginal subset", ParamedicModel(**abundance_data.vaginal()).leave_one_assay_out(**DEFAULT)
    )


def untuned():
    """Other samples of that study, which had no part in any choice."""
    model = ParamedicModel(**abundance_data.vaginal(first=15))
    show("other vaginal samples", model.leave_one_assay_out(**DEFAULT))


def with_totals():
    """The subset again with its totals, and then with nothing but its totals, in short runs."""
    tables = abundance_data.vaginal(totals=True)
    model = ParamedicModel(**tables)
    hidden = model.leave_one_assay_out(**SHORT)
    show("with totals", hidden)
    fit = ParamedicModel(model.study.reads, totals=tables["totals"]).fit(**SHORT)
    cells = ["sample_id", "taxon"]
    known = pd.DataFrame(hidden)[[*cells, "observed", "reads", "detected", "prob"]]
    predicted = fit.qpcr_intervals().merge(fit.concentrations()[[*cells, "naive"]])
    show("totals only", HeldOut(known.merge(predicted, on=cells)))


def spike_ins(hidden="R_radiobacter"):
    """Spike-ins only, one of them hidden. Its mean log error is its efficiency, so is left out."""
    tables = abundance_data.spiked()
    added = tables["spike_ins"].pop(hidden)
    taxon = tables["assays"].set_index("assay")["taxon"][hidden]
    with measure() as usage:
        fit = ParamedicModel(**tables).fit(**DEFAULT)
    report("spike-ins", fit, usage)
    table = fit.concentrations().query("taxon == @taxon").set_index("sample_id")[added > 0]
    study = fit.builder.study
    estimates = {"model": table["estimate"], "ratio to both spike-ins": table["naive"]}
    for spike, amounts in study.spike_ins.items():
        estimates[f"ratio to {spike}"] = study.reads[taxon] * amounts / study.reads[spike]
    for name, estimate in estimates.items():
        print(f"{name}: sd of log error {np.log(estimate / added[added > 0]).std():.3f}")


def mock():
    """A mock community, with its known amounts given as qPCR."""
    counts, dilutions, published = (
        abundance_data.table("mb_leopold2020_mock", f"{name}.csv")
        for name in ("counts", "dilution_factors", "efficiencies")
    )
    fit = ParamedicModel(counts, 1 / dilutions.drop(columns="Sym4")).fit(**DEFAULT)
    table = fit.efficiencies(relative=True).set_index("taxon").join(published["Bhat"], how="right")
    covered = table["Bhat"].between(table["lower"], table["upper"])
    print(table[["estimate", "lower", "upper", "Bhat"]].round(2), fit.discordant(), sep="\n")
    print(
        f"{covered.sum()} of {len(table)} published efficiencies covered; converged {fit.converged}"
    )


if __name__ == "__main__":
    checks = ("held_out", "untuned", "with_totals", "spike_ins", "mock")
    for check in sys.argv[1:] or checks:
        globals()[check]()
