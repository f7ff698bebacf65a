"""PLN and PG: their density against dense quadrature, its gradients, and their draws."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.gradient import verify_grad
from scipy import special, stats

from scdeco_pymc import CopulaModel, GaussianCopula

PYTHON = "FAST_COMPILE"  # runs the kernels without compiling a graph around them
Z = np.linspace(-14, 14, 2801)


def logp(marginals, y, **parameters):
    value = pm.logp(GaussianCopula.dist(marginals, **parameters), np.asarray(y, float))
    return value.eval(mode=PYTHON)


def log_poisson(family, y, mu, alpha):
    """The count's log probability at each latent in Z."""
    if family.endswith("PLN"):
        sd = np.sqrt(np.log1p(1 / alpha))
        rate = mu * np.exp(sd * Z - sd**2 / 2)
    else:
        gamma = stats.gamma(alpha, scale=mu / alpha)
        rate = np.where(Z < 0, gamma.ppf(special.ndtr(Z)), gamma.isf(special.ndtr(-Z)))
    return stats.poisson.logpmf(y, rate)


def by_dense_grid(families, y, mu, alpha, rho):
    first, second = map(log_poisson, families, y, mu, alpha)
    given = -((Z - rho * Z[:, None]) ** 2) / (2 - 2 * rho**2) + second
    inner = special.logsumexp(given[::2, ::2], axis=1) + (first - Z**2 / 2)[::2]
    return special.logsumexp(inner) + np.log(0.02**2 / (2 * np.pi * np.sqrt(1 - rho**2)))


def awkward_cells(count, seed):
    """Means of 0.01 to 100, with counts from their bulk and far into both tails."""
    rng = np.random.default_rng(seed)
    mu, alpha = 10 ** rng.uniform(-2, 2, (count, 2)), 10 ** rng.uniform(-0.8, 1.5, (count, 2))
    y = rng.poisson(mu * np.exp(rng.normal(0, 1.5, (count, 2)) / np.sqrt(1 + alpha / 4)))
    y = np.minimum(y + (rng.random((count, 2)) < 0.15) * 6, 400)
    rho = rng.choice([-0.98, -0.9, -0.3, 0, 0.5, 0.9, 0.98], count)
    y[:2], mu[:2], alpha[:2], rho[:2] = [[200, 0], [60, 90]], 20, 2, [0.98, -0.98]
    return y, mu, alpha, rho


@pytest.mark.parametrize("families", [("PLN", "PLN"), ("PG", "PG"), ("PLN", "PG")], ids="-".join)
def test_two_counts_match_dense_quadrature(families):
    y, mu, alpha, rho = cells = awkward_cells(25, seed=len("".join(families)))
    exact = [by_dense_grid(families, *cell) for cell in zip(*cells, strict=True)]
    assert min(exact) < -30
    np.testing.assert_allclose(logp(families, y, mu=mu, alpha=alpha, rho=rho), exact, 0, 1e-5)


@pytest.mark.parametrize("family", ["PLN", "PG"])
@pytest.mark.parametrize("other", ["NB", "GA"])
def test_a_count_beside_an_interval_or_a_point_matches_dense_quadrature(family, other):
    y, mu, alpha, rho = awkward_cells(40, seed=1)
    mu[:, 1], alpha[:, 1], sd = 3.0, 2.0, np.sqrt(1 - rho[:, None] ** 2)
    y = np.column_stack([y[:, 0], y[:, 1] % 15 + 0.3 * (other == "GA")])
    if other == "GA":
        z = stats.norm.isf(stats.gamma.sf(y[:, 1:], 6, scale=0.5))
        given = stats.norm.logpdf(z, rho[:, None] * Z, sd) - stats.norm.logpdf(z)
        given += stats.gamma.logpdf(y[:, 1:], 6, scale=0.5)
    else:
        ends = stats.norm.isf(stats.nbinom.sf([y[:, 1:] - 1, y[:, 1:]], 2, 0.4))
        ends = (ends - rho[:, None] * Z) / sd
        low, high = special.log_ndtr(np.where(ends[0] > 0, -ends[::-1], ends))
        given = high + np.log1p(-np.exp(low - high))
    count = np.array([log_poisson(family, *c) for c in np.c_[y[:, 0], mu[:, 0], alpha[:, 0]]])
    exact = special.logsumexp(given + count + stats.norm.logpdf(Z), axis=1) + np.log(0.01)
    found = logp((other, family), y[:, ::-1], mu=mu[:, ::-1], alpha=alpha[:, ::-1], rho=rho)
    np.testing.assert_allclose(found, exact, 0, 1e-5)


