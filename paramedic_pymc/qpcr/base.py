"""The base class of qPCR models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from paramedic_pymc.kernels import conditional
from paramedic_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.layout import Layout
from paramedic_pymc.priors import Priors
from paramedic_pymc.qpcr.cells import Cells, Integral, Measurements, Recovered

type Parameters = dict[str, TensorVariable]
type State = dict[str, np.ndarray]


@dataclass(frozen=True)
class QpcrModel(ABC):
    """How qPCR measures a concentration.

    A subclass needs only ``distribution``. The assayed concentrations are then sampled, and all
    the others integrated out. The built-in models integrate the assayed ones out too, in
    ``integrate`` and ``recover``. A subclass of theirs that changes ``distribution`` does not
    inherit those two, which would describe its parent.

    Examples
    --------
    >>> class GammaQpcr(QpcrModel):
    ...     def distribution(self, mu, parameters):
    ...         return pm.Gamma.dist(mu=mu, sigma=0.3 * mu)
    """

    #: Whether values at or below a detection limit are censored.
    censors: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if {"distribution", "scatter"} & vars(cls).keys() and "integrate" not in vars(cls):
            cls.integrate, cls.recover = QpcrModel.integrate, QpcrModel.recover  # type: ignore[method-assign]

    @abstractmethod
    def distribution(self, mu: TensorVariable, parameters: Parameters) -> TensorVariable:
        """The unnamed distribution (a ``.dist``) of a measurement, elementwise in its arguments."""

    def readings(
        self, mu: TensorVariable, measurements: Measurements, parameters: Parameters
    ) -> TensorVariable:
        """The distribution of every measurement, given the concentration of every measured cell."""
        own = {name: p[measurements.sample] if p.ndim else p for name, p in parameters.items()}
        reading = self.distribution(mu[measurements.cell], own)
        return pm.Censored.dist(reading, measurements.limit, None) if self.censors else reading

    def check(self, qpcr: pd.DataFrame) -> None:  # noqa: B027
        """Raise an ``InputError`` for values that this model cannot take."""

    def parameters(self, layout: Layout, priors: Priors) -> Parameters:
        """Add this model's own variables to the graph: scalars, or vectors along ``sample_id``."""
        return {}

    def scatter(self, layout: Layout) -> tuple[TensorVariable, TensorVariable] | None:
        """The standard deviation of log efficiency from cell to cell: of anchors, and of others."""
        return None

    def discordant_share(self) -> float:
        """The prior probability that a measured cell's reads ignore its concentration."""
        return 0.0

    def integrate(
        self, cells: Cells, measurements: Measurements, parameters: Parameters
    ) -> Integral:
        """The joint likelihood of each cell's measurements and reads."""
        # Many reads pin the expected count, not the concentration, so that is what is sampled.
        shift = cells.log_rate * ((cells.reads >= 10) & (cells.scatter is None))
        pm.modelcontext(None).add_coord("measured_cell", range(len(cells.reads)))
        log_mu = pm.Normal("cell_level", cells.mean + shift, cells.sd, dims="measured_cell") - shift
        measured = self.readings(pt.exp(log_mu), measurements, parameters)
        logps = pm.logp(measured, np.maximum(measurements.value, measurements.limit))
        logp = pt.zeros(len(cells.reads))[measurements.cell].inc(logps)
        reads = log_reads(cells.reads, log_mu + cells.log_rate, cells.scatter)
        logp, state = self.mix(cells, logp + reads, logp)
        return Integral(logp, state | {"log_mu": log_mu})

    def recover(self, rng: np.random.Generator, state: State) -> Recovered:
        """Draw each cell's concentration, given flat arrays of the ``state`` of ``integrate``."""
        log_mu = state["log_mu"]
        if "scatter" not in state:
            return Recovered(log_mu, log_mu)
        discordant = rng.random(len(log_mu)) < state["discordant"]
        return Recovered(log_mu, draw_sequenced(rng, state, discordant, log_mu, state["scatter"]))

    def mix(self, cells: Cells, concordant: TensorVariable, qpcr_alone: TensorVariable) -> Integral:
        """Allow for cells whose reads follow a fresh draw from their taxon's distribution."""
        if cells.scatter is None:
            return Integral(concordant, {})
        spread = pt.sqrt(cells.sd**2 + cells.scatter**2)
        state = {name: pt.as_tensor(value) for name, value in cells._asdict().items()}
        share = self.discordant_share()
        if share == 0:
            return Integral(concordant, state | {"discordant": pt.zeros_like(concordant)})
        reads_alone = log_poisson_lognormal(cells.reads, cells.mean + cells.log_rate, spread)
        discordant = np.log(share) + qpcr_alone + reads_alone
        logp = pt.logaddexp(np.log1p(-share) + concordant, discordant)
        return Integral(logp, state | {"discordant": pt.exp(discordant - logp)})


def log_reads(
    reads: np.ndarray, log_expected: TensorVariable, scatter: TensorVariable | None
) -> TensorVariable:
    """The log probability of reads when the concentration is known."""
    if scatter is None:
        return reads * log_expected - pt.exp(log_expected) - special.gammaln(reads + 1)
    return log_poisson_lognormal(reads, log_expected, scatter)


def draw_sequenced(
    rng: np.random.Generator, state: State, discordant: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """Draw what the reads follow: from ``Normal(mean, sd)`` beforehand, unless discordant."""
    mean = np.where(discordant, state["mean"], mean) + state["log_rate"]
    sd = np.where(discordant, np.hypot(state["sd"], state["scatter"]), sd)
    return conditional.plain(rng, state["reads"], mean, sd) - state["log_rate"]
