"""Cut a screen into tasks, and run them on threads or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scdeco_pymc.screening.checkpoint import Checkpoint
from scdeco_pymc.screening.margins import Features, latent_bounds
from scdeco_pymc.screening.pairs import Status, fit_pairs, pairs_at_a_time, tabulate_pairs
from scdeco_pymc.screening.panel import Block, Panel
from scdeco_pymc.screening.pooling import Heterogeneity, Summaries, estimate_heterogeneity
from scdeco_pymc.screening.study import Study

_PILOT = 32  # features of each side, from whose pairs the donors' weights are learnt


@dataclass(frozen=True)
class Workers:
    """``submit(function, *arguments)`` gives a future; an argument may be a future too."""

    submit: Callable[..., Any]
    count: int


@contextmanager
def workers(client: Any, cores: int) -> Iterator[Workers]:
    """A Dask client's workers, or else threads, as the kernels release the interpreter lock."""
    if client is not None:
        yield Workers(partial(client.submit, pure=False), max(1, sum(client.nthreads().values())))
        return
    pool = ThreadPoolExecutor(cores)
    try:
        with threadpool_limits(1):
            yield Workers(lambda *task: pool.submit(_after_waiting, *task), cores)
    finally:
        pool.shutdown(cancel_futures=True)


def _after_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """Tasks start in the order of submission, so what this waits for is already under way."""
    return function(*(a.result() if isinstance(a, Future) else a for a in arguments))


def run_tiles(
    team: Workers,
    study: Study,
    panel: Panel,
    blocks: list[Block],
    checkpoint: Checkpoint | None,
) -> Iterator[pd.DataFrame]:
    """Yield the rows of each tile, the pairs between two blocks, with ``first`` and ``second``.

    Margins are fitted when a tile first needs them, and those of the wide side are then let go.
    """
    shared = team.submit(_same, study)
    pilot = None
    fitted: dict[int, Any] = {}
    waiting: deque[tuple[str, Any]] = deque()
    narrow = [k for k, block in enumerate(blocks) if panel.narrow[block.members[0]]]
    for j, right in enumerate(blocks):
        for i in (i for i in narrow if i <= j):
            name, left = f"{i:05}-{j:05}", blocks[i]
            pairs = panel.pairs(left.members, None if i == j else right.members)
            if not pairs.size:
                continue
            if checkpoint and (kept := checkpoint.read(name)) is not None:
                yield kept
                continue
            pilot = pilot or _pilot(team, study, shared, panel, blocks)
            for k in (i, j, j + 1):  # one block ahead, so that no worker has to wait for it
                if k not in fitted and k < len(blocks):
                    fitted[k] = team.submit(_fit_margins, shared, blocks[k].features)
            named = panel.oriented(np.r_[left.members, right.members][pairs]).astype(np.int32)
            sides = [fitted[k] for k in dict.fromkeys((i, j))]
            waiting.append((name, team.submit(_tile, shared, pilot, pairs, named, *sides)))
            while waiting and (len(waiting) > 2 * team.count or waiting[0][1].done()):
                yield _collect(*waiting.popleft(), checkpoint)
        if j not in narrow:
            fitted.pop(j, None)
    while waiting:
        yield _collect(*waiting.popleft(), checkpoint)


def _collect(name: str, future: Any, checkpoint: Checkpoint | None) -> pd.DataFrame:
    table = future.result()
    if checkpoint:
        checkpoint.write(name, table)
    return table


def _pilot(
    team: Workers,
    study: Study,
    shared: Any,
    panel: Panel,
    blocks: list[Block],
) -> Any:
    """Learn how much donors differ from a few features, spread evenly over levels of expression."""
    if study.independent:
        return Heterogeneity(0.0, 0.0)
    level = np.empty(len(panel.names))
    for block in blocks:
        level[block.members] = (block.features.values**2).sum(axis=1)
    chosen = np.zeros(len(level), bool)
    for side in (panel.first, panel.second):
        ranked = np.flatnonzero(side)[np.argsort(level[side], kind="stable")]
        chosen[ranked[np.linspace(0, len(ranked) - 1, _PILOT).round().astype(int)]] = True
    few = [
        Block(block.members[rows], block.features.only(rows))
        for block in blocks
        if len(rows := np.flatnonzero(chosen[block.members]))
    ]
    pairs = panel.pairs(np.concatenate([block.members for block in few]), None)
    bounds = [team.submit(latent_bounds, shared, block.features) for block in few]
    return team.submit(_heterogeneity, shared, pairs, *bounds)


def _same(value: Any) -> Any:
    return value


def _heterogeneity(study: Study, pairs: np.ndarray, *bounds: np.ndarray) -> Heterogeneity:
    step = -(-pairs.shape[1] // pairs_at_a_time(study))
    with np.errstate(all="ignore"):
        fits = fit_pairs(study, np.concatenate(bounds), pairs[:, ::step])
    sound = Summaries(*(part[..., fits.status == Status.OK] for part in fits.summaries))
    return estimate_heterogeneity(sound, study.within)


def _fit_margins(study: Study, features: Features) -> tuple[np.ndarray, list[Features]]:
    """Latent bounds, and the values that a joint fit of independent cells may need."""
    return latent_bounds(study, features), [features] * study.independent


def _tile(
    study: Study, pilot: Heterogeneity, pairs: np.ndarray, named: np.ndarray, *sides: Any
) -> pd.DataFrame:
    bounds, values = zip(*sides, strict=True)
    table = tabulate_pairs(study, pilot, np.concatenate(bounds), pairs, [*chain(*values)])
    table["first"], table["second"] = named[:, table.pop("pair")]
    return table
