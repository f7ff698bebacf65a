"""What both commands share: the folder of results, safe tables and the page."""

import csv
import subprocess
import sys
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import typer
from bs4 import BeautifulSoup
from typer.testing import CliRunner

from omics_pymc.errors import InputError
from omics_pymc.presentation.console import application, command
from omics_pymc.presentation.options import Destination
from omics_pymc.presentation.output import Output, write_csv
from omics_pymc.presentation.plotting import forest
from omics_pymc.presentation.report import Plot, Report, Section

TABLE = pd.DataFrame({"taxon": ["a"], "estimate": [1.5]})
NAMES = ["a.csv", "b.csv", "report.html"]
MARKUP = '<script>alert(1)</script> & "$\\x$" 菌\x07'


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("package", ["paramedic_pymc", "scdeco_pymc"])
def test_help_imports_nothing_slow(package):
    code = (
        f"import sys; from {package}.presentation.cli import app\n"
        "app(['fit', '-h'], standalone_mode=False)\n"
        "sys.exit(', '.join({'numpy', 'pandas', 'pymc', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert "overwrite" in done.stdout


@pytest.mark.parametrize(
    ("error", "status"), [(InputError("no [red]taxon[/x]"), 2), (OSError("no [red]taxon[/x]"), 1)]
)
def test_an_error_is_one_message(error, status):
    app = application("test")

    @app.command()
    @command
    def fail(destination: Destination):
        assert destination.out.name == "x"
        raise error

    result = CliRunner().invoke(app, ["fail", "--out", "x"])
    assert result.exit_code == status
    assert "no [red]taxon[/x]" in result.stderr
    assert result.stderr.count("\n") == 1


def test_earlier_results_are_replaced_only_when_asked_and_all_together(tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    Output(Destination(tmp_path), NAMES).write({"a": TABLE, "b": TABLE})
    with pytest.raises(InputError, match=r"'a.csv', 'b.csv'.*--overwrite"):
        Output(Destination(tmp_path), NAMES)
    Output(Destination(tmp_path, overwrite=True), NAMES).write({"a": TABLE.assign(estimate=2)})
    assert contents(tmp_path) == {"mine.txt": "keep", "a.csv": '"taxon","estimate"\n"a",2\n'}


@pytest.mark.parametrize("edited", [False, True])
def test_overwrite_replaces_only_what_a_run_wrote(tmp_path, edited):
    if edited:
        Output(Destination(tmp_path), NAMES).write({"a": TABLE, "b": TABLE})
    mine = {"a.csv": "measured", "b.csv": "typed"}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    destination = Destination(tmp_path, overwrite=True)
    with pytest.raises(InputError, match=r"'a.csv', 'b.csv', which no earlier run"):
        Output(destination, NAMES)
    Output(destination, ["c.csv"], unwritten=NAMES).write({"c": TABLE})
    assert contents(tmp_path).items() > mine.items()


def test_an_earlier_table_that_this_run_lacks_goes_with_the_rest(tmp_path):
    Output(Destination(tmp_path), NAMES).write({"a": TABLE, "b": TABLE})
    Output(Destination(tmp_path), ["other.csv"]).write({"other": TABLE})
    Output(Destination(tmp_path, True), ["a.csv"], unwritten=["b.csv"]).write({"a": TABLE})
    assert set(contents(tmp_path)) == {"a.csv", "other.csv"}


def test_paths_may_start_at_home_and_name_a_sheet(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "book.xlsx").touch()
    output = Output(Destination(Path("~/out")), NAMES)
    parts = {output.workspace("same", [Path(f"~/book.xlsx#{sheet}"), None]) for sheet in "ab"}
    assert [path.parent for path in parts] == [tmp_path / "out"] * 2


def test_an_input_is_never_replaced(tmp_path):
    (tmp_path / "a.csv").write_text("measured")
    with pytest.raises(InputError, match="is an input"):
        Output(Destination(tmp_path, overwrite=True), NAMES, [tmp_path / "." / "a.csv", None])
    with pytest.raises(InputError, match="not a folder"):
        Output(Destination(tmp_path / "a.csv" / "out"), NAMES)


def test_a_failed_write_leaves_the_earlier_results_whole(tmp_path):
    class FullDisk:
        def save(self, path):
            raise OSError("No space left on device")

    Output(Destination(tmp_path), NAMES).write({"a": TABLE})
    earlier = sorted(tmp_path.iterdir()), contents(tmp_path)
    with pytest.raises(OSError, match="No space"):
        Output(Destination(tmp_path, overwrite=True), NAMES).write({"b": TABLE}, fit=FullDisk())
    assert (sorted(tmp_path.iterdir()), contents(tmp_path)) == earlier


def test_two_runs_into_one_folder_both_survive(tmp_path):
    first, second = (Output(Destination(tmp_path), NAMES) for _ in range(2))
    first.write({"a": TABLE})
    with pytest.raises(InputError, match="appeared"):
        second.write({"a": TABLE.assign(estimate=2)})
    assert sorted(pd.read_csv(p).estimate[0] for p in tmp_path.rglob("a.csv")) == [1.5, 2]


def test_unsound_results_are_written_and_exit_with_3(tmp_path):
    with pytest.raises(typer.Exit) as stopped:
        Output(Destination(tmp_path), NAMES).write({}, Report("t", "Not so", False, {}, (), ()))
    assert stopped.value.exit_code == 3
    assert "Not so" in contents(tmp_path)["report.html"]


def test_names_never_become_formulas_and_otherwise_survive(tmp_path):
    active = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"]
    inert = ["Böck [x]/2", 'a,"b"', "001", "NA", "-80"]
    names = pd.Index(active + inert, name="=id")
    table = pd.DataFrame({"value": -0.1 - 0.2, "kind": pd.Categorical(names)}, index=names)
    write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines())
    assert header == ["'=id", "value", "kind"]
    expected = [f"'{name}" for name in active] + inert
    assert rows == [[name, repr(-0.1 - 0.2), name] for name in expected]


def test_names_stay_text_in_a_page_that_needs_no_network():
    rows = pd.DataFrame({"estimate": 1.0, "lower": 0.0, "upper": 2.0}, index=[MARKUP])
    plot = Plot(lambda ax: forest(ax, rows, [True], ("a", "b")), MARKUP)
    table = pd.DataFrame({MARKUP: [MARKUP] * 101})
    section = Section(MARKUP, MARKUP, [plot], table, "t.csv")
    html = Report(MARKUP, MARKUP, True, {MARKUP: MARKUP}, [MARKUP], [section]).html()
    page = BeautifulSoup(html, "html.parser")
    assert not page.select("script, link, iframe")
    assert {tag.text for tag in page.select("title, h1, dt, dd, li, th, td, .verdict")} == {MARKUP}
    assert "first 100 of 101 rows" in page.text
    drawing = ElementTree.fromstring(
        b64decode(page.img["src"].removeprefix("data:image/svg+xml;base64,"))
    )
    assert MARKUP[:-1] in "".join(drawing.itertext())
