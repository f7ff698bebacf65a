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
from paramedic_pymc import effect_sizes
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.moves import Role, coordinate, declare


@dataclass(frozen=True)
class Priors:
    """The default priors, which do not depend on the units of qPCR or of the covariates.

    Parameters
    ----------
    sigma_beta : float
        Standard deviation of the taxa's mean log concentrations about their learned centres.
        If taxa may be absent, that of the unassayed ones is learned, and is at most this.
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
    sigma_Sigma: float = 0.8
    alpha_sigma: float = 2.0
    kappa_sigma: float = 1.5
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
        """Return the priors of Williamson, Hughes and Willis (2022).

        Parameters
        ----------
        **changes : float
            Any of the fields, to change them.

        Returns
        -------
        Priors
        """
        known = [field.name for field in fields(PublishedPriors)]
        if unknown := [name for name in changes if name not in known]:
            raise InputError(f"There is no prior {listing(unknown)}. Use {listing(known, 9)}.")
        return PublishedPriors(**changes)

    def log_sd_centre(self) -> TensorLike:
        """Make the prior mean of each taxon's log standard deviation between samples.

        Returns
        -------
        scalar tensor, or number
        """
        return pm.Normal("log_sd_centre", 0.5, 1.5)

    def intercept_centre(self, layout: Arrangement, above_beta_0: TensorVariable) -> TensorLike:
        """Make the prior mean of each taxon's apparent log concentration at the mean covariates.

        Assayed taxa, chosen for being abundant, have their own centre.

        Parameters
        ----------
        layout : Arrangement
            ``taxa`` gives the order, and the first ``n_assayed`` of them have an assay.
        above_beta_0 : vector over taxa
            How far that lies above ``beta_0``, by the taxon's slopes and, if it is unassayed, its
            log efficiency. Leaving both out keeps the covariates' origin, and the spread of
            hundreds of unassayed taxa, from deciding anything.

        Returns
        -------
        vector over taxa, or number
        """
        centres = pm.Normal("beta_0_centre", layout.location, 10.0, dims="taxon_class")
        return declare(centres, Role.CENTRE)[layout.is_unassayed]

    def slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        """Make the effects of the formula's terms on log concentration, where a taxon is present.

        Parameters
        ----------
        scale : ndarray
            For each term, the units of its covariate that an effect is given for.

        Returns
        -------
        shared : vector over terms
            What all taxa have in common.
        own : taxon by term
        """
        return effect_sizes.ABUNDANCE.slopes()

    def presence_slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        """Make the effects of the formula's terms on the log odds that a taxon is present.

        Parameters
        ----------
        scale : ndarray
            As in ``slopes``.

        Returns
        -------
        shared : vector over terms
        own : taxon by term
        """
        return effect_sizes.PRESENCE.slopes()


@dataclass(frozen=True)
class PublishedPriors(Priors):
    """The published priors, exactly: centred on one copy per unit, and with no sample levels."""

    sigma_Sigma: float = math.sqrt(50)
    kappa_sigma: float = 1.0
    alpha_phi: float = 1.0
    beta_phi: float = 10.0

    hierarchical: ClassVar[bool] = False

    def log_sd_centre(self) -> TensorLike:
        return 0.0

    def intercept_centre(self, layout: Arrangement, above_beta_0: TensorVariable) -> TensorLike:
        return above_beta_0

    def slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        return _normal_slopes("effect", scale)

    def presence_slopes(self, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
        return _normal_slopes("presence_effect", scale)


def _normal_slopes(name: str, scale: np.ndarray) -> tuple[TensorVariable, TensorVariable]:
    own = pm.Normal(f"own_{name}", 0.0, scale, dims=("taxon", "term"))
    return pt.zeros(len(scale)), coordinate(own)
