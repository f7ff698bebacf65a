"""A move's proposal distribution, and how it learns a block's mean and covariance.

Tuning first scouts each coordinate's scale. It then estimates moments in windows that overlap and
grow, each forgetting the first two fifths of the history. The last stretch settles only the step
lengths and the mixture, which the kernels adapt throughout.
"""

import numpy as np

from omics_pymc.metropolis import kernels
from omics_pymc.metropolis.target import Move

_GROWTH = 1.6
_FIRST_STEP = 0.3


def scouting_sweeps(tune: int) -> int:
    """Count the sweeps in which blocks move one coordinate at a time."""
    return min(30, tune // 5)


def window_ends(tune: int) -> frozenset[int]:
    """List the sweeps after which blocks take up new moments."""
    ends = (round(0.9 * tune / _GROWTH**k) for k in range(40))
    return frozenset(end for end in ends if end >= scouting_sweeps(tune) + 15)


class Window:
    """Running moments of a block's units."""

    def __init__(self, index: np.ndarray) -> None:
        self.index, self.count = index, 0
        self.last, self.mean, self.jumps = (np.zeros(index.shape) for _ in range(3))
        self.scatter = np.zeros((*index.shape, index.shape[1]))

    def add(self, x: np.ndarray) -> None:
        """Take in a position."""
        self.count += 1
        kernels.accumulate(
            x, self.index, self.count, self.last, self.mean, self.scatter, self.jumps
        )

    def effective_draws(self) -> np.ndarray:
        """Estimate each unit's effective sample size from its lag-one autocorrelation."""
        spread = np.diagonal(self.scatter, axis1=1, axis2=2)
        freshness = np.minimum(self.jumps / (2 * spread + 1e-300), 1).mean(axis=1)
        return np.maximum(self.count * freshness / (2 - freshness), 1)


def refit(mean: np.ndarray, root: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Move each unit's mean and covariance root towards a window's moments.

    They move by the share of the discrepancy that is more than noise (James and Stein). A good
    guess, such as a Laplace fit, then survives a short window, and a bad one is forgotten at once.
    """
    size = mean.shape[1]
    noise = size / window.effective_draws()
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ window.scatter @ inverse.mT / window.count)
    ratios = np.clip(ratios, 1e-4, 1e8)
    weight = _signal((np.log(ratios) ** 2).sum(axis=1), noise * (size + 1))
    # A direction looks narrow when it has merely not been explored, so shrink more slowly.
    ratios = np.where(ratios > 1, 1 + weight * (ratios - 1), ratios**weight)
    upper = np.linalg.qr((root @ axes * np.sqrt(ratios)[:, None, :]).mT, mode="r")
    root = np.ascontiguousarray(upper.mT * np.sign(np.diagonal(upper, 0, 1, 2))[:, None, :])
    offset = window.mean - mean
    distance = (np.linalg.solve(root, offset[..., None]) ** 2).sum(axis=(1, 2))
    return mean + _signal(distance, noise) * offset, root


def _signal(discrepancy: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.maximum(1 - noise / np.maximum(discrepancy, noise), 0.1)[:, None]


class Proposal:
    """One chain's adapted state for one move, with the buffers that the kernels work in."""

    def __init__(self, move: Move, x: np.ndarray) -> None:
        self.index = move.index
        count, size = move.index.shape
        self.units = np.zeros(count, kernels.UNIT)
        self.log_ratio = np.zeros(count)
        self.accepted = np.zeros(count + 1, bool)
        self.slides = move.slides
        self.scouts: list[Proposal] = []
        self.windows: list[Window] = []
        if move.shift is not None and move.power is not None:
            self.shape = (move.shift, move.power)
            self.units["scale"] = _FIRST_STEP / max(abs(move.shift).max(), abs(move.power).max())
            self.normal, self.uniform = np.zeros((count, 1)), np.zeros((count, kernels.TAIL))
            return
        # The Student-t has two degrees of freedom for each extra uniform number. It needs more in
        # more dimensions, or its draws would seldom lie at the posterior's radius.
        self.normal = np.zeros((count, size))
        self.uniform = np.zeros((count, kernels.TAIL + min(2 * size + 1, 200)))
        self.units["scale"] = kernels.WALK_SCALE
        self.windows = [Window(move.index)]
        if move.mean is not None and move.root is not None:
            self.shape = (move.mean, move.root)
            self.units["independence"], self.units["reversals"] = 0.7, 5
        else:
            self._start_from(x, np.full((count, size), _FIRST_STEP))
            ones, zeros = np.ones((count, 1)), np.zeros((count, 1))
            columns = (move.index[:, [i]].copy() for i in range(size))
            self.scouts = [Proposal(Move(column, ones, zeros), x) for column in columns]

    @property
    def log_step(self) -> np.ndarray:
        """The log length of each unit's walk, on the geometric average over directions."""
        log_scale = np.log(self.units["scale"])
        return log_scale if self.slides else log_scale + _log_size(self.shape[1])

    def end_scouting(self, x: np.ndarray) -> None:
        """Take the scouts' step lengths as the first covariance."""
        if self.scouts:
            self._start_from(x, np.column_stack([scout.units["scale"] for scout in self.scouts]))
            self.scouts = []

    def end_window(self) -> None:
        """Take up the older window's moments, and open a new one."""
        units = self.units
        units["reversals"] = np.minimum(units["reversals"], 4)
        if self.slides:
            return
        before = _log_size(self.shape[1])
        self.shape = refit(*self.shape, self.windows[0])
        self.windows = [self.windows[-1], Window(self.index)]
        kept_length = units["scale"] * np.exp(before - _log_size(self.shape[1]))
        units["scale"] = np.minimum(kept_length, 1.5 * kernels.WALK_SCALE)
        units["trials"] = np.minimum(units["trials"], 2)
        units["independence"] = np.maximum(units["independence"], 0.3)

    def _start_from(self, x: np.ndarray, steps: np.ndarray) -> None:
        root = steps[:, :, None] / kernels.WALK_SCALE * np.eye(steps.shape[1])
        self.shape = (x[self.index], root)


def _log_size(root: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(root, axis1=1, axis2=2)).mean(axis=1)
