"""Large screens: streaming, keeping the best, resuming, Dask; and refits that lose nothing."""

import os
import re
import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import omics_pymc
from omics_pymc import InputError
from omics_pymc.testing import mock_fit
from scdeco_pymc import CopulaModel, refit
from scdeco_pymc.screening import parts, tasks
from scdeco_pymc.screening import run as running

FIT = CopulaModel.fit


def mocked(builder):
    """A mock fit, while `CopulaModel.fit` is patched."""
    with mock.patch.object(CopulaModel, "fit", FIT):
        return mock_fit(builder)


def test_a_killed_run_resumes_to_the_same_result(run, counts, tmp_path, small_blocks):
    expected, write, written = run(), parts.Checkpoint.write, []

    def die_after_six(self, name, table):
        if len(written) == 6:
            raise KeyboardInterrupt
        written.append(write(self, name, table))

    with (
        mock.patch.object(parts.Checkpoint, "write", die_after_six),
        pytest.raises(KeyboardInterrupt),
    ):
        run(out=tmp_path)
    with mock.patch.object(parts.Checkpoint, "write", autospec=True, side_effect=write) as spy:
        pd.testing.assert_frame_equal(run(out=tmp_path), expected, check_exact=True)
    assert spy.call_count == 15 - 6
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "screen.parquet"), expected)
    with pytest.raises(InputError, match="other data or with other options"):
        run(counts.assign(g5=counts["g5"] + 1), out=tmp_path)


def test_the_best_rows_keep_their_q_values_and_all_stream_to_parquet(run, tmp_path, small_blocks):
    given, keys = {"correlation": "~ Group + arm"}, ["feature1", "feature2", "term"]
    whole, best = run(**given), run(**given, top=7, out=tmp_path)
    expected = whole.sort_values("p_value").groupby("term").head(7).reset_index(drop=True)
    pd.testing.assert_frame_equal(best, expected)
    assert best.attrs["rows"] == {"ok": len(whole)}
    streamed = pd.read_parquet(tmp_path / "screen.parquet").astype(whole.dtypes)
    pd.testing.assert_frame_equal(whole[keys].merge(streamed), whole)


def test_a_large_screen_waits_on_disk_and_a_huge_one_needs_top(run, results, monkeypatch):
    monkeypatch.setattr(running, "MANY_ROWS", 100)
    found = run()
    assert found["feature1"].dtype == "category"
    pd.testing.assert_frame_equal(found.astype(results.dtypes), results)
    monkeypatch.setattr(running, "MOST_ROWS", 100)
    with pytest.raises(InputError, match=r"276 rows.*top="):
        run()


def test_dask_gives_the_same_result_when_a_worker_process_is_killed(run, small_blocks):
    expected, collect, killed = run(), tasks.Workers._collect, []
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its status server too
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, **loopback, scheduler_kwargs=scheduler
    )
    with cluster, Client(cluster) as client:

        def kill_the_busiest(*arguments):
            name, result = collect(*arguments)
            if isinstance(result, pd.DataFrame) and not killed:
                busiest = max((held := client.has_what()), key=lambda address: len(held[address]))
                killed.append(client.run(os.getpid)[busiest])
                os.kill(killed[0], signal.SIGKILL)
            return name, result

        with mock.patch.object(tasks.Workers, "_collect", kill_the_busiest):
            found = run(client=client)
        assert killed[0] not in (os.getpid(), *client.run(os.getpid).values())
    pd.testing.assert_frame_equal(found, expected)


def test_hits_are_refitted_with_the_screens_design(results, counts, cells):
    with mock.patch.object(CopulaModel, "fit", autospec=True) as fit:
        fit.return_value.run.interrupted = False
        fits = refit(results, counts, cells, top=2, correlation="~ T(Group, 'Post') + arm", draws=5)
    assert (next(iter(fits)), len(fits)) == (("g0", "g1"), 2)
    (builder,), options = fit.call_args_list[0]
    assert options == {"draws": 5}
    for predictor in builder.predictors:
        assert [term.name for term in predictor.design.groups] == ["1|donor", "Group[Pre]|donor"]
    assert builder.arguments()["depth"] == ["depth", "depth"]

    quick = {"donor": None, "sampler": "laplace", "progressbar": False}
    (fit,) = refit(results, counts, cells, top=1, **quick).values()
    assert fit.summary().loc["tau1", "estimate"] == pytest.approx(results["estimate"][0], abs=0.15)
    with pytest.raises(InputError, match="does not remember"):
        refit(pd.DataFrame(results.to_dict()), counts, cells)


def test_a_refit_after_by_is_confined_to_its_level(run, counts, cells):
    cells = cells.assign(kind=np.arange(len(cells)) % 2)
    with mock.patch.object(CopulaModel, "fit", mocked):
        fits = refit(run(cells=cells, by="kind"), counts, cells, top=2, donor=None)
    assert set(fits) == {("0", "g0", "g1"), ("1", "g0", "g1")}
    assert list(fits["1", "g0", "g1"].builder.values.index) == list(cells.index[1::2])


def test_an_interrupted_fit_is_the_last(results, counts, cells, tmp_path):
    def interrupted(builder):
        fit = mocked(builder)
        fit.run = replace(fit.run, interrupted=True)
        return fit

    with (
        mock.patch.object(CopulaModel, "fit", interrupted),
        pytest.warns(UserWarning, match="Interrupted at pair 1 of 3"),
    ):
        assert len(refit(results, counts, cells, top=3, donor=None, out=tmp_path)) == 1
    assert omics_pymc.load(tmp_path / "refit1.nc").run.interrupted


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_keeps_the_finished_fits(results, counts, cells, error, tmp_path, monkeypatch):
    def fail_on_the_second(builder):
        if builder.features != ("g0", "g1"):
            raise error
        return mocked(builder)

    monkeypatch.setattr(CopulaModel, "fit", fail_on_the_second)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(error) as raised:
        refit(results, counts, cells, top=3, donor=None)
    folder = re.search(r"and in (.*) for", raised.value.__notes__[0])[1]
    saved, kept = omics_pymc.load(f"{folder}/refit1.nc"), raised.value.fits["g0", "g1"]
    pd.testing.assert_frame_equal(saved.summary(), kept.summary())
