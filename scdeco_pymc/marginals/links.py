"""Link functions, between a parameter and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable
from scipy import special

from scdeco_pymc.kernels import ops


@dataclass(frozen=True)
class Link:
    """A link function.

    Attributes
    ----------
    name : str
    range : tuple of float
        Of the parameter.
    link, inverse : callable
        From the parameter to the predictor and back, on NumPy arrays.
    symbolic_inverse : callable
        `inverse` on PyTensor variables.
    """

    name: str
    range: tuple[float, float]
    link: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    symbolic_inverse: Callable[[TensorVariable], TensorVariable]


def _to_tau(rho: Any) -> Any:
    return 2 * np.arctanh(rho)


def _to_rho(tau: Any) -> Any:
    return np.tanh(tau / 2)


def _to_symbolic_rho(tau: TensorVariable) -> TensorVariable:
    return 2 * ops.logistic(tau) - 1


def _same(x: Any) -> Any:
    return x


LOG = Link("log", (0, np.inf), np.log, np.exp, ops.exp)
LOGIT = Link("logit", (0, 1), special.logit, special.expit, ops.logistic)
IDENTITY = Link("identity", (-np.inf, np.inf), _same, _same, _same)
#: ``rho = tanh(tau / 2)``, so tau is twice Fisher's z.
CORRELATION = Link("correlation", (-1, 1), _to_tau, _to_rho, _to_symbolic_rho)
