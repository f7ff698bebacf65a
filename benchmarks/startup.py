"""Time new processes that import, build, fit and summarise, with empty caches and then full ones.

Usage: python benchmarks/startup.py [copula] [abundance] [--cores N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import measure

ROOT = Path(__file__).resolve().parents[1]

# Each takes a part of its data, so that the last run shows whether other data hit the cache.
CASES = {
    "copula": """
import pandas as pd
from scdeco_pymc import CopulaModel
data = pd.read_csv("tests/reference/copula_r/zinb_ziga_data.csv")[{skip}:]
model = CopulaModel(data, ("y1", "y2"), ("ZINB", "ZIGA"), correlation="~ x", dropout="~ w")
fit = model.fit(cores={cores}, random_seed=1, progressbar=False)
fit.summary()
""",
    "abundance": """
from abundance_data import example
from paramedic_pymc import ParamedicModel
model = ParamedicModel(**{{name: table[{skip}:] for name, table in example().items()}})
fit = model.fit(cores={cores}, random_seed=1, progressbar=False)
fit.concentrations()
""",
}
VERDICT = 'print(fit.run.sampler, "converged" if fit.converged else "NOT converged", end="")'


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--cores", type=int)
    options = parser.parse_args()
    for case in options.cases or ["copula"]:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {
                "NUMBA_CACHE_DIR": f"{cache}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={cache}/pytensor",
                "PYTHONPATH": str(ROOT / "benchmarks"),
            }
            for label, skip in (("empty cache", 0), ("warm cache", 0), ("warm, other data", 3)):
                code = CASES[case].format(skip=skip, cores=options.cores) + VERDICT
                with measure() as usage:
                    outcome = subprocess.check_output(
                        [sys.executable, "-c", code], cwd=ROOT, env=environment, text=True
                    )
                print(f"{case}, {label}: {usage.wall:.1f} s wall, {usage.cpu:.1f} s CPU, {outcome}")


if __name__ == "__main__":
    main()
