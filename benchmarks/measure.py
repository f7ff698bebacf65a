"""What the benchmarks share: the data folder, and measures of time, memory and efficiency."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from omics_pymc.inference.diagnostics import diagnose

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_folder(name: str) -> Path:
    """Return a public data set's folder, or end the benchmark quietly if it is absent."""
    if not (DATA / name).is_dir():
        print(f"Skipped: {DATA / name} is absent.")
        raise SystemExit(0)
    return DATA / name


@dataclass
class Usage:
    """Wall and CPU seconds, and peak gigabytes, of this process and its workers together."""

    wall: float = 0.0
    cpu: float = 0.0
    peak_gb: float = 0.0

    def __str__(self) -> str:
        return f"{self.wall:.1f} s wall, {self.cpu:.1f} s CPU, {self.peak_gb:.2f} GB"


@contextmanager
def measure() -> Iterator[Usage]:
    """Measure a block of code. The result is filled in when the block ends.

    Memory is sampled ten times a second. A worker counts only for the pages that it does not share.
    """
    usage, done, process = Usage(), threading.Event(), psutil.Process()
    watching = [0.0]  # CPU seconds of the watcher itself

    def watch() -> None:
        while True:
            last = done.wait(0.1)
            size = process.memory_info().rss
            for child in process.children(recursive=True):
                with suppress(psutil.Error):
                    size += child.memory_full_info().uss
            usage.peak_gb = max(usage.peak_gb, size / 1e9)
            if last:
                watching[0] = time.thread_time()
                return

    watcher = threading.Thread(target=watch, daemon=True)
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    watcher.start()
    try:
        yield usage
    finally:
        usage.wall = time.perf_counter() - wall
        done.set()
        watcher.join()
        usage.cpu = sum(os.times()[:4]) - cpu - watching[0]


def smallest_ess(fit, variables=None) -> float:
    """Return the smallest bulk ESS of ``variables``; by default, of every sampled parameter.

    The default also covers the model's Deterministics, as ``fit.converged`` does.
    """
    if variables is None:
        return fit.run.convergence.ess_bulk
    posterior = fit.idata["posterior"]
    return min(diagnose(posterior[name].values, tail=False)[:, 1].min() for name in variables)


def ess_per_second(fit, variables=None) -> float:
    """Return the smallest bulk ESS per CPU second of initialisation, tuning and drawing."""
    return smallest_ess(fit, variables) / fit.sampling_seconds


def report(label: str, fit, usage: Usage) -> None:
    """Print one line on a fit."""
    state = "converged" if fit.converged else "NOT converged"
    print(
        f"{label}: {state} by {fit.run.sampler}, {usage}, R-hat {fit.run.convergence.r_hat:.3f}, "
        f"ESS {smallest_ess(fit):,.0f}, {ess_per_second(fit):,.1f} ESS per CPU second",
        flush=True,
    )
