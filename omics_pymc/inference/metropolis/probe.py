"""Find, by trying it, which terms of the density a move changes and which unit changes each."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from omics_pymc.inference.metropolis import kernels
from omics_pymc.inference.target import Factor, PlacedMove, log_density
from omics_pymc.kernels.jit import kernel

NO_OWNER = -1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """How a move is evaluated.

    Attributes
    ----------
    factors : tuple of int
        The factors that it can change.
    owners : dict
        For those in which each term depends on one unit at most, the unit that changes each term.
        One evaluation of them serves all units.
    """

    factors: tuple[int, ...]
    owners: Mapping[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def coupled(self) -> tuple[int, ...]:
        """The other factors, which are evaluated for each unit in turn."""
        return tuple(k for k in self.factors if k not in self.owners)

    @cached_property
    def runs(self) -> dict[int, np.ndarray]:
        """The owners, as the kernels take them."""
        return {k: kernels.runs_of(owner) for k, owner in self.owners.items()}

    def with_owner(self, k: int, owner: np.ndarray | None) -> "Plan":
        """This plan with other owners of a factor's terms; with None, that factor is coupled."""
        others = {key: value for key, value in self.owners.items() if key != k}
        return Plan(self.factors, others if owner is None else others | {k: owner})


def cautious_plan(factors: Sequence[Factor], move: PlacedMove) -> Plan:
    """Make the plan that assumes nothing: each unit alone, on every factor that reads it."""
    return Plan(tuple(k for k, factor in enumerate(factors) if factor.reads[move.index].any()))


def log_plan(number: int, move: PlacedMove, plan: Plan) -> None:
    """Log how a move is evaluated, as a warning if that is far slower than it looks."""
    units, size = move.index.shape
    coupled = units > 1 and bool(plan.coupled)
    _log.log(
        logging.WARNING if coupled and units > 100 else logging.DEBUG,
        "Metropolis move %d has %d units of size %d and evaluates factors %s.%s",
        *(number, units, size, list(plan.factors)),
        " The units depend on each other, so they go one at a time; NUTS may be faster." * coupled,
    )


class Probe:
    """Makes plans from the density near a few points, which should have nothing special."""

    def __init__(
        self, factors: Sequence[Factor], points: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        self._factors, self._points, self._rng = factors, points, rng
        self._terms = [[factor.terms(x).copy() for factor in factors] for x in points]

    def plan(self, move: PlacedMove) -> Plan:
        """Find the cheapest sound way to evaluate a move."""
        changing = cautious_plan(self._factors, move).factors
        if move.slides:
            trials = [self._displace(move, x, changing) for x in self._points]
            changing = tuple(k for k in changing if not self._cancels(k, trials))
        if len(move.index) == 1:
            return Plan(changing)
        x, plan = self._points[0], Plan(changing)
        y = self._displace(move, x, changing)
        for k in changing:
            old = self._terms[0][k]
            unknown = np.full(len(old), NO_OWNER, np.int32)
            plan = plan.with_owner(k, find_owners(self._factors[k], move.index, x, y, old, unknown))
        return plan

    def _cancels(self, k: int, trials: Sequence[np.ndarray]) -> bool:
        """Whether a factor is constant along a slide, and not merely flat as a constraint is."""
        before = [at_point[k] for at_point in self._terms]
        after = map(self._factors[k].terms, trials)
        return _any_differ(before[0], before[1]) and not any(map(_any_differ, after, before))

    def _displace(self, move: PlacedMove, x: np.ndarray, changing: Sequence[int]) -> np.ndarray:
        """Move every unit at random, as far as the density stays positive."""
        shape = move.index.shape
        steps = self._rng.uniform(0.3, 1, shape) * self._rng.choice([-1, 1], shape)
        y = x.copy()
        for length in 0.25 ** np.arange(12):
            if move.slides:
                rates = move.rates(x)
                for u, t in enumerate(length * steps[:, 0] / move.speed):
                    kernels.slide(x, y, move.index, *rates, u, t)
            else:
                y[move.index] = x[move.index] + length * steps
            if np.isfinite(log_density([self._factors[k] for k in changing], y)):
                break
        return y


def find_owners(
    factor: Factor,
    index: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    old: np.ndarray,
    known: np.ndarray,
) -> np.ndarray | None:
    """Add the terms that change from ``x`` to ``y`` to the ``known`` owners.

    For each binary digit of the units' numbers, the units with a 1 move, and then those with a 0.
    A term with a single owner takes its new value in one case and keeps its old one in the other,
    which spells out the owner's number. Returns None if any term depends on several units.
    """

    def terms(moving: np.ndarray) -> np.ndarray:
        point = x.copy()
        point[index[moving]] = y[index[moving]]
        return np.nan_to_num(factor.terms(point), nan=-1e300, posinf=1e300, neginf=-1e300)

    numbers = np.arange(len(index))
    new = terms(numbers >= 0)
    found, exact = np.zeros_like(known), new != old
    for digit in range((len(index) - 1).bit_length()):
        ones = (numbers >> digit) % 2 == 1
        if not _read_digit(old, new, terms(ones), terms(~ones), digit, found, exact):
            return None
    owner = known.copy()
    return owner if _merge(old, new, found, exact, len(index), owner) else None


@kernel
def _read_digit(
    old: np.ndarray,
    new: np.ndarray,
    ones: np.ndarray,
    zeros: np.ndarray,
    digit: int,
    found: np.ndarray,
    exact: np.ndarray,
) -> bool:
    for i in range(len(old)):
        moved, still = zeros[i], ones[i]
        if abs(ones[i] - old[i]) > abs(zeros[i] - old[i]):
            moved, still = still, moved
            found[i] += 1 << digit
        if kernels.differ(moved, new[i]) or kernels.differ(still, old[i]):
            return False
        exact[i] &= moved == new[i] and still == old[i]
    return True


@kernel
def _merge(
    old: np.ndarray,
    new: np.ndarray,
    found: np.ndarray,
    exact: np.ndarray,
    units: int,
    owner: np.ndarray,
) -> bool:
    """Record owners. A change as small as rounding counts only if its pattern was exact."""
    for i in range(len(old)):
        if kernels.differ(new[i], old[i]):
            if found[i] >= units or (owner[i] != NO_OWNER and owner[i] != found[i]):
                return False
            owner[i] = found[i]
        elif exact[i] and owner[i] == NO_OWNER and found[i] < units:
            owner[i] = found[i]
    return True


@kernel
def _any_differ(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether any term differs by more than rounding."""
    for i in range(len(old)):  # noqa: SIM110 (numba has no generator expressions)
        if kernels.differ(new[i], old[i]):
            return True
    return False
