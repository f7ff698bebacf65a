"""How the parts of the model declare their starts and Metropolis moves, beside their variables.

Like PyMC's distributions, these functions act on the model that is being built. Given the rest,
taxa are independent, and so are samples, so one pass over the cells updates all of either. Slides
follow the ridges between them, and most leave the cells' likelihood unchanged.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from omics_pymc.inference.metropolis.moves import Block, Slide


class Role(Enum):
    """A variable that other parts' moves carry along, if the model has one."""

    INTERCEPT = auto()  # of each taxon's abundance
    CENTRE = auto()  # of the assayed taxa's intercepts, and of the others'
    LOG_SPREAD = auto()  # of each taxon
    LEVEL = auto()  # of each sample, as reads see it
    RATE = auto()  # of each sample: log reads per copy
    RUN_DEPTH = auto()
    MOCK_RATE = auto()
    PREVALENCE = auto()  # each taxon's intercept of presence
    RICHNESS = auto()  # of each sample
    EFFECT_SIZES = auto()  # the shares of taxa with small and large effects on abundance
    PRESENCE_SIZES = auto()
    EFFICIENCY_VARIANCE = auto()
    EFFICIENCY_IN_TOTAL = auto()
    CALIBRATION = auto()  # of measured totals


type Moved = TensorVariable | Role | None
type Rates = Mapping[Moved, ArrayLike]


@dataclass
class _Declared:
    """A block, or with ``rates`` a slide, whose variables may still be roles or missing."""

    variables: list[Moved]
    options: dict[str, Any]
    turn: int = 0
    rates: tuple[Rates, Rates] | None = None


@dataclass
class Declarations:
    """What the parts of one model have declared."""

    starts: dict[str, np.ndarray] = field(default_factory=dict)
    coordinates: set[str] = field(default_factory=set)
    roles: dict[Role, TensorVariable] = field(default_factory=dict)
    moves: list[_Declared] = field(default_factory=list)
    joint: dict[str, _Declared] = field(default_factory=dict)

    def scheme(self, model: pm.Model, sampled: Collection[TensorVariable]) -> list[Block | Slide]:
        """The moves of one sweep over these variables. Any that has no block gets one."""

        def named[T](values: Mapping[Moved, T]) -> dict[str, T]:
            found = {self.roles.get(k) if isinstance(k, Role) else k: v for k, v in values.items()}
            return {k.name: v for k, v in found.items() if k is not None and k in sampled}

        moves: list[Block | Slide] = []
        whole = len(sampled) == len(model.free_RVs)  # a ridge is one only if all of it moves
        for move in sorted(self.moves, key=lambda move: move.turn):
            names = list(named(dict.fromkeys(move.variables)))
            if names and move.rates is None:
                moves.append(Block(names, **move.options))
            elif names and move.rates is not None and whole:
                options = {key: named(move.options.get(key, {})) for key in ("about", "units")}
                shift, stretch = map(named, move.rates)
                moves.append(Slide(shift, stretch, **{**move.options, **options}))
        covered = {name for move in moves if isinstance(move, Block) for name in move.variables}
        for variable in sampled:
            if variable.name not in covered:
                dims = model.named_vars_to_dims.get(variable.name, ())
                moves.append(Block([variable.name], along=tuple(dims) or None))
        return moves


_declarations: WeakKeyDictionary[pm.Model, Declarations] = WeakKeyDictionary()


def declarations(model: pm.Model | None = None) -> Declarations:
    """Those of a model, by default the one that is being built."""
    return _declarations.setdefault(pm.modelcontext(model), Declarations())


def declare(
    variable: TensorVariable, role: Role | None = None, start: ArrayLike | None = None
) -> TensorVariable:
    """Give a free variable a role or a start, and return it."""
    if role is not None:
        declarations().roles[role] = variable
    if start is not None:
        declarations().starts[variable.name] = np.asarray(start, dtype=float)
    return variable


def coordinate(
    variable: TensorVariable, role: Role | None = None, start: ArrayLike | None = None
) -> TensorVariable:
    """Declare a variable that only the sampler sees. Deterministics must hold what it means."""
    declarations().coordinates.add(variable.name)
    return declare(variable, role, start)


def block(*variables: Moved, turn: int = 0, **options: Any) -> None:
    """Propose variables together, after all moves of earlier turns. The options are ``Block``'s."""
    declarations().moves.append(_Declared(list(variables), options, turn))


def join(*variables: Moved, turn: int = 0, **options: Any) -> None:
    """Add variables to the block that has this turn and these options, to share its evaluation."""
    found = declarations()
    if (key := repr((turn, options))) not in found.joint:
        block(turn=turn, **options)
        found.joint[key] = found.moves[-1]
    found.joint[key].variables += variables


def slide(shift: Rates, stretch: Rates | None = None, **options: Any) -> None:
    """Slide along a ridge, if the first of ``shift`` is sampled. The options are ``Slide``'s."""
    declarations().moves.append(_Declared(list(shift)[:1], options, rates=(shift, stretch or {})))


def behind(tensor: TensorVariable, *dims: str) -> list[TensorVariable]:
    """The free variables with these dims from which a hook has made a tensor."""
    model, sources = pm.modelcontext(None), set(ancestors([tensor]))
    return [
        variable
        for variable in model.free_RVs
        if variable in sources and tuple(model.named_vars_to_dims.get(variable.name, ())) == dims
    ]
