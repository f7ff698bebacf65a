"""How the fits in this folder were made, at version 0.2.0, from simulated data.

Between them they have every kind of variable. Their draws are noise about the start, but for
``sampled``. Every later release must open them as they are, and give the tables beside them. Do not
run this to make a failing test pass.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import scdeco_pymc
from omics_pymc.testing import mock_fit
from paramedic_pymc import ParamedicModel, Priors, simulate
from scdeco_pymc import CopulaModel

HERE = Path(__file__).parent


def abundance_models():
    shape = {"sigma_beta": 3.5, "depth": (300, 3000), "load_sd": 0.7, "prevalence": 0.8}
    shape |= {"effects": 0.5, "n_subjects": 4, "subject_sd": 1, "random_seed": 3}
    data = simulate(12, 9, 3, qpcr_model="robust", **shape)
    runs = simulate(12, 9, 3, n_batches=2, **shape)
    samples = data.samples.assign(age=np.linspace(20, 70, 12), mass=np.linspace(1, 3, 12))
    counts, twice = data.counts.assign(unseen=0), runs.counts.iloc[:-3]
    taxonomy = pd.DataFrame({"genus": list("ABCDE") * 2}, counts.columns.rename("taxon"))
    two_kinds = runs.totals.set_axis(["cells"], axis=1).eval("copies = 4 * cells")
    mocks = pd.DataFrame(0.5, counts.index[:2], counts.columns[:2])
    return {
        "anchors": ParamedicModel(
            counts,
            pd.concat([data.qpcr.iloc[1:, :2], 1.1 * data.qpcr.iloc[1:, :2]]),
            samples,
            "~ case + (age | subject)",
            totals=data.totals.iloc[:-2],
            spike_ins=data.mu[["taxon_3"]].clip(lower=100),
            conversion="mass",
            detection_limit=float(data.qpcr["taxon_2"].quantile(0.4)),
            taxonomy=taxonomy,
        ),
        "totals": ParamedicModel(
            twice,
            None,
            samples,
            "~ bs(age, df=3)",
            totals=two_kinds,
            total_column=["cells", "copies"],
            batch="batch",
        ),
        "unanchored": ParamedicModel(counts, None, samples, "~ case", mocks=mocks, scale_sd=0.5),
        "published": ParamedicModel(
            twice,
            runs.qpcr,
            samples,
            "~ case",
            "negative_binomial",
            batch="batch",
            priors=Priors.published(),
        ),
    }


def copula_fits():
    cells = scdeco_pymc.simulate(("PLN", "ZIPG"), 60, random_seed=1)
    cells = cells.assign(donor=list("abc") * 20, total_counts=np.arange(1000, 1060))
    formula = "~ bs(x, df=3) + (x | donor)"
    donors = CopulaModel(cells, ("y1", "y2"), ("PLN", "ZIPG"), correlation=formula, dropout="~ w")
    cells = scdeco_pymc.simulate(("ZINB", "ZIGA"), 200, random_seed=1)
    sampled = CopulaModel(cells, ("y1", "y2"), ("ZINB", "ZIGA"), correlation="~ x", dropout="~ w")
    return {
        "donors": mock_fit(donors),
        "sampled": sampled.fit(draws=20, chains=2, random_seed=1, progressbar=False),
    }


def tables(fit):
    """Those of a fit, as one. The `drawn` rows have Monte Carlo error."""
    if isinstance(fit.builder, CopulaModel):
        cells = fit.builder.cells[:3]
        exact, drawn = [fit.summary(), fit.correlation(cells)], []
    else:
        exact, drawn = [fit.effects(), fit.efficiencies()], [fit.proportions()]
        if fit.builder.study.is_anchored:
            drawn += [fit.concentrations(), fit.totals()]
        if fit.builder.taxonomy is not None:
            exact.append(fit.effects(rank="genus"))
    parts = [t.assign(drawn=False) for t in exact] + [t.assign(drawn=True) for t in drawn]
    return pd.concat(parts, ignore_index=True)[["estimate", "lower", "upper", "drawn"]]


if __name__ == "__main__":
    fits = {name: mock_fit(model, draws=30) for name, model in abundance_models().items()}
    for name, fit in (fits | copula_fits()).items():
        fit.save(HERE / f"{name}.nc")
        tables(fit).to_csv(HERE / f"{name}.csv", index=False, float_format="%.8g")
