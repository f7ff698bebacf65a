"""Independent draws from the Laplace approximation, with a Pareto-k check of its quality."""

import time
from contextlib import suppress
from functools import partial

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats
from pytensor.gradient import NullTypeGradError

from omics_pymc.inference.density import WithGradient, compile_factors, compile_gradient
from omics_pymc.inference.laplace import Laplace
from omics_pymc.inference.layout import Layout, disperse
from omics_pymc.inference.rounds import Chains
from omics_pymc.inference.settings import Settings
from omics_pymc.inference.target import log_density

_MOST_BY_DIFFERENCES = 30  # parameters; their cost grows with the square


class LaplaceChains(Chains):
    """Chains in name only, so that the fit is of the same type as any other."""

    tune = 0
    longest = 8000

    def __init__(self, model: pm.Model, layout: Layout, settings: Settings) -> None:
        logp = partial(log_density, compile_factors(model, layout))
        gradient = None
        if len(layout.start) > _MOST_BY_DIFFERENCES:
            with suppress(NotImplementedError, NullTypeGradError):
                gradient = partial(_slopes, compile_gradient(model, layout))
        began = time.process_time()
        self._settings = settings
        self._laplace = Laplace.fit(logp, disperse(layout.start, 0 * layout.start, logp), gradient)
        self.pareto_k = pareto_k(self._laplace, np.random.default_rng(settings.seed))
        self.seconds = time.process_time() - began

    def advance(self, steps: int) -> list[int]:
        return [steps] * self._settings.chains

    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return np.stack([self._laplace.draw(steps, rng) for rng in self._settings.generators()]), {}

    def close(self) -> None:
        """There is nothing to release."""


def _slopes(function: WithGradient, x: np.ndarray) -> np.ndarray:
    return function(x)[1]


def pareto_k(laplace: Laplace, rng: np.random.Generator) -> float:
    """Estimate the tail index of the importance weights. Above 0.7 the approximation is poor.

    The estimate is noisy, so more draws are weighed unless the first few are clearly good.
    """
    log_weights = np.empty(0)
    for count in (250, 750, 1000):
        normal = rng.standard_normal((count, len(laplace.mean)))
        log_weights = np.append(log_weights, laplace.log_weights(normal))
        if np.isfinite(log_weights).mean() < 0.9:
            return np.inf  # much of the approximation lies where the posterior does not
        if np.ptp(log_weights) < 1e-3:
            return 0.0  # the posterior is normal, and the weights' tail is rounding
        k = float(array_stats.psislw(-np.maximum(log_weights, -1e300), r_eff=1)[1])
        if k < 0.5:
            break
    return k
