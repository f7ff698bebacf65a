"""From a marginal's tails to an interval of the latent normal, with dropout at its low end."""

import math

import numpy as np

from omics_pymc.kernels.elementary import exp, log, log_sum
from omics_pymc.kernels.jit import kernel
from scdeco_pymc.kernels.normal import FAR, tail_quantile

#: Rows of a margin's table. ATOM is 1 where AT is a probability, not a density, and ZERO is 1 where
#: dropout could have given the observation.
BELOW, AT, ABOVE, DROPOUT, ATOM, ZERO = range(6)
#: Rows of the latent table. The rest are kept for `pull_back`.
LOW, HIGH, LOG_DENSITY, _LOW_SLOPE, _HIGH_SLOPE, _MIXED, _ATOM_SHARE, _SIDE = range(8)

_LOG_HALF = math.log(0.5)


@kernel
def intervals(margin: np.ndarray) -> np.ndarray:
    """The latent bounds and the log density of each cell, in rows LOW, HIGH and LOG_DENSITY.

    Each bound comes from whichever tail is smaller, and that tail is always a sum, never a
    difference. The bounds of a point agree.
    """
    n = margin.shape[1]
    latent, tails = np.empty((8, n)), np.empty((2, n))
    for i in range(n):
        zero, atom = margin[ZERO, i] != 0.0, margin[ATOM, i] != 0.0
        below, at, above = margin[BELOW, i], margin[AT, i], margin[ABOVE, i]
        dropout = margin[DROPOUT, i]
        log_kept = log(1.0 - dropout)
        joins = (at if atom else -math.inf) if zero else below  # what dropout is added to
        total = dropout + (1.0 - dropout) * exp(joins)
        mixed = log(total) if dropout > 0.0 else joins
        latent[_MIXED, i] = total
        latent[LOG_DENSITY, i] = mixed if zero else log_kept + at
        tails[0, i] = -math.inf if zero else mixed
        tails[1, i] = log_kept + (0.0 if zero & (not atom) else above)

    for i in range(n):
        below, above = tails[0, i], tails[1, i]
        has_mass = margin[ZERO, i] + margin[ATOM, i] != 0.0
        mass = latent[LOG_DENSITY, i] if has_mass else -math.inf
        side = 1.0 if below > _LOG_HALF else -1.0 if (above > _LOG_HALF) | (not has_mass) else 0.0
        joined, latent[_ATOM_SHARE, i] = log_sum(above if side > 0.0 else below, mass)
        tails[0, i], tails[1, i] = joined if side > 0.0 else below, joined if side < 0.0 else above
        latent[_SIDE, i] = side

    for end in (1, 0):
        if end == 0 and not margin[ATOM].any():  # points and dropouts need no second quantile
            for i in range(n):
                zero = margin[ZERO, i] != 0.0
                latent[LOW, i] = -FAR if zero else latent[HIGH, i]
                latent[_LOW_SLOPE, i] = 0.0 if zero else latent[_HIGH_SLOPE, i]
            break
        for i in range(n):
            z, slope = tail_quantile(tails[end, i])
            sign = -1.0 if latent[_SIDE, i] + end > 0.0 else 1.0
            latent[LOW + end, i], latent[_LOW_SLOPE + end, i] = sign * z, sign * slope
    return latent


@kernel
def pull_back(
    margin: np.ndarray, latent: np.ndarray, by_low: np.ndarray, by_high: np.ndarray
) -> np.ndarray:
    """Derivatives by rows BELOW to DROPOUT of: the log density plus a function of the bounds."""
    result = np.empty((4, margin.shape[1]))
    for i in range(margin.shape[1]):
        zero, side = margin[ZERO, i] != 0.0, latent[_SIDE, i]
        atom_share, dropout = latent[_ATOM_SHARE, i], margin[DROPOUT, i]
        per_mixed = 1.0 / latent[_MIXED, i]
        kept_share = 1.0 - dropout * per_mixed if dropout > 0.0 else 1.0
        low, high = by_low[i] * latent[_LOW_SLOPE, i], by_high[i] * latent[_HIGH_SLOPE, i]
        joined = low if side > 0.0 else high if side < 0.0 else 0.0
        below = 0.0 if side > 0.0 else low + joined * (1.0 - atom_share)
        above = 0.0 if side < 0.0 else high + joined * (1.0 - atom_share)
        at = 1.0 + joined * atom_share
        mixed = at if zero else below
        by_kept = above + mixed * kept_share + (0.0 if zero else at)
        result[BELOW, i] = 0.0 if zero else mixed * kept_share
        only_dropout = zero & (margin[ATOM, i] == 0.0)
        result[AT, i] = 0.0 if only_dropout else mixed * kept_share if zero else at
        result[ABOVE, i] = 0.0 if only_dropout else above
        by_dropout = mixed * per_mixed if mixed != 0.0 else 0.0
        result[DROPOUT, i] = by_dropout - by_kept / (1.0 - dropout)
    return result
