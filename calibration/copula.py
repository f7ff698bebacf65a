"""Cases for the copula: every marginal family, in pairs that reach each kind of likelihood."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable
from scipy import special, stats

from calibration.ranks import Case, Values
from scdeco_pymc import CopulaModel, Priors

N_CELLS, N_DONORS = 60, 4
#: Centres that ignore the data, and spreads that keep values within the range of floats.
MEAN, ALPHA, LOG_ALPHA_SD = 0.5, 8.0, 0.6
PRIORS = Priors(
    mean_centre=MEAN, mean_sd=0.6, dropout_sd=0.8, alpha_centre=ALPHA, log_alpha_sd=LOG_ALPHA_SD
)

_X, _W = np.random.default_rng(0).normal([[3], [0]], [[2], [1]], (2, N_CELLS))
_DONOR = np.arange(N_CELLS) % N_DONORS
_DEPTH = 10.0  # for counts of expression, or 60 cells would say nothing of rho


class WrongLink(CopulaModel):
    """Takes ``rho = tanh(0.75 tau)`` for ``tanh(0.5 tau)``."""

    def likelihood(self, observed: np.ndarray, **parameters: Any) -> TensorVariable:
        parameters["rho"] = np.tanh(1.5 * np.arctanh(parameters["rho"]))
        return super().likelihood(observed, **parameters)


def _quantile(family: str, u: np.ndarray, linear: np.ndarray, alpha: float) -> np.ndarray:
    if family.endswith("Beta"):
        mu = special.expit(linear)
        return stats.beta.ppf(u, mu * alpha, (1 - mu) * alpha)
    mu = np.exp(linear)
    if family.endswith("PLN"):  # of expression, as for PG
        return stats.lognorm.ppf(u, np.sqrt(np.log1p(1 / alpha)), scale=mu / np.sqrt(1 + 1 / alpha))
    if family.endswith("PG"):
        return stats.gamma.ppf(u, alpha, scale=mu / alpha)
    if family.endswith("NB"):
        return stats.nbinom.ppf(u, alpha, alpha / (alpha + mu))
    return stats.gamma.ppf(u, mu * alpha, scale=1 / alpha)


def simulate(
    families: tuple[str, str], donors: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Draw parameters from `PRIORS`, and cells from those."""
    truth: dict[str, Any] = {}

    def line(name: str, covariate: np.ndarray, centre: float, sd: float) -> np.ndarray:
        at_mean, slope = rng.normal([centre, 0], sd) / [1, 2 * covariate.std()]
        truth[name] = np.array([at_mean - slope * covariate.mean(), slope])
        return at_mean + slope * (covariate - covariate.mean())

    def by_donor(name: str, scale: float) -> np.ndarray:
        if not donors:
            return np.zeros(N_CELLS)
        sd = truth[f"{name}_1|donor_sd"] = abs(rng.normal(0, scale))
        truth[f"{name}_1|donor"] = rng.normal(0, sd, N_DONORS)
        return truth[f"{name}_1|donor"][_DONOR]

    def share(name: str) -> np.ndarray:
        return special.expit(line(name, _W, PRIORS.dropout_centre, PRIORS.dropout_sd))

    tau = line("tau", _X, 0, PRIORS.correlation_sd) + by_donor("tau", PRIORS.correlation_group_sd)
    rho, (first, noise) = np.tanh(tau / 2), rng.standard_normal((2, N_CELLS))
    uniforms = stats.norm.cdf([first, rho * first + np.sqrt(1 - rho**2) * noise])
    cells = pd.DataFrame({"x": _X, "w": _W, "donor": _DONOR, "reads": _DEPTH})
    for k, (family, u) in enumerate(zip(families, uniforms, strict=True), start=1):
        linear = line(f"beta{k}", _X, MEAN, PRIORS.mean_sd)
        linear += by_donor(f"beta{k}", PRIORS.group_sd)
        alpha = truth[f"alpha{k}"] = rng.lognormal(np.log(ALPHA), LOG_ALPHA_SD)
        dropout = share(f"eta{k}") if family.startswith("Z") else 0.0
        saturation = share(f"saturation{k}") if "OI" in family else 0.0
        if family.endswith(("PLN", "PG")):
            counts = rng.poisson(_quantile(family, u, linear + np.log(_DEPTH), alpha))
            cells[f"y{k}"] = counts * (rng.random(N_CELLS) >= dropout)
            continue
        u = (u - dropout) / (1 - dropout) / (1 - saturation)
        cells[f"y{k}"] = np.select([u < 0, u > 1], [0, 1], _quantile(family, u, linear, alpha))
    return cells, truth


def _with_distance(values: Values, cells: pd.DataFrame) -> Values:
    """Add a function of the data too, without which a fit that ignored them would pass."""
    scores = stats.norm.ppf(cells[["y1", "y2"]].rank() / (N_CELLS + 1))
    rough = 2 * np.arctanh(np.corrcoef(scores.T)[0, 1])
    return {**values, "tau from its estimate": abs(values["tau"] @ [1, _X.mean()] - rough)}


def replicate(
    families: tuple[str, str],
    sampler: str,
    rng: np.random.Generator,
    donors: bool = False,
    builder: type[CopulaModel] = CopulaModel,
) -> tuple[Values, Values]:
    """Simulate cells and fit them."""
    cells, truth = simulate(families, donors, rng)
    formula = "~ x + (1 | donor)" if donors else "~ x"
    depth = ["reads" if family.endswith(("PLN", "PG")) else None for family in families]
    formulas: dict[str, Any] = {"correlation": formula, "mean": formula, "dropout": "~ w"}
    model = builder(cells, ("y1", "y2"), families, **formulas, depth=depth, priors=PRIORS)
    draws = {"nuts": 300, "guided": 600}.get(sampler, 1200)
    fit = model.fit(sampler, draws, chains=1, random_seed=rng, progressbar=False)
    posterior = {name: fit.idata["posterior"][name].to_numpy()[0] for name in truth}
    return _with_distance(truth, cells), _with_distance(posterior, cells)


CASES = [
    Case("nb-zinb", partial(replicate, ("NB", "ZINB"), "metropolis")),
    Case("pln-zipg", partial(replicate, ("PLN", "ZIPG"), "metropolis")),
    Case("zipln-zinb", partial(replicate, ("ZIPLN", "ZINB"), "metropolis")),
    Case("ga-beta", partial(replicate, ("GA", "Beta"), "metropolis")),
    Case("ziga-zibeta", partial(replicate, ("ZIGA", "ZIBeta"), "metropolis")),
    Case("oibeta-zoibeta", partial(replicate, ("OIBeta", "ZOIBeta"), "metropolis")),
    Case("zinb-ziga-nuts", partial(replicate, ("ZINB", "ZIGA"), "nuts")),
    Case("donors-nuts", partial(replicate, ("NB", "GA"), "nuts", donors=True)),
    Case("donors-guided", partial(replicate, ("PLN", "PG"), "guided", donors=True)),
    Case("wrong-link", partial(replicate, ("GA", "Beta"), "metropolis", builder=WrongLink), True),
]
