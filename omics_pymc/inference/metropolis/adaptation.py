"""A move's proposal distributions, and how they are learned.

Tuning has four stages:

1. Blocks move one coordinate at a time, which finds scales of any size.
2. Each unit's curvature is measured a few times. That gives its walk a shape, and carries units
   that are still far out to their mode.
3. Independence proposals take their moments from windows that overlap and grow, each forgetting
   the first two fifths of the history.
4. The last tenth settles only the walks and the mixture, which the kernels adapt throughout.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from omics_pymc.inference.laplace import differentiate, triangular
from omics_pymc.inference.metropolis import kernels
from omics_pymc.inference.target import PlacedMove

LARGEST_JOINT_BLOCK = 60  # beyond this a covariance takes too long to measure, or to learn
_GROWTH = 1.6
_FIRST_STEP = 0.3
_SWAPS = 0.08
# Proposals from an accurate fit lean to the far side of its mean. Successive draws then cancel some
# of each other's error, as those of NUTS do; leaning further would cost accuracy in the tails.
_REFLECTION = -0.35


@dataclass(frozen=True)
class Schedule:
    """The sweeps after which adaptation changes stage.

    Attributes
    ----------
    componentwise : int
        The last sweep in which blocks move one coordinate at a time.
    curvature_fits : dict
        For each fit, how many times longer it may make an axis. A later one mends the excesses
        of an earlier one, so the last may do least.
    windows : frozenset of int
    """

    componentwise: int = 0
    curvature_fits: Mapping[int, float] = field(default_factory=dict)
    windows: frozenset[int] = frozenset()

    @classmethod
    def of(cls, tune: int) -> "Schedule":
        """Fit the stages into ``tune`` sweeps."""
        componentwise = max(1, min(25, tune // 8))
        stretches = (1, 8), (1.5, 8), (2.5, 4), (4, 2)
        fits = {round(componentwise * at): most for at, most in stretches}
        ends = (round(0.9 * tune / _GROWTH**k) for k in range(40))
        return cls(componentwise, fits, frozenset(e for e in ends if e >= 4 * componentwise + 20))


class Window:
    """Running moments of a block's units."""

    def __init__(self, index: np.ndarray) -> None:
        self.index, self.count = index, 0
        self.last, self.mean = np.zeros((2, *index.shape))
        self.scatter, self.jumps = np.zeros((2, *index.shape, index.shape[1]))

    def add(self, x: np.ndarray) -> None:
        """Take in a position."""
        self.count += 1
        kernels.accumulate(
            x, self.index, self.count, self.last, self.mean, self.scatter, self.jumps
        )


