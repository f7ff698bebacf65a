"""The calibration's own test, on a normal mean whose posterior is known."""

import numpy as np
import pandas as pd
import pytest

from calibration.ranks import LEVEL, p_values, ranks


def table(shift=0.0, stretch=1.0, seed=0, replicates=200):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(replicates):
        true = rng.normal(size=3)
        mean, sd = rng.normal(true) / 2, np.sqrt(0.5)
        draws = rng.normal(mean + sd * np.array([0, shift, 0]), [sd, sd, stretch * sd], (100, 3))
        rows.append(
            ranks({"x": true, "tied": np.zeros(())}, {"x": draws, "tied": np.zeros(100)}, rng)
        )
    return pd.DataFrame(rows)


def test_right_posteriors_pass_as_often_as_they_should():
    smallest = np.array([p_values(table(seed=seed, replicates=50)).min() for seed in range(40)])
    assert smallest.min() > LEVEL
    assert 0 < (smallest < 0.3).sum() < 20


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ({"shift": 0.45}, ("x[1]", "shift")),
        ({"stretch": 0.7}, ("x[2]", "width")),
        ({"stretch": 1.4}, ("x[2]", "width")),
    ],
)
def test_a_wrong_posterior_fails_for_the_right_reason(fault, found):
    p = p_values(table(**fault))
    assert p.iloc[0] < LEVEL
    assert p.index[0] == found
