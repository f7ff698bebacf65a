"""The kernels against SciPy, mpmath and each other, well beyond the reference table's range."""

import mpmath
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

from scdeco_pymc import GA, NB, Beta
from scdeco_pymc.kernels.copula import log_copula
from scdeco_pymc.kernels.latent import HIGH, LOW, intervals
from scdeco_pymc.kernels.normal import FAR, mean_density
from scdeco_pymc.kernels.rectangle import log_probability


def tails(marginal, y, mu, alpha):
    given = (pt.as_tensor(np.array([value], float)) for value in (y, mu, alpha))
    return pt.concatenate(marginal.log_tails(*given)).eval(mode="FAST_COMPILE")


def log_mass(low, high):
    return mean_density(low, high)[0] + np.log(high - low)


def random_intervals(rng, n, spread):
    low = rng.normal(0, spread, n)
    high = low + 10 ** rng.uniform(-3, 0.7, n)
    return np.where(rng.random(n) < 0.3, -FAR, low), high


@pytest.mark.parametrize(
    ("y", "mu", "alpha"),
    [(13902, 200, 1.5), (3, 1e-9, 2), (5, 5, 1e9), (40, 3, 1e-4), (1, 5000, 80), (20000, 2e4, 50)],
)
def test_negative_binomial_tails_match_exact_sums(y, mu, alpha):
    with mpmath.workdps(120):
        failure = mpmath.mpf(mu) / (mpmath.mpf(mu) + alpha)
        at, below = (1 - failure) ** alpha, 0
        for k in range(y):
            at, below = at * failure * (mpmath.mpf(alpha) + k) / (k + 1), below + at
        exact = [float(mpmath.log(p)) for p in (below, at, 1 - below - at)]
    np.testing.assert_allclose(tails(NB(), y, mu, alpha), exact, rtol=1e-8, atol=1e-8)


def test_counts_in_the_billions_keep_their_digits():
    y, mu, alpha = 3e9, 2e9, 4
    p = alpha / (alpha + mu)
    exact = np.log([stats.nbinom.cdf(y - 1, alpha, p), stats.nbinom.pmf(y, alpha, p)])
    np.testing.assert_allclose(tails(NB(), y, mu, alpha)[:2], exact, rtol=1e-6)


@pytest.mark.parametrize(
    ("y", "mu", "alpha"),
    [(1e-200, 2, 1), (5000, 1, 2), (1e4, 1e4, 10), (1.5, 1e-4, 1), (1e-7, 2e-7, 1e7), (3, 3, 1)],
)
def test_gamma_tails_match_mpmath(y, mu, alpha):
    with mpmath.workdps(60):
        shape, x = mpmath.mpf(mu) * alpha, mpmath.mpf(y) * alpha
        density = x**shape * mpmath.exp(-x) / mpmath.gamma(shape) / y
        above = mpmath.gammainc(shape, x, regularized=True)
        below = 1 - above if above < 0.9 else mpmath.gammainc(shape, 0, x, regularized=True)
        exact = [float(mpmath.log(p)) for p in (below, density, above)]
    np.testing.assert_allclose(tails(GA(), y, mu, alpha), exact, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("y", "mu", "alpha"), [(1 - 1e-15, 0.3, 15), (0.5, 0.5, 1e7), (0.2, 0.01, 0.1), (1e-90, 0.9, 3)]
)
def test_beta_tails_match_scipy(y, mu, alpha):
    beta = stats.beta(mu * alpha, (1 - mu) * alpha)
    exact = np.log(beta.cdf(y)), beta.logpdf(y), np.log(beta.sf(y))
    np.testing.assert_allclose(tails(Beta(), y, mu, alpha), exact, rtol=1e-7, atol=1e-8)


def test_latent_points_invert_the_normal_far_beyond_underflow():
    small = -np.geomspace(np.log(2), 1e6, 400)
    large, none = np.log1p(-np.exp(small)), np.zeros(400)
    for sign, (below, above) in (1, (small, large)), (-1, (large, small)):
        latent = intervals(np.array([below, none, above, none, none, none]))
        np.testing.assert_allclose(latent[LOW], sign * special.ndtri_exp(small), 1e-11, 1e-11)
        np.testing.assert_allclose(latent[HIGH], latent[LOW], atol=1e-11)


def by_adaptive_quadrature(low1, high1, low2, high2, rho):
    s = np.sqrt(1 - rho**2)

    def log_integrand(z):
        low, high = (low2 - rho * z) / s, (high2 - rho * z) / s
        low, high = np.where(low + high > 0, [-high, -low], [low, high])
        near, far = special.log_ndtr(high), special.log_ndtr(low)
        return near + np.log(-np.expm1(far - near)) - z**2 / 2

    grid = np.linspace(max(low1, -60), high1, 20001)
    heights = log_integrand(grid)
    kept = np.flatnonzero(heights > heights.max() - 40)
    ends = grid[max(kept[0] - 1, 0)], grid[min(kept[-1] + 1, len(grid) - 1)]
    fine = np.linspace(*ends, 40001)
    area = integrate.simpson(np.exp(log_integrand(fine) - heights.max()), x=fine)
    return np.log(area) + heights.max() - np.log(2 * np.pi) / 2


def test_quadrature_holds_in_every_tail_and_at_any_correlation():
    rng = np.random.default_rng(0)
    rho = rng.choice([-0.9999, -0.9, -0.3, 0.0, 0.1, 0.6, 0.99], 300)
    cells = np.array([*random_intervals(rng, 300, 6), *random_intervals(rng, 300, 6), rho]).T
    found = [log_probability(*cell) for cell in cells]
    exact = [by_adaptive_quadrature(*cell) for cell in cells]
    np.testing.assert_allclose(found, exact, rtol=1e-7, atol=1e-7)


def test_the_series_agrees_with_quadrature():
    rng = np.random.default_rng(1)
    sides = [*random_intervals(rng, 5000, 1.5), *random_intervals(rng, 5000, 1.5)]
    cells = np.array([*sides, rng.uniform(-0.99, 0.99, 5000)])
    found = log_copula(cells, False)[0] + log_mass(*sides[:2]) + log_mass(*sides[2:])
    exact = [log_probability(*cell) for cell in cells.T]
    np.testing.assert_allclose(found, exact, rtol=1e-7, atol=1e-7)
