"""The order of rows and columns in the files, and the names in them, do not reach the models."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import paramedic_pymc
import scdeco_pymc
from paramedic_pymc import ParamedicModel
from scdeco_pymc import CopulaModel

seeded = settings(derandomize=True, max_examples=10, deadline=None, database=None)
seeds = st.integers(0, 1000)
name = st.text("aé1 /-[](),;=", max_size=8).map(lambda text: f"n{text}x")
names = st.lists(
    name | st.sampled_from(["001", "NA", "1e5"]), min_size=13, max_size=13, unique=True
)


def scrambled(table, spelling, seed, path):
    table = table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    table.rename(index=spelling, columns=spelling).to_csv(path)
    return path


@seeded
@given(names, seeds)
def test_abundance(tmp_path_factory, names, seed):
    data = paramedic_pymc.simulate(8, 5, 2, random_seed=0)
    tables = [data.counts, data.qpcr, data.samples]
    spelling = dict(zip([*data.counts.index, *data.counts.columns], names, strict=True))
    folder = tmp_path_factory.getbasetemp()
    files = [scrambled(t, spelling, seed + k, folder / f"{k}.csv") for k, t in enumerate(tables)]
    clean, found = (ParamedicModel(*given, formula="~ case").study for given in (tables, files))
    expected = clean.naive().rename(index=spelling, columns=spelling)
    assert_allclose(found.naive().loc[expected.index, expected.columns], expected)
    rows = found.sample_ids.get_indexer(expected.index)
    assert_allclose(found.design.matrix[rows], clean.design.matrix)


@seeded
@given(names, seeds)
def test_copula(tmp_path_factory, names, seed):
    data = scdeco_pymc.simulate(("NB", "GA"), 10, random_seed=0)
    spelling = dict(zip([*data.index, "y1", "y2", "x"], names, strict=True))
    folder = tmp_path_factory.getbasetemp()
    first, second, cells = (
        scrambled(data[columns], spelling, seed + k, folder / f"{k}.csv")
        for k, columns in enumerate([["y1"], ["y2"], ["x", "w"]])
    )
    model = CopulaModel(
        [first, second], names[10:12], ("NB", "GA"), cells, correlation=f"~ `{names[12]}`"
    )
    found = np.column_stack([model.values, model.correlation.design.matrix[:, 1]])
    assert_allclose(found[model.values.index.get_indexer(names[:10])], data[["y1", "y2", "x"]])
