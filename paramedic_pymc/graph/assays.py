"""Cells of assayed taxa, whose qPCR and reads are integrated together.

A measured cell has up to three explanations. The taxon is present and the reads follow its
concentration; it is present and they follow a fresh draw, which is *discordant*; or it is absent
to sequencing, and qPCR measures what little there is.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from omics_pymc.kernels.ops import log_sum
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.rough import NOT_SEQUENCED
from paramedic_pymc.data.study import Study
from paramedic_pymc.graph.cells import log_reads
from paramedic_pymc.graph.community import Community
from paramedic_pymc.qpcr.base import QpcrModel, State
from paramedic_pymc.qpcr.cells import Cells, Measurements, Recovered

# An absent taxon's log concentration has this sd, about a floor that each assay learns.
ABSENT_SD = 3.0
FLOOR, FLOOR_SD = -6.0, 3.0  # the floor's prior, from the concentration that gives one read
_IMPOSSIBLE = -1e30  # in place of minus infinity, which has no gradient


@dataclass(frozen=True)
class Explanations:
    """What is needed to draw the measured cells.

    Attributes
    ----------
    chance : explanation by cell
    discordant : vector over cells
        The probability that reads and qPCR disagree.
    state : dict of vectors
        The qPCR model's, over the cells of each explanation in turn.
    """

    chance: TensorVariable
    discordant: TensorVariable
    state: dict[str, TensorVariable]


def absent_floor(arrangement: Arrangement) -> TensorVariable:
    """Add each assayed taxon's typical log concentration where sequencing finds it absent."""
    return pm.Normal("absent_floor", arrangement.log_one_read + FLOOR, FLOOR_SD, dims="assayed")


def log_assayed(
    study: Study,
    arrangement: Arrangement,
    community: Community,
    qpcr_model: QpcrModel,
    reads: np.ndarray,
    mean: TensorVariable,
    log_rate: TensorVariable,
) -> tuple[list[TensorVariable], Explanations | None]:
    """The log likelihood of the assayed taxa's cells, which are given as taxon by sample."""
    spreads, measurements = community.spreads, Measurements.of(study, arrangement)
    presence = None if community.presence is None else community.presence[arrangement.assayed]

    def reads_alone(taxon: np.ndarray, sample: np.ndarray) -> TensorVariable:
        at = taxon, sample
        log_odds = None if presence is None else presence[at]
        return log_reads(reads[at], (mean + log_rate)[at], spreads.total[taxon], log_odds)

    taxon, sample = at = measurements.cell_taxon, measurements.cell_sample
    unmeasured = np.ones(reads.shape, bool)
    unmeasured[at] = False
    logps = [reads_alone(*np.nonzero(unmeasured))] if unmeasured.any() else []
    if not len(taxon):
        return logps, None

    # Each explanation is a prior on the concentration, and a log weight.
    share, n = qpcr_model.discordant_share(), len(taxon)
    present = mean[at], spreads.assayed_sd[taxon]
    log_present = 0.0 if presence is None else -log_sum(np.zeros(n), -presence[at])
    priors, weights = [present], [pt.zeros(n) + np.log1p(-share) + log_present]
    disagree = np.log(share) + reads_alone(*at) if share else pt.full(n, _IMPOSSIBLE)
    if share:
        priors.append(present)
        weights.append(disagree + log_present)
    if presence is not None:
        floor = absent_floor(arrangement)[taxon] - study.log_conversion[sample]
        priors.append((floor, pt.full(n, ABSENT_SD)))
        if_absent = log_sum(np.where(reads[at] > 0, _IMPOSSIBLE, np.log1p(-share)), disagree)
        weights.append(if_absent + log_present - presence[at])

    # Only the first explanation ties the reads to the concentration.
    others = n * (len(priors) - 1)
    scatter = spreads.assayed_scatter
    means, sds = (pt.concatenate(parts) for parts in zip(*priors, strict=True))
    cells = Cells(
        np.pad(reads[at], (0, others)),
        means,
        sds,
        pt.concatenate([log_rate[at], np.full(others, NOT_SEQUENCED)]),
        None if scatter is None else scatter[np.tile(taxon, len(priors))],
        n,
    )
    logp, state = qpcr_model.integrate(cells, measurements.tiled(len(priors)), community.parameters)
    terms = logp.reshape((len(priors), n)) + pt.stack(weights)
    total = reduce(log_sum, (terms[k] for k in range(len(priors))))
    chance = pt.exp(terms - total)
    discordant = chance[1] if share else pt.zeros(n)
    if share and presence is not None:
        discordant += chance[2] * pt.exp(disagree - if_absent)
    return [*logps, total], Explanations(chance, discordant, state)


def draw(
    rng: np.random.Generator,
    qpcr_model: QpcrModel,
    chance: np.ndarray,
    discordant: np.ndarray,
    state: State,
) -> Recovered:
    """Draw the measured cells, from ``Explanations`` with draws on axis 0.

    What discordant reads follow is left as NaN, to be drawn as in a cell that has no assay.
    """
    n_draws, count, n = chance.shape
    position = rng.random((n_draws, n))
    chosen = np.minimum((position[:, None] > chance.cumsum(axis=1)).sum(axis=1), count - 1)
    places = np.arange(n_draws)[:, None], chosen * n + np.arange(n)
    flat = {name: values[places].astype(float).ravel() for name, values in state.items()}
    log_mu, sequenced = (part.reshape(chosen.shape) for part in qpcr_model.recover(rng, flat))
    unexplained = np.where(position < chance[:, 0] + discordant, np.nan, -np.inf)
    return Recovered(log_mu, np.where(chosen == 0, sequenced, unexplained))
