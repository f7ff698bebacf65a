"""Every public function, class and method says what it takes and gives, in NumPy's style."""

import inspect
import re
from importlib import import_module

import pytest

# The modules whose names are public. A package's are those of its ``__all__``.
MODULES = [
    "omics_pymc",
    "omics_pymc.testing",
    "paramedic_pymc",
    "paramedic_pymc.plots",
    "scdeco_pymc",
    "scdeco_pymc.plots",
]


def public():
    for module in map(import_module, MODULES):
        own = (
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        )
        for name in getattr(module, "__all__", [n for n in own if not n.startswith("_")]):
            item = getattr(module, name)
            if inspect.isfunction(item) or inspect.isclass(item):
                yield name, item
            for member in vars(item) if inspect.isclass(item) else ():
                method = getattr(item, member)
                is_method = inspect.isfunction(method) or inspect.ismethod(method)
                if is_method and not member.startswith(("_", "test_")):
                    yield f"{name}.{member}", method


def entries(docstring, *titles):
    """The unindented lines of those sections, such as ``a, b : int``."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    bodies = [body for title, body in zip(parts[1::2], parts[2::2], strict=True) if title in titles]
    return [line for body in bodies for line in body.splitlines() if line[:1].strip()]


ITEMS = dict(public())


def test_the_search_finds_functions_classes_and_methods():
    assert {"load", "Run", "Fit.restore", "ModelBuilder.fit", "mock_fit"} <= set(ITEMS)


@pytest.mark.parametrize("name", ITEMS)
def test_parameters_and_returns_are_documented(name):
    item = ITEMS[name]
    docstring = inspect.getdoc(item)
    assert docstring
    if inspect.isclass(item) and "__init__" not in vars(item):
        return
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    lines = entries(docstring, "Parameters", *["Attributes"] * inspect.isclass(item))
    documented = {n.strip(" *\\") for line in lines for n in line.partition(" :")[0].split(",")}
    taken = {n for n in signature.parameters if n != "self" and not n.startswith("_")}
    assert taken <= documented if inspect.isclass(item) else taken == documented
    if not inspect.isclass(item) and signature.return_annotation not in (None, "None"):
        assert entries(docstring, "Returns", "Yields")
