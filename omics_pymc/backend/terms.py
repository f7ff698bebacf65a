"""The terms of a formula, as `formulae` parses and codes them.

Its public call, ``design_matrices``, evaluates whatever a formula names in the caller's namespace,
and makes a dense column for each level of a group.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae import terms as library
from formulae.environment import Environment
from formulae.parser import Parser
from formulae.resolver import Resolver
from formulae.scanner import Scanner
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyValue, LazyVariable
from formulae.transforms import TRANSFORMS

FACTORS = ("C", "T", "S")
CONTRASTS = ("Treatment", "Sum")

# formulae can multiply a spline's columns by another term's, but refuses to by the spline's name.
_ALIAS = "interacting_"
_SPLINES = {_ALIAS + name: TRANSFORMS[name] for name in ("bs", "cr", "cc")}
_SPLINE_COLUMNS = 4  # when a formula does not say


class Call(NamedTuple):
    """A call in a formula. `column` is its first argument, if that is a bare name."""

    text: str
    function: str
    column: str | None
    constants: dict[str, object]  # by parameter; None for an argument that has to be computed


class Part(NamedTuple):
    """One side of an interaction. `column` is the one behind ``x``, ``C(x)`` or ``T(x, 'a')``."""

    name: str
    column: str | None
    bare: bool


class Columns(NamedTuple):
    """How a part was coded. A factor's `labels` are the levels that have a column."""

    part: Part
    labels: list[str]
    levels: list[object] | None
    sums_to_zero: bool


@dataclass(frozen=True, eq=False)
class Term:
    """A term, which `learn` teaches its levels and knots."""

    _term: Any

    @property
    def name(self) -> str:
        """As it was written."""
        return str(self._term.name)

    @property
    def parts(self) -> list[Part]:
        """What is multiplied together. The intercept has none."""
        return [_part(component) for component in self._components]

    @property
    def source(self) -> str:
        """Its name with each factor as a plain column, as in results."""
        return ":".join(part.column or part.name for part in self.parts) or "Intercept"

    @property
    def factors(self) -> list["Term"]:
        """Each of its parts, as a term by itself."""
        return [Term(library.Term(component)) for component in self._components]

    @property
    def columns(self) -> list[str]:
        """The names that it reads from a table."""
        found = (node.name for node in self._nodes() if isinstance(node, LazyVariable))
        return [str(name) for name in found]

    @property
    def calls(self) -> list[Call]:
        """Every call in it, however deeply nested."""
        return [_call(node) for node in self._nodes() if isinstance(node, LazyCall)]

    @property
    def coded(self) -> list[Columns]:
        """The columns of each part, once learnt."""
        return [_columns(component) for component in self._components]

    def evaluate(self, frame: pd.DataFrame) -> np.ndarray:
        """Its columns for these rows, once learnt."""
        return self._term.eval_new_data(frame)

    @property
    def _components(self) -> list[Any]:
        return getattr(self._term, "components", [])

    def _nodes(self) -> Iterator[Any]:
        for component in self._components:
            is_call = isinstance(component, library.Call)
            yield from _walk(component.call) if is_call else [LazyVariable(component.name)]


class Grouped(NamedTuple):
    """``(expr | factor)``."""

    expr: Term
    factor: Term


class Formula(NamedTuple):
    """The terms of a formula."""

    common_terms: list[Term]
    group_terms: list[Grouped]


class _BoundedResolver(Resolver):
    """Stops products and powers of sums, whose terms multiply, before they are expanded."""

    def __init__(self, tree: Any, most_products: int) -> None:
        super().__init__(tree)
        self.most_products = most_products

    def visitCallExpr(self, expr: Any) -> Any:
        term = super().visitCallExpr(expr)
        call = term.components[0].call
        if _ALIAS + call.callee in _SPLINES:  # the term has its name by now
            if len(call.args) == 1:
                call.kwargs.setdefault("df", LazyValue(_SPLINE_COLUMNS, None))
            call.callee = _ALIAS + call.callee
        return term

    def visitBinaryExpr(self, expr: Any) -> Any:
        operation = expr.operator.kind
        if operation not in ("STAR", "COLON", "STAR_STAR"):
            return super().visitBinaryExpr(expr)
        left, right = expr.left.accept(self), expr.right.accept(self)
        m, n = (len(side.terms) if isinstance(side, library.Model) else 1 for side in (left, right))
        if operation == "STAR_STAR":
            if not isinstance(left, library.Model):
                raise ValueError("a power of a column is written I(x ** 2)")
            n = m ** min(right.components[0].name - 1, 10)
        if m * n > self.most_products:
            raise ValueError("it has too many interactions")
        if operation == "STAR_STAR":
            return left ** library.Term(library.Variable(min(right.components[0].name, m)))
        return left * right if operation == "STAR" else left @ right


