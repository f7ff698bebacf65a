"""One feature of the pair: its values, its family and the predictors of its parameters."""

from dataclasses import dataclass

import numpy as np

from omics_pymc.errors import InputError
from omics_pymc.formulas.design import Design
from scdeco_pymc.graph.predictors import Predictor
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.links import LOGIT
from scdeco_pymc.priors import Priors

#: What scDECO calls the coefficients of a parameter. Others go by the parameter's own name.
COEFFICIENTS = {"mu": "beta", "dropout": "eta"}


@dataclass(frozen=True, eq=False)
class Margin:
    """One feature of the model.

    Attributes
    ----------
    number : int
        1 or 2, as in ``beta1`` and ``alpha2``.
    feature : str
    marginal : Marginal
    predictors : dict
        By parameter: ``"mu"``, ``"dropout"`` if zero-inflated, and the family's extras.
    typical_alpha : float
    """

    number: int
    feature: str
    marginal: Marginal
    predictors: dict[str, Predictor]
    typical_alpha: float

    @property
    def alpha(self) -> str:
        """The name of its alpha in the posterior."""
        return f"alpha{self.number}"

    @classmethod
    def of(
        cls,
        number: int,
        feature: str,
        marginal: Marginal,
        y: np.ndarray,
        designs: dict[str, Design],
        offset: np.ndarray | None,
        priors: Priors,
    ) -> "Margin":
        """Set up the predictors of the values `y`, given a design for each parameter.

        Parameters
        ----------
        number, feature, marginal
            As the attributes.
        y : ndarray
        designs : dict of Design
        offset : ndarray or None
        priors : Priors

        Returns
        -------
        Margin
        """
        if np.ptp(y) == 0:
            raise InputError(
                f"The feature {feature!r} is {y[0]:g} in every cell, so it has no correlation to "
                "estimate. Choose another feature."
            )
        if not (ordinary := marginal.is_ordinary(y)).any():
            raise InputError(
                f"The feature {feature!r} has no values inside {marginal.bounds}, so nothing "
                f"informs the mean of {marginal.name}. Choose another feature or marginal."
            )
        level, mean = marginal.level(y, offset)
        slope = np.ptp(marginal.link.inverse(marginal.link.link(mean) + np.array([0, 1e-4]))) / 1e-4
        predictors = {
            "mu": Predictor(
                f"beta{number}",
                designs["mu"],
                marginal.link,
                centre=level if priors.mean_centre is None else priors.mean_centre,
                sd=priors.mean_sd,
                group_sd=priors.group_sd,
                level=level,
                information=ordinary.mean() * slope**2 / (y[ordinary].var() or slope**2),
                standardise=priors.standardise,
                offset=offset,
            )
        }
        for parameter in marginal.shares:
            share = marginal.rough_share(y, parameter)
            predictors[parameter] = Predictor(
                f"{COEFFICIENTS.get(parameter, parameter)}{number}",
                designs[parameter],
                LOGIT,
                centre=priors.dropout_centre,
                sd=priors.dropout_sd,
                group_sd=priors.group_sd,
                level=LOGIT.link(share),
                information=share * (1 - share),
                standardise=priors.standardise,
            )
        return cls(number, feature, marginal, predictors, marginal.typical_alpha(mean))
