"""Prepare a Metropolis scheme for a model: place its moves, fill its gaps and probe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from omics_pymc.inference.laplace import USELESS, Laplace, LogDensity, misfit
from omics_pymc.inference.layout import Slot, disperse, jitter
from omics_pymc.inference.metropolis.adaptation import LARGEST_JOINT_BLOCK
from omics_pymc.inference.metropolis.chain import Chain
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.metropolis.probe import Plan, Probe, cautious_plan, log_plan
from omics_pymc.inference.target import Factor, PlacedMove, log_density


@dataclass(frozen=True)
class Scheme:
    """Moves with their plans, and how chains should start.

    Attributes
    ----------
    start : ndarray
        The point that chains start around.
    tune : int
        Sweeps of tuning that suit the moves.
    """

    moves: tuple[PlacedMove, ...]
    plans: tuple[Plan, ...]
    start: np.ndarray
    tune: int

    @classmethod
    def prepare(
        cls,
        factors: Sequence[Factor],
        slots: Mapping[str, Slot],
        start: np.ndarray,
        moves: Sequence[PlacedMove] | None,
    ) -> "Scheme":
        """Prepare ``moves`` for the variables in ``slots``. Other positions stay at ``start``."""
        rng = np.random.default_rng(0)  # a scheme is a property of the model, not of the seed
        own = np.concatenate([slot.positions.ravel() for slot in slots.values()])
        logp = partial(log_density, factors)
        placed = list(moves or ())
        centre, tune = disperse(start, 0 * start, logp), 1000
        if moves is None and len(own) <= LARGEST_JOINT_BLOCK:
            placed = [PlacedMove(own[None])]
            # The Laplace fit of a subset would hold only until the other variables moved.
            if len(own) == len(start) and (fitted := _laplace_block(logp, centre, rng)):
                joint, centre, suffices = fitted
                if suffices:
                    plan = cautious_plan(factors, joint)
                    return cls((joint,), (plan,), centre, 50 if joint.accurate else 300)
                placed = [joint]

        offsets = np.zeros((3, len(start)))
        offsets[:, own] = [jitter(len(own), rng) for _ in offsets]
        probe = Probe(factors, [disperse(centre, offset, logp) for offset in offsets], rng)
        planned = [(move, probe.plan(move)) for move in placed if move.index.size]
        covered = np.zeros(len(start), bool)
        for move in moves or ():
            covered[move.index] |= not move.slides
        for slot in slots.values():
            if not covered[slot.span].all():
                planned.append(_default_block(slot, probe))
        for number, (move, plan) in enumerate(planned):
            log_plan(number, move, plan)
        return cls(tuple(m for m, _ in planned), tuple(p for _, p in planned), centre, tune)

    def overdispersed_start(
        self, factors: Sequence[Factor], rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a start that is overdispersed, as R-hat needs."""
        size, root = len(self.start), self.moves[0].root
        offset = jitter(size, rng) if root is None else 2 * root[0] @ rng.standard_normal(size)
        return disperse(self.start, offset, partial(log_density, factors))

    def chain(self, factors: Sequence[Factor], x: np.ndarray, tune: int) -> Chain:
        """Start a chain at ``x``."""
        return Chain(factors, self.moves, self.plans, x, tune)


def _laplace_block(
    logp: LogDensity, start: np.ndarray, rng: np.random.Generator
) -> tuple[PlacedMove, np.ndarray, bool] | None:
    """Return a block of all positions, its mean, and whether it suffices by itself."""
    laplace = Laplace.fit(logp, start)
    normal = rng.standard_normal((70, len(start)))
    log_weights = np.array([laplace.log_weights(normal), laplace.log_weights(-normal)])
    if misfit(log_weights) > USELESS:
        return None
    weights = np.exp(log_weights - log_weights.max())
    efficiency = float(weights.mean() ** 2 / (weights**2).mean())
    # Walks help little in many dimensions, so there a rougher fit is still the best proposal.
    mean, suffices = laplace.mean, efficiency > min(0.4, 6 / len(start))
    if suffices and np.isfinite(log_weights).all():
        # Skew puts the mean beside the mode, by the average slope of the log weights (Stein).
        slope = (log_weights[0] - log_weights[1]) @ normal / 2 / (len(normal) + len(start))
        mean = mean + laplace.root @ slope
    index = np.arange(len(start))[None]
    block = PlacedMove(index, mean=mean[None], root=laplace.root[None], accurate=efficiency > 0.75)
    return block, mean, suffices


def _default_block(slot: Slot, probe: Probe) -> tuple[PlacedMove, Plan]:
    """Split a variable into independent entries or rows if it has them, or else keep it whole."""
    positions = np.atleast_1d(slot.positions)
    entries = PlacedMove(positions.reshape(-1, 1))
    splits = [np.moveaxis(positions, axis, 0) for axis in range(positions.ndim)]
    rows = [PlacedMove(split.reshape(len(split), -1).copy()) for split in splits if split.ndim > 1]
    for move in (entries, *rows):
        splits_up = len(move.index) > 1 and move.index.shape[1] <= LARGEST_JOINT_BLOCK
        if splits_up and not (plan := probe.plan(move)).coupled:
            return move, plan
    move = (
        PlacedMove(positions.reshape(1, -1)) if positions.size <= LARGEST_JOINT_BLOCK else entries
    )
    return move, probe.plan(move)


@cache
def load_kernels() -> None:
    """Compile or load every kernel, so that no clock counts it and no worker repeats it."""
    factors = [Factor(lambda x: -(x**2), np.ones(4, bool))]
    slots = {"x": Slot("x", 0, (2, 2), ("i", "j"))}
    rng = np.random.default_rng(0)
    probe = Probe(factors, list(rng.normal(size=(2, 4))), rng)
    moves = [Block(["x"], along="i").place(slots), Slide(shift={"x": 1}).place(slots)]
    chain = Chain(factors, moves, [probe.plan(move) for move in moves], np.zeros(4), 1)
    for _ in range(5):
        chain.sweep(factors, rng)
