"""Turn a formula's terms into columns, with the levels and knots of a training table."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from formulae.terms import Call, Intercept, Model, Term, Variable
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.parsing import (
    ENVIRONMENT,
    MAX_TERMS,
    columns_of,
    plain_column,
)
from omics_pymc.io.tables import label, labels, numbers, refuse, refuse_respellings, require_columns


class Coding:
    """Terms, with the levels and knots that they learnt from a training table."""

    def __init__(self, terms: Sequence[Term | Intercept], table: pd.DataFrame, name: str) -> None:
        # formulae shares components between terms, though each term codes them in its own way.
        terms = sorted(map(deepcopy, terms), key=lambda term: not isinstance(term, Intercept))
        self.has_intercept = any(isinstance(term, Intercept) for term in terms)
        self.columns = list(dict.fromkeys(c for term in terms for c in columns_of(term)))
        require_complete(table, self.columns, name)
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
        require_complete(table, self.columns, name)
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


def require_complete(table: pd.DataFrame, columns: list[str], name: str) -> None:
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
