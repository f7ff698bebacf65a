"""The Metropolis kernel as a PyMC step method."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors
from pytensor.tensor import TensorType

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError, listing
from omics_pymc.inference.density import compile_factors
from omics_pymc.inference.layout import Layout, flatten
from omics_pymc.inference.metropolis.chain import Chain
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.metropolis.placement import place
from omics_pymc.inference.metropolis.scheme import Scheme, load_kernels


@dataclass_state
class AdaptiveMetropolisState(StepMethodState):
    """What ``sampling_state`` saves and restores."""

    tune: bool
    tuning_sweeps: int
    chain: Chain | None


class AdaptiveMetropolis(BlockedStep):
    """Adaptive Metropolis within Gibbs, for any continuous variables of a PyMC model.

    Each block mixes independence proposals from a Student-t with random walks, both shaped by an
    adapted covariance (Haario, Saksman and Tamminen 2001). Adaptation stops when tuning does.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all of the model's continuous variables.
    moves : sequence of Block and Slide, optional
        One sweep. Variables that no block covers get blocks of their own. By default, up to 60
        parameters form one block that starts at the Laplace fit.
    model : pymc.Model, optional
    rng : int or Generator, optional
    sweeps : int
        Sweeps in each step. More than one spreads PyMC's cost for each draw.
    initial_point : dict, optional
        A PyMC point, near which the density is probed. By default, the model's.
    compile_kwargs, blocked
        Unused. PyMC passes them to every step.

    Notes
    -----
    The statistics are ``accept``, the share of the last sweep's proposals that were accepted, and
    ``scaling``, the geometric mean length of the random walks.

    Examples
    --------
    >>> with pm.Model(coords={"school": range(8)}):
    ...     centre = pm.Normal("centre")
    ...     effect = pm.Normal("effect", centre, dims="school")
    ...     moves = [Block(["effect"], along="school"), Slide(shift={"centre": 1, "effect": 1})]
    ...     idata = pm.sample(step=AdaptiveMetropolis(moves=moves))  # doctest: +SKIP
    """

    name = "adaptive_metropolis"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accept": (float, []), "scaling": (float, [])}
    _state_class = AdaptiveMetropolisState

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        moves: Sequence[Block | Slide] | None = None,
        model: pm.Model | None = None,
        rng: int | np.random.Generator | None = None,
        *,
        sweeps: int = 1,
        initial_point: dict[str, np.ndarray] | None = None,
        compile_kwargs: object = None,
        blocked: bool = True,
    ) -> None:
        self._model = model = pm.modelcontext(model)
        self.vars = (
            model.continuous_value_vars
            if vars is None
            else get_value_vars_from_user_vars(vars, model)
        )
        if discrete := [value.name for value in self.vars if value in model.discrete_value_vars]:
            raise InputError(
                f"AdaptiveMetropolis samples continuous variables, not {listing(discrete)}. "
                "Leave those out of vars, and PyMC gives them a step of their own."
            )
        self.var_names = [value.name for value in self.vars]
        self.rng = get_random_generator(rng)
        self.sweeps = whole("sweeps", sweeps, 1)
        self._moves, self._initial_point = moves, initial_point
        self._prepare()
        self.setup_chain(self.rng, self._scheme.tune, 0)

    def __new__(
        cls,
        vars: Sequence[Any] | None = None,
        moves: Sequence[Block | Slide] | None = None,
        model: pm.Model | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        # PyMC's own takes neither vars=None nor a model by position.
        model = pm.modelcontext(model)
        vars = model.continuous_value_vars if vars is None else vars
        return super().__new__(cls, vars, moves=moves, model=model, **kwargs)

    def _prepare(self) -> None:
        self._layout = layout = Layout.of(self._model)
        self._slots = {n: s for n, s in layout.slots.items() if s.value_name in self.var_names}
        placed = place(self._model, layout, self._slots, self._moves)
        self._data = [(shared, shared.get_value()) for shared in _data_variables(self._model)]
        self._factors = compile_factors(self._model, layout)
        load_kernels()
        start = flatten(layout.slots, self._initial_point) if self._initial_point else layout.start
        self._scheme = Scheme.prepare(self._factors, self._slots, start, placed)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Forget all adaptation, and take up any change that ``pm.set_data`` made.

        Parameters
        ----------
        rng : Generator
        tune, draws : int
            The numbers of steps to come.
        """
        super().setup_chain(rng, tune, draws)
        if not all(np.array_equal(s.get_value(), old, equal_nan=True) for s, old in self._data):
            self._prepare()
        self.tune, self.tuning_sweeps = tune > 0, tune * self.sweeps
        self.chain: Chain | None = None

    def step(
        self, point: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        """Update this step's variables, given the values of all others.

        Parameters
        ----------
        point : dict
            The unconstrained value of every variable.

        Returns
        -------
        point : dict
        statistics : list of one dict
        """
        x = flatten(self._layout.slots, point)
        if self.chain is None:
            self.chain = self._scheme.chain(self._factors, x, self.tuning_sweeps)
        chain = self.chain
        if moved := not np.array_equal(x, chain.x):
            chain.move_to(self._factors, x)
        if chain.tuning and not self.tune:
            chain.stop_tuning()
        for _ in range(self.sweeps):
            chain.sweep(self._factors, self.rng)
        if moved:  # other variables, a mixture's labels say, may decide who owns which term
            chain.audit(self._factors)
        point = dict(point)
        for slot in self._slots.values():
            dtype = np.asarray(point[slot.value_name]).dtype
            point[slot.value_name] = chain.x[slot.span].reshape(slot.shape).astype(dtype)
        return point, [{"accept": chain.acceptance, "scaling": chain.scaling}]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Say that any continuous variable will do.

        Parameters
        ----------
        var : variable
        has_grad : bool

        Returns
        -------
        Competence
        """
        continuous = var.dtype in pm.vartypes.continuous_types
        return Competence.COMPATIBLE if continuous else Competence.INCOMPATIBLE


def _data_variables(model: pm.Model) -> list[Any]:
    """List the shared arrays that the density may read."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    inputs = ancestors(model.basic_RVs + model.potentials + observed)
    return [v for v in inputs if isinstance(v, SharedVariable) and isinstance(v.type, TensorType)]
