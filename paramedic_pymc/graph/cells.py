"""Cells that only reads measure: their likelihood, and draws of their concentrations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from omics_pymc.kernels.ops import log_chance_of_zero, log_poisson_lognormal
from paramedic_pymc.kernels import conditional
from paramedic_pymc.kernels.ops import with_absence
from paramedic_pymc.qpcr.cells import Recovered

# Absent means too scarce to be sequenced. A common taxon's log concentration then lies about this
# far below that of one read, and a rarer one's further.
_FLOOR, _FLOOR_SD = -2.0, 4.0
_LOG_DROPPED = np.log(10.0)  # denoisers drop a taxon with up to about this many reads


class Conditional(NamedTuple):
    """What one sample's cells depend on, as draw by taxon.

    Attributes
    ----------
    sd, spread : ndarray
        Of log concentration where present, without and with the scatter of efficiency.
    mean, log_rate : ndarray
    log_odds, log_one_read, log_zero : ndarray, or None if no taxon is absent
        The log odds of presence, the log concentration that gives one read at the sample's level,
        and the log chance of no reads if present.
    """

    sd: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    log_rate: np.ndarray
    log_odds: np.ndarray | None = None
    log_one_read: np.ndarray | None = None
    log_zero: np.ndarray | None = None


def log_reads(
    reads: np.ndarray, expected: TensorVariable, sd: TensorVariable, presence: TensorVariable | None
) -> TensorVariable:
    """The log probability of reads, given their mean log expectation where the taxon is present."""
    logp = log_poisson_lognormal(reads, expected, sd)
    return logp if presence is None else with_absence(logp, presence, reads)


def conditionals(
    count: int, sd: np.ndarray, spread: np.ndarray, *parts: np.ndarray
) -> Iterator[Conditional]:
    """Those of so many samples, from the other fields of theirs as draw by taxon by sample."""
    found = [np.broadcast_to(part, (*sd.shape, count)) for part in parts]
    if len(found) > 2:
        expected = (found[0] + found[1]).reshape(-1, count)
        found.append(log_chance_of_zero(expected, spread.ravel()).reshape(found[0].shape))
    for sample in range(count):
        yield Conditional(sd, spread, *(part[..., sample] for part in found))


def draw(rng: np.random.Generator, reads: np.ndarray, given: Conditional) -> Recovered:
    """Draw each taxon's log concentration in one sample, exactly."""
    mean, spread, log_rate = given.mean, given.spread, given.log_rate
    absent = np.zeros(mean.shape, bool)
    if not (given.log_odds is None or given.log_zero is None or given.log_one_read is None):
        absent = (reads == 0) & (rng.logistic(size=mean.shape) > given.log_odds + given.log_zero)
        floor = given.log_one_read + _FLOOR + np.minimum(given.log_odds, 0.0) / 2
        mean, spread = np.where(absent, floor, mean), np.where(absent, _FLOOR_SD, spread)
        log_rate = log_rate - _LOG_DROPPED * absent
    counts = np.tile(reads, len(mean))
    expected = conditional.plain(rng, counts, (mean + log_rate).ravel(), spread.ravel())
    sequenced = expected.reshape(mean.shape) - log_rate
    # Of what reads follow, this share is concentration and the rest scatter.
    weight = np.where(absent, 1.0, np.minimum(given.sd / spread, 1.0) ** 2)
    noise = spread * np.sqrt(weight * (1 - weight)) * rng.standard_normal(mean.shape)
    log_mu = mean + weight * (sequenced - mean) + noise
    return Recovered(log_mu, np.where(absent, -np.inf, sequenced))
