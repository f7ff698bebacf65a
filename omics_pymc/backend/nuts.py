"""Run nutpie on a Python function, a chain at a time, and read its raw trace.

Its public route compiles each data set afresh, and builds a DataTree at every look at the draws.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie.compiled_pyfunc import from_pyfunc

_STATS = {  # nutpie's names, and ArviZ's
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
_POLL_MS = 5


def as_model(
    size: int,
    logp_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    position: Callable[[np.ndarray], np.ndarray],
    initial_point: Callable[[int], np.ndarray],
) -> Any:
    """Wrap a density for `PausableChain`, which records the ``position`` of each draw."""
    return from_pyfunc(
        size,
        make_logp_fn=lambda: logp_and_gradient,
        make_expand_fn=lambda *seeds: lambda z: {"x": position(z)},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["x"],
        make_initial_point_fn=initial_point,
    )


class PausableChain:
    """One chain in a background sampler of its own, so that it can be paused alone."""

    def __init__(self, compiled: Any, options: Mapping[str, Any]) -> None:
        self._compiled, self._options = compiled, options
        self._sampler: Any = None
        self._ended: Any = None
        self.steps = 0

    def resume(self) -> None:
        """Start the chain, or let it go on."""
        if self._sampler is None:
            self._sampler = nutpie.sample(
                self._compiled,
                chains=1,
                cores=1,
                blocking=False,
                return_raw_trace=True,
                progress_bar=False,
                progress_callback=self._count_steps,
                progress_rate=_POLL_MS,
                **self._options,
            )
        elif self._ended is None:
            self._sampler.resume()

    def _count_steps(self, chains: list[Any]) -> None:
        self.steps = max(self.steps, chains[0].finished_draws - 1)  # the last may not be stored yet

    def poll(self) -> None:
        """Wait a moment for the chain's end, and raise its error if it failed."""
        if self._ended is None:
            with suppress(TimeoutError):
                self._ended = self._sampler.wait(timeout=_POLL_MS / 1000).get_arrow_trace()
                self.steps = self._ended[0][0].num_rows

    def pause(self) -> None:
        """Give up the core until `resume`."""
        if self._ended is None:
            self._sampler.pause()

    def trace(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the positions so far, tuning included, and their statistics by ArviZ's names."""
        (draws,), (stats,) = self._ended or self._sampler.inspect().get_arrow_trace()
        return _column(draws, "x"), {new: _column(stats, old)[:, 0] for old, new in _STATS.items()}

    def close(self) -> None:
        """Stop for good, and drop the draws."""
        if self._sampler is not None and self._ended is None:
            self._sampler.cancel()
        self._sampler = self._ended = None


def _column(batch: Any, name: str) -> np.ndarray:
    """Read a column of an Arrow batch as (draw, entry)."""
    column = pyarrow.array(batch.column(name))
    values = column.flatten() if hasattr(column, "flatten") else column
    return values.to_numpy(zero_copy_only=False).reshape(len(column), len(values) // len(column))
