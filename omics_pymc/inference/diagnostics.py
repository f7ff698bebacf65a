"""R-hat and effective sample sizes, by ArviZ's definitions but fast enough to run between rounds.

They are the rank-normalised, split-chain statistics of Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021). One sort of a parameter's draws serves all three.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numba
import numpy as np
from scipy.special import ndtri

from omics_pymc.kernels.jit import kernel

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 4  # in a chain, for the statistics to exist
_TAILS = (0.11, 0.89)  # the quantiles of ArviZ's tail ESS
_CHUNK = 64  # parameters sorted at a time


def diagnose(draws: np.ndarray, *, tail: bool = True) -> np.ndarray:
    """Compute R-hat, bulk ESS and tail ESS.

    Parameters
    ----------
    draws : ndarray (chain, draw, ...)
    tail : bool
        Whether the tail ESS is wanted.

    Returns
    -------
    ndarray (parameter, 3)
        A row for each entry, in C order. It is NaN for an entry that never varies or is not
        finite, and for chains too short to judge. A single chain is compared between its halves.
    """
    chains, length = draws.shape[:2]
    columns = draws.reshape(chains, length, -1)
    found = np.full((columns.shape[2], 3), np.nan)
    if length < MIN_DRAWS:
        return found
    half = length // 2
    total = 2 * half * chains
    scores = ndtri((np.arange(2, 2 * total + 1) / 2 - 3 / 8) / (total + 1 / 4))  # by half ranks
    for first in range(0, len(found), _CHUNK):
        chunk = np.moveaxis(columns[:, :, first : first + _CHUNK], 2, 0)
        split = np.empty((len(chunk), chains, 2 * half))
        split[..., :half], split[..., half:] = chunk[..., :half], chunk[..., -half:]
        split = split.reshape(len(chunk), total)
        cuts = np.empty((len(chunk), 0))
        if tail:
            with np.errstate(invalid="ignore"):
                cuts = np.quantile(chunk.astype(float), _TAILS, axis=(1, 2)).T.copy()
        _diagnose(split, split.argsort(), scores, half, cuts, found[first : first + _CHUNK])
    return found


@dataclass(frozen=True)
class Convergence:
    """The largest R-hat and the smallest bulk ESS of a posterior, and whose they are."""

    r_hat: float
    r_hat_variable: str
    ess_bulk: float
    ess_variable: str

    @property
    def reached(self) -> bool:
        """Whether every parameter meets both thresholds."""
        return self.r_hat <= MAX_R_HAT and self.ess_bulk >= MIN_ESS

    @property
    def shortfall(self) -> float:
        """Roughly how many times longer the chains need to be."""
        return max((self.r_hat - 1) / (MAX_R_HAT - 1), MIN_ESS / max(self.ess_bulk, 1))


class Monitor:
    """Judges a growing posterior, looking first at the parameters that were worst last time."""

    def __init__(self, sampled: tuple[str, ...]) -> None:
        self._sampled = sampled
        self._slowest: dict[str, np.ndarray] = {}

    def recheck(self, posterior: Mapping[str, np.ndarray]) -> Convergence | None:
        """Judge the slowest parameters, if they alone show that sampling must go on."""
        if not self._slowest:
            return None
        found = _worst(
            {
                name: self._rows(name, _columns(posterior[name])[..., entries])
                for name, entries in self._slowest.items()
            }
        )
        return None if found.reached else found

    def judge(self, posterior: Mapping[str, np.ndarray]) -> Convergence:
        """Check every parameter."""
        rows = {name: self._rows(name, draws) for name, draws in posterior.items() if draws.size}
        self._slowest = {
            name: np.union1d(np.argsort(-row[:, 0])[:16], np.argsort(row[:, 1])[:16])
            for name, row in rows.items()
        }
        return _worst(rows)

    def _rows(self, name: str, draws: np.ndarray) -> np.ndarray:
        rows = diagnose(draws, tail=False)[:, :2]
        undefined = np.isnan(rows).any(axis=1)
        # A derived quantity may be constant by design, and a transform may fix some entries of a
        # sampled one, such as a correlation matrix's diagonal. But if all are, it is stuck.
        failed = draws.shape[1] < MIN_DRAWS
        if name in self._sampled and undefined.any():
            failed |= not np.isfinite(draws).all() or (undefined.all() and not _fixed(draws))
        rows[undefined] = (np.inf, 0) if failed else (1, np.inf)
        return rows


def _fixed(draws: np.ndarray) -> bool:
    """Whether a constraint leaves no freedom, as in a zero-sum vector or simplex of one entry."""
    return draws.ndim > 2 and draws.shape[-1] == 1 and bool(np.isin(draws, (0, 1)).all())


def _columns(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(*draws.shape[:2], -1)


def _worst(rows: Mapping[str, np.ndarray]) -> Convergence:
    r_hat = max((float(row[:, 0].max()), name) for name, row in rows.items())
    ess = min((float(row[:, 1].min()), name) for name, row in rows.items())
    return Convergence(*r_hat, *ess)


@kernel
def _diagnose(
    split: np.ndarray,
    orders: np.ndarray,
    scores: np.ndarray,
    length: int,
    cuts: np.ndarray,
    found: np.ndarray,
) -> None:
    total = split.shape[1]
    z, distance = np.empty(total), np.empty(total)
    outwards = np.empty(total, np.int64)
    for row in range(len(split)):
        values, order = split[row], orders[row]
        if not -np.inf < values[order[0]] < values[order[-1]] < np.inf:
            continue
        _normal_scores(values, order, scores, z)
        r_hat, found[row, 1] = _r_hat_and_ess(z, length, length)

        # Ranks of the distance from the median come from merging the two sorted halves.
        below, above = total // 2 - 1, total // 2
        median = (values[order[below]] + values[order[above]]) / 2
        for i in range(total):
            distance[i] = abs(values[i] - median)
        for i in range(total):
            if above == total or (below >= 0 and distance[order[below]] <= distance[order[above]]):
                outwards[i] = order[below]
                below -= 1
            else:
                outwards[i] = order[above]
                above += 1
        _normal_scores(distance, outwards, scores, z)
        folded = _r_hat_and_ess(z, length, np.int64(0))[0]
        found[row, 0] = folded if folded > r_hat else r_hat

        for side in range(cuts.shape[1]):
            for i in range(total):
                z[i] = values[i] <= cuts[row, side]
            ess = _r_hat_and_ess(z, length, length)[1]
            found[row, 2] = min(ess, found[row, 2]) if side else ess


@kernel
def _normal_scores(
    values: np.ndarray, order: np.ndarray, scores: np.ndarray, z: np.ndarray
) -> None:
    """Replace values by the normal scores of their ranks; ties share their mean rank."""
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[first]]:
            for i in range(first, last + 1):
                z[order[i]] = scores[first + last]
            first = last + 1


@kernel
def _r_hat_and_ess(z: np.ndarray, length: int, lags: int | np.int64) -> tuple[float, float]:
    """Judge chains of one length laid end to end, from up to ``lags`` lags. ``z`` is centred."""
    chains = len(z) // length
    sum_means = sum_squares = 0.0
    for chain in range(chains):
        draws = z[chain * length : (chain + 1) * length]
        mean = draws.sum() / length
        for i in range(length):
            draws[i] -= mean
        sum_means += mean
        sum_squares += mean * mean
    between = (sum_squares - sum_means**2 / chains) / (chains - 1)
    variance = _autocovariance(z, length, np.int64(0))
    within, pooled = variance * length / (length - 1), variance + between
    if pooled == 0:
        return np.nan, float(len(z))

    # Geyer's initial monotone sequence, over pairs of autocorrelations.
    even, odd = 1.0, 1 - (within - _autocovariance(z, length, np.int64(1))) / pooled
    lag, time, pair = 1, -1.0, np.inf
    while lag < lags - 3 and even + odd > 0:
        pair = min(pair, even + odd)
        time += 2 * pair
        even = 1 - (within - _autocovariance(z, length, lag + 1)) / pooled
        odd = 1 - (within - _autocovariance(z, length, lag + 2)) / pooled
        lag += 2
    if even > 0 or even + odd >= 0:
        time += even
    return np.sqrt(pooled / within), len(z) / max(time, 1 / np.log10(len(z)))


@numba.njit(cache=True, fastmath=True)  # the sum vectorises only if it may be reordered
def _autocovariance(z: np.ndarray, length: int, lag: int | np.int64) -> float:
    total = 0.0
    for first in range(0, len(z), length):
        early, late = z[first : first + length - lag], z[first + lag : first + length]
        for i in range(len(early)):
            total += early[i] * late[i]
    return total / len(z)
