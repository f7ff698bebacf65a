"""The arguments of a qPCR model: measurements, and the cells that they belong to."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study


@dataclass(frozen=True, eq=False)
class Measurements:
    """Every qPCR value, in a flat list. A *cell* is one taxon in one sample.

    Attributes
    ----------
    value : ndarray
    limit : ndarray
        The detection limit of each value, or 0.
    sample : ndarray
        The position of each value's sample.
    cell : ndarray
        The position of each value's cell, which replicates share.
    cell_taxon, cell_sample : ndarray
        The position of each cell's taxon and sample.
    """

    value: np.ndarray
    limit: np.ndarray
    sample: np.ndarray
    cell: np.ndarray
    cell_taxon: np.ndarray
    cell_sample: np.ndarray

    @classmethod
    def of(cls, study: Study, arrangement: Arrangement) -> Self:
        """List a study's values, taxon by taxon."""
        assayed = arrangement.taxa[arrangement.assayed]
        values = study.qpcr.reindex(columns=assayed).to_numpy(dtype=float).T
        taxon, row = np.nonzero(~np.isnan(values))
        sample = study.sample_ids.get_indexer(study.qpcr.index)[row]
        n = len(study.sample_ids)
        places, cell = np.unique(taxon * n + sample, return_inverse=True)
        limits = study.limits.reindex(assayed).to_numpy(dtype=float)
        return cls(values[taxon, row], limits[taxon], sample, cell, places // n, places % n)

    def tiled(self, count: int) -> Self:
        """These measurements, of so many copies of their cells."""
        cell = self.cell + len(self.cell_taxon) * np.arange(count)[:, None]
        copies = {name: np.tile(values, count) for name, values in vars(self).items()}
        return type(self)(**copies | {"cell": cell.ravel()})

    def per_cell(self, values: np.ndarray | float) -> np.ndarray:
        """Sum a number over each cell's replicates."""
        weights = np.broadcast_to(values, self.cell.shape).astype(float)
        return np.bincount(self.cell, weights, len(self.cell_taxon))


class Cells(NamedTuple):
    """Measured cells, as vectors. The log concentration ``x`` of each is ``Normal(mean, sd)``,
    and its ``reads`` are ``Poisson(exp(x + log_rate + Normal(0, scatter)))``.

    The first ``distinct`` cells may recur with other priors, and then count as not sequenced.
    """

    reads: np.ndarray
    mean: TensorVariable
    sd: TensorVariable
    log_rate: TensorVariable
    scatter: Any  # a tensor, or None in a model without scatter
    distinct: int

    def state(self) -> dict[str, TensorVariable]:
        """What the reads of a known concentration depend on."""
        parts = {"reads": self.reads, "log_rate": self.log_rate, "scatter": self.scatter}
        return {name: pt.as_tensor(part) for name, part in parts.items() if part is not None}


class Integral(NamedTuple):
    """The log likelihood of each measured cell, and the tensors that ``recover`` will need."""

    logp: TensorVariable
    state: dict[str, TensorVariable]


class Recovered(NamedTuple):
    """Draws of the log concentration, and of the log concentration that the reads follow."""

    log_mu: np.ndarray
    log_sequenced: np.ndarray
