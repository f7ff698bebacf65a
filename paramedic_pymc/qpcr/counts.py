"""The published qPCR models, which take copy numbers as counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from omics_pymc.io.tables import refuse
from omics_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.kernels import conditional
from paramedic_pymc.kernels.ops import NegativeBinomialCell
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import Parameters, QpcrModel, State
from paramedic_pymc.qpcr.cells import Cells, Integral, Measurements, Recovered

_LARGEST_MEAN = 1e15


class _CountQpcr(QpcrModel):
    def check(self, qpcr: pd.DataFrame) -> None:
        refuse(
            qpcr,
            (np.floor(qpcr) < qpcr).to_numpy(),
            "qpcr has fractional values, which a Poisson or negative binomial model cannot take",
            "Use qpcr_model='robust', which takes values as reported, or round them.",
        )


@dataclass(frozen=True)
class PoissonQpcr(_CountQpcr):
    """``V ~ Poisson(mu)``."""

    def distribution(self, mu: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _of_any_size(pm.Poisson, mu)

    def integrate(
        self, cells: Cells, measurements: Measurements, parameters: Parameters
    ) -> Integral:
        # Copies and reads add up to one Poisson count, which is then split between them.
        copies = measurements.per_cell(measurements.value)
        log_replicates = np.log(measurements.per_cell(1.0))
        log_odds = cells.log_rate - log_replicates
        log_exposure = pt.logaddexp(log_replicates, cells.log_rate)
        count, mean = copies + cells.reads, cells.mean + log_exposure
        arrangements = (
            special.gammaln(count + 1)
            - special.gammaln(cells.reads + 1)
            - measurements.per_cell(special.gammaln(measurements.value + 1))
            - copies * log_replicates
        )
        split = arrangements - copies * pt.softplus(log_odds) - cells.reads * pt.softplus(-log_odds)
        return Integral(
            log_poisson_lognormal(count, mean, cells.sd) + split,
            {"count": pt.as_tensor(count), "mean": mean, "sd": cells.sd, "exposure": log_exposure},
        )

    def recover(self, rng: np.random.Generator, state: State) -> Recovered:
        log_expected = conditional.plain(rng, state["count"], state["mean"], state["sd"])
        log_mu = log_expected - state["exposure"]
        return Recovered(log_mu, log_mu)


@dataclass(frozen=True)
class NegativeBinomialQpcr(_CountQpcr):
    """``V ~ NegativeBinomial(mean mu, size phi)``, with one ``phi`` a sample."""

    def parameters(self, layout: Arrangement, priors: Priors) -> Parameters:
        return {"phi": pm.Gamma("phi", priors.alpha_phi, priors.beta_phi, dims="sample_id")}

    def distribution(self, mu: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _of_any_size(pm.NegativeBinomial, mu, parameters["phi"])

    def integrate(
        self, cells: Cells, measurements: Measurements, parameters: Parameters
    ) -> Integral:
        phi = parameters["phi"][measurements.cell_sample]
        arguments = {
            "count": pt.as_tensor(cells.reads),
            "mean": cells.mean + cells.log_rate,
            "sd": cells.sd,
            "edge": pt.log(phi) + cells.log_rate,
            "shape": phi * measurements.per_cell(1.0),
            "copies": pt.as_tensor(measurements.per_cell(measurements.value)),
        }
        coefficients = _log_binomial(measurements.value, phi[measurements.cell])
        logp = NegativeBinomialCell()(*arguments.values())[measurements.cell].inc(coefficients)
        return Integral(logp, arguments | {"log_rate": cells.log_rate})

    def recover(self, rng: np.random.Generator, state: State) -> Recovered:
        arguments = (state[name] for name in ("count", "mean", "sd", "edge", "shape", "copies"))
        log_mu = conditional.logistic(rng, *arguments) - state["log_rate"]
        return Recovered(log_mu, log_mu)


def _of_any_size(family: Any, mu: TensorVariable, *others: TensorVariable) -> TensorVariable:
    """A count distribution that draws floats, as wide priors reach means that no integer holds.

    Past ``_LARGEST_MEAN`` a draw is made there and scaled up, which keeps its relative error.
    """

    def draw(mu: TensorVariable, *rest: TensorVariable) -> TensorVariable:
        count = family.dist(pt.minimum(mu, _LARGEST_MEAN), *rest[:-1], size=rest[-1])
        return count * pt.maximum(mu / _LARGEST_MEAN, 1.0)

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        return pm.logp(family.dist(*parameters), value)

    return pm.CustomDist.dist(mu, *others, dist=draw, logp=logp)


def _log_binomial(copies: np.ndarray, phi: TensorVariable) -> TensorVariable:
    """``log C(copies + phi - 1, copies)``, by Stirling where the log gammas would cancel."""
    large = np.maximum(copies, 1e7)
    stirling = (large + 0.5) * pt.log1p((phi - 1) / (large + 1))
    stirling += (phi - 1) * (pt.log(large + phi) - 1)
    exact = pt.gammaln(copies + phi) - special.gammaln(copies + 1)
    return pt.where(copies < large, exact, stirling) - pt.gammaln(phi)
