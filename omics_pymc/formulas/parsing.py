"""Parse a formula into `formulae` terms that are safe to evaluate.

A formula may come from someone else's saved fit, and `formulae` calls whatever a formula names.
So only the functions listed here can be reached, and nothing in a formula can ask for unbounded
work.
"""

import inspect
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from formulae.environment import Environment
from formulae.parser import Parser
from formulae.resolver import Resolver
from formulae.scanner import Scanner
from formulae.terms import Call, Intercept, Model, Term, Variable
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyValue, LazyVariable
from formulae.transforms import TRANSFORMS

from omics_pymc.errors import InputError

MAX_LENGTH = 2000
MAX_BASIS = 50  # columns of one spline or polynomial
MAX_TERMS = 1000

MATHS = {n: getattr(np, n) for n in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")}
BASES = ("bs", "cr", "cc", "poly")
FACTORS = ("C", "T", "S")
CONTRASTS = ("Treatment", "Sum")
FUNCTIONS = (*MATHS, "I", "center", "scale", "standardize", *BASES, *FACTORS, *CONTRASTS)
ENVIRONMENT = Environment([{**MATHS, "np": SimpleNamespace(**MATHS)}])


class _BoundedResolver(Resolver):
    """Stops products and powers of sums, whose terms multiply, before they are expanded."""

    def visitBinaryExpr(self, expr):  # type: ignore[no-untyped-def]
        operation = expr.operator.kind
        if operation not in ("STAR", "COLON", "STAR_STAR"):
            return super().visitBinaryExpr(expr)
        left, right = expr.left.accept(self), expr.right.accept(self)
        m, n = (len(side.terms) if isinstance(side, Model) else 1 for side in (left, right))
        if operation == "STAR_STAR":
            if not isinstance(left, Model):
                raise ValueError("a power of a column is written I(x ** 2)")
            n = m ** min(right.components[0].name - 1, 10)
        if m * n > MAX_TERMS // 4:
            raise ValueError("it has too many interactions")
        if operation == "STAR_STAR":
            return left ** Term(Variable(min(right.components[0].name, m)))
        return left * right if operation == "STAR" else left @ right


def parse(formula: str) -> Model:
    """Parse a formula that has no left side, with or without its ``~``."""
    if not isinstance(formula, str) or len(formula) > MAX_LENGTH:
        raise InputError(
            f"A formula must be text of at most {MAX_LENGTH} characters, such as '~ group + age'."
        )
    try:
        tokens = Scanner(formula.strip().removeprefix("~") or " ").scan()
        if any(token.kind == "TILDE" for token in tokens):
            raise ValueError("it must have nothing to the left of '~'")
        if any(token.kind == "LEFT_BRACKET" for token in tokens):
            raise ValueError("a reference level is chosen with T(column, 'level'), not brackets")
        if any(a.kind == b.kind == "IDENTIFIER" for a, b in pairwise(tokens)):
            raise ValueError("two names follow each other")
        parser = Parser(tokens)
        tree = parser.parse()
        if not parser.at_end():  # formulae would drop the rest without a word
            raise ValueError(f"{parser.peek().lexeme!r} is out of place")
        model = _BoundedResolver(tree).resolve()
    except Exception as error:  # formulae has no error class of its own for a bad formula
        reason = "a backtick is not closed" if isinstance(error, IndexError) else error
        raise InputError(
            f"Cannot read the formula {formula!r}: {str(reason).rstrip('.')}. Write it like "
            "'~ group + age + (1 | subject)', with backticks round a name that has spaces or "
            "signs: '~ `body site`'."
        ) from error
    return model if isinstance(model, Model) else Model(model)


def columns_of(term: Term | Intercept) -> list[str]:
    """List the table columns that a term reads, refusing any function that is not permitted."""
    names = []
    for part in getattr(term, "components", ()):
        names += _columns_in(part.call) if isinstance(part, Call) else [str(part.name)]
    return names


def plain_column(part: Call | Variable) -> str | None:
    """Name the column behind ``x``, ``C(x)`` or ``T(x, 'a')``. Other calls have none."""
    if isinstance(part, Variable):
        return str(part.name)
    call = part.call
    if call.callee in FACTORS and call.args and isinstance(call.args[0], LazyVariable):
        return call.args[0].name
    return None


def _columns_in(node: LazyCall | LazyOperator | LazyValue | LazyVariable) -> list[str]:
    if isinstance(node, LazyValue):
        return []
    if isinstance(node, LazyVariable):
        return [] if node.name in CONTRASTS else [node.name]
    if isinstance(node, LazyCall):
        _check_call(node)
        arguments = [*node.args, *node.kwargs.values()]
    else:
        arguments = node.args
        for value in arguments:
            if isinstance(value, LazyValue) and isinstance(value.value, int):
                value.value = float(value.value)  # 9 ** 9 ** 9 overflows at once as a float
    return [name for argument in arguments for name in _columns_in(argument)]


def _check_call(call: LazyCall) -> None:
    if call.callee not in FUNCTIONS and call.callee.removeprefix("np.") not in MATHS:
        raise InputError(
            f"A formula cannot call {call.callee!r}. Compute that as a column of the table, or "
            f"use one of: {', '.join(FUNCTIONS)}."
        )
    if call.callee in BASES:
        parameters = inspect.signature(TRANSFORMS[call.callee]()).parameters
        given = dict(zip(parameters, call.args, strict=False)) | call.kwargs
        for key in given.keys() & {"df", "degree"}:
            size = getattr(given[key], "value", None)
            if not isinstance(size, int) or size > MAX_BASIS:
                raise InputError(f"In {call}, {key} must be a whole number up to {MAX_BASIS}.")
