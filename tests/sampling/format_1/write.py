"""How the fits in this folder were made, from simulated data.

Every later release must open them as they are. Do not run this to make a failing test pass.
"""

from pathlib import Path

import pandas as pd

from paramedic_pymc import ParamedicModel, simulate
from scdeco_pymc import CopulaModel

HERE = Path(__file__).parent
SHORT = {"draws": 50, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}

if __name__ == "__main__":
    data = simulate(8, 5, 3, sigma_beta=0.5, qpcr_model="robust", random_seed=1)
    names = dict(zip(data.counts, ["Escherichia/Shigella", "Bactéroïdes [2]"], strict=False))
    counts, qpcr = (table.rename(columns=names) for table in (data.counts, data.qpcr))
    abundance = ParamedicModel(counts, qpcr).fit(**SHORT)
    abundance.save(HERE / "abundance.nc")
    abundance.efficiencies().to_csv(HERE / "efficiencies.csv", index=False)
    abundance.concentrations().to_csv(HERE / "concentrations.csv", index=False)

    cells = pd.read_csv(HERE.parents[1] / "reference/copula_r/zinb_ziga_data.csv")[:300]
    cells = cells.rename(columns={"y1": "HLA-A/B", "y2": "protéine"})
    features = ("HLA-A/B", "protéine")
    copula = CopulaModel(cells, features, ("ZINB", "ZIGA"), correlation="~ x").fit(**SHORT)
    copula.save(HERE / "copula.nc")
    copula.summary().to_csv(HERE / "summary.csv")
