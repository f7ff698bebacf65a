"""Design matrices from formulas in Bambi's syntax.

`formulae` codes the common terms. Group terms such as ``(x | donor)`` are kept as a level index
and a value for each row, so that their size does not depend on the number of levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from omics_pymc.backend.terms import Term
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.coding import Coding, require_complete
from omics_pymc.formulas.factors import check_spelling
from omics_pymc.formulas.parsing import columns_of, parse
from omics_pymc.io.tables import labels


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

    @property
    def key(self) -> str:
        """The term's part in the names of its variables."""
        return _plain(self.name)

    @property
    def dim(self) -> str:
        """The dimension of its levels."""
        return _plain(f"{self.factor}_level")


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
    term_sources : tuple of str
        The term that each column comes from, shared by all the columns of a factor or a spline.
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
    term_sources: tuple[str, ...]
    term_references: tuple[str, ...]
    references: Mapping[str, str]
    factors: Mapping[str, tuple[str, ...]]
    columns: tuple[str, ...]
    groups: tuple[GroupTerm, ...]
    centre: np.ndarray
    scale: np.ndarray
    _common: Coding = field(repr=False)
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
        common = Coding(model.common_terms, table, name)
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
            term_sources=tuple(common.sources),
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

    def covariates(self, table: pd.DataFrame, source: str | None = None) -> pd.DataFrame:
        """The columns of `table` that the common terms read, or one of `term_sources` does."""
        terms = (term for term in self._common.terms if source in (None, term.source))
        return table[list(dict.fromkeys(c for term in terms for c in columns_of(term)))]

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


class _Grouping:
    """The terms to the left of ``|`` for one grouping factor."""

    def __init__(self, factor: Term, terms: Sequence[Term], table: pd.DataFrame, name: str) -> None:
        if any(part.column is None for part in factor.parts):
            raise InputError(f"Groups must be a column of {name}, not {factor.name!r}.")
        self.columns = columns_of(factor)
        self.coding = Coding(terms, table, name)
        self.levels = pd.Index(sorted(self._members(table, name).unique()), dtype="str")
        for part in factor.parts:
            if part.bare:
                check_spelling(table[part.column], name)

    def _members(self, table: pd.DataFrame, name: str) -> pd.Index:
        require_complete(table, self.columns, name)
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


def _check_rank(matrix: np.ndarray, coding: Coding, formula: str, name: str) -> None:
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


def _plain(name: str) -> str:
    """ArviZ takes no slash in a name, and PyMC reads two colons as a nested model."""
    return name.replace("/", "_").replace("::", "_")