@pytest.mark.parametrize(
    "marginals", [("PLN", "PG"), ("ZIPG", "ZIPLN"), ("ZINB", "ZIPLN"), ("ZIPG", "ZIGA")], ids=str
)
def test_gradients(marginals):
    y, mu, alpha, rho = awkward_cells(12, seed=2)

    def density(change):
        given = {"mu": mu * (1 + change[:2]), "alpha": alpha * (1 + change[2:4])}
        pair = GaussianCopula.dist(
            marginals, **given, dropout=0.2 + change[4:6], rho=0.9 * rho + change[6]
        )
        return pm.logp(pair, y.astype(float))

    rng = np.random.default_rng(0)
    verify_grad(density, [np.zeros(7)], 2, rng, eps=1e-6, abs_tol=1e-3, rel_tol=1e-3, mode=PYTHON)


@pytest.mark.parametrize("marginals", [("ZIPG", "ZIPLN"), ("ZIPG", "ZINB")], ids="-".join)
def test_with_dropout_probabilities_sum_to_the_margin_and_match_the_draws(marginals):
    given = {"mu": [2.0, 1.0], "alpha": [3.0, 6.0], "dropout": [0.3, 0.1], "rho": 0.8}
    table = np.exp(logp(marginals, np.moveaxis(np.mgrid[:40, :40], 0, -1), **given))
    first = 0.7 * stats.nbinom.pmf(np.arange(40), 3, 0.6) + 0.3 * (np.arange(40) == 0)
    np.testing.assert_allclose(table.sum(axis=1), first, atol=1e-6)

    pair = GaussianCopula.dist(marginals, **given, size=100_000)
    counts = np.histogram2d(*pm.draw(pair, random_seed=1, mode=PYTHON).T, bins=np.arange(41))[0]
    common = table > 2e-4
    misfit = ((counts - 1e5 * table)[common] ** 2 / (1e5 * table[common])).sum()
    assert stats.chi2.sf(misfit, common.sum()) > 1e-3


def test_counts_in_the_millions_give_the_bivariate_lognormal():
    y, sd = np.array([3e6, 4e5]), np.sqrt(np.log(2))
    covariance = sd**2 * np.array([[1, 0.7], [0.7, 1]])
    exact = stats.multivariate_normal(np.log([1e6, 1e6]) - sd**2 / 2, covariance).logpdf(np.log(y))
    found = logp("PLN", y, mu=1e6, alpha=1.0, rho=0.7)
    assert found == pytest.approx(exact - np.log(y).sum(), abs=1e-4)


def test_the_truth_of_rs_poisson_gamma_simulator_is_recovered():
    data = pd.read_csv(Path(__file__).parents[1] / "reference" / "poisson_gamma_data.csv")
    data = data[data["x3"] > 0]  # where it dropped out, the simulator used its mean
    model = CopulaModel(data, ("y1", "y2"), "ZIPG", correlation="~ x3", mean="~ 1")
    summary = model.fit(draws=300, chains=2, random_seed=1, progressbar=False).summary(0.995)
    truth = pd.Series([-1.5, -1.5, np.log(15), np.log(15), 0.25, 0.25, -2, 0.4], summary.index)
    assert truth.between(summary["lower"], summary["upper"]).all()
