"""Draws of the concentrations, which the model integrates out.

Given one posterior draw the cells are independent, and each is drawn exactly from its conditional
distribution. Samples are worked through in chunks, so memory does not grow with the table.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from omics_pymc.inference.draws import thin
from omics_pymc.inference.settings import available_cores
from paramedic_pymc import unseen
from paramedic_pymc.evaluation import Evaluator, columns
from paramedic_pymc.kernels import conditional
from paramedic_pymc.qpcr.cells import Measurements, Recovered

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel

# Large tables use fewer posterior draws, down to the smallest number, to bound the work.
FEWEST_DRAWS, MOST_DRAWS = 1000, 4000
_CELL_DRAWS = 20_000_000
_CHUNK = 8_000_000


class _Measured(NamedTuple):
    draws: Recovered
    discordant: np.ndarray


class Recovery:
    """Concentrations for a model's samples, given a posterior.

    Each sample has a random stream of its own, so that every table of a fit summarises the same
    draws, whichever samples it asks for.
    """

    def __init__(self, builder: "ParamedicModel", posterior: xr.Dataset, seed: int) -> None:
        self.builder, self.seed = builder, seed
        study, layout = builder.study, builder.layout
        wanted = _CELL_DRAWS // (len(study.sample_ids) * len(layout.taxa))
        self.posterior = thin(posterior, int(np.clip(wanted, FEWEST_DRAWS, MOST_DRAWS)))
        self.graph = builder.graph()
        self.evaluator = Evaluator(self.graph.model, self.posterior)
        self.measurements = Measurements.of(study, layout)
        self._unseen = unseen.taxa(study, layout)
        self._order = layout.taxa.append(self._unseen).get_indexer(study.taxa)
        self._reads = study.sample_reads[layout.taxa.append(self._unseen)].to_numpy()
        self._twins = self._find_twins()
        self._spreads = self._split_spreads()
        self._measured = self._draw_measured()

    def each_sample[T](
        self, summarise: Callable[[int, Recovered], T], samples: np.ndarray | None = None
    ) -> list[T]:
        """Call ``summarise`` with each sample's position and its draws, as draw by taxon."""
        study = self.builder.study
        positions = np.arange(len(study.sample_ids)) if samples is None else samples

        def work(sample: int, first: np.ndarray, second: np.ndarray) -> T:
            drawn = self._draw(sample, first, second)
            shift = study.log_conversion[sample]
            return summarise(sample, Recovered(*(part[:, self._order] + shift for part in drawn)))

        with ThreadPoolExecutor(available_cores()) as pool:
            return [
                result for chunk in self._chunks(positions) for result in pool.map(work, *chunk)
            ]

    @property
    def discordant(self) -> np.ndarray:
        """For each measured cell, the probability that its reads and its qPCR disagree."""
        return self._measured.discordant

    def _chunks(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        graph, rows = self.graph, pt.lvector("samples")
        second = graph.log_sequenced if graph.log_rate is None else graph.log_rate
        evaluate = self.evaluator.function(
            [columns(part, rows) for part in (graph.log_mu, second)], [rows]
        )
        size = max(_CHUNK // (self.evaluator.n_draws * len(self.builder.layout.taxa)), 1)
        for start in range(0, len(positions), size):
            chunk = positions[start : start + size]
            shape = (len(chunk), self.evaluator.n_draws, len(self.builder.layout.taxa))
            yield chunk, *(np.broadcast_to(np.moveaxis(v, 2, 0), shape) for v in evaluate(chunk))

    def _draw(self, sample: int, mean: np.ndarray, second: np.ndarray) -> Recovered:
        rng = np.random.default_rng([self.seed, 2, sample])
        if self.graph.log_rate is None:
            return Recovered(mean, second)
        twin, drop = self._twins
        rows = np.arange(len(mean))
        mean = np.hstack([mean, mean[rows, twin, None] + drop])
        log_rate = np.hstack([second, np.broadcast_to(second[rows, twin, None], drop.shape)])
        spread, weight, residual_sd = self._spreads
        reads = np.tile(self._reads[sample], len(mean))
        expected = conditional.plain(rng, reads, (mean + log_rate).ravel(), spread.ravel())
        log_mu = sequenced = expected.reshape(mean.shape) - log_rate
        if self.graph.community.spreads.scatter is not None:
            log_mu = mean + weight * (sequenced - mean) + residual_sd * rng.normal(size=mean.shape)
        cells = np.flatnonzero(self.measurements.cell_sample == sample)
        for drawn, measured in zip((log_mu, sequenced), self._measured.draws, strict=True):
            drawn[:, self.measurements.cell_taxon[cells]] = measured[:, cells]
        return Recovered(log_mu, sequenced)

    def _find_twins(self) -> tuple[np.ndarray, np.ndarray]:
        """In each draw, the twin of the unseen taxa, and how far each lies below it."""
        n_draws = self.evaluator.n_draws
        if not len(self._unseen):
            return np.zeros(n_draws, int), np.zeros((n_draws, 0))
        twin, beta_0 = self.posterior["twin"], self.posterior["beta_0"]
        twins = beta_0.sel(taxon=self.builder.layout.taxa).drop_vars("taxon").isel(taxon=twin)
        drop = beta_0.sel(taxon=self._unseen) - twins
        return twin.to_numpy().ravel(), drop.to_numpy().reshape(n_draws, -1)

    def _split_spreads(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What reads see, the share of its variance that is concentration, and what is left."""
        spreads = self.graph.community.spreads
        twin, drop = self._twins
        spread, sd = (
            np.hstack([part, np.broadcast_to(part[np.arange(len(part)), twin, None], drop.shape)])
            for part in self.evaluator.function([spreads.total, spreads.sd])()
        )
        weight = (sd / spread) ** 2
        return np.ascontiguousarray(spread), weight, sd * np.sqrt(np.maximum(1 - weight, 0.0))

    def _draw_measured(self) -> _Measured:
        n_draws, n_cells = self.evaluator.n_draws, len(self.measurements.cell_taxon)
        draws = Recovered(np.empty((n_draws, n_cells)), np.empty((n_draws, n_cells)))
        discordant = np.zeros(n_cells)
        if not (n_cells and self.graph.state):
            return _Measured(draws, discordant)
        rng = np.random.default_rng([self.seed, 3])
        tensors = [pt.broadcast_to(tensor, (n_cells,)) for tensor in self.graph.state.values()]
        evaluate = self.evaluator.function(tensors)
        size = max(_CHUNK // (32 * n_cells), 1)
        for start in range(0, n_draws, size):
            batch = slice(start, start + size)
            state = dict(zip(self.graph.state, evaluate(draws=batch), strict=True))
            if "discordant" in state:
                discordant += state["discordant"].sum(axis=0) / n_draws
            if self.graph.log_rate is not None:
                flat = {name: values.astype(float).ravel() for name, values in state.items()}
                for kept, drawn in zip(
                    draws, self.builder.qpcr_model.recover(rng, flat), strict=True
                ):
                    kept[batch] = drawn.reshape(-1, n_cells)
        return _Measured(draws, discordant)
