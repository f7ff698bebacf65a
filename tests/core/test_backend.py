"""What `omics_pymc.backend` assumes of other libraries' private names.

A failure here after an upgrade means that the library changed: adapt that module, or bound the
library in pyproject.toml.
"""

import ast
import inspect
from functools import reduce
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile import optdb
from pytensor.graph import ancestors

import omics_pymc
from omics_pymc.backend import graphs, linking, lookups, nuts, ops, terms, threads
from omics_pymc.backend.columns import columns

ROOT = Path(omics_pymc.__file__).parent
GUARDED = ("pytensor", "numba", "llvmlite", "nutpie", "formulae")
# The modules that their manuals give to users, and to authors of Ops and intrinsics.
PUBLIC = {
    "numba",
    "numba.extending",
    "pytensor",
    "pytensor.compile",
    "pytensor.gradient",
    "pytensor.graph",
    "pytensor.graph.rewriting.basic",
    "pytensor.tensor",
    "pytensor.tensor.random.op",
}


def imports(path):
    """The (module, name) pairs that a file takes from the guarded libraries."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            module = getattr(node, "module", alias.name) or ""
            if module.partition(".")[0] in GUARDED:
                yield module, alias.name if isinstance(node, ast.ImportFrom) else ""


def test_private_names_are_imported_only_in_the_backend():
    paths = [*ROOT.rglob("*.py"), *(ROOT.parent / "scdeco_pymc").rglob("*.py")]
    outside = [path for path in paths if path.parent.name != "backend"]
    found = [(path.name, *pair) for path in outside for pair in imports(path)]
    assert len(found) > 10
    assert [use for use in found if use[1] not in PUBLIC or use[2].startswith("_")] == []


@pytest.mark.parametrize(
    ("module", "name", "parameters"),
    [
        ("pytensor.compile.aliasing", "add_supervisor_to_fgraph", ["accept_inplace"]),
        ("pytensor.link.numba.dispatch.basic", "numba_njit", ["final_function"]),
        ("pytensor.link.numba.dispatch.basic", "register_funcify_and_cache_key", []),
        ("pytensor.link.numba.linker", "NumbaLinker.fgraph_convert", ["fgraph"]),
        ("numba.core.base", "BaseContext.call_internal", ["fndesc", "sig", "args"]),
        ("numba.core.codegen", "JITCodeLibrary.get_pointer_to_function", ["name"]),
        ("pymc.logprob.abstract", "_logprob.register", ["cls"]),
        ("pymc.distributions.distribution", "_support_point.register", ["cls"]),
        ("llvmlite.binding", "add_symbol", ["name", "address"]),
        ("nutpie.compiled_pyfunc", "from_pyfunc", ["make_logp_fn", "make_initial_point_fn"]),
        ("nutpie", "sample", ["blocking", "return_raw_trace", "progress_callback"]),
        ("formulae.terms", "Model.eval", ["data", "env"]),
        ("formulae.terms", "Term.eval_new_data", ["data"]),
    ],
)
def test_a_private_function_has_the_same_parameters(module, name, parameters):
    function = reduce(getattr, name.split("."), import_module(module))
    assert set(parameters) <= set(inspect.signature(function).parameters)


def test_pytensor_orders_its_rewrites_as_before():
    position = optdb.__position__
    assert position["specialize"] < graphs._BEFORE_FUSION < position["elemwise_fusion"]
    assert position["merge2"] < ops.AFTER_MERGING < position["add_destroy_handler"]


def test_pytensor_gives_a_numba_function_with_the_data_as_arguments():
    x = pt.dvector("x")
    function, data = graphs.to_numba(x, (3.5 * x * np.array([1.0, 2.0])).sum(), check_bounds=False)
    assert function(np.array([1.0, 10.0]), *data)[0] == 73.5
    assert function(np.array([1.0, 10.0]), *(2 * value for value in data))[0] != 73.5


def test_pytensor_gives_a_function_for_threads_with_its_shared_data():
    x = pt.dvector()
    function = threads.compile_for_threads([x], [x * pytensor.shared(np.array([2.0, 3.0]))])
    assert function(np.ones(4)[::2])[0].tolist() == [2, 3]


def test_pytensor_writes_a_lookup_as_before():
    x = pt.dvector()
    source, rows = lookups.as_lookup(x[np.array([1, 0, 1])])
    assert (source, rows.tolist()) == (x, [1, 0, 1])
    assert lookups.as_lookup(x[1:]) is None


def test_numba_calls_a_kernel_by_its_address():
    @numba.njit
    def kernel(gradient, values):
        return values[0] + gradient

    inputs = [pt.dvector()]
    call = linking.by_address(kernel, inputs, "of_a_test")
    assert numba.njit(lambda values: call(True, (values,)))(np.array([2.0])) == 3
    assert linking.from_python(kernel, inputs)(False, np.array([2.0])) == 2


def test_nutpie_samples_a_python_function_and_gives_its_raw_trace():
    model = nuts.as_model(2, lambda z: (-z @ z / 2, -z), lambda z: z + 10, lambda _: np.ones(2))
    chain = nuts.PausableChain(model, {"draws": 200, "tune": 100, "seed": 1})
    chain.resume()
    for _ in range(10_000):
        if chain.steps == 300:
            break
        chain.poll()
    positions, stats = chain.trace()
    chain.close()
    assert positions.shape == (300, 2)
    assert_allclose(stats["lp"], -np.square(positions - 10).sum(axis=1) / 2, atol=1e-9)


def test_formulae_parses_without_evaluating_and_codes_new_rows():
    common, (group,) = terms.resolve("T(g, 'b') + bs(log(x), 4) + (1 | who)", most_products=10)
    assert (group.expr.parts, group.factor.columns) == ([], ["who"])
    assert [(c.function, c.constants.get("df")) for c in common[2].calls] == [
        ("bs", 4),
        ("log", None),
    ]
    frame = pd.DataFrame({"g": pd.Categorical(list("abc"))})
    _, factor = terms.learn(common[:2], frame, {})
    (coded,) = factor.coded
    assert (coded.part.column, coded.labels, coded.sums_to_zero) == ("g", ["a", "c"], False)
    assert factor.evaluate(frame[2:]).tolist() == [[0, 1]]


def test_columns_are_selected_before_the_whole_matrix_is_computed():
    left, right, groups = pt.dmatrix(), pt.dmatrix(), pt.dmatrix()
    index = np.array([0, 1, 1, 0, 1])
    product, gathered = left @ right, groups[:, index]
    whole = pt.exp(product) + gathered
    chosen = columns(whole, pt.as_tensor([3, 1]))
    assert not {product, gathered} & set(ancestors([chosen])), "PyTensor builds these otherwise now"
    rng = np.random.default_rng(0)
    values = {left: rng.random((2, 3)), right: rng.random((3, 5)), groups: rng.random((2, 2))}
    np.testing.assert_allclose(
        chosen.eval(values, mode="FAST_COMPILE"), whole.eval(values, mode="FAST_COMPILE")[:, [3, 1]]
    )
