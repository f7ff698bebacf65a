"""The Metropolis kernel on targets with known moments, without PyMC."""

import copy
from functools import partial

import numpy as np
import pytest
from scipy import stats

from omics_pymc import Block, InputError, Slide
from omics_pymc.inference.diagnostics import diagnose
from omics_pymc.inference.layout import Slot
from omics_pymc.inference.metropolis import kernels
from omics_pymc.inference.metropolis.chain import Chain
from omics_pymc.inference.metropolis.probe import NO_OWNER, Plan
from omics_pymc.inference.metropolis.scheme import Scheme
from omics_pymc.inference.target import Factor, PlacedMove, log_density


def slots_of(**shapes):
    slots, offset = {}, 0
    for name, shape in shapes.items():
        slots[name] = Slot(name, offset, shape, ("unit", "entry", "more")[: len(shape)])
        offset = slots[name].span.stop
    return slots, offset


def factors_of(size, *functions):
    return [Factor(lambda x, f=f: np.ravel(f(x)) * 1.0, np.ones(size, bool)) for f in functions]


def prepare(functions, moves, start=0.0, **shapes):
    slots, size = slots_of(**shapes)
    factors = factors_of(size, *functions)
    placed = moves and [move.place(slots) for move in moves]
    return factors, Scheme.prepare(factors, slots, np.full(size, start), placed)


def draw(factors, chain, tune, draws, seed=0):
    rng = np.random.default_rng(seed)
    positions = np.empty((tune + draws, len(chain.x)))
    for sweep in range(tune + draws):
        if sweep == tune:
            chain.stop_tuning()
        chain.sweep(factors, rng)
        positions[sweep] = chain.x
    assert chain.logp == pytest.approx(log_density(factors, chain.x))
    return positions[tune:]


def sample(functions, moves, draws=4000, start=0.0, **shapes):
    factors, scheme = prepare(functions, moves, start, **shapes)
    x = scheme.overdispersed_start(factors, np.random.default_rng(1))
    return draw(factors, scheme.chain(factors, x, scheme.tune), scheme.tune, draws)


def assert_mean(values, expected, least_ess=150):
    """The mean of each column is within 4.5 Monte Carlo errors, and those are small."""
    values = values.reshape(len(values), -1) * 1.0
    ess = diagnose(values[None], tail=False)[:, 1]
    assert ess.min() > least_ess
    np.testing.assert_array_less(
        abs(values.mean(axis=0) - expected), 4.5 * values.std(axis=0) / np.sqrt(ess)
    )


def assert_standard_normal(z, least_ess=150):
    assert_mean(z, 0, least_ess)
    assert_mean(z**2, 1, least_ess)


@pytest.mark.parametrize("moves", [None, [Block(["x"])]], ids=["laplace", "adapted"])
def test_correlated_normal_with_scales_far_apart(moves):
    sd, mean = np.array([1e-3, 0.05, 1, 10]), np.array([2.0, -1, 5, 30])
    whiten = np.linalg.inv(np.linalg.cholesky(np.outer(sd, sd) * (0.99 + 0.01 * np.eye(4))))
    x = sample([lambda x: -((whiten @ (x - mean)) ** 2) / 2], moves, x=(4,))
    assert_standard_normal((x - mean) @ whiten.T, least_ess=1000)


def straighten(x):
    """Turn bananas, laid end to end, into standard normal pairs."""
    first, second = x[..., ::2], x[..., 1::2]
    return np.stack([first, (second - first**2) / 0.7], axis=-1)


def test_banana():
    """Visits to its tips are rare and long, so only many chains show the Monte Carlo error."""
    x = sample([lambda x: -(straighten(x) ** 2) / 2], [Block(["x"], along="unit")], x=(200, 2))
    z = straighten(x)
    np.testing.assert_allclose(z.mean(axis=(0, 1)), 0, atol=0.02)
    np.testing.assert_allclose((z**2).mean(axis=(0, 1)), 1, atol=0.04)


