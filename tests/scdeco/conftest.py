"""Cells with a known answer, for the tests of screens."""

import numpy as np
import pandas as pd
import pytest

from scdeco_pymc.screening import tasks


def _experiment(genes=24, donors=8, size=120, donor_sd=0.0, change=1.2, seed=0):
    """Genes 2k and 2k + 1 are correlated. Only the first pair changes, by `change` in tau.

    Means and depths differ between groups, and correlations between samples by `donor_sd`.
    """
    rng = np.random.default_rng(seed)
    sample = np.repeat(np.arange(2 * donors), rng.integers(size // 2, 2 * size, 2 * donors))
    post, n = sample % 2, len(sample)
    cells = pd.DataFrame(
        {
            "donor": [f"d{k}" for k in sample // 2],
            "Group": pd.Categorical.from_codes(post, ["Pre", "Post"]),
            "arm": np.where(sample < donors, "control", "drug"),
            "time": rng.uniform(0, 10, n),
            "depth": rng.lognormal(0.7 * post, 0.4),
        },
        index=pd.Index([f"c{k}" for k in range(n)], name="cell_id"),
    )
    tau = 0.6 + rng.normal(0, donor_sd, (genes // 2, 2 * donors))[:, sample]
    tau[0] += change * post
    z = rng.standard_normal((genes, n))
    z[1::2] = np.tanh(tau / 2) * z[::2] + z[1::2] / np.cosh(tau / 2)
    level = rng.normal(1.5, 0.5, (genes, 1)) + rng.normal(0, 0.7, (genes, 1)) * post
    counts = rng.poisson(np.exp(level + 0.7 * z) * cells["depth"].to_numpy())
    return pd.DataFrame(counts.T, cells.index, [f"g{k}" for k in range(genes)]), cells


@pytest.fixture(scope="session")
def experiment():
    return _experiment


@pytest.fixture(scope="session")
def counts():
    return _experiment()[0]


@pytest.fixture(scope="session")
def cells():
    return _experiment()[1]


@pytest.fixture(scope="session")
def options():
    return {"correlation": "~ Group", "donor": "donor", "depth": "depth", "progressbar": False}


@pytest.fixture(scope="session")
def run(counts, cells, options):
    from scdeco_pymc import screen

    def run(counts=counts, cells=cells, **changed):
        return screen(counts, cells, **(options | {"cores": 1} | changed))

    return run


@pytest.fixture(scope="session")
def results(run):
    return run()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tasks, "_BLOCK", (5, 5))
