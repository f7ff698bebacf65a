"""Put a scheme's moves on a model's flat vector, and compile the centres of its slides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from omics_pymc.errors import InputError
from omics_pymc.inference.density import Compiled, reads
from omics_pymc.inference.layout import Layout, Slot
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.target import PlacedMove


def place(
    model: pm.Model,
    layout: Layout,
    slots: Mapping[str, Slot],
    moves: Sequence[Block | Slide] | None,
) -> list[PlacedMove] | None:
    """Place moves on the variables in ``slots``, refusing bad ones before anything is compiled."""
    if moves is None:
        return None
    placed = [move.place(slots) for move in moves]
    centres, count = [pt.zeros(1)], 1  # one function gives all centres; entry 0 is for none
    lookups: dict[int, np.ndarray] = {}
    for m, move in enumerate(moves):
        lookup = np.zeros(len(layout.start), int)
        for name, about in move.about.items() if isinstance(move, Slide) else ():
            (centre,) = model.replace_rvs_by_values([pt.as_tensor(about)])
            if reads(model, layout, centre)[placed[m].index].any():
                raise InputError(
                    f"A Slide stretches {name!r} about a point that it also moves, so it could "
                    "not be reversed. Use a centre that depends only on other variables."
                )
            slot, size = slots[name], slots[name].positions.size
            centres.append(pt.broadcast_to(centre, slot.shape).ravel())
            lookup[slot.span] = count + np.arange(size)
            lookups[m], count = lookup[placed[m].index], count + size
    if lookups:
        function = Compiled(model, layout, pt.concatenate(centres))
        for m, lookup in lookups.items():
            placed[m] = replace(placed[m], centre=partial(_look_up, function, lookup))
    return placed


def _look_up(centres: Compiled, lookup: np.ndarray, x: np.ndarray) -> np.ndarray:
    return centres(x)[lookup]
