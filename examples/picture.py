"""Draw docs/overview.png: each model's answer on simulated data, beside the truth."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import paramedic_pymc
import scdeco_pymc
from omics_pymc.presentation.plotting import BLUE, axes

figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 2.7), layout="constrained")

study = paramedic_pymc.simulate(20, qpcr_model="robust", load_sd=1.0, random_seed=1)
fit = paramedic_pymc.ParamedicModel(study.counts, study.qpcr).fit(random_seed=1)
rows = fit.concentrations().query("taxon == 'taxon_09'")
truth = study.mu.loc[rows["sample_id"], "taxon_09"]
axes(left).vlines(truth, rows["lower"], rows["upper"], color=BLUE, alpha=0.3)
left.loglog(truth, rows["estimate"], "o", color=BLUE, ms=4, label="estimate, 95% interval")
left.axline((1e4, 1e4), (1e5, 1e5), color="black", linestyle="--", linewidth=1, label="truth")
left.set(xlabel="True concentration", ylabel="Estimated concentration")
left.set_title("Abundance of a taxon that has no assay", loc="left", fontsize="medium")
left.legend(frameon=False, fontsize="small", loc="lower right")

cells = scdeco_pymc.simulate(random_seed=1)
model = scdeco_pymc.CopulaModel(
    cells, ("y1", "y2"), ("ZINB", "ZIGA"), correlation="~ x", dropout="~ w"
)
scdeco_pymc.plots.correlation(model.fit(random_seed=1), ax=right)
x, true = np.linspace(cells["x"].min(), cells["x"].max()), cells.attrs["truth"]
right.plot(x, np.tanh((true["tau0"] + true["tau1"] * x) / 2), "k--", linewidth=1)
right.set(xlabel="Covariate", ylabel="Correlation")
right.set_title("Two features of 2,500 cells", loc="left", fontsize="medium")

figure.savefig(Path(__file__).parents[1] / "docs" / "overview.png", dpi=160)
