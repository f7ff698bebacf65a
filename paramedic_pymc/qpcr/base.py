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

from omics_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.kernels import conditional
from paramedic_pymc.moves import coordinate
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
    #: Whether efficiency scatters from cell to cell.
    scatters: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "distribution" in vars(cls) and "integrate" not in vars(cls):
            cls.integrate, cls.recover = QpcrModel.integrate, QpcrModel.recover  # type: ignore[method-assign]

    @abstractmethod
    def distribution(self, mu: TensorVariable, parameters: Parameters) -> TensorVariable:
        """Make the distribution of a measurement, elementwise in its arguments.

        Parameters
        ----------
        mu : tensor
            True concentrations, per extract.
        parameters : dict of tensors
            From ``parameters``.

        Returns
        -------
        tensor
            An unnamed distribution: a ``.dist``.
        """

    def check(self, qpcr: pd.DataFrame) -> None:  # noqa: B027
        """Refuse values that this model cannot take.

        Parameters
        ----------
        qpcr : DataFrame
            A column for each assay.

        Raises
        ------
        InputError
        """

    def parameters(self, layout: Arrangement, priors: Priors) -> Parameters:
        """Add this model's own variables to the graph.

        Parameters
        ----------
        layout : Arrangement
        priors : Priors

        Returns
        -------
        dict of tensors
            Scalars, or vectors along ``sample_id``.
        """
        return {}

    def discordant_share(self) -> float:
        """Give the prior probability that a measured cell's reads ignore its concentration.

        Returns
        -------
        float
        """
        return 0.0

    def readings(
        self, mu: TensorVariable, measurements: Measurements, parameters: Parameters
    ) -> TensorVariable:
        """Make the distribution of every measurement.

        Parameters
        ----------
        mu : vector over measured cells
        measurements : Measurements
        parameters : dict of tensors

        Returns
        -------
        tensor
        """
        own = {name: p[measurements.sample] if p.ndim else p for name, p in parameters.items()}
        reading = self.distribution(mu[measurements.cell], own)
        return pm.Censored.dist(reading, measurements.limit, None) if self.censors else reading

    def integrate(
        self, cells: Cells, measurements: Measurements, parameters: Parameters
    ) -> Integral:
        """Make the joint likelihood of each cell's measurements and reads.

        Parameters
        ----------
        cells : Cells
        measurements : Measurements
        parameters : dict of tensors

        Returns
        -------
        Integral
        """
        first, dim = slice(cells.distinct), "measured_cell"
        pm.modelcontext(None).add_coord(dim, range(cells.distinct))
        # Many reads pin the expected count, not the concentration, so that is what is sampled.
        shift = cells.log_rate[first] * ((cells.reads[first] >= 10) & (cells.scatter is None))
        sampled = pm.Normal("cell_level", cells.mean[first] + shift, cells.sd[first], dims=dim)
        own = np.arange(len(cells.reads)) % cells.distinct
        log_mu = pm.Deterministic("log_mu_measured", coordinate(sampled) - shift, dims=dim)[own]
        # A cell that recurs keeps its concentration, and exchanges the prior on it.
        prior = pm.logp(pm.Normal.dist(cells.mean, cells.sd), log_mu)
        measured = self.readings(pt.exp(log_mu), measurements, parameters)
        logps = pm.logp(measured, np.maximum(measurements.value, measurements.limit))
        logp = (prior - prior[own])[measurements.cell].inc(logps)
        logp += log_reads_given(cells.reads, log_mu + cells.log_rate, cells.scatter)
        return Integral(logp, cells.state() | {"log_mu": log_mu})

    def recover(self, rng: np.random.Generator, state: State) -> Recovered:
        """Draw each cell's concentration.

        Parameters
        ----------
        rng : Generator
        state : dict of arrays
            The flat values of what ``integrate`` returned.

        Returns
        -------
        Recovered
        """
        log_mu, log_rate = state["log_mu"], state["log_rate"]
        if "scatter" not in state:
            return Recovered(log_mu, log_mu)
        expected = conditional.plain(rng, state["reads"], log_mu + log_rate, state["scatter"])
        return Recovered(log_mu, expected - log_rate)


def log_reads_given(
    reads: np.ndarray, log_expected: TensorVariable, scatter: TensorVariable | None
) -> TensorVariable:
    """The log probability of reads when the concentration is known."""
    if scatter is None:
        return reads * log_expected - pt.exp(log_expected) - special.gammaln(reads + 1)
    return log_poisson_lognormal(reads, log_expected, scatter)
