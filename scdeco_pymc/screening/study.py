"""The layout of an experiment: cells in order of donor and covariates, and what can be tested."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.tables import labels, refuse, refuse_respellings
from scdeco_pymc.graph.patterns import distinct_rows
from scdeco_pymc.kernels.mehler import CHUNK
from scdeco_pymc.screening.pooling import FEWEST_DF, Heterogeneity, Summaries, term_tests

#: A sample of fewer cells cannot give a mean and a spread for each feature, and a correlation.
FEWEST_CELLS = 10
MOST_TERMS = 20


class Chunk(NamedTuple):
    """Neighbouring cells of one sample, with their covariates ``x`` and the mean of ``x x'``."""

    donor: int
    cells: slice
    x: np.ndarray
    square: np.ndarray


@dataclass(frozen=True, eq=False)
class Study:
    """Cells sorted by donor, then by the correlation's covariates.

    Attributes
    ----------
    order : ndarray
        The position in the user's data of each cell that is used.
    donors : list of slice
        The cells of each donor. Independent cells count as one donor.
    samples : list of slice
        The cells of each donor and level of the factors, or of each donor if there are none.
    chunks : list of Chunk
    designs : dict of ndarray (cell, term)
        Standardised covariates of ``"correlation"``, ``"mean"`` and ``"dropout"``.
    terms, references : tuple of str
        The correlation's terms, and the level that each is compared with.
    scale : ndarray
        What each of the correlation's covariates was divided by.
    within : ndarray of bool
        Whether each term is tested within donors, or else between them.
    """

    order: np.ndarray
    donors: list[slice]
    samples: list[slice]
    chunks: list[Chunk]
    designs: dict[str, np.ndarray]
    terms: tuple[str, ...]
    references: tuple[str, ...]
    scale: np.ndarray
    within: np.ndarray

    @property
    def independent(self) -> bool:
        """Whether the cells were stated to be independent."""
        return len(self.donors) == 1

    @property
    def tested(self) -> list[int]:
        """The terms that get a row: the intercept only if it stands alone."""
        return list(range(1, len(self.terms))) or [0]

    @classmethod
    def of(
        cls, cells: pd.DataFrame, formulas: dict[str, str], donor: str | None, name: str
    ) -> "Study":
        """Lay out `cells`, and refuse a design that cannot be tested."""
        designs = {key: _design(formula, cells, name) for key, formula in formulas.items()}
        design = designs["correlation"]
        if donor is None:
            owner, names = np.zeros(len(cells), int), pd.Index([""])
        else:
            spelt = labels(cells[donor])
            problem = f"{name} has cells with no donor"
            refuse(cells[[donor]], np.c_[spelt == ""], problem, "Fill it in, or remove them.")
            owner, names = pd.factorize(spelt, sort=True)
            refuse_respellings(names, f"Column {donor!r} of {name}")
        # Covariates with few values set samples apart, whether they are factors or numbers.
        coarse = [column for column in design.matrix.T if len(np.unique(column)) <= 2]
        sample = distinct_rows(np.column_stack([owner, *coarse]))[1]
        order = np.lexsort([*design.matrix.T[::-1], *coarse[::-1], owner])
        if donor is not None:
            order = order[_large_enough(sample, cells, [donor, *design.factors])[order]]
        elif len(order) < FEWEST_CELLS * len(design.terms):
            raise InputError(
                f"{name} has {len(order)} cells, and the screen needs {FEWEST_CELLS} for each of "
                f"its {len(design.terms)} coefficients. Use fewer terms, or CopulaModel."
            )
        donors, samples = _runs(owner[order]), _runs(sample[order])
        scaled = {key: (d.matrix[order] - d.centre) / d.scale for key, d in designs.items()}
        x = scaled["correlation"]
        varying = sum((np.ptp(x[cells], axis=0) > 0 for cells in donors), np.zeros(x.shape[1]))
        study = cls(
            order,
            donors,
            samples,
            _chunks(x, donors, samples),
            scaled,
            design.terms,
            design.term_references,
            design.scale,
            within=varying >= max(3, len(donors) / 2),
        )
        if donor is not None:
            study._require_donors(donor, names)
        return study

    def _require_donors(self, donor: str, names: pd.Index) -> None:
        untestable = list(self.tested)
        if len(self.donors) > 1:
            x = self.designs["correlation"]
            information = np.stack([x[c].T @ x[c] / len(x[c]) for c in self.donors], axis=-1)
            alike = Summaries(100 * information[..., None], 0 * information[0, ..., None])
            df = term_tests(alike, self.within, Heterogeneity(1.0, 1.0), self.tested)["df"]
            untestable = [k for k, row in zip(self.tested, df, strict=True) if row[0] < FEWEST_DF]
        if untestable:
            raise InputError(
                f"Too few donors to test {listing(self.terms[k] for k in untestable)}: {donor!r} "
                f"has {len(self.donors)} with enough cells, of {listing(names, most=8)}. A term "
                "needs three donors in whom it varies, or else two at each of its levels; beside "
                "an interaction, only donors at the other factor's reference level count. Add "
                "donors, or simplify the formula. donor=None treats cells as independent, and its "
                "p-values then say nothing about other donors."
            )


def _design(formula: str, cells: pd.DataFrame, name: str) -> Design:
    design = Design.from_formula(formula, cells, name)
    if design.groups:
        raise InputError(
            f"The formula {formula!r} has a group term. screen() fits every donor separately: "
            f"remove that term, and pass donor={design.groups[0].factor!r}."
        )
    if not design.has_intercept:
        raise InputError(f"The formula {formula!r} needs an intercept. Remove the '0 +' or '- 1'.")
    if len(design.terms) > MOST_TERMS:
        raise InputError(
            f"The formula {formula!r} has {len(design.terms)} coefficients, and the limit in a "
            f"screen is {MOST_TERMS}. Merge levels, or screen some of them at a time."
        )
    return design


def _large_enough(sample: np.ndarray, cells: pd.DataFrame, columns: list[str]) -> np.ndarray:
    kept = np.bincount(sample)[sample] >= FEWEST_CELLS
    if kept.any() and not kept.all():
        small = cells.loc[~kept, list(dict.fromkeys(columns))].drop_duplicates().astype(str)
        warnings.warn(
            f"{(~kept).sum()} cells are left out, as their samples have fewer than {FEWEST_CELLS} "
            f"cells each: {listing(small.agg(' / '.join, axis=1))}.",
            stacklevel=5,
        )
    return kept


def _runs(ids: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(ids, prepend=-1, append=-1))
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def _chunks(x: np.ndarray, donors: list[slice], samples: list[slice]) -> list[Chunk]:
    starts = [cells.start for cells in donors]
    chunks = []
    for sample in samples:
        donor = int(np.searchsorted(starts, sample.start, side="right")) - 1
        count = -((sample.start - sample.stop) // CHUNK)
        edges = np.linspace(sample.start, sample.stop, count + 1).round().astype(int)
        for start, stop in pairwise(edges.tolist()):
            own = x[start:stop] if np.ptp(x[start:stop], axis=0).any() else x[start : start + 1]
            chunks.append(Chunk(donor, slice(start, stop), own.T.copy(), own.T @ own / len(own)))
    return chunks
