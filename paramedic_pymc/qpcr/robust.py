"""The default qPCR model, for values as laboratories report them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from omics_pymc.errors import InputError
from omics_pymc.kernels.ops import log_normal_cdf, log_poisson_lognormal
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.kernels import conditional
from paramedic_pymc.kernels.ops import CensoredCell
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.base import Parameters, QpcrModel, State
from paramedic_pymc.qpcr.cells import Cells, Integral, Measurements, Recovered


@dataclass(frozen=True)
class RobustQpcr(QpcrModel):
    """Lognormal qPCR with a detection limit, beside reads that scatter and sometimes disagree.

    Parameters
    ----------
    error : float
        The standard deviation of log qPCR. With replicates it is learned, starting from this.
    discordance : float
        The prior share of measured cells whose reads have nothing to do with their qPCR, as when
        an assay fails or cross-reacts.
    """

    error: float = 0.2
    discordance: float = 0.03

    censors: ClassVar[bool] = True
    scatters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 < self.error < np.inf:
            raise InputError(f"error is {self.error!r}. Give a positive number, such as 0.2.")
        if not 0 <= self.discordance < 1:
            raise InputError(f"discordance is {self.discordance!r}. Give a share below 1.")

    def parameters(self, layout: Arrangement, priors: Priors) -> Parameters:
        if not layout.replicated_qpcr:
            return {"sigma_qpcr": pt.as_tensor(np.float64(self.error))}
        variance = pm.InverseGamma("qpcr_variance", 2.0, 2 * self.error**2)
        return {"sigma_qpcr": pm.Deterministic("sigma_qpcr", pt.sqrt(variance))}

    def discordant_share(self) -> float:
        return self.discordance

    def distribution(self, mu: TensorVariable, parameters: Parameters) -> TensorVariable:
        return pm.LogNormal.dist(pt.log(mu), parameters["sigma_qpcr"])

    def integrate(
        self, cells: Cells, measurements: Measurements, parameters: Parameters
    ) -> Integral:
        error = parameters["sigma_qpcr"]
        mean, variance, detected = _condition_on_detected(cells, measurements, error)
        sequenced_variance = variance + cells.scatter**2
        expected, spread = mean + cells.log_rate, pt.sqrt(sequenced_variance)

        # Replicates are all below the limit when their largest is, which is close to normal.
        is_below = measurements.value <= measurements.limit
        n_below = measurements.per_cell(is_below)
        largest_mean, largest_sd = _largest_of_normals(n_below)
        limit = measurements.per_cell(measurements.limit) / measurements.per_cell(1.0)
        ceiling = np.log(np.where(n_below > 0, limit, 1.0)) - error * largest_mean
        noise = (error * largest_sd) ** 2
        # The chance of that, given what the reads follow, is Phi((edge - log expected) / shape).
        weight = variance / sequenced_variance
        edge = expected + (ceiling - mean) / weight
        shape = pt.sqrt(weight * cells.scatter**2 + noise) / weight

        sequenced = np.arange(len(n_below)) < cells.distinct
        plain, below = (np.flatnonzero(sequenced & kind) for kind in (n_below == 0, n_below > 0))
        logp = detected[plain].inc(
            log_poisson_lognormal(cells.reads[plain], expected[plain], spread[plain])
        )
        if len(below):
            arguments = (part[below] for part in (cells.reads, expected, spread, edge, shape))
            logp = logp[below].inc(CensoredCell()(*arguments))
        if len(alone := np.flatnonzero(~sequenced & (n_below > 0))):
            margin = ((ceiling - mean) / pt.sqrt(variance + noise))[alone]
            logp = logp[alone].inc(log_normal_cdf(margin))
        state = cells.state() | {"below": pt.as_tensor(n_below), "ceiling": ceiling, "noise": noise}
        state |= {"given_qpcr": mean, "variance": variance, "edge": edge, "shape": shape}
        return Integral(logp, state)

    def recover(self, rng: np.random.Generator, state: State) -> Recovered:
        mean, variance, below = state["given_qpcr"], state["variance"], state["below"] > 0
        sequenced_variance = variance + state["scatter"] ** 2
        parts = state["reads"], mean + state["log_rate"], np.sqrt(sequenced_variance)
        expected = conditional.plain(rng, *parts)
        tilted = (part[below] for part in (*parts, state["edge"], state["shape"]))
        expected[below] = conditional.probit(rng, *tilted)
        sequenced = expected - state["log_rate"]

        weight = variance / sequenced_variance
        mean, variance = mean + weight * (sequenced - mean), variance * (1 - weight)
        reading_sd = np.sqrt(variance + state["noise"])
        log_below = special.log_ndtr((state["ceiling"] - mean) / reading_sd)
        reading = reading_sd * special.ndtri_exp(log_below - rng.exponential(size=len(mean)))
        weight = np.where(below, variance / reading_sd**2, 0.0)
        log_mu = rng.normal(mean + weight * reading, np.sqrt(variance * (1 - weight)))
        return Recovered(log_mu, sequenced)


def _condition_on_detected(
    cells: Cells, measurements: Measurements, error: TensorVariable
) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
    """Each cell's mean and variance given its detected values, and their log density."""
    is_detected = measurements.value > measurements.limit
    logs = np.log(np.where(is_detected, measurements.value, 1.0))
    n = measurements.per_cell(is_detected)
    average = measurements.per_cell(logs) / np.maximum(n, 1)
    squares = measurements.per_cell(is_detected * (logs - average[measurements.cell]) ** 2)
    gain = n * (cells.sd / error) ** 2
    residual = average - cells.mean
    logp = -0.5 * (pt.log1p(gain) + (squares + n * residual**2 / (1 + gain)) / error**2)
    logp -= n * (pt.log(error) + 0.5 * np.log(2 * np.pi) + average)
    return average - residual / (1 + gain), cells.sd**2 / (1 + gain), logp


def _largest_of_normals(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the largest of so many standard normals."""
    distinct, position = np.unique(np.maximum(counts, 1), return_inverse=True)
    z = np.linspace(-9, 9, 181)
    density = special.softmax((distinct[:, None] - 1) * special.log_ndtr(z) - z**2 / 2, axis=1)
    mean = density @ z
    return mean[position], np.sqrt(density @ z**2 - mean**2)[position]
