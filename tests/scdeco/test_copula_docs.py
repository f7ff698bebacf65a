"""The examples in the manual and in docstrings run as written."""

import doctest
import importlib
import re
from pathlib import Path
from unittest import mock

import pytest

from omics_pymc import ModelBuilder
from omics_pymc.testing import mock_fit
from scdeco_pymc import CopulaModel


def test_the_manuals_examples_build_models_with_a_finite_density():
    page = (Path(__file__).parents[2] / "docs" / "copula.md").read_text()
    fitted = []

    def fit(builder, **options):
        model = builder.build()
        fitted.append(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))
        with mock.patch.object(CopulaModel, "fit", ModelBuilder.fit):
            return mock_fit(builder)

    with mock.patch.object(CopulaModel, "fit", fit):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert len(fitted) == 3
    assert all(-1e6 < logp < 0 for logp in fitted)


@pytest.mark.parametrize("name", ["distribution", "marginals", "model", "priors", "simulation"])
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(f"scdeco_pymc.{name}"))
    assert outcome.attempted > 0
    assert outcome.failed == 0
