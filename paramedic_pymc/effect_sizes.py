"""The prior on effects: mixtures of a few scales with learned weights, as in ashr."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.inference.transforms import Asinh
from paramedic_pymc.moves import Role, coordinate, declare

type Scales = tuple[float, float, float]

SHARED_WEIGHTS = (0.4, 0.3, 0.3)  # with no middle scale, chains would seldom leave or reach 0
OWN_WEIGHTS = (10.0, 2.5, 1.0)  # of the Dirichlet prior on the share of taxa at each scale
LEAST_TRUST = 0.05  # the part of those shares that a taxon gets however seldom it is seen


@dataclass(frozen=True)
class EffectSizes:
    """The standard deviations of effects that are as good as none, moderate, and large.

    An effect is per level of a factor, or per two standard deviations of a number.
    """

    name: str
    role: Role
    shared: Scales
    own: Scales

    def slopes(self) -> tuple[TensorVariable, TensorVariable]:
        """Add the effects that all taxa share, and each taxon's own."""
        model, (none, moderate, _) = pm.modelcontext(None), self.own
        model.add_coord("size", ["none", "moderate", "large"])
        weights = pm.Dirichlet(f"{self.name}_sizes", np.array(OWN_WEIGHTS), dims=("term", "size"))
        share = declare(weights, self.role)[:, 1:].sum(axis=1, keepdims=True)

        # A taxon that is seldom seen cannot refute a belief that it changed, so it is given less:
        # it is likely to have changed only if most taxa have.
        seldom = np.isin(model.coords["taxon"], model.coords.get("seldom_seen", ())).astype(int)
        changed = weights[:, 1:] * (LEAST_TRUST + (1 - LEAST_TRUST) * share)
        wary = pt.concatenate([1 - changed.sum(axis=1, keepdims=True), changed], axis=1)
        weights = pt.stack([weights, wary])[seldom]

        # Where most taxa change, a narrow scale would fasten on any few that happen to agree, and
        # give the shared effect a mode for each such cluster.
        scales = np.array(self.own) + share**3 * np.array([moderate - none, 0, 0])
        return (
            _mixture(f"shared_{self.name}", SHARED_WEIGHTS, self.shared, self.shared[0], "term"),
            _mixture(f"own_{self.name}", weights, scales, none, "taxon", "term"),
        )


ABUNDANCE = EffectSizes("effect", Role.EFFECT_SIZES, (0.04, 0.3, 1.5), (0.1, 0.8, 2.5))
PRESENCE = EffectSizes("presence_effect", Role.PRESENCE_SIZES, (0.15, 0.5, 1.5), (0.2, 1.2, 4.0))


def _mixture(
    name: str, weights: TensorLike, scales: TensorLike, knee: float, *dims: str
) -> TensorVariable:
    mixture = pm.CustomDist(
        name,
        weights,
        scales,
        dist=lambda weights, scales, size: pm.NormalMixture.dist(weights, 0.0, scales, size=size),
        logp=_log_mixture,
        support_point=lambda variable, *_: pt.zeros_like(variable),
        signature="(k),(k)->()",
        dims=dims,
        default_transform=Asinh(knee),
    )
    return coordinate(mixture)


def _log_mixture(
    value: TensorVariable, weights: TensorVariable, scales: TensorVariable
) -> TensorVariable:
    """Relative to the widest normal, none can overflow. That costs less than PyMC's logsumexp."""
    parts = [
        (weights[..., k] / scales[..., k], (value / scales[..., k]) ** 2 / 2) for k in range(3)
    ]
    total, widest = parts.pop()
    total += pt.add(*(height * pt.exp(widest - exponent) for height, exponent in parts))
    return pt.log(total / np.sqrt(2 * np.pi)) - widest
