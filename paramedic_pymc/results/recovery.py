"""Draws of the concentrations, which the model integrates out.

Given one posterior draw the cells are independent, and each is drawn exactly from its conditional
distribution. Samples are worked through in chunks, so memory does not grow with the table.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np

from omics_pymc.inference.settings import available_cores
from paramedic_pymc.graph import assays, cells
from paramedic_pymc.graph.collapsed import Collapsed
from paramedic_pymc.graph.literal import Literal
from paramedic_pymc.qpcr.cells import Measurements, Recovered
from paramedic_pymc.results.fitted import Fitted

# Large tables use fewer posterior draws, down to the smallest number, to bound the work.
FEWEST_DRAWS, MOST_DRAWS = 1000, 4000
_CELL_DRAWS = 20_000_000
_CHUNK = 4_000_000
_UNKNOWN_SD = 7.0  # of a log concentration


class Recovery:
    """Concentrations for a fitted model's samples.

    Each sample has a random stream of its own, so that every table of a fit summarises the same
    draws, whichever samples it asks for. If the samples are ``new`` to the fit, its rare taxa may
    turn up in any amount, so there their reads alone decide.
    """

    def __init__(self, fitted: Fitted, new: bool = False) -> None:
        study, arrangement = fitted.study, fitted.arrangement
        wanted = _CELL_DRAWS // (len(study.sample_ids) * len(study.taxa))
        self.fitted = fitted.thinned(int(np.clip(wanted, FEWEST_DRAWS, MOST_DRAWS)))
        self.measurements = Measurements.of(study, arrangement)
        self._doubt = _UNKNOWN_SD * new * arrangement.taxa.isin(arrangement.rare)

    def each_sample[T](
        self, summarise: Callable[[int, Recovered], T], samples: np.ndarray | None = None
    ) -> list[T]:
        """Call ``summarise`` with each sample's position and its draws, as draw by taxon."""
        study, graph, order = self.fitted.study, self.fitted.graph, self.fitted.order
        positions = np.arange(len(study.sample_ids)) if samples is None else samples
        size = max(_CHUNK // (self.fitted.n_draws * len(order)), available_cores())
        prepare = self._look_up(graph) if isinstance(graph, Literal) else self._drawer(graph)

        def work(sample: int, draw: Callable[[], Recovered]) -> T:
            shift = study.log_conversion[sample]
            return summarise(sample, Recovered(*(part[:, order] + shift for part in draw())))

        results: list[T] = []
        running: Iterator[T] = iter(())
        with ThreadPoolExecutor(available_cores()) as pool:
            for start in range(0, len(positions), size):  # prepared while the last chunk is drawn
                chunk = positions[start : start + size]
                earlier, running = running, pool.map(work, chunk, prepare(chunk))
                results += earlier
            return [*results, *running]

    @property
    def discordant(self) -> np.ndarray:
        """For each measured cell, the probability that its reads and its qPCR disagree."""
        if isinstance(graph := self.fitted.graph, Literal):
            return self.fitted.function([graph.discordant])()[0].mean(axis=0)
        return self._measured[1]

    def _look_up(self, graph: Literal) -> Callable[..., Iterator[Callable[[], Recovered]]]:
        evaluate = self.fitted.by_sample([graph.log_mu, graph.log_sequenced])

        def prepare(chunk: np.ndarray) -> Iterator[Callable[[], Recovered]]:
            for parts in zip(*(np.moveaxis(part, 2, 0) for part in evaluate(chunk)), strict=True):
                yield partial(Recovered, *parts)

        return prepare

    def _drawer(self, graph: Collapsed) -> Callable[..., Iterator[Callable[[], Recovered]]]:
        fitted, community, measured = self.fitted, graph.community, self._measured[0]
        reads = fitted.study.sample_reads[fitted.arrangement.taxa].to_numpy()
        sd, spread = fitted.function([community.spreads.sd, community.spreads.total])()
        matrices = [community.log_mu(graph.level), graph.log_rate]
        if community.presence is not None:
            matrices += [community.presence, graph.level[None] + fitted.arrangement.log_one_read]
        evaluate = fitted.by_sample(matrices)

        def draw(sample: int, given: cells.Conditional) -> Recovered:
            if (doubt := self._doubt * (reads[sample] > 0)).any():
                given = given._replace(sd=np.hypot(sd, doubt), spread=np.hypot(spread, doubt))
            drawn = cells.draw(
                np.random.default_rng([fitted.seed, 2, sample]), reads[sample], given
            )
            own = np.flatnonzero(self.measurements.cell_sample == sample)
            taxa = self.measurements.cell_taxon[own]
            for part, values in zip(drawn, measured, strict=True):
                part[:, taxa] = np.where(np.isnan(values[:, own]), part[:, taxa], values[:, own])
            return drawn

        def prepare(chunk: np.ndarray) -> Iterator[Callable[[], Recovered]]:
            conditionals = cells.conditionals(len(chunk), sd, spread, *evaluate(chunk))
            for sample, given in zip(chunk, conditionals, strict=True):
                yield partial(draw, sample, given)

        return prepare

    @cached_property
    def _measured(self) -> tuple[Recovered, np.ndarray]:
        """Draws of the measured cells, and the chance that each is discordant."""
        fitted, n_cells = self.fitted, len(self.measurements.cell_taxon)
        draws, discordant = Recovered(*np.empty((2, fitted.n_draws, n_cells))), np.zeros(n_cells)
        if not isinstance(fitted.graph, Collapsed) or (found := fitted.graph.explanations) is None:
            return draws, discordant
        rng = np.random.default_rng([fitted.seed, 3])
        evaluate = fitted.function([found.chance, found.discordant, *found.state.values()])
        size = max(_CHUNK // (32 * n_cells), 1)
        for start in range(0, fitted.n_draws, size):
            batch = slice(start, start + size)
            chance, disagree, *values = evaluate(draws=batch)
            discordant += disagree.sum(axis=0) / fitted.n_draws
            shape = len(chance), chance[0].size
            values = [np.broadcast_to(part.reshape(len(part), -1), shape) for part in values]
            named = dict(zip(found.state, values, strict=True))
            drawn = assays.draw(rng, fitted.qpcr_model, chance, disagree, named)
            draws.log_mu[batch], draws.log_sequenced[batch] = drawn
        return draws, discordant
