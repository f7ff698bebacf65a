"""Design matrices from formulas in Bambi's syntax.

`formulae` codes the common terms. Group terms such as ``(x | donor)`` are kept as a level index
and a value for each row, so that their size does not depend on the number of levels.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Self

import numpy as np
import pandas as pd
from formulae.terms import Call, Intercept, Model, Term, Variable
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.formula_terms import (
    ENVIRONMENT,
    MAX_TERMS,
    columns_of,
    parse,
    plain_column,
)
from omics_pymc.tables import label, labels, numbers, refuse, refuse_respellings, require_columns


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """One coefficient that varies by group: row i gains ``effect[index[i]] * values[i]``.

    Attributes
    ----------
    name : str
        Such as ``"1|subject"`` or ``"Group[Post]|donor"``.
    factor : str
        The grouping column, or several joined by ``:``.
    levels : tuple of str
    index, values : ndarray of shape (n,)
    """

    name: str
    factor: str
    levels: tuple[str, ...]
    index: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """A formula evaluated on a table.

    Attributes
    ----------
    formula : str
    matrix : ndarray of shape (n, p)
        The common terms, the intercept first if there is one.
    terms : tuple of str
        The name of each column of `matrix`, such as ``"Intercept"`` or ``"Group[Post]"``.
    term_references : tuple of str
        The level that each column is compared with, or ``""``.
    references : dict
        The reference level of each factor: the one named in ``T(column, 'level')``, else the first
        category of a pandas Categorical, else the first in sorted order.
    factors : dict
        The levels of each column that the common terms treat as a factor.
    columns : tuple of str
        The table's columns that the formula reads, grouping columns included.
    groups : tuple of GroupTerm
    centre, scale : ndarray of shape (p,)
        Each column's mean in the training table, and twice its standard deviation (1 for an
        indicator). The intercept has 0 and 1.

    Examples
    --------
    >>> cells = pd.DataFrame({"Group": ["Pre", "Post", "Pre"]})
    >>> design = Design.from_formula("~ T(Group, 'Pre')", cells, "cells")
    >>> design.terms, design.references
    (('Intercept', 'Group[Post]'), {'Group': 'Pre'})
    """

    formula: str
    matrix: np.ndarray
    terms: tuple[str, ...]
    term_references: tuple[str, ...]
    references: Mapping[str, str]
    factors: Mapping[str, tuple[str, ...]]
    columns: tuple[str, ...]
    groups: tuple[GroupTerm, ...]
    centre: np.ndarray
    scale: np.ndarray
    _common: "_Coding" = field(repr=False)
    _groupings: "tuple[_Grouping, ...]" = field(repr=False)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column of `matrix` is the intercept."""
        return self._common.has_intercept

    @classmethod
    def from_formula(cls, formula: str, table: pd.DataFrame, name: str) -> Self:
        """Evaluate `formula` on `table`, which error messages call `name`.

        Raises
        ------
        InputError
            For a formula that cannot be read, unknown columns, missing values or collinear terms.
        """
        model = parse(formula)
        common = _Coding(model.common_terms, table, name)
        matrix = common.evaluate(table, name)
        _check_rank(matrix, common, formula, name)

        factors = {term.factor.name: term.factor for term in model.group_terms}
        groupings = tuple(
            _Grouping(
                factor, [t.expr for t in model.group_terms if t.factor.name == key], table, name
            )
            for key, factor in factors.items()
        )
        columns = [*common.columns]
        references: dict[str, str] = {}
        for grouping in groupings:
            columns += [*grouping.coding.columns, *grouping.columns]
            references |= grouping.coding.references

        centre = matrix.mean(axis=0)
        centre[: common.has_intercept] = 0
        indicator = ((matrix == 0) | (matrix == 1)).all(axis=0)
        spread = 2 * matrix.std(axis=0)
        return cls(
            formula=formula,
            matrix=matrix,
            terms=tuple(common.names),
            term_references=tuple(common.compared_with),
            references=references | common.references,
            factors=common.factors,
            columns=tuple(dict.fromkeys(columns)),
            groups=tuple(term for group in groupings for term in group.evaluate(table, name)),
            centre=centre,
            scale=np.where(indicator | (spread == 0), 1.0, spread),
            _common=common,
            _groupings=groupings,
        )

    def transform(
        self, new_table: pd.DataFrame, groups: bool = True, name: str = "the new data"
    ) -> Self:
        """Code another table with this design's levels, centres and spline knots.

        Group levels that the training table lacked are appended to each term's `levels`. With
        ``groups=False`` the group terms are left out, and their columns are not needed.
        """
        groupings = self._groupings if groups else ()
        return replace(
            self,
            matrix=self._common.evaluate(new_table, name),
            groups=tuple(term for group in groupings for term in group.evaluate(new_table, name)),
            columns=self.columns if groups else tuple(self._common.columns),
            _groupings=groupings,
        )


