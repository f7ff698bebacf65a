"""From a screen's parts to its table, without holding more of them than the table needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from scdeco_pymc.screening.inputs import Population
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.parts import Parts
from scdeco_pymc.screening.significance import QValues

#: Past so many rows, text is categorical, and parts wait on disk.
MANY_ROWS = 5_000_000

_COLUMNS = (
    "pair",
    "term",
    "status",
    "estimate",
    "se",
    "p_value",
    "rho",
    "rho_reference",
    "rho_level",
)


@dataclass(frozen=True, eq=False)
class Results:
    """One population's rows, as the `names` of their parts."""

    population: Population
    parts: Parts
    names: list[str]

    def __len__(self) -> int:
        return len(self.population.pairs) * len(self.population.hypotheses)

    def whole(self, categorical: bool) -> pd.DataFrame:
        """Every row, in order of pair and term."""

        def joined(column: str) -> np.ndarray:
            return np.concatenate([self.parts.column(name, column) for name in self.names])

        order = np.argsort(
            joined("pair") * len(self.population.hypotheses) + joined("term"), kind="stable"
        )
        return self._table(lambda column: joined(column)[order], categorical)

    def stream(self) -> Iterator[pd.DataFrame]:
        """Every row, a part at a time."""
        return (self._table(partial(self.parts.column, name), True) for name in self.names)

    def best(self, top: int) -> pd.DataFrame:
        """The `top` smallest p-values of each term."""
        best: list[pd.DataFrame] = []
        worst = np.full(len(self.population.hypotheses), np.inf)
        for name in self.names:
            column = partial(self.parts.column, name)
            better = column("p_value") <= worst[column("term")]
            rows = pd.concat([*best, pd.DataFrame({c: column(c)[better] for c in _COLUMNS})])
            best = [rows.sort_values(["p_value", "pair"]).groupby("term").head(top)]
            last = best[0].groupby("term")["p_value"].agg(["max", "size"])
            worst[last.index[last["size"] == top]] = last.loc[last["size"] == top, "max"]
        return self._table(lambda column: best[0][column].to_numpy(), False)

    def statuses(self) -> np.ndarray:
        """The number of rows with each `Status`."""
        columns = (self.parts.column(name, "status") for name in self.names)
        return np.sum([np.bincount(column, minlength=len(Status)) for column in columns], axis=0)

    @cached_property
    def _q_values(self) -> list[QValues]:
        def p_values(term: int) -> Iterator[np.ndarray]:
            for name in self.names:
                yield self.parts.column(name, "p_value")[self.parts.column(name, "term") == term]

        terms = range(len(self.population.hypotheses))
        return [QValues.of(partial(p_values, k), len(self.population.pairs)) for k in terms]

    def _table(self, column: Callable[[str], np.ndarray], categorical: bool) -> pd.DataFrame:
        population, text = self.population, partial(_text, categorical)
        features = population.pairs.members(column("pair"))
        first, second = (text(population.inputs.panel.names, side) for side in features)
        del features
        term, p_value = column("term"), column("p_value")
        q_value = np.empty(len(term))
        for k, q_values in enumerate(self._q_values):
            own = term == k if len(self._q_values) > 1 else slice(None)
            q_value[own] = q_values(p_value[own])
        columns = {
            "feature1": first,
            "feature2": second,
            "term": text([hypothesis.name for hypothesis in population.hypotheses], term),
            **{name: column(name).astype(float) for name in ("estimate", "se")},
            "p_value": p_value,
            "q_value": q_value,
            "status": text([status.text for status in Status], column("status")),
            "rho": column("rho").astype(float),
            "reference": text([hypothesis.reference for hypothesis in population.hypotheses], term),
            **{name: column(name).astype(float) for name in ("rho_reference", "rho_level")},
        }
        return population.labelled(pd.DataFrame(columns, copy=False))


def _text(categorical: bool, words: Any, codes: np.ndarray) -> Any:
    words = pd.Index(words, dtype="str")
    return (pd.Categorical(words, words.unique()) if categorical else words.array).take(codes)