def lexemes(text: str) -> list[str]:
    """Split a formula into its names, numbers and signs."""
    return [token.lexeme for token in _tokens(text)]


def resolve(text: str, most_products: int) -> Formula:
    """Parse the right side of a formula, and evaluate nothing."""
    tokens = _tokens(text)
    if any(a.kind == b.kind == "IDENTIFIER" for a, b in pairwise(tokens)):
        raise ValueError("two names follow each other")
    parser = Parser(tokens)
    tree = parser.parse()
    if not parser.at_end():  # formulae would drop the rest without a word
        raise ValueError(f"{parser.peek().lexeme!r} is out of place")
    model = _BoundedResolver(tree, most_products).resolve()
    model = model if isinstance(model, library.Model) else library.Model(model)
    formula = Formula(
        [Term(term) for term in model.common_terms],
        [Grouped(Term(term.expr), Term(term.factor)) for term in model.group_terms],
    )
    for term in (*formula.common_terms, *(group.expr for group in formula.group_terms)):
        _compute_in_floats(term)
    return formula


def learn(terms: Sequence[Term], frame: pd.DataFrame, names: Mapping[str, object]) -> list[Term]:
    """Copy terms, and find their levels and knots. They can call `names` and formulae's own."""
    # formulae shares components between terms, though each term codes them in its own way.
    model = library.Model(*(deepcopy(term._term) for term in terms))
    model.eval(frame, Environment([{**names, **_SPLINES}]))
    return [Term(term) for term in model.common_terms]


def _tokens(text: str) -> list[Any]:
    try:
        return Scanner(text or " ").scan()
    except IndexError:
        raise ValueError("a backtick is not closed") from None


def _walk(node: Any) -> Iterator[Any]:
    if not (isinstance(node, LazyVariable) and node.name in CONTRASTS):
        yield node
    for argument in (*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()):
        yield from _walk(argument)


def _compute_in_floats(term: Term) -> None:
    """As a float, ``9 ** 9 ** 9`` overflows at once."""
    for node in term._nodes():
        for operand in node.args if isinstance(node, LazyOperator) else ():
            if isinstance(operand, LazyValue) and isinstance(operand.value, int):
                operand.value = float(operand.value)


def _call(node: LazyCall) -> Call:
    function = node.callee.removeprefix(_ALIAS)
    transform = TRANSFORMS.get(function)
    stateful = getattr(transform, "__stateful_transform__", False)
    parameters = inspect.signature(transform()).parameters if stateful else {}
    given = dict(zip(parameters, node.args, strict=False)) | node.kwargs
    first = node.args[0] if node.args else None
    column = first.name if isinstance(first, LazyVariable) else None
    constants = {name: getattr(argument, "value", None) for name, argument in given.items()}
    return Call(str(node).removeprefix(_ALIAS), function, column, constants)


def _part(component: Any) -> Part:
    if isinstance(component, library.Variable):
        return Part(str(component.name), str(component.name), bare=True)
    call = _call(component.call)
    return Part(component.name, call.column if call.function in FACTORS else None, bare=False)


def _columns(component: Any) -> Columns:
    if component.kind != "categoric":
        return Columns(_part(component), component.labels, None, sums_to_zero=False)
    contrast = component.contrast_matrix
    negative = bool((contrast.matrix < 0).any())
    return Columns(_part(component), contrast.labels, component.levels, sums_to_zero=negative)
