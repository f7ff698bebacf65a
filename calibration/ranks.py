"""Ranks of true values among posterior draws, and a test of their uniformity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

#: The chance that a case fails though everything is right.
LEVEL = 0.001
#: Draws that each true value is ranked among, spaced so widely as to be nearly independent.
KEPT = 30

type Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    """A model and sampler to calibrate.

    Attributes
    ----------
    name : str
    replicate : callable
        From a generator to true values and to their draws, which have a further leading axis.
    wrong : bool
        Whether the likelihood is wrong on purpose, so that the test should fail.
    """

    name: str
    replicate: Callable[[np.random.Generator], tuple[Values, Values]]
    wrong: bool = False


def ranks(truth: Values, draws: Values, rng: np.random.Generator) -> dict[str, float]:
    """Rank each entry of each true value, spread at random within its rank to be U(0, 1)."""
    found = {}
    for name, true in truth.items():
        kept = draws[name][np.linspace(0, len(draws[name]) - 1, KEPT).round().astype(int)]
        below, ties = (kept < true).sum(axis=0), (kept == true).sum(axis=0)
        shares = (below + (ties + 1) * rng.random(np.shape(true))) / (KEPT + 1)
        for index, share in np.ndenumerate(shares):
            found[f"{name}{list(index) or ''}"] = float(share)
    return found


def p_values(table: pd.DataFrame) -> pd.Series:
    """Test each column for a shift, a wrong width and any other shape. All three are exact.

    The p-values are multiplied by their number (Bonferroni), so the smallest judges the table.
    """
    n, scores = len(table), stats.norm.ppf(table)
    narrow = stats.chi2.sf((scores**2).sum(axis=0), n)
    tests = {
        "shift": 2 * stats.norm.sf(np.abs(scores.sum(axis=0)) / np.sqrt(n)),
        "width": 2 * np.minimum(narrow, 1 - narrow),
        "shape": stats.ks_1samp(table, stats.uniform.cdf, axis=0).pvalue,
    }
    found = pd.DataFrame(tests, table.columns).stack()
    return (found * len(found)).sort_values().clip(upper=1)