@pytest.mark.parametrize("close", [False, True], ids=["independent", "reflected"])
def test_sweeps_leave_exact_draws_exact_whatever_the_proposal(close):
    count, rng = 40_000, np.random.default_rng(0)
    x = rng.normal(size=(count, 2)) * [1, 0.7]
    x[:, 1] += x[:, 0] ** 2
    factors = factors_of(x.size, lambda x: -(straighten(x) ** 2).sum(axis=-1) / 2)
    mean, root = np.tile([0.4, 0.3], (count, 1)), np.tile([[0.8, 0], [0.3, 1.5]], (count, 1, 1))
    move = PlacedMove(np.arange(x.size).reshape(x.shape), mean=mean, root=root, accurate=close)
    chain = Chain(factors, [move], [Plan((0,), {0: np.arange(count, dtype="i4")})], x.ravel(), 0)
    chain.proposals[0].units["trials"] = 5  # as after tuning
    (after,) = draw(factors, chain, 19, 1, seed=1)
    assert (after != x.ravel()).mean() > 0.9
    assert_standard_normal(straighten(after))


@pytest.mark.parametrize(
    "moves",
    [None, [Block(["x"], along="unit"), Slide(shift={"v": 2}, stretch={"x": 1})]],
    ids=["default", "slide"],
)
def test_funnel(moves):
    def funnel(x):
        return np.append(-(x[0] ** 2) / 18, -(x[1:] ** 2) * np.exp(-x[0]) / 2 - x[0] / 2)

    x = sample([funnel], moves, draws=5000 if moves else 25_000, v=(), x=(3,))
    assert_standard_normal(x[:, 0] / 3, least_ess=400 if moves else 50)
    assert_standard_normal(x[:, 1:] * np.exp(-x[:, :1] / 2))


@pytest.mark.parametrize("moves", [None, [Block(["x"], along="unit")]], ids=["joint", "units"])
def test_bounded_with_the_mode_on_the_bound(moves):
    x = sample([lambda x: np.where(x > 0, -x, -np.inf)], moves, start=1.0, x=(2,))
    assert x.min() > 0
    assert_mean(x, 1)
    assert_mean(x > 2, np.exp(-2))


