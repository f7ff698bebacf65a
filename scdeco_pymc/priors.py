"""The priors of the copula model."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Self

from omics_pymc.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Weakly informative priors that do not depend on the units of features or covariates.

    Coefficients are normal. Their priors apply to covariates that are centred and divided by two
    standard deviations (indicators by 1), so an intercept's prior describes the average cell.

    Attributes
    ----------
    mean_sd, dropout_sd, correlation_sd : float
        Standard deviations of the coefficients beta, eta and tau.
    mean_centre : float or None
        The centre of the mean's intercept, on the link scale. None takes the data's own level.
    dropout_centre : float
        The centre of the dropout's intercept, on the logit scale.
    alpha_centre : float or None
        The median of alpha, which is lognormal. None takes the marginal's typical value.
    log_alpha_sd : float or None
        The standard deviation of log alpha. None gives alpha scDECO's vague gamma prior.
    group_sd, correlation_group_sd : float
        Scales of the half-normal priors on the spread of group effects such as ``(1 | donor)``:
        in the mean and dropout, and in the correlation.
    standardise : bool
        If false, the priors apply to the covariates as they are.

    Examples
    --------
    >>> Priors(correlation_sd=0.5).mean_sd
    3.0
    """

    mean_sd: float = 3.0
    dropout_sd: float = 2.0
    correlation_sd: float = 1.5
    mean_centre: float | None = None
    dropout_centre: float = -1.0
    alpha_centre: float | None = None
    log_alpha_sd: float | None = 2.5
    group_sd: float = 1.0
    correlation_group_sd: float = 0.5
    standardise: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            optional = field.name in ("mean_centre", "alpha_centre", "log_alpha_sd")
            if field.name == "standardise" or (optional and value is None):
                continue
            signed = field.name in ("mean_centre", "dropout_centre")
            if not (
                isinstance(value, Real) and math.isfinite(value) and (signed or float(value) > 0)
            ):
                kind = "finite" if signed else "positive"
                raise InputError(f"Priors.{field.name} is {value!r}. Give a {kind} number.")

    @classmethod
    def published(cls) -> Self:
        """The priors of R's scDECO: ``N(0, 100**2)`` on coefficients, and a vague gamma on alpha.

        They leave eta adrift when the data show no dropout.
        """
        return cls(
            mean_sd=100.0,
            dropout_sd=100.0,
            correlation_sd=100.0,
            mean_centre=0.0,
            dropout_centre=0.0,
            log_alpha_sd=None,
            standardise=False,
        )
