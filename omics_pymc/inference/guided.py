"""Chains for a hierarchical model whose likelihood is costly, but nearly normal given the effects.

A guide has the model's priors and a quadratic in place of its log-likelihood. Hamiltonian steps on
the guide are cheap, and a few of them make one proposal, which the true likelihood accepts or
refuses (Liu's surrogate transitions). So the draws are exact, at one likelihood each.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from omics_pymc.inference.density import Compiled
from omics_pymc.inference.diagnostics import MIN_DRAWS, diagnose
from omics_pymc.inference.laplace import Laplace
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.quadratic import CutLikelihood, Quadratic
from omics_pymc.inference.rounds import Chains
from omics_pymc.inference.settings import Settings

#: Past this standard deviation of the quadratic's error, too few proposals would be accepted.
_LARGEST_ERROR = 1.3
# Trajectories of tuning before and after the quadratic is expanded again, in windows. Each window
# starts from the shape that the last one found.
_WINDOWS = (100, 200), (200, 400)
_ACCEPTANCE, _MOST_LEAPS, _MOST_TRAJECTORIES = 0.85, 40, 12
_TURN = 0.25  # seconds for which a chain runs at a time


@dataclass(frozen=True)
class _Hamiltonian:
    """A kernel that is reversible for the guide, whose covariance is near ``root @ root.T``."""

    guide: Callable[[np.ndarray], np.ndarray]  # the log density, its gradient, then the cut values
    root: np.ndarray
    step: float = 0.2

    def move(
        self, x: np.ndarray, here: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """One trajectory: the new position, the guide there, and the chance that it had."""
        # Steps of many sizes reach into the neck of a funnel.
        step, gradient = self.step * rng.uniform(0.4, 1.3), slice(1, len(x) + 1)
        leap, momentum = step * self.root, rng.standard_normal(len(x))
        energy, y, there = here[0] - momentum @ momentum / 2, x, here
        momentum += there[gradient] @ leap / 2
        for _ in range(min(_MOST_LEAPS, int(rng.uniform(1.2, 2.6) / step) + 1)):
            y = y + leap @ momentum
            there = self.guide(y)
            momentum += there[gradient] @ leap
        momentum -= there[gradient] @ leap / 2
        chance = np.nan_to_num(np.exp(min(there[0] - momentum @ momentum / 2 - energy, 0)))
        return (y, there, chance) if rng.random() < chance else (x, here, chance)

    def tuned(
        self, x: np.ndarray, windows: tuple[int, ...], rng: np.random.Generator
    ) -> tuple["_Hamiltonian", np.ndarray]:
        """Learn the step and the shape, and return the last window's draws too."""
        kernel, here = self, self.guide(x)
        for length in windows:
            draws = np.empty((length, len(x)))
            for k in range(length):
                x, here, chance = kernel.move(x, here, rng)
                draws[k] = x
                gain = 2 * (chance - _ACCEPTANCE) / (k + 10) ** 0.75
                kernel = replace(kernel, step=kernel.step * np.exp(gain))
            if length != windows[-1]:
                own = length / (length + 2 * len(x))
                covariance = own * np.cov(draws.T) + (1 - own) * kernel.root @ kernel.root.T
                kernel = replace(kernel, root=np.linalg.cholesky(covariance))
        return kernel, draws


