"""The examples in the README, the manual and the docstrings run as written, with short chains."""

import doctest
import importlib
import logging
import pkgutil
import re
import shlex
from pathlib import Path

import nbformat
import numpy as np
import pymc as pm
import pytest
import typer
from typer.testing import CliRunner

from omics_pymc import ModelBuilder
from paramedic_pymc.presentation.cli import app as paramedic
from scdeco_pymc.presentation.cli import app as scdeco

ROOT = Path(__file__).parents[1]
PAGES = {
    path.stem: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
PACKAGES = [importlib.import_module(n) for n in ("omics_pymc", "paramedic_pymc", "scdeco_pymc")]
COMMANDS = {"paramedic": paramedic, "scdeco": scdeco}
SHORT = {"draws": 30, "tune": 60, "chains": 1, "progressbar": False}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def fits(tmp_path, monkeypatch):
    """Work in an empty folder, cut every run short, and collect the posteriors."""
    made, fit, sample = [], ModelBuilder.fit, pm.sample

    def short_fit(builder, **options):
        made.append((result := fit(builder, **options | SHORT)).idata)
        return result

    def short_sample(**options):
        made.append(sample(**options | SHORT, compute_convergence_checks=False))
        return made[-1]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ModelBuilder, "fit", short_fit)
    monkeypatch.setattr(pm, "sample", short_sample)
    yield made
    logging.getLogger("omics_pymc").setLevel(logging.NOTSET)


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_python_examples(page, fits):
    code = "\n".join(blocks(page, "python"))
    exec(compile(code, page, "exec"), {"__name__": page})
    assert bool(fits) == ("fit(" in code or "sample(" in code)
    for idata in fits:
        assert all(np.isfinite(draws).all() for draws in idata["posterior"].data_vars.values())


@pytest.mark.parametrize(
    "block",
    [b for page in sorted(PAGES) for b in blocks(page, "sh") if b.startswith(tuple(COMMANDS))],
    ids=lambda block: "-".join(block.split()[:3]),
)
def test_command_examples(block, fits):
    """A block that simulates its files is run. One for the reader's own files is only parsed."""
    for line in re.split(r"\n|&&", block.replace("\\\n", "").strip()):
        name, subcommand, *arguments = shlex.split(line)
        out = Path(arguments[arguments.index("--out") + 1])
        if " simulate " in block:
            result = CliRunner().invoke(COMMANDS[name], [subcommand, *arguments])
            assert result.exit_code in (0, 3), result.output
            assert any(out.glob("*.csv"))
        else:
            parser = typer.main.get_command(COMMANDS[name]).commands[subcommand]
            assert Path(parser.make_context(subcommand, arguments).params["out"]) == out


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_docstring_examples(package):
    names = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    outcomes = [doctest.testmod(importlib.import_module(module.name)) for module in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_api_reference_lists_every_public_name():
    public = {f"{package.__name__}.{name}" for package in PACKAGES for name in package.__all__}
    assert public <= set(re.findall(r"\w+_pymc\.\w+", PAGES["api"] + PAGES["copula-api"]))


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+)\.md\)", PAGES["README"])) == set(PAGES) - {"README"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_is_stored_from_one_clean_run(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
