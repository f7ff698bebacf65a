"""GaussianCopula: its density against exact values, its gradients, and its draws."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from pytensor.gradient import verify_grad
from scipy import special, stats

from omics_pymc import InputError
from scdeco_pymc import GaussianCopula, LogTails, Marginal

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "reference" / "copula_logp.csv")
BY_PAIR = [
    pytest.param(*group, id="-".join(group[0]))
    for group in REFERENCE.groupby(["family1", "family2"])
]
PYTHON = "FAST_COMPILE"  # runs the kernels without compiling a graph around them


class LogNormal(Marginal):
    def log_tails(self, y, mu, alpha):
        return LogTails.of(pm.LogNormal.dist(pt.log(mu), tau=alpha), y)

    def quantile(self, u, mu, alpha):
        return mu * np.exp(special.ndtri(u) / np.sqrt(alpha))


def both(rows, name):
    return rows[[f"{name}1", f"{name}2"]].to_numpy(copy=True)


def logp(marginals, y, **parameters):
    value = pm.logp(GaussianCopula.dist(marginals, **parameters), np.asarray(y, float))
    return value.eval(mode=PYTHON)


@pytest.mark.parametrize(("marginals", "rows"), BY_PAIR)
def test_the_density_matches_forty_digit_arithmetic(marginals, rows):
    given = {name: both(rows, name) for name in ("mu", "alpha", "dropout")}
    found = logp(marginals, both(rows, "y"), **given, rho=rows["rho"].to_numpy())
    assert (abs(found - rows["logp"]) <= 1e-6 * np.maximum(1, abs(rows["logp"]))).all()


@pytest.mark.parametrize(("marginals", "rows"), BY_PAIR)
def test_gradients_hold_in_every_row(marginals, rows):
    def scaled_logp(change):  # relative changes and values, so that tail rows do not drown others
        given = {
            name: both(rows, name) * (1 + change[2 * k : 2 * k + 2])
            for k, name in enumerate(("mu", "alpha", "dropout"))
        }
        pair = GaussianCopula.dist(marginals, **given, rho=rows["rho"].to_numpy() + change[6])
        return pm.logp(pair, both(rows, "y")) / np.maximum(1, abs(rows["logp"].to_numpy()))

    start, rng = np.zeros(7), np.random.default_rng(0)
    verify_grad(scaled_logp, [start], n_tests=2, rng=rng, eps=1e-7, mode=PYTHON)


@pytest.mark.parametrize("marginals", [("ZOIBeta", "NB"), (LogNormal(zero_inflated=True), "ZINB")])
def test_gradients_of_extended_families_and_shared_parameters(marginals):
    y = np.array([[0, 0], [1, 4], [0.3, 0], [0.9, 11], [1, 0]])

    def density(mu, alpha, share, rho):
        extras = {"saturation": share / 2} if marginals[0] == "ZOIBeta" else {}
        return pm.logp(GaussianCopula.dist(marginals, mu, alpha, share, rho, **extras), y)

    point = [np.array([0.4, 3.0]), np.array([5.0, 2.0]), np.array(0.2), np.array(-0.6)]
    verify_grad(density, point, rng=np.random.default_rng(0), mode=PYTHON)


@pytest.mark.parametrize("rho", [-0.995, 0.0, 0.7])
def test_probabilities_sum_to_each_margin_and_match_the_draws(rho):
    given = {"mu": [2.0, 4.0], "alpha": [3.0, 6.0], "dropout": [0.3, 0.0], "rho": rho}
    grid = np.moveaxis(np.mgrid[:60, :60], 0, -1)
    table = np.exp(logp(("ZINB", "NB"), grid, **given))
    first = 0.7 * stats.nbinom.pmf(np.arange(60), 3, 0.6) + 0.3 * (np.arange(60) == 0)
    np.testing.assert_allclose(table.sum(axis=1), first, atol=1e-8)
    np.testing.assert_allclose(
        table.sum(axis=0), stats.nbinom.pmf(np.arange(60), 6, 0.6), atol=1e-8
    )

    pair = GaussianCopula.dist(("ZINB", "NB"), **given, size=100_000)
    drawn = pm.draw(pair, random_seed=1, mode=PYTHON)
    counts = np.histogram2d(*drawn.T, bins=np.arange(61))[0]
    common = table > 2e-4
    misfit = ((counts - 1e5 * table)[common] ** 2 / (1e5 * table[common])).sum()
    assert stats.chi2.sf(misfit, common.sum()) > 1e-3


def test_mass_at_zero_and_one_completes_the_beta():
    given = {"mu": [0.4, 3.0], "alpha": [6, 2], "dropout": 0.2, "saturation": 0.25, "rho": 0.6}
    nodes, weights = np.polynomial.legendre.leggauss(200)
    rates, weights = np.r_[0, (nodes + 1) / 2, 1], np.r_[1, weights / 2, 1]
    grid = np.stack(np.meshgrid(rates, np.arange(80), indexing="ij"), axis=-1)
    table = np.exp(logp(("ZOIBeta", "NB"), grid, **given)) * weights[:, None]
    np.testing.assert_allclose(table.sum(axis=1)[[0, -1]], [0.2, 0.8 * 0.25], atol=1e-8)
    np.testing.assert_allclose(
        table.sum(axis=0), stats.nbinom.pmf(np.arange(80), 2, 0.4), atol=1e-6
    )

    pair = GaussianCopula.dist(("ZOIBeta", "NB"), **given, size=50_000)
    rate, count = pm.draw(pair, random_seed=1, mode=PYTHON).T
    assert (rate * count).mean() == pytest.approx((table * grid.prod(axis=-1)).sum(), rel=0.02)


@pytest.mark.parametrize(
    ("marginal", "mu", "alpha", "exact"),
    [
        ("GA", 3, 2, stats.gamma(6, scale=0.5)),
        ("beta", 0.25, 8, stats.beta(2, 6)),
        ("NB", 600, 4, stats.nbinom(4, 4 / 604)),  # either side of where summing gives up
    ],
)
def test_draws_follow_their_margin(marginal, mu, alpha, exact):
    pair = GaussianCopula.dist(marginal, mu=mu, alpha=alpha, rho=0.8, shape=(5000, 2))
    drawn = pm.draw(pair, random_seed=2, mode=PYTHON)
    assert stats.kstest(drawn[:, 1], exact.cdf).pvalue > 1e-3
    assert np.corrcoef(special.ndtri(exact.cdf(drawn)).T)[0, 1] == pytest.approx(0.8, abs=0.02)


def test_a_users_marginal_gives_the_bivariate_lognormal():
    y, mu = np.array([[0.5, 2.0], [30.0, 1e-4]]), np.array([1.0, 3.0])
    exact = stats.multivariate_normal(np.log(mu), [[1, -0.2], [-0.2, 0.25]]).logpdf(np.log(y))
    found = logp(LogNormal(), y, mu=mu, alpha=[1, 4], rho=-0.4)
    np.testing.assert_allclose(found, exact - np.log(y).sum(axis=1), rtol=1e-8)


def test_parameters_broadcast_against_values():
    y, mu = np.array([[1, 0.5], [0, 2.0], [7, 1.0]]), np.array([[[2.0, 1.0]], [[5.0, 3.0]]])
    found = logp(("NB", "GA"), y, mu=mu, alpha=2, rho=np.array([0.1, 0.2, 0.3]))
    assert found.shape == (2, 3)
    assert found[1, 2] == pytest.approx(logp(("NB", "GA"), y[2], mu=mu[1, 0], alpha=2, rho=0.3))


def test_lengths_that_differ_are_refused_when_run():
    rho = pytensor.shared(np.zeros(4))
    with pytest.raises((ValueError, AssertionError), match=r"length|[Ss]hape"):
        logp("NB", np.ones((3, 2)), mu=1, alpha=1, rho=rho)


def test_impossible_values_and_parameters():
    y = [[-1, 0.5], [1.5, 0.5], [1, 0.0], [1, 1.0], [np.nan, 0.5]]
    assert (logp(("NB", "Beta"), y, mu=0.5, alpha=2, rho=0.2) == -np.inf).all()
    for wrong in {"rho": 1.0}, {"mu": 1.5}, {"alpha": -1}, {"dropout": 1.2}:
        given = {"mu": 0.5, "alpha": 2, "dropout": 0.1, "rho": 0.2} | wrong
        with pytest.raises(ParameterValueError):
            logp(("ZINB", "Beta"), [1, 0.5], **given)
    with pytest.raises(InputError, match="needs 'dropout'"):
        GaussianCopula.dist(("ZINB", "GA"), mu=1, alpha=1, rho=0)
    with pytest.raises(InputError, match="last axis"):
        GaussianCopula.dist("NB", mu=np.ones(5), alpha=1, rho=0)