def test_independent_units_are_weighed_in_one_evaluation_and_adapt_separately():
    rng = np.random.default_rng(2)
    sd, mean = 10 ** rng.uniform(-3, 1, (100, 2)), rng.normal(size=(100, 2))
    cells, calls = rng.permutation(200), []

    def terms(x):
        calls.append(1)
        return (-(((x - mean.ravel()) / sd.ravel()) ** 2) / 2)[cells]

    factors, scheme = prepare([terms], [Block(["x"], along="unit")], x=(100, 2))
    np.testing.assert_array_equal(scheme.plans[0].owners[0], cells // 2)
    assert len(calls) < 30
    x = draw(factors, scheme.chain(factors, scheme.start, 1000), 1000, 2000)
    assert len(calls) < 3300
    assert_standard_normal((x - mean.ravel()) / sd.ravel(), least_ess=300)


def test_units_may_run_along_several_dims():
    slots, _ = slots_of(a=(2, 3), b=(2, 3, 2))
    index = Block(["a", "b"], along=("entry", "unit")).place(slots).index
    np.testing.assert_array_equal(index[1], [3, 12, 13])  # entry 0 of unit 1


def test_units_visit_both_of_two_distant_modes():
    def mixture(x):
        return np.logaddexp(np.log(0.7) - x**2 / 2, np.log(0.3) - (x - 9) ** 2 / 2)

    x = sample([mixture], [Block(["x"], along="unit")], x=(20,))
    assert_mean(x > 4.5, 0.3)


def test_the_walk_carries_a_unit_that_is_much_narrower_given_the_rest():
    def terms(x):
        pairs = x[1:].reshape(-1, 2)
        return np.r_[-(x[0] ** 2), -(((pairs[:, 0] - x[0]) / 0.01) ** 2), -(pairs[:, 1] ** 2)] / 2

    moves = [Block(["x"], along="unit"), Slide(shift={"level": 1, "x": [1, 0]})]
    x = sample([terms], moves, level=(), x=(10, 2))
    assert_standard_normal(np.c_[x[:, 0], (x[:, 1::2] - x[:, :1]) / 0.01, x[:, 2::2]], 200)


def test_coupled_units_go_one_at_a_time():
    functions = [lambda x: -(x**2) / 2, lambda x: -2 * x.sum() ** 2]
    moves = [Block(["x"], along="unit")]
    assert prepare(functions, moves, x=(3,))[1].plans[0].coupled
    x = sample(functions, moves, x=(3,))
    assert_mean(x.sum(axis=1) ** 2, 3 / 13)


def test_only_the_factor_that_couples_units_is_evaluated_for_each():
    calls = []

    def separable(x):
        calls.append(1)
        return -(x**2) / 2

    functions = [separable, lambda x: -((x.sum() - 5) ** 2) / 2]
    factors, scheme = prepare(functions, [Block(["x"], along="unit")], x=(9,))
    assert scheme.plans[0].coupled == (1,)
    x = draw(factors, scheme.chain(factors, scheme.start, 500), 500, 4000)
    assert len(calls) < 5000
    assert_standard_normal((x - 0.5) / np.sqrt(0.9))
    assert_standard_normal((x.sum(axis=1) - 4.5) / np.sqrt(0.9))


def test_a_term_that_looked_unowned_is_traced_when_it_changes():
    functions = [lambda x: -(x**2) / 18, lambda x: np.where(x[::-1] > 2, -np.inf, 0)]
    factors, scheme = prepare(functions, [Block(["x"], along="unit")], x=(5,))
    assert (scheme.plans[0].owners[1] == NO_OWNER).all()
    chain = scheme.chain(factors, scheme.start, 500)
    x = draw(factors, chain, 500, 3000)
    np.testing.assert_array_equal(chain.plans[0].owners[1], [4, 3, 2, 1, 0])
    assert x.max() < 2
    assert_mean(x < 0, 0.5 / 0.747507)  # the normal CDF at 2/3


def test_coupling_that_the_probe_missed_is_found_while_sampling():
    functions = [lambda x: -(x**2) / 200, lambda x: np.where(x.sum() > 6, -np.inf, 0)]
    factors, scheme = prepare(functions, [Block(["x"], along="unit")], x=(2,))
    assert not scheme.plans[0].coupled
    x = draw(factors, scheme.chain(factors, scheme.start, 500), 500, 4000)
    assert x.sum(axis=1).max() < 6
    assert_mean(x.sum(axis=1) < 0, 0.5 / 0.664313)  # the normal CDF at 6 / sqrt(200)


def test_a_slide_skips_only_the_factors_that_cancel_along_it():
    functions = [
        lambda x: -(x**2) / 2,
        lambda x: -(((x[0] + x[1]) / 0.01) ** 2) / 2,
        lambda x: np.where(x[0] > 50, -np.inf, 0),
    ]
    moves = [Slide(shift={"a": 1, "b": -1})]
    assert prepare(functions, moves, a=(), b=())[1].plans[0].factors == (0, 2)
    assert_standard_normal(sample(functions, moves, a=(), b=())[:, 0] * np.sqrt(2), 500)


@pytest.mark.parametrize("owners", [{}, {0: np.arange(2, dtype="i4")}], ids=["alone", "together"])
def test_a_slide_wrongly_taken_for_invariant_is_caught(owners):
    factors = factors_of(2, lambda x: -(x**2) / 2, lambda x: -1.5 * x**2)
    slide = PlacedMove(np.arange(2)[:, None], np.ones((2, 1)), np.zeros((2, 1)))
    chain = Chain(factors, [slide], [Plan((0,), owners)], np.zeros(2), 500)
    assert_standard_normal(2 * draw(factors, chain, 500, 3000))
    assert bool(chain.plans[0].owners) == bool(owners)


def test_a_stretch_about_a_point_keeps_each_units_distribution():
    """With no block to correct it, a wrong Jacobian or flow would show: x - 2 is Gamma(3)."""
    slots, size = slots_of(x=(6,))
    factors = factors_of(size, lambda x: 2 * np.log(x - 2) - x)
    move = Slide(shift={"x": -1}, stretch={"x": 0.5}, along="unit").place(slots)
    chain = Chain(
        factors, [move], [Plan((0,), {0: np.arange(6, dtype="i4")})], np.full(6, 3.0), 200
    )
    assert_mean(draw(factors, chain, 200, 4000), 5)


@pytest.mark.parametrize(
    "move",
    [
        Slide({"x": 1}, along="unit"),
        Slide({"x": 1}, along="unit", spare_spike=True),
        Slide({"x": [1, -2]}, {"x": [0.5, 0]}, along="unit"),
        Block(["x"], along="unit", swap=True),
        Block(["x"], along="unit", at={"entry": 1}),
    ],
)
def test_moves_on_an_asinh_scale_leave_exact_draws_exact(move):
    n, knee, rng = 20_000, 0.2, np.random.default_rng(0)
    mean, sd = np.array([0.5, -0.2]), np.array([1.0, 0.6])

    def terms(u):
        z = (knee * np.sinh(u).reshape(n, 2) - mean) / sd
        return np.log(np.cosh(u)) - z.ravel() ** 2 / 2

    factors, start = factors_of(2 * n, terms), np.arcsinh(rng.normal(mean, sd, (n, 2)) / knee)
    placed = move.place({"x": Slot("x", 0, (n, 2), ("unit", "entry"), knee)})
    plan = Plan((0,), {0: np.arange(2 * n, dtype=np.int32) // 2})
    (end,) = draw(factors, Chain(factors, [placed], [plan], start.ravel(), 0), 0, 25)[-1:]
    z = (knee * np.sinh(end).reshape(n, 2) - mean) / sd
    assert (end != start.ravel()).mean() > 0.45
    assert (end[::2] == start[:, 0]).all() == bool(getattr(move, "at", None))
    assert min(stats.kstest(column, "norm").pvalue for column in z.T) > 0.001


def test_a_slide_gathers_the_entries_of_each_unit():
    slots = {
        "group": Slot("group", 0, (2,), ("unit",)),
        "member": Slot("member", 2, (4,), ("row",)),
    }
    rates = {"group": 1, "member": [1, 2, 3, 4]}
    move = Slide(rates, along="unit", units={"member": [1, 0, 1, 1]}).place(slots)
    x, y = np.zeros(6), np.zeros(6)
    for unit, t in enumerate([1.0, 10.0]):
        kernels.slide(x, y, move.index, *move.rates(x), unit, t)
    np.testing.assert_array_equal(y, [1, 10, 10, 2, 30, 40])


def test_a_move_may_be_made_in_only_some_sweeps():
    moves = [Block(["a"]), Block(["b"], every=3)]
    x = sample([lambda x: -(x**2) / 2], moves, a=(), b=())
    assert len(set(np.flatnonzero(np.diff(x[:, 1])) % 3)) == 1
    assert_standard_normal(x)


def test_nothing_adapts_after_tuning():
    moves = [Block(["x"], along="unit"), Slide(shift={"x": 1})]
    factors, scheme = prepare([lambda x: -(x**2)], moves, x=(3, 2))
    chain = scheme.chain(factors, scheme.start, 1000)
    draw(factors, chain, 200, 1)  # well short of the schedule
    before = copy.deepcopy(chain.proposals)
    draw(factors, chain, 0, 900)
    for old, new in zip(before, chain.proposals, strict=True):
        np.testing.assert_equal(new.parameters, old.parameters)
        np.testing.assert_equal(*(p.units[["scale", "independence"]] for p in (new, old)))


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (partial(Block, ["x", "z"]), "names 'z'.*Choose from 'x', 'y'"),
        (partial(Block, ["x", "y"], along="entry"), "'y' has dims"),
        (partial(Block, ["x", "y"], along="unit"), "different unconstrained lengths"),
        (partial(Block, []), "at least one variable"),
        (partial(Block, ["x"], repeat=0), "repeat is 0"),
        (partial(Slide, shift={"x": [1, 2, 3]}), "does not broadcast"),
        (partial(Slide, stretch={"x": np.nan}), "finite"),
    ],
)
def test_bad_moves_are_explained(move, message):
    with pytest.raises(InputError, match=message):
        move().place(slots_of(x=(3, 2), y=(4,))[0])


def test_a_term_that_drifts_by_less_than_rounding_does_not_couple_the_units():
    factors = factors_of(8, lambda x: np.append(-(x**2) / 2, 1.5e-7 * x[0]))
    plan = Plan((0,), {0: np.array([*range(8), NO_OWNER], np.int32)})
    chain = Chain(factors, [PlacedMove(np.arange(8)[:, None])], [plan], np.zeros(8), 100)
    chain.terms[0][-1] = 2e-6  # as after many such steps
    assert_standard_normal(draw(factors, chain, 100, 2000))
    assert not chain.plans[0].coupled
