"""AdaptiveMetropolis inside PyMC."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr

from omics_pymc import AdaptiveMetropolis, InputError, Slide
from omics_pymc.inference.density import compile_factors
from omics_pymc.inference.layout import Layout, flatten
from omics_pymc.inference.target import log_density

QUIET = {"progressbar": False, "compute_convergence_checks": False, "chains": 2}


@pytest.fixture(scope="module")
def model(means):
    return means.build()


def test_the_default_step_finds_the_exact_posterior(means, model):
    with model:
        idata = pm.sample(step=AdaptiveMetropolis(), cores=1, random_seed=0, **QUIET)
    means.assert_exact(idata.posterior)
    stats = idata.sample_stats
    assert 0.5 < stats["accept"].mean() < 1
    assert (stats["scaling"] == stats["scaling"].isel(draw=0)).all()


def test_workers_and_a_reused_step_give_the_same_draws(means, model):
    step = AdaptiveMetropolis(None, means.moves(model), model)

    def run(cores, seed):
        options = {"model": model, "step": step, "tune": 150, "draws": 50, **QUIET}
        return pm.sample(cores=cores, random_seed=seed, **options).posterior.to_dataset()

    alone = run(1, 1)
    xr.testing.assert_equal(run(2, 1), alone)
    assert not run(1, 2).equals(alone)


def test_a_pickled_step_or_a_restored_state_continues_the_same_chain(means, model):
    step = AdaptiveMetropolis(moves=means.moves(model), model=model, rng=3, sweeps=20)
    point, _ = step.step(model.initial_point())
    state, twin = step.sampling_state, cloudpickle.loads(cloudpickle.dumps(step))
    expected, _ = step.step(point)
    step.sampling_state = state
    np.testing.assert_equal(step.step(point)[0], expected)
    np.testing.assert_equal(twin.step(point)[0], expected)


def test_a_subset_follows_the_other_variables_as_they_change(means, model):
    step = AdaptiveMetropolis([model["mean"]], model=model, rng=0, sweeps=10)
    step.setup_chain(np.random.default_rng(0), 100, 1000)
    point, rows = model.initial_point(), len(means.table)
    residuals = []
    for number in range(1100):
        if number == 100:
            step.stop_tuning()
        centre = np.array(3.0 * (number % 2))
        point, _ = step.step(point | {"centre": centre})
        assert point["centre"] == centre
        residuals.append(point["mean"] - (centre + means.table.sum().to_numpy()) / (1 + rows))
    z = np.array(residuals[100:]) * np.sqrt(1 + rows)
    np.testing.assert_allclose([z[::2].mean(), z[1::2].mean(), z.std()], [0, 0, 1], atol=0.08)


def test_beside_a_discrete_step_that_decides_which_unit_owns_the_data():
    with pm.Model() as model:
        observed = pm.Data("observed", 0.0)
        label = pm.Bernoulli("label", 0.5)
        mean = pm.Normal("mean", [-1, 1], 1, shape=2)
        pm.Normal("y", mean[label], 1, observed=observed)
        step = AdaptiveMetropolis()
        pm.set_data({"observed": 1.0})
        draws = pm.sample(3000, step=step, cores=1, random_seed=0, **QUIET).posterior
    chance = 1 / (1 + np.exp(-1))  # y is N(-1, 2) or N(1, 2)
    assert draws["label"].mean() == pytest.approx(chance, abs=0.04)
    np.testing.assert_allclose(draws["mean"].mean(("chain", "draw")), [-chance, 1], atol=0.1)
    with pytest.raises(InputError, match="not 'label'"):
        AdaptiveMetropolis([label], model=model)


def test_a_stretch_about_the_prior_mean_crosses_a_funnel():
    with pm.Model() as model:
        centre, log_sd = pm.Normal("centre", 5, 0.1), pm.Normal("log_sd", 0, 1.5)
        pm.Normal("effect", centre, pm.math.exp(log_sd), shape=30)
        moves = [Slide({"log_sd": 1}, {"effect": 1}, about={"effect": centre})]
        step = AdaptiveMetropolis(moves=moves)
        draws = pm.sample(2000, step=step, cores=1, random_seed=0, **QUIET).posterior
    np.testing.assert_allclose([draws["log_sd"].mean(), draws["log_sd"].std()], [0, 1.5], atol=0.15)
    assert ((draws["effect"] - draws["centre"]) / np.exp(draws["log_sd"])).std() == pytest.approx(
        1, abs=0.03
    )
    with pytest.raises(InputError, match="also moves"):
        AdaptiveMetropolis(
            moves=[Slide({"centre": 1}, {"effect": 1}, about={"effect": centre})], model=model
        )


def test_factors_add_up_to_pymcs_density_with_transforms_and_potentials():
    with pm.Model() as model:
        bound = pm.HalfNormal("bound", 1.7)
        share = pm.Beta("share", 1.0, 4.0, shape=1)
        weights = pm.math.stack([1 - share, share], axis=-1)
        mixed = pm.NormalMixture("mixed", weights, 0.0, [0.1, 1.0], shape=(3, 1))
        pm.Poisson("counts", bound * pm.math.exp(mixed[:, 0]), observed=[1, 0, 4])
        pm.Potential("tilt", -0.3 * bound)
    layout = Layout.of(model)
    factors = compile_factors(model, layout)
    rng = np.random.default_rng(0)
    point = {s.value_name: rng.normal(size=s.shape) for s in layout.slots.values()}
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    assert log_density(factors, flatten(layout.slots, point)) == pytest.approx(expected, rel=1e-12)
    np.testing.assert_array_equal(np.flatnonzero(factors[2].reads), [0])


def test_other_data_of_another_size_hits_the_compile_cache(means, model):
    compile_factors(model, Layout.of(model))
    table = (means.table.iloc[:4] + 1).assign(a=1.0, b=2.0).rename(index=str.upper)
    other = type(means)(table).build()
    for factor in compile_factors(other, Layout.of(other)):
        stats = factor.terms.function.stats
        assert stats.cache_hits
        assert not stats.cache_misses
