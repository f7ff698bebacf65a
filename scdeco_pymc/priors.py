"""The priors of the copula model."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Self

from omics_pymc.errors import InputError

_WORDS = {
    "mean_sd": "the spread of the mean's coefficients",
    "dropout_sd": "the spread of the dropout's coefficients",
    "correlation_sd": "the spread of the correlation's coefficients",
    "mean_centre": "the centre of the mean's intercept",
    "dropout_centre": "the centre of the dropout's intercept",
    "alpha_centre": "the median of alpha",
    "log_alpha_sd": "the spread of log alpha",
    "group_sd": "the scale of group effects in the margins",
    "correlation_group_sd": "the scale of group effects in the correlation",
    "standardise": "the standardising of covariates",
}


def _spelt(value: float | None) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value is None else f"{value:g}"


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

    def __str__(self) -> str:
        """In words, for reports."""
        published = not self.standardise and self.log_alpha_sd is None
        base = self.published() if published else Priors()
        changed = {name: value for name, value in vars(self).items() if value != vars(base)[name]}
        changes = [f"{_WORDS[name]} is {_spelt(value)}" for name, value in changed.items()]
        kind = "as published" if published else "weakly informative"
        return f"{kind}, but {', and '.join(changes)}" if changes else kind

    @classmethod
    def published(cls) -> Self:
        """The priors of R's scDECO: ``N(0, 100**2)`` on coefficients, and a vague gamma on alpha.

        They leave eta adrift when the data show no dropout.

        Returns
        -------
        Priors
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
