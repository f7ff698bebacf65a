"""`GaussianCopula`, the PyMC distribution of a pair of features."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import convert_shape, convert_size, find_size, rv_size_is_none
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from omics_pymc.backend.distributions import register_logp, register_support_point
from omics_pymc.errors import InputError, listing
from scdeco_pymc.graph.likelihood import Observed, joint_logp
from scdeco_pymc.graph.patterns import without_repeats
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import as_marginals

# Draws come from whole-array SciPy calls, which lose nothing by running outside numba.
warnings.filterwarnings("ignore", "Numba will use object mode to run GaussianCopulaRV")


class GaussianCopulaRV(RandomVariable):
    """Its inputs are each margin's parameters, in the order of `Marginal.links`, then rho."""

    __props__ = (*RandomVariable.__props__, "marginals")
    _print_name = ("GaussianCopula", "\\operatorname{GaussianCopula}")

    def __init__(self, marginals: tuple[Marginal, Marginal], **properties: Any) -> None:
        self.marginals = marginals
        inputs = ",".join(["()"] * (1 + sum(len(marginal.links) for marginal in marginals)))
        defaults = {"name": "gaussian_copula", "signature": f"{inputs}->(2)", "dtype": "float64"}
        super().__init__(**(defaults | properties))

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (2,)

    def by_margin(self, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        """Name each margin's parameters."""
        remaining = iter(parameters)
        return [{name: next(remaining) for name in marginal.links} for marginal in self.marginals]

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *parameters, size = arguments
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else tuple(size)
        return draw(self.marginals, self.by_margin(parameters), parameters[-1], shape, rng)


def draw(
    marginals: Sequence[Marginal],
    parameters: Sequence[dict[str, Any]],
    rho: Any,
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw an array of shape ``(*shape, 2)``, given each margin's parameters by name."""
    first, noise = rng.standard_normal((2, *shape))
    latents = (first, rho * first + np.sqrt(1 - np.square(rho)) * noise)
    columns = [
        marginal.from_latent(z, rng, **given)
        for marginal, z, given in zip(marginals, latents, parameters, strict=True)
    ]
    return np.stack(columns, axis=-1)


class GaussianCopula(pm.Distribution):
    """Two features with any marginals, joined by a Gaussian copula (Ma, Davis & Ho 2023).

    The likelihood is exact, with no latent variables: an `NB` count or a dropout is an interval of
    the latent normal, a continuous value is a point, and the expression behind a `PLN` or `PG`
    count is integrated out. Use it for observed data. It takes a name, and then the arguments of
    `dist`.

    Examples
    --------
    >>> pair = GaussianCopula.dist(("ZINB", "GA"), mu=[4, 2], alpha=[3, 1], dropout=0.2, rho=0.5)
    >>> pm.draw(pair, draws=100, random_seed=1).shape
    (100, 2)
    """

    rv_type = GaussianCopulaRV

    @classmethod
    def dist(
        cls,
        marginals: Sequence[str | Marginal],
        mu: Any,
        alpha: Any,
        dropout: Any = None,
        rho: Any = None,
        *,
        shape: Any = None,
        size: Any = None,
        rng: Any = None,
        return_next_rng: bool = False,
        **extras: Any,
    ) -> TensorVariable:
        """The distribution without a name, as for ``pm.draw`` and ``pm.logp``.

        Parameters
        ----------
        marginals : pair of str or Marginal
        mu, alpha : tensor_like of shape (..., 2), or a tuple with one for each margin
        rho : tensor_like of shape (...)
            The correlation of the latent normals.
        dropout : tensor_like of shape (..., 2), or a tuple, optional
            Probabilities, read only for zero-inflated margins.
        shape, size, rng, return_next_rng
            As for any PyMC distribution.
        **extras
            As `dropout`, for parameters of particular families, such as ZOIBeta's ``saturation``.

        Returns
        -------
        TensorVariable
        """
        families = as_marginals(marginals)
        given = {"mu": mu, "alpha": alpha, "dropout": dropout, "rho": rho} | extras
        needed = dict.fromkeys([*families[0].links, *families[1].links, "rho"])
        names = " and ".join(family.name for family in families)
        if unknown := [name for name in extras if name not in needed]:
            raise InputError(f"{names} take no {listing(unknown)}, only {listing(needed)}.")
        if lacking := [name for name in needed if given.get(name) is None]:
            raise InputError(f"A GaussianCopula of {names} needs {listing(lacking)}.")
        parameters = [
            _of_margin(given[name], k, name) for k in range(2) for name in families[k].links
        ]
        following, variable = GaussianCopulaRV(families)(
            *parameters,
            pt.as_tensor(rho, dtype="float64") if np.isscalar(rho) else rho,
            size=find_size(convert_shape(shape), convert_size(size), ndim_supp=1),
            rng=pt.random.shared_rng(seed=None) if rng is None else rng,
            return_next_rng=True,
        )
        return (following, variable) if return_next_rng else variable


def _of_margin(value: Any, margin: int, name: str) -> TensorVariable:
    if isinstance(value, tuple) and len(value) == 2:
        return pt.as_tensor(value[margin]).astype("float64")
    tensor = pt.as_tensor(value).astype("float64")
    if tensor.ndim == 0:
        return tensor
    if tensor.type.shape[-1] == 1:
        return tensor[..., 0]
    if tensor.type.shape[-1] not in (2, None):
        raise InputError(
            f"{name} has shape {tensor.type.shape}. Give its last axis an entry for each margin."
        )
    return pt.specify_shape(tensor, (*[None] * (tensor.ndim - 1), 2))[..., margin]


@register_logp(GaussianCopulaRV)
def _logp(
    op: GaussianCopulaRV, values: Sequence[Any], rng: Any, size: Any, *parameters: Any, **_: Any
) -> TensorVariable:
    value = pt.as_tensor(values[0]).astype("float64")
    value = pt.specify_shape(value, (*[None] * (value.ndim - 1), 2))
    if distinct := without_repeats(value, parameters):
        few, their_parameters, cells = distinct
        return _cell_logp(op, few[:, 0], few[:, 1], their_parameters)[cells]

    columns = [value[..., 0], value[..., 1], *parameters]
    varies = [k < 2 or not all(column.type.broadcastable) for k, column in enumerate(columns)]
    varying = [column for column, flag in zip(columns, varies, strict=True) if flag]
    if all(column.type.broadcastable == (False,) for column in varying):
        return _cell_logp(op, columns[0], columns[1], columns[2:])
    # Any other batch of cells is laid out as a vector.
    template = pt.broadcast_arrays(*varying)[0]
    flat = [
        pt.full_like(template, column).ravel() if flag else column
        for column, flag in zip(columns, varies, strict=True)
    ]
    return _cell_logp(op, flat[0], flat[1], flat[2:]).reshape(template.shape)


def _cell_logp(
    op: GaussianCopulaRV, y1: TensorVariable, y2: TensorVariable, parameters: Sequence[Any]
) -> TensorVariable:
    parameters = [p.squeeze() if all(p.type.broadcastable) else p for p in parameters]
    rho = parameters[-1]
    features, possible, valid = [], [], [pt.abs(rho) < 1]
    for marginal, y, given in zip(op.marginals, (y1, y2), op.by_margin(parameters), strict=True):
        features.append(Observed(marginal, y, given))
        possible.append(marginal.supports(y))
        for name, link in marginal.links.items():
            valid.append((given[name] >= link.range[0]) & (given[name] <= link.range[1]))
    logp = joint_logp(features, rho)
    # Past the range of floats the kernels give NaN, which a sampler should see as impossible.
    logp = pt.switch(possible[0] & possible[1] & ~pt.isnan(logp), logp, -np.inf)
    message = "mu and alpha > 0, probabilities in [0, 1], -1 < rho < 1"
    return check_parameters(logp, *valid, msg=message)


@register_support_point(GaussianCopulaRV)
def _typical_value(
    op: GaussianCopulaRV, variable: TensorVariable, rng: Any, size: Any, *parameters: Any
) -> TensorVariable:
    means = [
        pt.round(given["mu"]) if marginal.discrete else given["mu"]
        for marginal, given in zip(op.marginals, op.by_margin(parameters), strict=True)
    ]
    point = pt.stack(pt.broadcast_arrays(*means, *parameters)[:2], axis=-1)
    return point if rv_size_is_none(size) else pt.full((*size, 2), point)
