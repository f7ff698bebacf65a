"""The moves that make up a Metropolis scheme, and the positions that each one acts on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.layout import Slot
from omics_pymc.inference.target import PlacedMove

type Along = str | tuple[str, ...] | None

_PADDING = -1
_SPIKE = 3.0  # knees


@dataclass(frozen=True)
class Block:
    """Variables that are proposed together, from an adapted mean and covariance.

    Parameters
    ----------
    variables : sequence of str
        Names of free variables.
    along : str or tuple of str, optional
        Dimensions along which the block splits into units, such as taxa. Each unit adapts by
        itself; all are proposed in one evaluation of the density, and accepted separately. Units
        that turn out to depend on each other are updated one at a time.
    repeat : int
        Times in a row that the move is made in a sweep.
    every : int
        Make the move in only one sweep of so many, if it is costly and mixes fast anyway.
    at : mapping of dimension to position, optional
        Move only these entries, as ``{"term": 0}`` does the first term's.
    swap : bool
        Now and then propose to reverse each unit's unconstrained entries. That carries a chain
        between modes when either of two variables can explain the data.

    Examples
    --------
    >>> scheme = [Block(["mean", "log_sd"], along="taxon"), Block(["centre"], repeat=3)]
    """

    variables: Sequence[str]
    along: Along = None
    repeat: int = 1
    every: int = 1
    at: Mapping[str, int] = field(default_factory=dict)
    swap: bool = False

    def __post_init__(self) -> None:
        names = [self.variables] if isinstance(self.variables, str) else self.variables
        object.__setattr__(self, "variables", tuple(dict.fromkeys(names)))
        _check(self)

    def place(self, slots: Mapping[str, Slot]) -> PlacedMove:
        """Find the move's positions in the flat vector.

        Parameters
        ----------
        slots : mapping of variable name to Slot

        Returns
        -------
        PlacedMove
        """
        parts = [_by_unit(self, name, slots, self.at) for name in self.variables]
        return PlacedMove(_join(self, parts), repeat=self.repeat, every=self.every, swap=self.swap)


@dataclass(frozen=True)
class Slide:
    """A one-dimensional random walk ``t`` along a ridge, in the unconstrained space.

    Factors of the density that are constant along the ridge are not evaluated.

    Parameters
    ----------
    shift : mapping of variable name to number or array
        Moves ``x`` to ``x + t * shift``.
    stretch : mapping of variable name to number or array
        Moves ``x`` to ``x * exp(t * power)``. An entry with both follows
        ``dx/dt = shift + power * x``, a stretch about ``-shift / power``.
    along : str or tuple of str, optional
        Dimensions along which each unit has its own ``t``, accepted separately.
    repeat : int
        Times in a row that the move is made in a sweep.
    every : int
        Make the move in only one sweep of so many, if it is costly and mixes fast anyway.
    about : mapping of variable name to tensor
        The point that a variable is stretched about, if not zero: any expression of the model's
        variables that this slide does not move, such as the variable's prior mean.
    units : mapping of variable name to array of int
        For a variable that lacks the dimension ``along``, the unit that each entry moves with,
        such as each sample's subject.
    spare_spike : bool
        Shift only those entries of a variable with an ``Asinh`` transform that lie beyond its
        spike. Their data hold them, where the prior holds the others.

    Examples
    --------
    Trade an intercept against group effects, and scale the effects with their spread:

    >>> level = Slide(shift={"intercept": 1, "effect": -1})
    >>> spread = Slide(shift={"effect_sd": 1}, stretch={"effect": 1})
    """

    shift: Mapping[str, ArrayLike] = field(default_factory=dict)
    stretch: Mapping[str, ArrayLike] = field(default_factory=dict)
    along: Along = None
    repeat: int = 1
    every: int = 1
    about: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, ArrayLike] = field(default_factory=dict)
    spare_spike: bool = False

    def __post_init__(self) -> None:
        _check(self)
        if not set(self.units) < set(self.variables):
            raise InputError("A Slide's units must name some of the variables that it moves.")
        if idle := [name for name in self.about if name not in self.stretch]:
            raise InputError(f"A Slide has a centre for {listing(idle)}, but no stretch. Add one.")

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables that move."""
        return tuple({**self.shift, **self.stretch})

    def place(self, slots: Mapping[str, Slot]) -> PlacedMove:
        """Find the move's positions in the flat vector, and its rates there.

        Parameters
        ----------
        slots : mapping of variable name to Slot

        Returns
        -------
        PlacedMove
        """
        parts = [_by_unit(self, n, slots, {}) for n in self.variables if n not in self.units]
        for name, unit in self.units.items():
            parts.insert(0, _gathered(_slot(self, name, slots), unit, len(parts[-1])))
        index = _join(self, parts)
        size = max(slot.span.stop for slot in slots.values())
        rates, knee = np.zeros((2, size + 1)), np.zeros(size + 1)  # the last is for _PADDING
        for rate, given in zip(rates, (self.shift, self.stretch), strict=True):
            for name, values in given.items():
                slot = slots[name]
                knee[slot.span] = slot.knee
                try:
                    rate[slot.span] = np.broadcast_to(values, slot.shape).ravel()
                except ValueError:
                    raise InputError(
                        f"A Slide gives {name!r} an array of shape {np.shape(values)}, which does "
                        f"not broadcast to its unconstrained shape {slot.shape}."
                    ) from None
        if not np.isfinite(rates).all():
            raise InputError(f"The Slide of {listing(self.variables)} needs finite rates.")
        moving = rates.any(axis=0)[index]
        index = np.ascontiguousarray(index[moving.any(axis=1)][:, moving.any(axis=0)])
        # Padding repeats a unit's last entry with no rate, and that entry then overwrites it.
        padded = np.where(index == _PADDING, index[:, -1:], index)
        shift, power = rates[:, index].copy()
        return PlacedMove(
            padded,
            shift,
            power,
            knee[index],
            self.repeat,
            self.every,
            spared=_SPIKE * self.spare_spike,
        )