class _Chain:
    def __init__(self, sampler: "GuidedChains", x: np.ndarray, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng
        self._x, self._here = x, sampler.kernel.guide(x)
        self._error = sampler.error(self._here)
        self.rows: list[np.ndarray] = []

    def advance(self, goal: int, seconds: float) -> None:
        sampler, end = self._sampler, time.monotonic() + seconds
        while len(self.rows) < goal and time.monotonic() < end:
            x, here = self._x, self._here
            with np.errstate(all="ignore"):
                for _ in range(sampler.trajectories):
                    x, here, _ = sampler.kernel.move(x, here, self._rng)
                error = sampler.error(here)
                chance = np.nan_to_num(np.exp(min(error - self._error, 0)))
            if self._rng.random() < chance:
                self._x, self._here, self._error = x, here, error
            self.rows.append(np.r_[self._x, self._here[0] + self._error, chance])


class GuidedChains(Chains):
    """Chains that share one guide. Use them only if they are `adequate`.

    Parameters
    ----------
    model, layout, settings
    effects : dict
        The Deterministics that hold group effects, by name, each with its rough size.
    """

    first_round, longest = 300, 20_000

    def __init__(
        self, model: pm.Model, layout: Layout, settings: Settings, effects: Mapping[str, float]
    ) -> None:
        self._likelihood = CutLikelihood(model, layout, effects)
        began, rng = time.process_time(), np.random.default_rng([settings.seed, 1])
        self._quadratic = Quadratic(self._likelihood, settings.cores)
        self.seconds, self.adequate = time.process_time() - began, self._quadratic.finite
        if not self.adequate:
            return
        guide = _compile_guide(model, layout, self._likelihood, self._quadratic)
        began, self._size = time.process_time(), len(layout.start)
        with np.errstate(all="ignore"):
            slopes = slice(1, self._size + 1)
            laplace = Laplace.fit(lambda x: guide(x)[0], layout.start, lambda x: guide(x)[slopes])
            kernel, draws = _Hamiltonian(guide, laplace.root).tuned(laplace.mean, _WINDOWS[0], rng)
            # With few counts, the priors hold the effects far from the likelihood's mode.
            self._quadratic.expand_among(np.array([guide(x)[slopes.stop :] for x in draws[::6]]))
            self.kernel, draws = kernel.tuned(draws[-1], _WINDOWS[1], rng)
            errors = [self.error(guide(x)) for x in draws[::10]]
            self.adequate = bool(np.std(errors) < _LARGEST_ERROR)
        if not self.adequate:
            return
        effective = np.nanmin(diagnose(draws[None], tail=False)[:, 1], initial=len(draws))
        self.trajectories = int(np.clip(len(draws) / effective, 4, _MOST_TRAJECTORIES))
        self.tune = settings.tune or 10  # the guide's draws are nearly the posterior's
        starts = draws[np.linspace(0, len(draws) - 1, settings.chains).astype(int)]
        self._chains = [
            _Chain(self, *pair) for pair in zip(starts, settings.generators(), strict=True)
        ]
        self._pool = ThreadPoolExecutor(settings.cores)
        self.seconds += time.process_time() - began

    def error(self, guide: np.ndarray) -> float:
        """The log-likelihood less its quadratic, given what the guide returned."""
        values = guide[self._size + 1 :]
        return self._likelihood.value(values) - float(self._quadratic(values))

    def advance(self, steps: int) -> list[int]:
        began = time.process_time()
        list(self._pool.map(lambda chain: chain.advance(self.tune + steps, _TURN), self._chains))
        self.seconds += time.process_time() - began
        return [len(chain.rows) for chain in self._chains]

    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        for chain in self._chains:
            chain.advance(MIN_DRAWS, np.inf)
        end = min(self.tune + steps, *(len(chain.rows) for chain in self._chains))
        kept = slice(self.tune if end > self.tune else max(end - MIN_DRAWS, 0), end)
        table = np.array([chain.rows[kept] for chain in self._chains])
        return table[..., :-2], {"lp": table[..., -2], "acceptance_rate": table[..., -1]}

    def close(self) -> None:
        self._pool.shutdown()


def _compile_guide(
    model: pm.Model, layout: Layout, likelihood: CutLikelihood, quadratic: Quadratic
) -> Compiled:
    logp = rewrite_pregrad(model.logp(model.free_RVs) + quadratic(likelihood.cut))
    slopes = pt.grad(logp, [model.rvs_to_values[rv] for rv in model.free_RVs])
    parts = (logp, *slopes, likelihood.cut)
    return Compiled(model, layout, pt.concatenate([part.ravel() for part in parts]))
