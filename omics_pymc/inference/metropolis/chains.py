"""Metropolis chains for ``fit``, whose workers hand in their draws a few times a second."""

import time
from collections.abc import Sequence

import numpy as np
import pymc as pm

from omics_pymc.inference.density import compile_factors
from omics_pymc.inference.diagnostics import MIN_DRAWS
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.metropolis.placement import place
from omics_pymc.inference.metropolis.scheme import Scheme, load_kernels
from omics_pymc.inference.rounds import Chains
from omics_pymc.inference.settings import Settings
from omics_pymc.inference.target import Factor
from omics_pymc.inference.workers import Worker, can_fork, start_worker

_TURN = 0.25  # seconds for which a group of chains runs at a time
_MOST_KEPT = 1400  # draws in a chain; beyond that every other one goes
_MANY_TERMS = 20_000
_STATS = ("lp", "acceptance_rate")  # stored after the position

type _Turn = tuple[list[int], list[np.ndarray], float]  # sweeps, new rows, CPU seconds


class _ChainGroup:
    """The chains that share one core."""

    def __init__(
        self,
        factors: Sequence[Factor],
        scheme: Scheme,
        tune: int,
        generators: Sequence[np.random.Generator],
    ) -> None:
        self._factors, self._generators = factors, generators
        self._chains = [
            scheme.chain(factors, scheme.overdispersed_start(factors, g), tune) for g in generators
        ]

    def advance(self, tune: int, steps: int, thin: int) -> _Turn:
        """Give each chain a turn. With no ``steps``, record a few sweeps whatever the stage."""
        began, rows = time.thread_time(), []
        for chain, rng in zip(self._chains, self._generators, strict=True):
            end = time.monotonic() + (_TURN / len(self._chains) if steps else np.inf)
            goal = tune + steps if steps else chain.sweeps + MIN_DRAWS
            if chain.sweeps < tune and not chain.tuning:
                chain.resume_tuning(tune - chain.sweeps)
            kept = []
            while chain.sweeps < goal and time.monotonic() < end:
                chain.sweep(self._factors, rng)
                if chain.sweeps == tune:
                    chain.stop_tuning()
                if not steps or (chain.sweeps > tune and (chain.sweeps - tune) % thin == 0):
                    kept.append(np.concatenate((chain.x, (chain.logp, chain.acceptance))))
            rows.append(np.reshape(kept, (len(kept), len(chain.x) + len(_STATS))))
        return [chain.sweeps for chain in self._chains], rows, time.thread_time() - began


class MetropolisChains(Chains):
    """Chains that are thinned as they grow, so that memory and diagnostics stay bounded."""

    longest = 200_000

    def __init__(
        self,
        model: pm.Model,
        layout: Layout,
        settings: Settings,
        moves: Sequence[Block | Slide] | None,
        tune: int | None = None,
    ) -> None:
        placed = place(model, layout, layout.slots, moves)
        factors = compile_factors(model, layout)
        load_kernels()
        began = time.process_time()
        scheme = Scheme.prepare(factors, layout.slots, layout.start, placed)
        self.tune = settings.tune or tune or scheme.tune
        terms = sum(len(factor.terms(scheme.start)) for factor in factors)
        if scheme.moves[0].accurate and terms > _MANY_TERMS / 5:
            self.first_round = 250  # its draws are costly, and nearly independent
        # Threads gain only if they spend their time in the density, which frees the interpreter.
        cores = settings.cores if can_fork() or terms > _MANY_TERMS / 10 else 1
        generators = settings.generators()
        shares = np.array_split(np.arange(settings.chains), cores)
        self._groups = [
            _ChainGroup(factors, scheme, self.tune, [generators[c] for c in share])
            for share in shares
        ]
        self._workers: list[Worker] = []
        self._capacity = settings.draws or _MOST_KEPT
        self._rows: list[list[np.ndarray]] = [[] for _ in generators]
        self._dropped = np.empty((settings.chains, 0, 0))  # by the last retuning
        self._dropped_thin = 1
        self._sweeps = [0] * settings.chains
        self.seconds = time.process_time() - began

    def advance(self, steps: int) -> list[int]:
        while steps // self.thin > self._capacity:
            self.thin *= 2
            for rows in filter(None, self._rows):
                rows[:] = [np.concatenate(rows)[1::2].copy()]
        for rows, new in zip(self._rows, self._work(steps), strict=True):
            rows.append(new)
        return self._sweeps

    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        table = self._table()
        if 2 * table.shape[1] < self._dropped.shape[1]:  # cut short before they were replaced
            table, self.thin = self._dropped, self._dropped_thin
        else:
            self._dropped = table[:, :0].copy()
        if not table.shape[1]:
            table = np.stack(self._work(0))
        stats = np.moveaxis(table[..., -len(_STATS) :], -1, 0).copy()
        return table[..., : -len(_STATS)], dict(zip(_STATS, stats, strict=True))

    def retune(self, steps: int) -> None:
        self._dropped, self._dropped_thin = self._table(), self.thin
        self.tune += 2 * steps
        self._rows = [[] for _ in self._rows]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._workers, self._rows = [], []

    def _table(self) -> np.ndarray:
        """Join the rows that every chain has reached, as (chain, draw, column)."""
        for rows in self._rows:
            rows[:] = [np.concatenate(rows)]
        length = min(len(rows[0]) for rows in self._rows)
        return np.stack([rows[0][:length] for rows in self._rows])

    def _work(self, steps: int) -> list[np.ndarray]:
        """Give every chain a turn. This process runs the first group itself."""
        for group in self._groups[1 + len(self._workers) :]:
            self._workers.append(start_worker(group.advance))
        goal = self.tune, steps, self.thin
        for worker in self._workers:
            worker.submit(*goal)
        turns = [self._groups[0].advance(*goal), *(worker.result() for worker in self._workers)]
        self._sweeps = [count for counts, _, _ in turns for count in counts]
        self.seconds += sum(seconds for _, _, seconds in turns)
        return [new for _, rows, _ in turns for new in rows]