def _check(move: Block | Slide) -> None:
    whole("repeat", move.repeat, 1)
    whole("every", move.every, 1)
    if not move.variables:
        raise InputError(f"A {type(move).__name__} needs at least one variable.")


def _slot(move: Block | Slide, name: str, slots: Mapping[str, Slot]) -> Slot:
    if name not in slots:
        raise InputError(
            f"A {type(move).__name__} names {name!r}, which this step does not sample. "
            f"Choose from {listing(slots, 30)}."
        )
    return slots[name]


def _by_unit(
    move: Block | Slide, name: str, slots: Mapping[str, Slot], at: Mapping[str, int]
) -> np.ndarray:
    """Arrange the positions of one of a move's variables as (unit, entry)."""
    slot = _slot(move, name, slots)
    along = (move.along,) if isinstance(move.along, str) else tuple(move.along or ())
    if absent := [dim for dim in (*along, *at) if dim not in slot.dims[: len(slot.shape)]]:
        raise InputError(
            f"A {type(move).__name__} runs along {listing(absent)}, but {name!r} has dims "
            f"{slot.dims}. Give it a move of its own."
        )
    positions = slot.positions
    for dim, position in at.items():
        positions = positions.take([position], slot.dims.index(dim))
    part = np.moveaxis(positions, [slot.dims.index(dim) for dim in along], range(len(along)))
    return part.reshape(math.prod(part.shape[: len(along)]), math.prod(part.shape[len(along) :]))


def _gathered(slot: Slot, unit: ArrayLike, count: int) -> np.ndarray:
    """Arrange a variable's positions by the unit of each, with padding ahead of short rows."""
    rows = [slot.positions[np.asarray(unit) == number] for number in range(count)]
    width = max(map(len, rows))
    return np.array([np.pad(row, (width - len(row), 0), constant_values=_PADDING) for row in rows])


def _join(move: Block | Slide, parts: list[np.ndarray]) -> np.ndarray:
    if len(lengths := {len(part) for part in parts}) > 1:
        raise InputError(
            f"The variables of a {type(move).__name__} along {move.along!r} have different "
            f"unconstrained lengths there: {listing(sorted(lengths))}. Give them separate moves."
        )
    return np.ascontiguousarray(np.hstack(parts))