class _Coding:
    """Terms, with the levels and knots that they learnt from a training table."""

    def __init__(self, terms: Sequence[Term | Intercept], table: pd.DataFrame, name: str) -> None:
        # formulae shares components between terms, though each term codes them in its own way.
        terms = sorted(map(deepcopy, terms), key=lambda term: not isinstance(term, Intercept))
        self.has_intercept = any(isinstance(term, Intercept) for term in terms)
        self.columns = list(dict.fromkeys(c for term in terms for c in columns_of(term)))
        _require_complete(table, self.columns, name)
        self.categories = {
            column: _levels(table[column])
            for column in self.columns
            if not is_numeric_dtype(table[column])
        }
        frame = self._frame(table, name, ordered=True)
        for term in terms:
            _check_factors(term, table, name)
        model = Model(*terms)
        try:
            with np.errstate(all="ignore"):
                model.eval(frame, ENVIRONMENT)
        except Exception as error:
            raise _cannot_evaluate(terms, name, error) from error
        self.terms = model.common_terms

        self.names: list[str] = []
        self.compared_with: list[str] = []
        self.references: dict[str, str] = {}
        self.factors: dict[str, tuple[str, ...]] = {}
        for term in self.terms:
            parts = [self._describe(part) for part in getattr(term, "components", ())]
            names = [":".join(p) or "Intercept" for p in product(*(names for names, _ in parts))]
            self.names += names
            self.compared_with += [":".join(level for _, level in parts if level)] * len(names)

    def _describe(self, part: Call | Variable) -> tuple[list[str], str]:
        """Name a component's columns after the table's own, and find its reference level."""
        if part.kind != "categoric":
            return part.labels, ""
        factor = plain_column(part) or part.name
        spelling = {str(level): label(level) for level in part.levels}
        self.factors[factor] = tuple(spelling.values())
        contrast = part.contrast_matrix
        if (contrast.matrix < 0).any():
            reference = "mean of levels"
        else:
            left_out = [text for key, text in spelling.items() if key not in contrast.labels]
            reference = left_out[0] if left_out else ""
        if reference:
            self.references[factor] = reference
        return [f"{factor}[{spelling.get(key, key)}]" for key in contrast.labels], reference

    def _frame(self, table: pd.DataFrame, name: str, ordered: bool = False) -> pd.DataFrame:
        """Give each column its training type. formulae keeps only an ordered factor's order."""
        numeric = [column for column in self.columns if column not in self.categories]
        frame = numbers(table[numeric], name, negative=True).reset_index(drop=True)
        for column, levels in self.categories.items():
            codes = _codes(table[column], labels(levels), name)
            frame[column] = pd.Categorical.from_codes(codes, levels, ordered=ordered)
        return frame

    def evaluate(self, table: pd.DataFrame, name: str) -> np.ndarray:
        _require_complete(table, self.columns, name)
        frame = self._frame(table, name)
        try:
            with np.errstate(all="ignore"):
                blocks = [term.eval_new_data(frame) for term in self.terms]
            matrix = np.column_stack([np.empty((len(frame), 0)), *blocks])
        except Exception as error:
            raise _cannot_evaluate(self.terms, name, error) from error
        refuse(
            pd.DataFrame(matrix, index=table.index, columns=self.names, copy=False),
            ~np.isfinite(matrix),
            f"The formula gives values that are not finite for {name}",
            "Look for the log of zero or a division by zero.",
        )
        return np.ascontiguousarray(matrix)


