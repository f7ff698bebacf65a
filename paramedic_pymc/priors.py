"""Priors of the abundance model: ours, and the published ones."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from omics_pymc.errors import InputError, listing
from paramedic_pymc.layout import Layout

# Effects are per level of a factor, or per two standard deviations of a number. These are the
# standard deviations of an effect that is as good as none, for one taxon and for all together.
_OWN_SPIKE = 0.05
_SHARED_SPIKE = 0.04
_SHARED_SLAB = 1.5


@dataclass(frozen=True)
class Priors:
    """The default priors, which do not depend on the units of qPCR or of the covariates.

    Parameters
    ----------
    sigma_beta : float
        Standard deviation of the taxa's mean log concentrations about their learned centres.
    sigma_Sigma : float
        Standard deviation of the taxa's log variances about their learned centre.
    alpha_sigma, kappa_sigma : float
        Shape and scale of the inverse gamma prior on the variance of log efficiencies.
    alpha_phi, beta_phi : float
        Shape and rate of the gamma prior on the size of negative binomial qPCR.
    sigma_xi : float
        Standard deviation of a taxon's log efficiency between batches.
    """

    sigma_beta: float = math.sqrt(50)
    sigma_Sigma: float = 1.6
    alpha_sigma: float = 2.0
    kappa_sigma: float = 1.0
    alpha_phi: float = 2.0
    beta_phi: float = 0.2
    sigma_xi: float = 1.0

    #: Whether taxa share learned hyperparameters, and each sample has a level common to all taxa.
    hierarchical: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                naive = field.name in ("alpha_sigma", "kappa_sigma")
                hint = " For the efficiency-naive model, pass efficiency=False." if naive else ""
                raise InputError(f"{field.name} is {value!r}. Give a positive number.{hint}")

    @staticmethod
    def published(**changes: float) -> "PublishedPriors":
        """The priors of Williamson, Hughes and Willis (2022), with any of the fields changed."""
        known = [field.name for field in fields(PublishedPriors)]
        if unknown := [name for name in changes if name not in known]:
            raise InputError(f"There is no prior {listing(unknown)}. Use {listing(known, 9)}.")
        return PublishedPriors(**changes)

    def log_sd_centre(self) -> TensorLike:
        """The prior mean of each taxon's log standard deviation between samples."""
        return pm.Normal("log_sd_centre", 0.5, 1.5)

    def intercept_centre(self, layout: Layout, above_beta_0: TensorVariable) -> TensorLike:
        """The prior mean of each taxon's apparent log concentration at the mean covariates.

        That lies ``above_beta_0`` by its slopes and, if unassayed, its log efficiency. Leaving
        both out here keeps the covariates' origin, and the spread of hundreds of unassayed taxa,
        from deciding anything. Assayed taxa, chosen for being abundant, have their own centre.
        """
        centres = pm.Normal("beta_0_centre", layout.location, 10.0, dims="taxon_class")
        return centres[(np.arange(len(layout.taxa)) >= layout.n_assayed).astype(int)]

    def slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        """The effects that all taxa share (term), and each taxon's own (taxon, term).

        Both are per ``scale`` units of the covariate, and either may be as good as none.
        """
        shared = pm.NormalMixture(
            "shared_effect", [0.5, 0.5], 0.0, [_SHARED_SPIKE, _SHARED_SLAB], dims="term"
        )
        changed = pm.Beta("changed_share", 1.0, 4.0, dims="term")
        slab = pm.LogNormal("effect_sd", 0.0, 0.5, dims="term")
        # Where effects are huge, a narrow spike could not be resolved and would only trap chains.
        spike = _OWN_SPIKE + slab**2 / (slab + 25)
        own = pm.NormalMixture(
            "own_effect",
            pt.stack([1 - changed, changed], axis=-1),
            0.0,
            pt.stack([spike, slab], axis=-1),
            dims=("taxon", "term"),
        )
        return shared, own


@dataclass(frozen=True)
class PublishedPriors(Priors):
    """The published priors, exactly: centred on one copy per unit, and with no sample levels."""

    sigma_Sigma: float = math.sqrt(50)
    alpha_phi: float = 1.0
    beta_phi: float = 10.0

    hierarchical: ClassVar[bool] = False

    def log_sd_centre(self) -> TensorLike:
        return 0.0

    def intercept_centre(self, layout: Layout, above_beta_0: TensorVariable) -> TensorLike:
        return above_beta_0

    def slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        return pt.zeros(len(scale)), pm.Normal("own_effect", 0.0, scale, dims=("taxon", "term"))
