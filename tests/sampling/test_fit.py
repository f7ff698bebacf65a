"""ModelBuilder.fit with each sampler, and the Fit that it returns."""

import multiprocessing
import os
import signal
import tempfile
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pymc as pm
import pytest
import xarray as xr

from omics_pymc import InputError, interval
from omics_pymc.inference import nuts, workers
from omics_pymc.inference.metropolis import chains as metropolis
from omics_pymc.testing import BuilderContract, mock_fit

RUNNERS = {"nuts": nuts.NutsChains, "metropolis": metropolis.MetropolisChains}
each_sampler = pytest.mark.parametrize("sampler", RUNNERS)


@pytest.fixture(autouse=True)
def ctrl_c_as_in_a_terminal():
    """A shell starts background jobs with Ctrl-C ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def fit(builder, sampler, **options):
    return builder.fit(sampler, **{"cores": 1, "random_seed": 1, "progressbar": False} | options)


class TestContract(BuilderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def builder(cls, means):
        return means


@pytest.mark.parametrize("sampler", [*RUNNERS, "laplace"])
def test_defaults_converge_to_the_exact_posterior(means, sampler):
    result = fit(means, sampler)
    assert result.converged
    assert result.sampling_seconds > 0
    posterior = result.idata.posterior
    means.assert_exact(posterior)
    np.testing.assert_allclose(posterior["signed"].sel(side="down"), -2 * posterior["mean"])
    np.testing.assert_array_equal(result.idata.observed_data["y"], means.table)
    table = result.diagnostics()
    assert list(table) == ["parameter", "r_hat", "ess_bulk", "ess_tail"]
    assert table["ess_bulk"].min() == result.run.convergence.ess_bulk >= 400
    assert "mean[E. coli/Shigella]" in set(table["parameter"])


@each_sampler
def test_later_rounds_continue_the_same_chains_on_any_number_of_cores(means, sampler, monkeypatch):
    monkeypatch.setattr(RUNNERS[sampler], "first_round", 50)
    grown = fit(means, sampler, cores=2, tune=300, random_seed=None)
    assert grown.converged
    assert grown.run.draws > 50
    at_once = fit(means, sampler, draws=grown.run.draws, tune=300, random_seed=grown.run.seed)
    xr.testing.assert_equal(grown.idata, at_once.idata)
    assert not multiprocessing.active_children()


def test_threads_give_the_same_draws_where_there_is_no_fork(means, monkeypatch):
    alone = fit(means, "metropolis", draws=100, tune=100, chains=3)
    monkeypatch.setattr(workers, "can_fork", lambda: False)
    threaded = fit(means, "metropolis", draws=100, tune=100, chains=3, cores=2)
    xr.testing.assert_equal(threaded.idata, alone.idata)


def test_a_workers_error_or_death_reaches_the_caller():
    worker = workers.start_worker(lambda code: os._exit(code) if code else 1 / code)
    with closing(worker):
        worker.submit(0)
        with pytest.raises(ZeroDivisionError):
            worker.result()
        if workers.can_fork():
            worker.submit(1)
            with pytest.raises(pm.exceptions.SamplingError, match="died"):
                worker.result()


def test_thinning_keeps_evenly_spaced_draws(means, monkeypatch):
    whole = fit(means, "metropolis", draws=5000, tune=200)
    monkeypatch.setattr(metropolis, "_MOST_KEPT", 1200)
    monkeypatch.setattr(metropolis.MetropolisChains, "longest", 5000)
    monkeypatch.setattr("omics_pymc.inference.diagnostics.MIN_ESS", 1e9)
    thinned = fit(means, "metropolis", tune=200)
    assert (thinned.run.thin, thinned.run.draws) == (8, 625)
    np.testing.assert_array_equal(
        thinned.idata.posterior["mean"], whole.idata.posterior["mean"][:, 7::8]
    )


def test_hopeless_chains_are_tuned_again_and_stop_at_the_budget(means, monkeypatch):
    monkeypatch.setattr(metropolis.MetropolisChains, "longest", 4000)
    monkeypatch.setattr("omics_pymc.inference.diagnostics.MIN_ESS", 1e9)
    result = fit(means, "metropolis", chains=2)
    assert (result.run.tune, result.run.draws * result.run.thin) == (5000, 4000)
    means.assert_exact(result.idata.posterior)


@each_sampler
@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM] * 2], ids=["ctrl-c", "term"])
def test_a_signal_keeps_the_draws_and_marks_the_tables(means, sampler, signals, monkeypatch):
    advance = RUNNERS[sampler].advance

    def advance_and_interrupt(self, steps):
        counts = advance(self, steps)
        if min(counts) > self.tune + 500:
            for number in signals:  # as a terminal or a scheduler sends them: to every process
                for worker in multiprocessing.active_children():
                    os.kill(worker.pid, number)
                signal.raise_signal(number)
            return advance(self, steps)
        return counts

    monkeypatch.setattr(RUNNERS[sampler], "advance", advance_and_interrupt)
    result = fit(means, sampler, draws=1_000_000, tune=300, cores=2)
    assert result.run.interrupted
    assert not result.converged
    assert "interrupted" in result.verdict
    assert set(result.diagnostics()["warning"]) == {"interrupted, not converged"}
    means.assert_exact(result.idata.posterior, tolerance=0.25)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize(
    ("failing", "name"),
    [
        ("omics_pymc.inference.posterior.BackTransform.__call__", "idle_log__"),
        ("omics_pymc.inference.diagnostics.Monitor.judge", "idle"),
        ("omics_pymc.inference.rounds.to_datatree", "idle"),
        ("omics_pymc.fit.Fit.__init__", "idle"),
    ],
)
def test_an_error_after_sampling_keeps_the_draws(means, failing, name, monkeypatch, tmp_path):
    expected = mock_fit(means).idata.posterior["mean"].values
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock.patch(failing, side_effect=KeyError("lost")), pytest.raises(KeyError) as raised:
        mock_fit(means)
    (path,) = tmp_path.glob("*/draws.nc")
    assert str(path) in raised.value.__notes__[0]
    for idata in raised.value.idata, xr.load_datatree(path):
        assert name in idata.posterior
        np.testing.assert_array_equal(idata.posterior["mean"], expected)


@each_sampler
def test_a_fit_leaves_no_temporary_files(means, sampler, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fit(means, sampler, draws=5, tune=5)
    assert not list(tmp_path.iterdir())


def test_more_than_a_few_divergences_are_not_convergence(means):
    sound = fit(means, "nuts", draws=500)

    def with_divergences(count, draws=500):
        return means.result(sound.idata, replace(sound.run, divergences=count, draws=draws))

    assert with_divergences(5).converged
    assert with_divergences(8, draws=2000).converged
    assert not with_divergences(9, draws=2000).converged
    assert "6 of 2,000 transitions diverged" in with_divergences(6).verdict
    assert set(with_divergences(6).diagnostics()["warning"]) == {"not converged"}


@each_sampler
def test_the_time_limit_holds_even_while_tuning(means, sampler):
    result = fit(means, sampler, tune=1_000_000, chains=2, max_seconds=0.01)
    assert not result.converged
    assert "time limit (max_seconds) while it was still tuning" in result.verdict
    assert np.isfinite(result.idata.posterior["mean"]).all()


def test_a_stop_during_retuning_falls_back_on_the_draws_before_it(means, monkeypatch):
    retune = metropolis.MetropolisChains.retune

    def retune_for_long_and_interrupt(self, steps):
        retune(self, 1000 * steps)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(metropolis.MetropolisChains, "retune", retune_for_long_and_interrupt)
    monkeypatch.setattr("omics_pymc.inference.diagnostics.MIN_ESS", 1e9)
    result = fit(means, "metropolis", chains=2)
    assert (result.run.interrupted, result.run.draws * result.run.thin) == (True, 2000)


def test_a_subclass_is_sampled_with_its_own_density(means):
    class Tied(type(means)):
        def build(self):
            with super().build() as model:
                pm.Potential("tie", -50 * (model["mean"][0] - model["mean"][3]) ** 2)
            return model

    mean = fit(Tied(means.table), "metropolis", draws=500).idata.posterior["mean"].values
    assert np.std(mean[..., 0] - mean[..., 3]) == pytest.approx(0.1, rel=0.1)
    assert abs(np.mean(mean[..., 0] - mean[..., 3])) < 0.3  # about 5 without the tie


def test_nuts_is_as_exact_without_a_laplace_fit(means, monkeypatch):
    assert fit(means, "nuts", draws=1).run.tune == 200
    monkeypatch.setattr(nuts, "_MOST_WHITENED", 0)
    result = fit(means, "nuts")
    assert result.run.tune == 400
    means.assert_exact(result.idata.posterior)


def test_laplace_is_as_exact_from_a_compiled_gradient(means, monkeypatch):
    monkeypatch.setattr("omics_pymc.inference.approximate._MOST_BY_DIFFERENCES", 0)
    means.assert_exact(fit(means, "laplace").idata.posterior, tolerance=0.07)


def test_laplace_reports_a_poor_approximation(means):
    class HeavyTailed(type(means)):
        def build(self):
            with pm.Model() as model:
                pm.Cauchy("x", 0, 1, shape=6)
            return model

    result = fit(HeavyTailed(means.table), "laplace")
    assert result.run.pareto_k > 0.7
    assert not result.converged
    assert "Pareto k" in result.verdict


def test_the_progress_bar_goes_to_standard_error(means, capsys):
    fit(means, "metropolis", draws=10, tune=10, progressbar=True)
    out, err = capsys.readouterr()
    assert not out
    assert "20/20" in err


@pytest.mark.parametrize(
    "option",
    [
        {"draws": 0},
        {"tune": 1.5},
        {"chains": 0},
        {"cores": -1},
        {"random_seed": "a"},
        {"max_seconds": 0},
    ],
)
def test_bad_arguments_are_named(means, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} is"):
        means.fit(**option)


def test_initial_values_are_used_and_checked(means, monkeypatch):
    monkeypatch.setattr(means, "start", lambda model: {"idle": 100.0}, raising=False)
    assert np.median(mock_fit(means).idata.posterior["idle"]) == pytest.approx(100, rel=0.1)
    monkeypatch.setattr(means, "start", lambda model: {"idel": 1.0})
    with pytest.raises(InputError, match="'idel'"):
        means.fit()


@pytest.mark.parametrize("shape", [(1, 2), (2,), (40, 3, 2), (101, 4)])
def test_interval_equals_numpys_quantiles(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    if draws.ndim > 1:
        draws.flat[1] = np.nan
    before, expected = draws.copy(), np.quantile(draws, [0.5, 0.025, 0.975], axis=0)
    np.testing.assert_allclose(list(interval(draws, 0.95).values()), expected, rtol=1e-12)
    np.testing.assert_array_equal(draws, before)


def test_interval():
    found = interval(np.arange(101.0)[:, None] * [1, 2], 0.9)
    np.testing.assert_allclose(list(found.values()), [[50, 100], [5, 10], [95, 190]])
    assert list(found) == ["estimate", "lower", "upper"]
    with pytest.raises(InputError, match="prob is 95"):
        interval([1.0], 95)
