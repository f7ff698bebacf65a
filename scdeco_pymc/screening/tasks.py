"""Cut a screen into tasks, and run them on threads or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from omics_pymc.arguments import whole
from omics_pymc.inference.settings import available_cores
from scdeco_pymc.marginals.expression import PoissonMixture
from scdeco_pymc.screening.estimates import Estimates, estimate
from scdeco_pymc.screening.experiment import Experiment
from scdeco_pymc.screening.inputs import Population
from scdeco_pymc.screening.margins.base import Features, Margins
from scdeco_pymc.screening.margins.expression import ExpressionMargins
from scdeco_pymc.screening.pairs import Pairs

#: What a task makes of a tile's estimates.
type Reduce[T] = Callable[[Iterable[Estimates]], T]

#: The features of a block, among few and among many. Larger blocks make their scores less often.
_BLOCK = (600, 1024)
_MANY = 4096
_TILE_NUMBERS = 20_000_000  # pairs times strata


@dataclass(frozen=True)
class Workers:
    """``submit(function, *arguments)`` gives a future; an argument may be a future too."""

    submit: Callable[..., Any]
    count: int
    bar: Progress

    def pilot(self, population: Population) -> list[Estimates]:
        """The estimates of a few pairs, spread evenly over levels of expression."""
        few = population.pairs.pilot(population.detections)
        tiles = self.run(population, list, few, "Weighing donors")
        return [estimates for _, tile in tiles for estimates in tile]

    def run(
        self,
        population: Population,
        reduce: Reduce[Any],
        pairs: Pairs | None = None,
        description: str = "Screening pairs",
        done: Container[str] = (),
    ) -> Iterator[tuple[str, Any]]:
        """Yield each tile's name and result, in order; None for a name in `done`.

        A block's margins are fitted when a tile first needs them, and let go after the last.
        """
        pairs = population.pairs if pairs is None else pairs
        blocks, tiles = _blocks(population, pairs), {}
        for tile in pairs.tiles(blocks):
            name = f"{population.number:04}-{tile.right:05}-{tile.left:05}"
            if name in done:
                yield name, None
            else:
                tiles[name] = tile
        last_use = {block: name for name, tile in tiles.items() for block in tile[:2]}
        task = self.bar.add_task(
            " ".join(filter(None, [description, population.level])), total=len(tiles)
        )
        experiment, work = self.submit(_same, population.experiment), self.submit(_same, reduce)
        fitted: dict[int, Any] = {}
        unfitted, waiting = deque(last_use), deque[tuple[str, Any]]()
        for name, tile in tiles.items():
            # One block ahead, so that no worker has to wait for it.
            while unfitted and not {*tile[:2]} <= set(list(fitted)[:-1]):
                block = unfitted.popleft()
                fitted[block] = self.submit(_fit, experiment, population.features(blocks[block]))
            sides = [fitted[block] for block in dict.fromkeys(tile[:2])]
            waiting.append((name, self.submit(_tile, experiment, work, tile.pairs, *sides)))
            fitted = {block: future for block, future in fitted.items() if last_use[block] != name}
            while waiting and (len(waiting) > 2 * self.count or waiting[0][1].done()):
                yield self._collect(task, *waiting.popleft())
        while waiting:
            yield self._collect(task, *waiting.popleft())
        self.bar.remove_task(task)

    def _collect(self, task: Any, name: str, future: Any) -> tuple[str, Any]:
        result = future.result()
        self.bar.advance(task)
        return name, result


@contextmanager
def workers(client: Any, cores: int | None, progressbar: bool) -> Iterator[Workers]:
    """A Dask client's workers, or else threads, as NumPy releases the interpreter lock."""
    threads = whole("cores", available_cores() if cores is None else cores, 1)
    with ExitStack() as stack:
        bar = Progress(console=Console(stderr=True), disable=not progressbar, transient=True)
        stack.enter_context(bar)
        if client is not None:
            threads = max(1, sum(client.nthreads().values()))
            yield Workers(partial(client.submit, pure=False), threads, bar)
            return
        stack.enter_context(threadpool_limits(1))
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield Workers(lambda *task: pool.submit(_after_waiting, *task), threads, bar)


def _after_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """Tasks start in the order of submission, so what this waits for is already under way."""
    return function(*(a.result() if isinstance(a, Future) else a for a in arguments))


def _blocks(population: Population, pairs: Pairs) -> list[np.ndarray]:
    """The features in use, in blocks of one kind. They do not depend on the workers."""
    kind_of, groups = population.inputs.panel.kind_of, pairs.groups()
    size = _BLOCK[sum(map(len, groups)) > _MANY]
    size = min(size, max(64, int(np.sqrt(_TILE_NUMBERS / len(population.experiment.x)))))
    alike = (
        group[kind_of[group] == kind] for group in groups for kind in np.unique(kind_of[group])
    )
    return [block for own in alike for block in np.array_split(own, -(-len(own) // size))]


def _same(value: Any) -> Any:
    return value


def _fit(experiment: Experiment, features: Features) -> Margins:
    with np.errstate(all="ignore"):  # a failed feature is known by its status
        if isinstance(features.marginal, PoissonMixture) and not features.marginal.zero_inflated:
            return ExpressionMargins.fit(experiment, features)
        from scdeco_pymc.screening.margins.likelihood import LikelihoodMargins  # needs PyMC

        return LikelihoodMargins.fit(experiment, features)


def _tile[T](experiment: Experiment, reduce: Reduce[T], pairs: Any, *sides: Margins) -> T:
    with np.errstate(all="ignore"):  # as is a failed pair
        return reduce(estimate(experiment, sides[0], sides[-1], *pairs()))
