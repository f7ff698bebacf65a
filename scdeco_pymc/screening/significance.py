"""From estimates and their donors' disagreement to standard errors, p-values and q-values."""

import numpy as np
from scipy import special

_GRID = 60
_MOST_FITTED = 5000  # pairs from which the dispersions' distribution is learnt
_EM_STEPS = 200
#: The distribution keeps a part that is flat in log dispersion: this share, plus so many pairs.
_FLAT_SHARE, _FLAT_PAIRS = 0.02, 50
_BLOCK = 20_000


def moderated(
    z: np.ndarray, dispersion: np.ndarray, df: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Test each `z`, whose variance is estimated by `dispersion` on `df` degrees of freedom.

    A few donors say little about one pair's variance, but many pairs show which variances occur.
    As in limma that distribution is the prior, and a p-value averages the normal tail over the
    posterior. Here the prior has any shape, so that a minority of pairs may vary much more between
    donors than the rest. With few pairs it is flat, which gives Student's t-test.

    Returns
    -------
    dispersion, p_value : ndarray
    """
    grid = np.geomspace(0.02, max(1e3, 100 * dispersion.max()), _GRID)

    def likelihood(rows: np.ndarray | slice) -> np.ndarray:
        logs = -df[rows, None] / 2 * (np.log(grid) + dispersion[rows, None] / grid)
        return np.exp(logs - logs.max(axis=1, keepdims=True))

    ranks = np.linspace(0, len(z) - 1, min(len(z), _MOST_FITTED)).round().astype(int)
    table = likelihood(np.argsort(dispersion)[ranks])
    prior = np.full(_GRID, 1 / _GRID)
    for _ in range(_EM_STEPS):
        prior *= (1 / (table @ prior)) @ table / len(table)
    flat = _FLAT_SHARE + (1 - _FLAT_SHARE) * _FLAT_PAIRS / (_FLAT_PAIRS + len(z) - 1)
    prior = (1 - flat) * prior + flat / _GRID

    shrunk, p_value = np.empty((2, len(z)))
    for start in range(0, len(z), _BLOCK):
        rows = slice(start, start + _BLOCK)
        posterior = likelihood(rows) * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        shrunk[rows] = 1 / (posterior @ (1 / grid))
        tails = special.erfc(np.abs(z[rows, None]) / np.sqrt(2 * grid))
        p_value[rows] = np.minimum(np.einsum("pg,pg->p", posterior, tails), 1)
    return shrunk, p_value
