"""How the fits in this folder were made, from simulated data.

Every later release must open them as they are. Do not run this to make a failing test pass.
"""

from pathlib import Path

import pandas as pd

import scdeco_pymc
from omics_pymc.testing import mock_fit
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

    # These two have nearly every kind of variable. Their draws are noise about the start.
    data = simulate(8, 9, 3, sigma_beta=2.5, n_subjects=4, n_batches=2, random_seed=1)
    model = ParamedicModel(
        data.counts.assign(unseen=0),
        data.qpcr.drop(columns="taxon_3"),
        data.samples,
        "~ case + (1 | subject)",
        "negative_binomial",
        batch="batch",
        totals=data.totals,
        spike_ins=data.mu[["taxon_3"]],
    )
    every_option = mock_fit(model, draws=15)
    every_option.save(HERE / "every_option.nc")
    every_option.totals().to_csv(HERE / "totals.csv", index=False)

    marginals, formula = ("NB", "ZOIBeta"), "~ x + (x | donor)"
    cells = scdeco_pymc.simulate(marginals, 60, random_seed=1).assign(donor=list("abc") * 20)
    donors = mock_fit(CopulaModel(cells, ("y1", "y2"), marginals, correlation=formula))
    donors.save(HERE / "donors.nc")
    donors.correlation(cells[["x", "donor"]][:3]).to_csv(HERE / "correlation.csv", index=False)
