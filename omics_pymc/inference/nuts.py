"""NUTS chains from nutpie, which can be paused at the end of a round and continued."""

import time
import timeit
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from omics_pymc.backend.nuts import PausableChain, as_model
from omics_pymc.inference.density import WithGradient, compile_gradient
from omics_pymc.inference.diagnostics import MIN_DRAWS
from omics_pymc.inference.laplace import USELESS, Laplace, misfit
from omics_pymc.inference.layout import Layout, disperse, jitter
from omics_pymc.inference.rounds import Chains
from omics_pymc.inference.settings import Settings

_MOST_NUMBERS = 40_000_000  # nutpie keeps every draw in memory
_MOST_WHITENED = 600  # parameters; the cost of a Laplace fit grows with the cube
_ACCURATE = 2.0  # a misfit below which short tuning and a short first round suffice
_CHEAP = 50e-6  # seconds for a gradient, below which threads only queue for the interpreter
_TURN = 0.25  # seconds for which a chain keeps its core


class NutsChains(Chains):
    """Chains that take turns on the cores, so that a run cut short has draws from all of them."""

    def __init__(
        self, model: pm.Model, layout: Layout, settings: Settings, options: Mapping[str, Any]
    ) -> None:
        function = compile_gradient(model, layout)
        began = time.process_time()
        laplace, error = _approximation(function, layout)
        self.seconds = time.process_time() - began
        accurate = error < _ACCURATE
        self.tune = settings.tune or options.get("tune", 200 if accurate else 400)
        self.first_round //= 2 if accurate else 1
        affordable = _MOST_NUMBERS // (len(layout.start) * settings.chains)
        self.longest = settings.draws or int(np.clip(affordable, 2000, 20_000))
        compiled = _for_nutpie(function, layout, laplace)
        cheap = min(timeit.repeat(partial(function, layout.start), number=1)) < _CHEAP
        self._cores = 1 if cheap else settings.cores
        # Low-rank adaptation is slow and erratic, so it serves only where a Laplace fit cannot.
        adaptation = "low_rank" if laplace is None else "diag"
        options = {"adaptation": adaptation, **options, "tune": self.tune, "draws": self.longest}
        self._chains = [
            PausableChain(compiled, options | {"seed": int(rng.integers(2**63))})
            for rng in settings.generators()
        ]

    def advance(self, steps: int) -> list[int]:
        began, goal = time.process_time(), self.tune + steps
        waiting = sorted((c for c in self._chains if c.steps < goal), key=lambda c: -c.steps)
        running: dict[PausableChain, float] = {}  # and when its turn ends
        while waiting or running:
            while waiting and len(running) < self._cores:
                chain = waiting.pop()
                chain.resume()
                running[chain] = time.monotonic() + _TURN
            for chain, end in list(running.items()):
                chain.poll()
                if chain.steps >= goal or (chain.steps and time.monotonic() > end):
                    chain.pause()
                    del running[chain]
        self.seconds += time.process_time() - began
        return [chain.steps for chain in self._chains]

    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        traces = [chain.trace() for chain in self._chains]
        end = min(self.tune + steps, *(len(draws) for draws, _ in traces))
        kept = slice(self.tune if end > self.tune else max(end - MIN_DRAWS, 0), end)
        positions = np.stack([draws[kept] for draws, _ in traces])
        stats = {name: np.stack([own[name][kept] for _, own in traces]) for name in traces[0][1]}
        return positions, stats

    def close(self) -> None:
        for chain in self._chains:
            chain.close()


def _approximation(function: WithGradient, layout: Layout) -> tuple[Laplace | None, float]:
    """A Laplace fit and its misfit, if it is cheap and of any use."""

    def logp(x: np.ndarray) -> float:
        return function(x)[0]

    start = disperse(layout.start, 0 * layout.start, logp)
    if len(start) > _MOST_WHITENED:
        return None, np.inf
    laplace = Laplace.fit(logp, start, lambda x: function(x)[1])
    error = misfit(laplace.log_weights(np.random.default_rng(0).normal(size=(100, len(start)))))
    return laplace if error <= max(USELESS, len(start) / 20) else None, error


def _for_nutpie(function: WithGradient, layout: Layout, laplace: Laplace | None) -> Any:
    """Hand nutpie the density. Its own compiler would start afresh for each data set.

    It samples in the Laplace fit's standard coordinates, if there is one. That spares the long
    trajectories of early tuning, which cost more than all the draws.
    """
    size = len(layout.start)

    def position(z: np.ndarray) -> np.ndarray:
        return z if laplace is None else laplace.mean + laplace.root @ z

    def logp_and_gradient(z: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = function(position(z))
        return logp, gradient if laplace is None else gradient @ laplace.root

    def initial_point(seed: int) -> np.ndarray:  # nutpie asks again if the density is zero
        rng = np.random.default_rng(seed)
        return layout.start + jitter(size, rng) if laplace is None else rng.normal(0, 1.5, size)

    return as_model(size, logp_and_gradient, position, initial_point)
