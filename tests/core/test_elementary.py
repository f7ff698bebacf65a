"""The vectorising elementary functions, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

from omics_pymc.kernels import elementary

WIDE = np.random.default_rng(0).uniform(-700, 700, 2000)


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (elementary.exp, np.exp, WIDE),
        (elementary.log, np.log, np.exp([*WIDE, *WIDE / 1e4])),
        (elementary.log1p, np.log1p, np.exp(WIDE / 10)),
        (elementary.erfcx, special.erfcx, [0, *np.exp(WIDE / 50)]),
    ],
)
def test_accuracy(ours, exact, points):
    np.testing.assert_allclose([ours(float(x)) for x in points], exact(points), rtol=2e-14)


def test_limits():
    found = [elementary.exp(x) for x in (-np.inf, -800.0, 800.0, np.inf, np.nan)]
    np.testing.assert_equal(found, [0, 0, np.inf, np.inf, np.nan])
    found = [elementary.log(x) for x in (-1.0, 0.0, 1.0, np.inf, np.nan)]
    np.testing.assert_equal(found, [np.nan, -np.inf, 0, np.inf, np.nan])
