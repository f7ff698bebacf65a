"""The log-likelihood of each cell, for any two marginals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from omics_pymc.kernels.ops import log_sum
from scdeco_pymc.kernels import ops
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.expression import PoissonMixture


class Observed(NamedTuple):
    """One feature's values, a vector, with its marginal and that marginal's parameters."""

    marginal: Marginal
    y: TensorVariable
    parameters: dict[str, Any]

    @property
    def columns(self) -> list[TensorVariable]:
        """What a kernel reads of this feature."""
        if isinstance(self.marginal, PoissonMixture):
            return [self.y, *(ops.vector(self.parameters[name]) for name in ("mu", "alpha"))]
        return self.marginal.columns(self.y, **self.parameters)

    def without_dropout(self) -> "Observed":
        """The same feature in a cell that is known not to have dropped out."""
        return self._replace(parameters={name: self.parameters[name] for name in ("mu", "alpha")})


def joint_logp(features: Sequence[Observed], rho: TensorVariable) -> TensorVariable:
    """The log-likelihood of two features whose latents have the correlation `rho`."""
    first, second = features
    for own, other in ((first, second), (second, first)):
        if isinstance(own.marginal, PoissonMixture) and "dropout" in own.parameters:
            # A count that dropped out says nothing of its latent, so the other stands alone.
            dropout = own.parameters["dropout"]
            kept = ops.log(1 - dropout) + joint_logp((own.without_dropout(), other), rho)
            lost = ops.log(dropout) + other.marginal.logp(other.y, **other.parameters)
            return pt.switch(pt.eq(own.y, 0), log_sum(kept, lost), kept)

    if not isinstance(first.marginal, PoissonMixture):
        first, second = (second, first) if isinstance(second.marginal, PoissonMixture) else features
    mixtures = [f.marginal for f in (first, second) if isinstance(f.marginal, PoissonMixture)]
    columns = [*first.columns, *second.columns, ops.vector(rho)]
    if not mixtures:
        return ops.CopulaLogp()(*columns)
    op = ops.TwoCountsLogp() if len(mixtures) == 2 else ops.CountAndIntervalLogp()
    return op(*columns, np.array([marginal.curve for marginal in mixtures]))
