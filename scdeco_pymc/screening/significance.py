"""From test statistics and their donors' disagreement to p-values and q-values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage, special

#: The dispersions that a pair may have.
_GRID = np.geomspace(0.01, 2e4, 120)
_EM_STEPS = 100
#: The distribution keeps a part that is flat in log dispersion: this share, plus so many pairs.
_FLAT_SHARE, _FLAT_PAIRS = 0.02, 50
#: The axes of the tables: degrees of freedom, observed dispersion and test statistic.
_AXES = (np.geomspace(1, 1000, 28), np.geomspace(1e-3, 1e3, 96), np.geomspace(1e-3, 1e3, 160))
_SORTED = 8_000_000  # p-values that are held at a time


@dataclass(frozen=True, eq=False)
class Moderation:
    """Tests of statistics whose variance is estimated on few degrees of freedom.

    A few donors say little about one pair's variance, but many pairs show which variances occur.
    As in limma that distribution is the prior, and a p-value averages the normal tail over the
    posterior. Here the prior has any shape, so that a minority of pairs may vary much more between
    donors than the rest. With few pairs it is flat, which gives Student's t-test or the F-test.

    Attributes
    ----------
    log_dispersion, log_surprise : ndarray
        Tables of the posterior's dispersion, and of ``-log(p)``.
    """

    log_dispersion: np.ndarray
    log_surprise: np.ndarray

    @classmethod
    def learn(cls, dispersion: np.ndarray, df: np.ndarray, contrasts: int) -> "Moderation":
        """Learn from some pairs, for tests of so many contrasts together."""
        prior = np.full(len(_GRID), 1 / len(_GRID))
        if len(df):
            table = _likelihood(np.minimum(dispersion, _GRID[-1]), df).astype(np.float32) + 1e-12
            for _ in range(_EM_STEPS):
                weights = prior.astype(np.float32) + 1e-12  # or they would turn subnormal, and slow
                prior = weights * ((1 / (table @ weights)) @ table) / len(table)
            flat = _FLAT_SHARE + (1 - _FLAT_SHARE) * _FLAT_PAIRS / (_FLAT_PAIRS + len(df) - 1)
            prior = (1 - flat) * prior + flat / len(_GRID)
        posterior = _likelihood(_AXES[1], _AXES[0][:, None]) * prior
        posterior /= posterior.sum(axis=-1, keepdims=True)
        tails = special.chdtrc(contrasts, contrasts * _AXES[2] ** 2 / _GRID[:, None])
        tails[tails < 1e-150] = 0
        surprise = -np.log(np.clip(posterior @ tails, 1e-300, 1 - 1e-9))
        return cls(-np.log(posterior @ (1 / _GRID)), np.log(surprise).astype(np.float32))

    def test(
        self, z: np.ndarray, dispersion: np.ndarray, df: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The moderated dispersion, and the p-value."""
        beyond = np.maximum(dispersion / _AXES[1][-1], 1)  # where the prior is flat, all scales
        values = df, dispersion / beyond, z / np.sqrt(beyond)
        places = np.array([_place(*pair) for pair in zip(values, _AXES, strict=True)])
        shrunk = ndimage.map_coordinates(self.log_dispersion, places[:2], order=1, mode="nearest")
        surprise = ndimage.map_coordinates(self.log_surprise, places, float, 1, mode="nearest")
        return np.exp(shrunk) * beyond, np.exp(-np.exp(surprise))


def _likelihood(dispersion: np.ndarray, df: np.ndarray) -> np.ndarray:
    logs = -df[..., None] / 2 * (np.log(_GRID) + dispersion[..., None] / _GRID)
    return np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -300))


def _place(values: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return np.log(np.fmax(values, axis[0]) / axis[0]) / np.log(axis[1] / axis[0])


def fisher_tail(z: np.ndarray, contrasts: int, df: np.ndarray | float) -> np.ndarray:
    """The p-value of a root mean square `z` of so many contrasts: for one, Student's."""
    return special.fdtrc(contrasts, df, z**2)


@dataclass(frozen=True, eq=False)
class QValues:
    """Benjamini and Hochberg's q-value, as the step function of the p-value that it is."""

    steps: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, p_values: Callable[[], Iterable[np.ndarray]], most: int) -> "QValues":
        """Find it exactly, holding only one range of up to `most` p-values at a time.

        `p_values` gives all of them, in parts, each time that it is called. NaN is no test.
        """
        edges = np.linspace(0, 1, -(-most // _SORTED) + 1)
        edges[-1], below = np.inf, 0
        steps, ratios = [], []
        for low, high in pairwise(edges):
            own = np.concatenate([[], *(p[(p >= low) & (p < high)] for p in p_values())])
            own.sort()
            ratio = own / (below + np.arange(1, len(own) + 1))
            lowest = ratio == np.minimum.accumulate(ratio[::-1])[::-1]
            steps.append(own[lowest])
            ratios.append(ratio[lowest])
            below += len(own)
        heights = np.minimum.accumulate(np.concatenate(ratios)[::-1])[::-1] * below
        return cls(np.concatenate(steps), np.append(heights, np.nan))

    @classmethod
    def among(cls, p_values: np.ndarray) -> np.ndarray:
        """The q-values of p-values that are all at hand."""
        return cls.of(lambda: [p_values], 1)(p_values)

    def __call__(self, p_values: np.ndarray) -> np.ndarray:
        """The q-value of each."""
        return self.heights[np.searchsorted(self.steps, p_values)]