def refit(mean: np.ndarray, root: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Move each unit's mean and covariance root towards a window's moments.

    They move by the share of the discrepancy that is more than noise (James and Stein). A good
    guess, such as a Laplace fit, then survives a short window, and a bad one is forgotten at once.
    """
    size = mean.shape[1]
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ window.scatter @ inverse.mT / window.count)
    ratios = np.clip(ratios, 1e-6, 1e8)

    # Effective draws along each axis, from the lag-one autocorrelation.
    travel = np.diagonal(axes.mT @ inverse @ window.jumps @ inverse.mT @ axes, 0, 1, 2)
    freshness = np.clip(travel / (2 * ratios * window.count), 0, 1)
    draws = window.count * freshness / (2 - freshness)
    noise = size / np.maximum(draws.mean(axis=1), 1)

    # A short walk in many dimensions looks narrow along most axes, so an axis shrinks only if the
    # chain has crossed it many times.
    ratios = np.where(ratios > 1, ratios, ratios ** (draws**2 / (draws**2 + (8 * size) ** 2)))
    weight = _signal((np.log(ratios) ** 2).sum(axis=1), noise * (size + 1))
    ratios = np.where(ratios > 1, 1 + weight * (ratios - 1), ratios**weight)
    root = triangular(root @ axes * np.sqrt(ratios)[:, None, :])
    offset = window.mean - mean
    distance = (np.linalg.solve(root, offset[..., None]) ** 2).sum(axis=(1, 2))
    return mean + _signal(distance, noise) * offset, root


def _signal(discrepancy: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The share of a discrepancy to act on. A precise window is worth a little in any case."""
    share = 1 - 1.3 * noise / np.maximum(discrepancy, noise)
    return np.maximum(share, 0.3 / (1 + 10 * noise))[:, None]


class Proposal:
    """One chain's adapted state for one move, with the buffers that the kernels work in.

    ``parameters`` holds a slide's rates, or a block's mean, root and walk. A block has
    ``components``, a proposal for each coordinate, for as long as those move one at a time.
    """

    def __init__(self, move: PlacedMove, x: np.ndarray) -> None:
        self.index, self.slides = move.index, move.slides
        count, size = move.index.shape
        self.units = np.zeros(count, kernels.UNIT)
        self.log_ratio = np.zeros(count)
        self.accepted = np.zeros(count + 1, bool)
        self.components: list[Proposal] = []
        self.windows: list[Window] = []
        self.uses_curvature = False
        self.parameters: tuple[Any, ...]
        if move.slides:
            self.parameters = move.rates(x)
            self.units["scale"] = _FIRST_STEP / move.speed
            self.normal, self.uniform = np.zeros((count, 1)), np.zeros((count, kernels.TAIL))
            return
        self.normal = np.zeros((count, size))
        self.units["swaps"] = _SWAPS if move.swap and size > 1 else 0.0
        self._set_freedom(8 * size if move.accurate else size / 2)
        if move.mean is not None and move.root is not None:
            self._start(move.mean, move.root)
            self.units["independence"], self.units["reversals"] = 0.7, 20
            if move.accurate:
                self.units["independence"], self.units["reflection"] = 0.96, _REFLECTION
                self.windows = []
        else:
            self._start(x[self.index], np.tile(_FIRST_STEP * np.eye(size), (count, 1, 1)))
            ones, zeros = np.ones((count, 1)), np.zeros((count, 1))
            columns = (move.index[:, [i]].copy() for i in range(size))
            self.components = [Proposal(PlacedMove(column, ones, zeros), x) for column in columns]
            self.uses_curvature = size <= LARGEST_JOINT_BLOCK

    @property
    def log_step(self) -> np.ndarray:
        """The log length of each unit's walk, on the geometric average over directions."""
        log_scale = np.log(self.units["scale"])
        if self.slides:
            return log_scale
        return log_scale + np.linalg.slogdet(self.parameters[2])[1] / self.index.shape[1]

    def learn(self, x: np.ndarray) -> None:
        """Take in the position after a sweep."""
        for window in self.windows:
            window.add(x)

    def end_componentwise(self, x: np.ndarray) -> None:
        """Take the components' step lengths as the first covariance."""
        if self.components:
            steps = np.column_stack([component.units["scale"] for component in self.components])
            root = steps[:, :, None] / kernels.WALK_SCALE * np.eye(steps.shape[1])
            self._start(x[self.index], root)
            self.components = []

    def fit_curvature(
        self, x: np.ndarray, rise: Callable[[np.ndarray], np.ndarray], most: float
    ) -> np.ndarray:
        """Shape each unit by its curvature, and return the steps that take it to its mode.

        ``rise`` gives the change in each unit's log density for an array of steps. Units that are
        already among their typical values get no step, as a mode may be nothing like those.
        """
        size = self.index.shape[1]
        basis = self.parameters[2] * (self.units["scale"] / kernels.WALK_SCALE)[:, None, None]
        with np.errstate(all="ignore"):
            slope, curvature = differentiate(lambda z: rise(basis @ z), size, 1.0)
        failed = ~np.isfinite(curvature).all(axis=(1, 2))
        slope[failed], curvature[failed] = 0, np.eye(size)
        values, axes = np.linalg.eigh(curvature)
        values = np.where(values > 0, values, np.maximum(-values, 1))
        newton = basis @ axes @ (axes.mT @ slope[..., None] / (values[..., None] + 1e-8))
        modal, best = np.zeros(self.index.shape), np.zeros(len(basis))
        for length in (1, 0.3, 0.03):
            gain = rise(length * newton[..., 0])
            better = np.isfinite(gain) & (gain > best)
            modal[better], best[better] = length * newton[better, :, 0], gain[better]
        stretch = np.clip(values, most**-2, 1e4) ** -0.5
        self._start(x[self.index] + modal, triangular(basis @ axes * stretch[:, None, :]))
        return modal * (best > 10 + 2 * size)[:, None]

    def loosen(self) -> None:
        """Let the walks adapt quickly again, as the chain may have moved on."""
        for units in (self.units, *(component.units for component in self.components)):
            units["reversals"] //= 3

    def end_window(self) -> None:
        """Take up the older window's moments, and open a new one."""
        self.loosen()
        if self.windows:
            mean, root, walk = self.parameters
            self.parameters = (*refit(mean, root, self.windows[0]), walk)
            self.windows = [self.windows[-1], Window(self.index)]
            self.units["trials"] = np.minimum(self.units["trials"], 2)
            self.units["independence"] = np.maximum(self.units["independence"], 0.3)

    def reopen(self) -> None:
        """Begin to learn again, no longer trusting a guess that seemed accurate."""
        self.loosen()
        if not self.slides:
            self.windows, self.units["reflection"] = [Window(self.index)], 0
            self._set_freedom(self.index.shape[1] / 2)

    def _set_freedom(self, degrees: float) -> None:
        """Set the Student-t's tails, at two degrees of freedom for each extra uniform number.

        Heavy tails cost some acceptances, but light ones stall a chain in a skewed posterior.
        """
        extra = min(max(round(degrees / 2), 2), 200)
        self.uniform = np.zeros((len(self.index), kernels.TAIL + extra))

    def _start(self, mean: np.ndarray, root: np.ndarray) -> None:
        self.parameters = (mean, root, root.copy())
        self.units["scale"], self.units["reversals"] = kernels.WALK_SCALE, 4
        self.windows = [Window(self.index)]
