"""Fit the margins of many features at once, and keep each cell's latent interval."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from scdeco_pymc.graph.distribution import GaussianCopula
from scdeco_pymc.kernels.latent import HIGH, LOW, intervals
from scdeco_pymc.kernels.mehler import pack
from scdeco_pymc.kernels.normal import FAR
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.links import CORRELATION
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.newton import Part, Regressions, compile_for_threads, compiling
from scdeco_pymc.screening.study import FEWEST_CELLS, Study

_BATCH = 60_000  # values that are fitted together
_PRIORS = Priors()


class Features(NamedTuple):
    """Values (feature, cell), in a study's order of cells, with their family and offset."""

    values: sparse.csr_array
    marginal: Marginal
    offset: np.ndarray | None

    def only(self, rows: Any) -> "Features":
        """Some of the features."""
        return self._replace(values=self.values[rows])


def latent_bounds(study: Study, features: Features) -> np.ndarray:
    """Fit each feature, and give its packed intervals ``(feature, 2, cell)``.

    Every donor has margins of its own, so that no difference in level, spread or dropout, between
    donors or between their samples, can pass for correlation. A feature is left with the whole
    line where it is constant in a sample, and with NaN if its fit fails.
    """
    with compiling:
        _, columns = _alone(features.marginal)
    dense = features.values.toarray()
    whole_line = pack(np.array([-FAR]), np.array([FAR]))
    bounds = np.tile(whole_line, (len(dense), 1, dense.shape[1]))
    for cells in study.donors:
        varying = np.flatnonzero(np.ptp(dense[:, cells], axis=1))
        step = max(1, _BATCH // (cells.stop - cells.start))
        for batch in (varying[start : start + step] for start in range(0, len(varying), step)):
            y = dense[batch, cells]
            with np.errstate(all="ignore"):
                margins = _margins(study, cells, y, features)
                table = columns(y.ravel(), *margins.predictors(margins.mode()))
                latent = intervals(np.stack(np.broadcast_arrays(*table)))
            bounds[batch, :, cells] = pack(*latent[[LOW, HIGH]].reshape(2, *y.shape))
    for cells in (c for c in study.samples if c.stop - c.start >= FEWEST_CELLS):
        bounds[np.ptp(dense[:, cells], axis=1) == 0, :, cells] = whole_line
    return bounds


def joint_tau(study: Study, first: Features, second: Features, tau: np.ndarray) -> np.ndarray:
    """Refine one pair's tau among independent cells, letting its margins move too.

    Under strong correlation each feature informs the other's margin, as it does in `CopulaModel`.
    """
    with compiling:
        derivatives = _together(first.marginal, second.marginal)
    margins = [_margins(study, slice(None), f.values.toarray(), f) for f in (first, second)]
    own = Part(study.designs["correlation"], np.zeros((1, len(tau))), _PRIORS.correlation_sd)
    responses = [*margins[0].responses, *margins[1].responses]
    joint = Regressions(derivatives, responses, [*margins[0].parts, *margins[1].parts, own])
    return joint.mode(np.hstack([margins[0].mode(), margins[1].mode(), tau[None]]))[0, -len(tau) :]


def _margins(study: Study, cells: slice, y: np.ndarray, features: Features) -> Regressions:
    """The regressions of `y` (feature, cell) on these cells' covariates, with default priors."""
    marginal = features.marginal
    offset = None if features.offset is None else features.offset[cells]
    levels, means = zip(*(marginal.level(row, offset) for row in y), strict=True)

    def part(design: np.ndarray, centre: Any, sd: Any, shift: np.ndarray | None = None) -> Part:
        varying = design[cells][:, np.ptp(design[cells], axis=0) > 0]
        local = np.column_stack([np.ones(len(varying)), varying - varying.mean(axis=0)])
        centres = np.zeros((len(y), local.shape[1]))
        centres[:, 0] = centre
        return Part(local, centres, sd, shift)

    # Independent cells share one alpha, as in CopulaModel.
    alpha_design = study.designs["correlation"][:, : 1 if study.independent else None]
    parts = [
        part(study.designs["mean"], levels, _PRIORS.mean_sd, offset),
        part(alpha_design, np.log([*map(marginal.typical_alpha, means)]), _PRIORS.log_alpha_sd),
    ]
    for _ in marginal.shares:
        parts.append(part(study.designs["dropout"], _PRIORS.dropout_centre, _PRIORS.dropout_sd))
    return Regressions(_alone(marginal)[0], [y], parts)


def _symbols(marginal: Marginal) -> tuple[list[Any], dict[str, Any]]:
    """A vector for each linear predictor, and the parameters that they give."""
    linear = [pt.dvector() for _ in marginal.links]
    links = zip(marginal.links.items(), linear, strict=True)
    return linear, {name: link.symbolic_inverse(x) for (name, link), x in links}


def _with_gradient(logp: Any, responses: list[Any], linear: list[Any]) -> Callable[..., Any]:
    return compile_for_threads([*responses, *linear], [logp, *pt.grad(logp.sum(), linear)])


@cache
def _alone(marginal: Marginal) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Functions of values and linear predictors: density with gradient, and the latent's table."""
    y, (linear, parameters) = pt.dvector(), _symbols(marginal)
    derivatives = _with_gradient(marginal.logp(y, **parameters), [y], linear)
    return derivatives, compile_for_threads([y, *linear], marginal.columns(y, **parameters))


@cache
def _together(*marginals: Marginal) -> Callable[..., Any]:
    (linear1, first), (linear2, second) = map(_symbols, marginals)
    y1, y2, tau = pt.dvectors(3)
    both: dict[str, Any] = {name: (first.get(name), second.get(name)) for name in first | second}
    pair = GaussianCopula.dist(marginals, **both, rho=CORRELATION.symbolic_inverse(tau))
    logp = pm.logp(pair, pt.stack([y1, y2], axis=-1))
    return _with_gradient(logp, [y1, y2], [*linear1, *linear2, tau])
