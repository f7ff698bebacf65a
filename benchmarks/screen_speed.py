"""Time and memory of screen(). Arguments choose among: tnbc, genome, cells (default: all)."""

import sys

from measure import measure
from screen_data import OPTIONS, genome, tnbc

from scdeco_pymc import screen


def timed(label, counts, cells):
    with measure() as usage:
        results = screen(counts, cells, **OPTIONS)
    failed = (results["status"] != "ok").sum()
    each = 1e9 * usage.cpu / len(results) / len(counts)
    print(
        f"{label}: {len(results):,} pairs x {len(counts):,} cells, {failed} without a result; "
        f"{usage}; {each:.1f} CPU ns per pair and cell",
        flush=True,
    )


def main(cases):
    if "tnbc" in cases:  # first, so that it pays for loading the kernels
        timed("TNBC", *tnbc())
    if "genome" in cases:
        timed("1,081 genes", *genome(1081, 4500, seed=1, changed=0.1, donor_sd=0.1)[:2])
    for cells in (25_000, 100_000) if "cells" in cases else ():
        timed("500 genes", *genome(500, cells, seed=2, changed=0.1, donor_sd=0.1)[:2])


if __name__ == "__main__":
    main(sys.argv[1:] or ["tnbc", "genome", "cells"])
