"""Run the cases, and fail if a right one is not uniform or a wrong one is."""

import argparse
import multiprocessing
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from calibration import abundance, copula
from calibration.ranks import LEVEL, p_values, ranks
from omics_pymc import InputError
from omics_pymc.inference.settings import available_cores

CASES = {case.name: case for case in (*copula.CASES, *abundance.CASES)}
_MOST_REFUSALS = 100


def one_replicate(name: str, seed: int, scratch: str, number: int) -> tuple[dict[str, float], int]:
    """Rank one data set's true values, and count the data sets before it that were refused.

    Whether data are refused depends on them alone, so drawing again leaves the ranks uniform.
    """
    tempfile.tempdir = scratch  # PyTensor leaves a file for each piece of code that it generates
    rng = np.random.default_rng([seed, zlib.crc32(name.encode()), number])
    for refused in range(_MOST_REFUSALS):
        with suppress(InputError):
            return ranks(*CASES[name].replicate(rng), rng), refused
    return ranks(*CASES[name].replicate(rng), rng), _MOST_REFUSALS  # or raise the reason


def main() -> int:
    """Print a line for each case, and return the exit status."""
    parser = argparse.ArgumentParser("python -m calibration", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}.")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cores", type=int, default=available_cores())
    parser.add_argument("--out", type=Path, default=Path("build/calibration"), help="For ranks.")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {', '.join(unknown)}")
    options.out.mkdir(parents=True, exist_ok=True)

    sound = True
    for name in options.cases or CASES:
        began = time.perf_counter()
        # A pool for each case frees the code that its fits compiled.
        with tempfile.TemporaryDirectory() as scratch, multiprocessing.Pool(options.cores) as pool:
            work = partial(one_replicate, name, options.seed, scratch)
            rows, refusals = zip(*pool.map(work, range(options.replicates), 1), strict=True)
        table = pd.DataFrame(rows)
        table.to_csv(options.out / f"{name}.csv", index=False)
        (quantity, test), p = next(iter(p_values(table).items()))
        expected = (p < LEVEL) == CASES[name].wrong
        sound &= expected
        print(
            f"{'ok' if expected else 'FAILED':6} {name:17} {'not ' * (p < LEVEL)}uniform: "
            f"p = {p:.2g} ({test} of {quantity}); {len(table.columns)} quantities, "
            f"{len(table)} fits, {sum(refusals)} refused, {time.perf_counter() - began:.0f} s",
            flush=True,
        )
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
