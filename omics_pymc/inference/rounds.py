"""Continue chains, round after round, until they converge or the budget is spent."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from rich import progress
from rich.console import Console
from threadpoolctl import threadpool_limits

from omics_pymc.inference.diagnostics import Convergence, Monitor
from omics_pymc.inference.interruption import stop_request
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.posterior import BackTransform, to_datatree
from omics_pymc.inference.rescue import keeping, unlabelled
from omics_pymc.inference.run import Run
from omics_pymc.inference.settings import Settings

# When the draws so far are this many times too few, little is lost by dropping them, and with them
# any trace of the start; and proposals that mix so badly may gain much from more tuning.
_HOPELESS = 8


class Chains(ABC):
    """A sampler's running chains.

    Their draws depend on the seed alone, not on how the work is cut up or shared between cores.

    Attributes
    ----------
    tune : int
        Steps of tuning.
    first_round, longest : int
        Steps after tuning before the first check, and at most.
    thin : int
        Steps for each kept draw.
    seconds : float
        CPU time so far, without compiling.
    """

    tune: int
    first_round: int = 1000
    longest: int
    thin: int = 1
    seconds: float = 0.0
    pareto_k: float | None = None
    stand_in: str | None = None  # this sampler's name, in case another was asked for

    @abstractmethod
    def advance(self, steps: int) -> list[int]:
        """Work for a moment towards ``steps`` steps after tuning; count each chain's steps.

        The counts include tuning.
        """

    @abstractmethod
    def collect(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return unconstrained draws (chain, draw, position) and statistics (chain, draw).

        They cover the ``steps`` steps after tuning, or as many as every chain has made. Chains
        that are still tuning give a few of their latest positions.
        """

    def retune(self, steps: int) -> None:  # noqa: B027 (NUTS cannot, and just goes on)
        """Count the ``steps`` steps so far as tuning, and tune for as long again."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and processes."""


def sample(
    model: pm.Model,
    layout: Layout,
    prepare: Callable[[], Chains],
    settings: Settings,
    coordinates: Collection[str] = (),
) -> tuple[xr.DataTree, Run]:
    """Prepare chains and run them for ``settings.draws`` steps or, if None, until they converge."""
    with _progress_bar(settings.progressbar) as bar:
        task = bar.add_task("Compiling", total=None, status="slow only the first time")
        back_transform = BackTransform(model, layout, coordinates)
        with (
            threadpool_limits(1),  # the chains are the parallelism
            closing(prepare()) as chains,
            stop_request() as interrupt,
        ):
            bar.update(task, description=f"Sampling ({settings.sampler})", status="")
            show = partial(bar.update, task, refresh=True)
            posterior, stats, run = _rounds(
                chains, back_transform, layout, settings, interrupt, show
            )
    with keeping(partial(unlabelled, posterior)):
        return to_datatree(model, posterior, stats), run


def _rounds(
    chains: Chains,
    back_transform: BackTransform,
    layout: Layout,
    settings: Settings,
    interrupt: threading.Event,
    show: Callable[..., None],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], Run]:
    sampled = tuple(layout.slots)
    monitor, deadline = Monitor(sampled), time.monotonic() + settings.max_seconds
    steps, first_tune = settings.draws or chains.first_round, chains.tune
    while True:
        goal = chains.tune + steps
        while True:
            counts = np.minimum(chains.advance(steps), goal)
            show(completed=counts.mean(), total=goal)
            finished = counts.min() == goal
            if finished or interrupt.is_set() or time.monotonic() > deadline:
                break
        draws, stats = chains.collect(steps)
        with keeping(partial(unlabelled, layout.split(draws))):
            posterior = back_transform(draws)
        del draws
        last = not finished or settings.draws is not None or steps >= chains.longest
        with keeping(partial(unlabelled, posterior)):
            worst = (None if last else monitor.recheck(posterior)) or monitor.judge(posterior)
        show(status=f"R-hat {worst.r_hat:.3f}, ESS {worst.ess_bulk:,.0f}")
        if last or worst.reached:
            break
        del posterior
        if settings.tune is None and worst.shortfall > _HOPELESS and steps > 1.5 * chains.tune:
            chains.retune(steps)
        steps = min(_next_round(steps, worst), chains.longest)
    run = Run(
        sampler=chains.stand_in or settings.sampler,
        seed=settings.seed,
        sampled=sampled,
        chains=settings.chains,
        tune=chains.tune,
        draws=next(iter(posterior.values())).shape[1],
        thin=chains.thin,
        sampling_seconds=chains.seconds,
        convergence=worst,
        interrupted=bool(not finished and interrupt.is_set()),
        out_of_time=bool(not finished and not interrupt.is_set()),
        tuned=bool(counts.min() > first_tune),
        divergences=int(np.sum(stats.get("diverging", 0))),
        pareto_k=chains.pareto_k,
    )
    return posterior, stats, run


def _next_round(steps: int, worst: Convergence) -> int:
    """Aim a little short of the estimated need, as R-hat is noisy and a check is cheap."""
    return 100 * math.ceil(steps * np.clip(worst.shortfall**0.75, 1.15, 2) / 100)


def _progress_bar(shown: bool) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=18),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[status]}"),
        console=Console(stderr=True),
        auto_refresh=False,  # its thread would be running when workers are forked
        disable=not shown,
    )
