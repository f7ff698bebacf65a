"""Turn a formula's terms into columns, with the levels and knots of a training table."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.backend.terms import Columns, Term, learn
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.factors import check_factors, level_codes, levels_of
from omics_pymc.formulas.parsing import NAMESPACE, OF_NUMBERS, columns_of
from omics_pymc.io.tables import label, labels, numbers, refuse, require_columns


class Coding:
    """Terms, with the levels and knots that they learnt from a training table."""

    def __init__(self, terms: Sequence[Term], table: pd.DataFrame, name: str) -> None:
        terms = sorted(terms, key=lambda term: bool(term.parts))
        self.has_intercept = any(not term.parts for term in terms)
        self.columns = list(dict.fromkeys(c for term in terms for c in columns_of(term)))
        require_complete(table, self.columns, name)
        calls = (call for term in terms for call in term.calls)
        computed = {c.column for c in calls if c.function.removeprefix("np.") in OF_NUMBERS}
        self.categories = {
            column: levels_of(table[column])
            for column in self.columns
            if not (is_numeric_dtype(table[column]) or column in computed)
        }
        frame = self._frame(table, name, ordered=True)
        as_coded = table[self.columns].assign(
            **{column: frame[column].to_numpy() for column in computed if column}
        )
        for term in terms:
            check_factors(term, as_coded, name)
        try:
            with np.errstate(all="ignore"):
                self.terms = learn(terms, frame, NAMESPACE)
        except Exception as error:
            raise _cannot_evaluate(terms, name, error) from error

        self.names: list[str] = []
        self.sources: list[str] = []
        self.compared_with: list[str] = []
        self.references: dict[str, str] = {}
        self.factors: dict[str, tuple[str, ...]] = {}
        for term in self.terms:
            parts = [self._describe(columns) for columns in term.coded]
            names = [":".join(p) or "Intercept" for p in product(*(names for names, _ in parts))]
            self.names += names
            self.sources += [term.source] * len(names)
            self.compared_with += [":".join(level for _, level in parts if level)] * len(names)

    def _describe(self, coded: Columns) -> tuple[list[str], str]:
        """Name a part's columns after the table's own, and find its reference level."""
        if coded.levels is None:
            return coded.labels, ""
        factor = coded.part.column or coded.part.name
        spelling = {str(level): label(level) for level in coded.levels}
        self.factors[factor] = tuple(spelling.values())
        if coded.sums_to_zero:
            reference = "mean of levels"
        else:
            left_out = [text for key, text in spelling.items() if key not in coded.labels]
            reference = left_out[0] if left_out else ""
        if reference:
            self.references[factor] = reference
        return [f"{factor}[{spelling.get(key, key)}]" for key in coded.labels], reference

    def _frame(self, table: pd.DataFrame, name: str, ordered: bool = False) -> pd.DataFrame:
        """Give each column its training type. formulae keeps only an ordered factor's order."""
        numeric = [column for column in self.columns if column not in self.categories]
        frame = numbers(table[numeric], name, negative=True).reset_index(drop=True)
        for column, levels in self.categories.items():
            codes = level_codes(table[column], labels(levels), name)
            frame[column] = pd.Categorical.from_codes(codes, levels, ordered=ordered)
        return frame

    def evaluate(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """The columns for any table, coded as for the training table."""
        require_complete(table, self.columns, name)
        frame = self._frame(table, name)
        try:
            with np.errstate(all="ignore"):
                blocks = [term.evaluate(frame) for term in self.terms]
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


def require_complete(table: pd.DataFrame, columns: list[str], name: str) -> None:
    """Refuse a table that lacks any of `columns`, or a value in one."""
    require_columns(table, columns, name)
    used = table[columns]
    refuse(
        used,
        (used.isna() | used.isin([""])).to_numpy(dtype=bool),
        f"{name} has missing values in columns that the formula uses",
        "Fill them in, remove those rows, or take the column out of the formula.",
    )


def _cannot_evaluate(terms: Sequence[Term], name: str, error: Exception) -> InputError:
    calls = listing(term.name for term in terms if term.parts)
    return InputError(
        f"Cannot evaluate the formula's terms {calls} on {name}: {str(error).rstrip('.')}. "
        "Check each function's arguments, and the spelling of levels."
    )
