"""Take each data set from its files to a report by one command, and time the steps.

    python benchmarks/commands.py [NAME ...] [--keep DIR] [-- OPTIONS]

NAME chooses the cases whose names contain it. OPTIONS, such as --draws 100, go to every fit.
Reading includes checking the tables and setting up the model; writing is the CSV files and the
saved fit. Drawing the report's plots is timed on its own.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import data_folder

SIMULATE = "paramedic simulate --effects 0.7 --seed 2"
CASES = {
    "simulated": "paramedic fit counts.csv qpcr.csv --samples samples.csv --formula '~ case'",
    "mb_paramedic_example": "paramedic fit counts.csv qpcr.csv",
    "mb_vandeputte2017_flow": "paramedic fit counts.csv --totals totals.csv "
    "--total-column cells_per_g_frozen --samples samples.csv "
    "--formula \"~ T(Health_status, 'Healthy')\"",
    "mb_staemmler2016_spikein": "paramedic fit counts.csv --spike-ins spikein.csv "
    "--assays assay_map.csv",
    "cite_bremsc_pbmc": "scdeco fit counts.csv.gz adt_counts.csv --cells cells.csv "
    "--features CD3E CD3-TATCCCTTGGGATGG --depth rna_total --depth adt_total",
    "meth_angermueller2016_scmt": "scdeco fit expression.csv methylation_rates.csv "
    "--cells cells.csv --features Esrrb enhancer --marginals ZIGA Beta --correlation '~ culture' "
    "--dropout '~ culture'",
    "sc_paul2015_myeloid": "scdeco fit counts.csv.gz --cells cells.csv --features Mpo Elane "
    "--correlation '~ bs(pseudotime1, df=4)'",
    "sc_tnbc_myeloid_gse266919": "scdeco fit counts.csv.gz --cells cells.csv.gz "
    "--features C1QB C1QC --correlation \"~ T(Group, 'Pre')\"",
    "sc_tnbc_myeloid_gse266919 screen": "scdeco screen counts.csv.gz --cells cells.csv.gz "
    "--correlation \"~ T(Group, 'Pre')\" --donor Patient",
    "sc_tnbc_myeloid_gse266919 sets": "scdeco sets counts.csv.gz --cells cells.csv.gz "
    "--correlation \"~ T(Group, 'Pre')\" --donor Patient",
    "sc_tnbc_myeloid_gse266919 correlations": "scdeco correlations counts.csv.gz "
    "--cells cells.csv.gz --correlation \"~ T(Group, 'Pre')\" --donor Patient "
    "--features C1QB,C1QC,A2M,AIF1,ANXA1",
    "mb_boshier2020_vaginal": "paramedic fit counts.csv.gz qpcr.csv --assays assay_map.csv",
}
OUTCOMES = {0: "done", 3: "NOT converged"}


def call(line, out, options=(), folder=None):
    program, *arguments = shlex.split(line)
    start = f"from {program}_pymc.presentation.cli import app; app()"
    command = [sys.executable, "-c", start, *arguments, "--out", out, "--overwrite"]
    command += options if arguments[0] == "fit" else []
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def run(name, out, options):
    """Run one case and print its line. Return whether it wrote a report."""
    if name == "simulated":
        call(SIMULATE, folder := out.with_name("study")).check_returncode()
    else:
        folder = data_folder(name.split()[0])
    began = time.perf_counter()
    done = call(CASES[name], out, options, folder)
    wall = time.perf_counter() - began
    if done.returncode not in OUTCOMES:
        print(f"{name}: FAILED\n{done.stderr}", flush=True)
        return False
    steps = {step: float(s) for step, s in re.findall(r"^(.+): ([\d.]+) s$", done.stderr, re.M)}
    steps["Importing and the rest"] = wall - sum(steps.values())
    parts = "; ".join(f"{step.lower()} {seconds:.1f}" for step, seconds in steps.items())
    print(f"{name}: {OUTCOMES[done.returncode]} in {wall:.1f} s: {parts}", flush=True)
    return (out / "report.html").exists()


if __name__ == "__main__":
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--keep", type=Path, help="a folder to leave the results in")
    given = parser.parse_args(sys.argv[1:split])
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        chosen = [name for name in CASES if any(part in name for part in given.names)]
        written = [run(name, folder / name, sys.argv[split + 1 :]) for name in chosen]
    sys.exit(0 if written and all(written) else 1)
