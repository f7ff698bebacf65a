"""Fit both models to simulated data, and print the estimates beside the truth."""

import paramedic_pymc
import scdeco_pymc

print("Abundance: 30 samples of 20 taxa, 5 of them assayed by qPCR")
study = paramedic_pymc.simulate(qpcr_model="robust", load_sd=1.0, random_seed=1)
fit = paramedic_pymc.ParamedicModel(study.counts, study.qpcr).fit(random_seed=1)
table = fit.concentrations().assign(truth=study.mu.to_numpy().ravel())
columns = ["taxon", "assayed", "lower", "truth", "estimate", "upper", "naive"]
print(fit.verdict, "\nThe first sample:")
print(table.head(20)[columns].to_string(index=False, float_format="{:,.0f}".format))
covered = table["truth"].between(table["lower"], table["upper"]).mean()
print(f"The 95% intervals cover {covered:.0%} of all true concentrations.\n")

print("Copula: 2,500 cells, with zero-inflated negative binomial and gamma marginals")
cells = scdeco_pymc.simulate(("ZINB", "ZIGA"), random_seed=1)
model = scdeco_pymc.CopulaModel(
    cells, ("y1", "y2"), ("ZINB", "ZIGA"), correlation="~ x", dropout="~ w"
)
fit = model.fit(random_seed=1)
summary = fit.summary()
summary["truth"] = summary.index.map(cells.attrs["truth"])
print(fit.verdict)
print(summary[["term", "lower", "truth", "estimate", "upper"]].round(2).to_string())
