"""The cell integrals and conditional draws, against brute-force grids and SciPy's densities."""

import mpmath
import numpy as np
import pytest
from pytensor.gradient import verify_grad
from scipy import special, stats

from omics_pymc.kernels import poisson_lognormal, quadrature
from omics_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.kernels import censored, conditional
from paramedic_pymc.kernels.ops import Absence, CensoredCell, NegativeBinomialCell


def random_cells(n, seed):
    """Counts, means, sds, edges, shapes and copies that cover real tables and their tails."""
    rng = np.random.default_rng(seed)
    count = np.where(rng.random(n) < 0.6, 0, np.floor(np.exp(rng.uniform(0, 10, n))))
    sd = np.exp(rng.uniform(-3, 2.5, n))
    mean = np.log1p(count) + 2 * np.hypot(sd, 1) * rng.normal(size=n)
    edge = np.log1p(count) + rng.normal(-3, 4, n)
    return (
        count,
        mean,
        sd,
        edge,
        np.exp(rng.uniform(-1.6, 1.2, n)),
        np.floor(np.exp(rng.uniform(-3, 9, n))),
    )


def plain_tilt(x, edge, shape, copies):
    return 0.0


def probit_tilt(x, edge, shape, copies):
    return special.log_ndtr((edge - x) / shape)


def logistic_tilt(x, edge, shape, copies):
    return copies * special.log_expit(x - edge) + shape * special.log_expit(edge - x)


def on_a_grid(tilt, count, mean, sd, *rest):
    """A fine grid over the integrand's mass, and the log integrand on it."""
    grid = np.linspace(-200, 30, 10_001)
    for _ in range(3):
        x = grid
        values = count * x - np.exp(x) - special.gammaln(count + 1) + tilt(x, *rest)
        values += -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))
        kept = np.flatnonzero(values > values.max() - 40)
        grid = np.linspace(x[max(kept[0] - 1, 0)], x[min(kept[-1] + 1, len(x) - 1)], 3001)
    return x, values


def poisson_lognormal_of(count, mean, sd):
    arrays = (np.array(part, dtype=float, ndmin=1) for part in (count, mean, sd))
    count, mean, sd = arrays
    found = poisson_lognormal.log_probability(
        False, count[:, None], mean[:, None], sd, poisson_lognormal.tables()
    )
    return found[0][:, 0]


@pytest.mark.parametrize(
    ("tilt", "integral", "tolerance"),
    [
        (plain_tilt, lambda *cells: poisson_lognormal_of(*cells[:3]), 2e-6),
        (probit_tilt, lambda *cells: censored.log_probability(False, *cells[:5])[0], 5e-5),
        (logistic_tilt, lambda *cells: quadrature.logistic(False, *cells)[0], 5e-5),
    ],
)
def test_integrals_match_a_grid(tilt, integral, tolerance):
    cells = random_cells(500, seed=1)
    grids = (on_a_grid(tilt, *cell) for cell in zip(*cells, strict=True))
    expected = [special.logsumexp(values) + np.log(x[1] - x[0]) for x, values in grids]
    np.testing.assert_allclose(integral(*cells), expected, rtol=1e-8, atol=tolerance)


@pytest.mark.parametrize(
    ("count", "mean", "sd"),
    [
        (1e12, 25.0, 1.5),
        (1e12, 27.631, 1e-4),
        (3e9, 5.0, 8.0),
        (0, 3.0, 200.0),
        (2, -30.0, 70.0),
        (7, 1.0, 1e-5),
    ],
)
def test_poisson_lognormal_beyond_the_tables(count, mean, sd):
    def integrand(x):
        poisson = count * x - mpmath.exp(x) - mpmath.loggamma(count + 1)
        return mpmath.exp(poisson) * mpmath.npdf(x, mean, sd)

    with mpmath.workdps(40):
        if count == 2:
            knots = [-30, -10, -3, 0, 2, 5]
        elif count:
            width = (count + sd**-2) ** -0.5
            centre = (count * np.log(count) + mean / sd**2) * width**2
            knots = centre + width * np.linspace(-12, 12, 13)
        else:
            knots = [-2000, -500, -100, -10, 0, 2, 5]
        expected = float(mpmath.log(mpmath.quad(integrand, list(knots))))
    assert poisson_lognormal_of(count, mean, sd)[0] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(
    ("function", "n_arguments"),
    [
        (lambda count, _, *a: log_poisson_lognormal(count, *a), 2),
        (lambda count, _, *a: CensoredCell()(count, *a), 4),
        (lambda count, copies, *a: NegativeBinomialCell()(count, *a, copies), 4),
    ],
)
def test_gradients(function, n_arguments):
    count, *arguments, copies = random_cells(40, seed=2)
    verify_grad(
        lambda *a: function(count, copies, *a),
        arguments[:n_arguments],
        rng=np.random.default_rng(0),
        eps=1e-6,
        abs_tol=2e-3,
        rel_tol=1e-3,
        n_tests=1,
        mode="FAST_COMPILE",
    )


@pytest.mark.parametrize(
    ("tilt", "draw", "n_arguments"),
    [
        (plain_tilt, conditional.plain, 3),
        (probit_tilt, conditional.probit, 5),
        (logistic_tilt, conditional.logistic, 6),
    ],
)
def test_draws_follow_the_integrand(tilt, draw, n_arguments):
    rng = np.random.default_rng(3)
    for cell in zip(*random_cells(25, seed=4), strict=True):
        draws = draw(rng, *(np.full(5000, value) for value in cell[:n_arguments]))
        x, values = on_a_grid(tilt, *cell)
        mass = special.softmax(values)
        ranks = np.interp(draws, x, np.cumsum(mass) - mass / 2)
        assert stats.kstest(ranks, "uniform").pvalue > 1e-4, cell


def test_a_cell_does_not_depend_on_its_neighbours():
    cells = random_cells(150, seed=5)
    together = quadrature.logistic(False, *cells)[0]
    backwards = quadrature.logistic(False, *(part[::-1].copy() for part in cells))[0]
    np.testing.assert_allclose(together, backwards[::-1], rtol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: poisson_lognormal_of(a, b, a),
        lambda a, b: censored.log_probability(False, a, a, a, b, a),
        lambda a, b: quadrature.logistic(False, a, a, a, a, a, b),
    ],
)
def test_mismatched_shapes_are_refused(call):
    with pytest.raises(ValueError, match="differ in"):
        call(np.ones(3), np.ones(2))


def test_absence_against_exact_arithmetic():
    grid = np.meshgrid([-800, -30, -2.5, -1e-9], [-750, -20, -0.3, 0, 4, 60], [0.0, 3.0])
    logp, log_odds, count = (part.ravel() for part in grid)
    with mpmath.workdps(400):
        present = [1 / (1 + mpmath.exp(-x)) for x in log_odds]
        expected = [
            float(mpmath.log(p * mpmath.exp(x) + (1 - p) * int(y == 0)))
            for p, x, y in zip(present, logp, count, strict=True)
        ]
    found = Absence()(logp, log_odds, count).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-13)
    values = [np.array([-3.0, -0.5, -2.0]), np.array([2.0, -1.0, 0.5])]
    verify_grad(
        lambda *given: Absence()(*given, np.array([0.0, 0.0, 4.0])),
        values,
        rng=np.random.default_rng(0),
        mode="FAST_COMPILE",
    )
