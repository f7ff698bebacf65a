"""Metropolis chains for ``fit``, in forked workers that report a few times a second."""

import multiprocessing
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

from omics_pymc.diagnostics import MIN_DRAWS
from omics_pymc.metropolis.moves import Block, Slide
from omics_pymc.metropolis.placement import place
from omics_pymc.metropolis.scheme import Scheme, load_kernels
from omics_pymc.metropolis.target import Factor
from omics_pymc.sampling.density import compile_factors
from omics_pymc.sampling.layout import Layout
from omics_pymc.sampling.rounds import Chains
from omics_pymc.sampling.settings import Settings

_TURN = 0.25  # seconds between reports
_STORED_NUMBERS = 20_000_000  # over all chains, unless that is under 1,200 draws each
_STATS = ("lp", "acceptance_rate")  # stored after the position

type Report = tuple[list[int], list[np.ndarray], float]  # sweeps, new rows, CPU seconds


class _Crew:
    """The chains that share one core."""

    def __init__(
        self,
        factors: Sequence[Factor],
        scheme: Scheme,
        tune: int,
        generators: Sequence[np.random.Generator],
    ) -> None:
        self._factors, self._generators = factors, generators
        self._chains = [scheme.chain(factors, scheme.scatter(factors, g), tune) for g in generators]

    def advance(self, tune: int, steps: int, thin: int) -> Report:
        """Give each chain a turn. With no ``steps``, record a few sweeps whatever the stage."""
        began, rows = time.process_time(), []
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
        return [chain.sweeps for chain in self._chains], rows, time.process_time() - began


class _Worker:
    """A crew in a forked process, which inherits the compiled density."""

    def __init__(self, crew: _Crew) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(crew, theirs), daemon=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded.*")  # idle BLAS threads count
            self._process.start()
        theirs.close()

    def _serve(self, crew: _Crew, pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
        self._pipe.close()  # so that the parent's death reads as the end of the pipe
        try:
            while True:
                order = pipe.recv()
                try:
                    pipe.send(crew.advance(*order))
                except Exception as error:
                    pipe.send(error)
        except (EOFError, OSError):
            return

    def order(self, tune: int, steps: int, thin: int) -> None:
        self._pipe.send((tune, steps, thin))

    def report(self) -> Report:
        try:
            answer: Any = self._pipe.recv()
        except (EOFError, OSError):
            raise pm.exceptions.SamplingError(
                "A sampling process died, most likely for lack of memory. Try fewer cores."
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class MetropolisChains(Chains):
    """Chains that are thinned as they grow, so that memory and diagnostics stay bounded."""

    longest = 200_000

    def __init__(
        self,
        model: pm.Model,
        layout: Layout,
        settings: Settings,
        moves: Sequence[Block | Slide] | None,
    ) -> None:
        placed = place(model, layout, layout.slots, moves)
        factors = compile_factors(model, layout)
        load_kernels()
        began = time.process_time()
        with threadpool_limits(1):
            scheme = Scheme.prepare(factors, layout.slots, layout.start, placed)
        self.tune = settings.tune or scheme.tune
        cores = settings.cores if _can_fork() else 1
        generators = settings.generators()
        shares = np.array_split(np.arange(settings.chains), cores)
        self._crews = [
            _Crew(factors, scheme, self.tune, [generators[c] for c in share]) for share in shares
        ]
        self._workers: list[_Worker] = []
        affordable = _STORED_NUMBERS // (len(layout.start) * settings.chains)
        self._capacity = settings.draws or int(np.clip(affordable, 1200, 4000))
        self._rows: list[list[np.ndarray]] = [[] for _ in generators]
        self._dropped = np.empty((settings.chains, 0, 0))  # by the last retuning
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
            table = self._dropped
        else:
            self._dropped = table[:, :0].copy()
        if not table.shape[1]:
            table = np.stack(self._work(0))
        stats = np.moveaxis(table[..., -len(_STATS) :], -1, 0).copy()
        return table[..., : -len(_STATS)], dict(zip(_STATS, stats, strict=True))

    def retune(self, steps: int) -> None:
        self._dropped = self._table()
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
        """Give every chain a turn. This process runs the first crew itself."""
        for crew in self._crews[1 + len(self._workers) :]:
            self._workers.append(_Worker(crew))
        order = self.tune, steps, self.thin
        for worker in self._workers:
            worker.order(*order)
        reports = [self._crews[0].advance(*order), *(worker.report() for worker in self._workers)]
        self._sweeps = [count for counts, _, _ in reports for count in counts]
        self.seconds += sum(seconds for _, _, seconds in reports)
        return [new for _, rows, _ in reports for new in rows]


def _can_fork() -> bool:
    """Windows has no fork, and a daemon, such as a Dask worker, may have no children."""
    return sys.platform != "win32" and not multiprocessing.current_process().daemon