class _Grouping:
    """The terms to the left of ``|`` for one grouping factor."""

    def __init__(
        self, factor: Term, terms: Sequence[Term | Intercept], table: pd.DataFrame, name: str
    ) -> None:
        if any(plain_column(part) is None for part in factor.components):
            raise InputError(f"Groups must be a column of {name}, not {factor.name!r}.")
        self.columns = columns_of(factor)
        self.coding = _Coding(terms, table, name)
        self.levels = pd.Index(sorted(self._members(table, name).unique()), dtype="str")

    def _members(self, table: pd.DataFrame, name: str) -> pd.Index:
        _require_complete(table, self.columns, name)
        members, *nested = (labels(table[column]) for column in self.columns)
        for inner in nested:
            members = members + ":" + inner
        return members

    def evaluate(self, table: pd.DataFrame, name: str) -> list[GroupTerm]:
        members = self._members(table, name)
        levels = self.levels.append(members.difference(self.levels))
        index = levels.get_indexer(members)
        factor = ":".join(self.columns)
        names = ["1" if term == "Intercept" else term for term in self.coding.names]
        values = np.ascontiguousarray(self.coding.evaluate(table, name).T)
        return [
            GroupTerm(f"{term}|{factor}", factor, tuple(levels), index, column)
            for term, column in zip(names, values, strict=True)
        ]


def _levels(column: pd.Series) -> pd.Index:
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = column.cat.remove_unused_categories().cat.categories
        return present[~labels(present).duplicated()]
    return labels(column).unique().sort_values()


def _codes(column: pd.Series, levels: pd.Index, name: str) -> np.ndarray:
    values = labels(column)
    codes = levels.get_indexer(values)
    if (codes < 0).any():
        raise InputError(
            f"Column {column.name!r} of {name} has levels that the model was not fitted to: "
            f"{listing(values[codes < 0].unique())}. Use one of {listing(levels, most=12)}."
        )
    return codes


def _require_complete(table: pd.DataFrame, columns: list[str], name: str) -> None:
    require_columns(table, columns, name)
    used = table[columns]
    refuse(
        used,
        (used.isna() | used.isin([""])).to_numpy(dtype=bool),
        f"{name} has missing values in columns that the formula uses",
        "Fill them in, remove those rows, or take the column out of the formula.",
    )


def _check_factors(term: Term | Intercept, table: pd.DataFrame, name: str) -> None:
    sizes = []
    for part in getattr(term, "components", ()):
        column = plain_column(part)
        if column is None or (isinstance(part, Variable) and is_numeric_dtype(table[column])):
            continue
        levels = labels(_levels(table[column]))
        sizes.append(len(levels))
        if len(levels) == 1:
            raise InputError(
                f"Column {column!r} of {name} is {levels[0]!r} in every row, so it is collinear "
                "with the intercept. Take it out of the formula."
            )
        if isinstance(part, Variable) and not isinstance(table[column].dtype, pd.CategoricalDtype):
            words = levels[pd.to_numeric(levels, errors="coerce").isna()]
            if 0 < len(words) < len(levels) / 2:
                raise InputError(
                    f"Column {column!r} of {name} mixes numbers with text: {listing(words)}. "
                    f"Correct the text, or write C({column}) if its values are categories."
                )
            remedy = f"Spell them alike, or write C({column}) if they differ."
            refuse_respellings(levels, f"Column {column!r} of {name}", remedy)
    if prod(sizes) > MAX_TERMS:
        raise InputError(
            f"The term {term.name!r} has {prod(sizes):,} levels in {name}; the limit is "
            f"{MAX_TERMS:,}. Write it as a group term, (1 | {term.name})."
        )


def _cannot_evaluate(terms: Sequence[Term | Intercept], name: str, error: Exception) -> InputError:
    calls = listing(term.name for term in terms if not isinstance(term, Intercept))
    return InputError(
        f"Cannot evaluate the formula's terms {calls} on {name}: {str(error).rstrip('.')}. "
        "Check each function's arguments, and the spelling of levels."
    )


def _check_rank(matrix: np.ndarray, coding: _Coding, formula: str, name: str) -> None:
    n, p = matrix.shape
    if p > n:
        raise InputError(
            f"The formula {formula!r} has {p} coefficients but {name} has {n} rows, so its terms "
            "are collinear. Use fewer terms."
        )
    columns = matrix.copy()
    if coding.has_intercept:  # so that a large origin, as of a date, does not look like a constant
        columns[:, 1:] -= matrix[0, 1:]
    lengths = np.linalg.norm(columns, axis=0)
    triangle = np.linalg.qr(columns / np.where(lengths > 0, lengths, 1), mode="r")
    dependent = np.flatnonzero(np.abs(np.diag(triangle)) < 1e-8)
    if dependent.size:
        j = dependent[0]
        weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
        partners = [coding.names[k] for k in np.flatnonzero(np.abs(weights) > 1e-6)]
        cause = f"is determined by {listing(partners)}" if partners else "is constant"
        raise InputError(
            f"The formula {formula!r} is collinear in {name}: {coding.names[j]!r} {cause}. "
            "Take one of these terms out of the formula."
        )
