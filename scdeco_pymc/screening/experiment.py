"""The layout of an experiment: its cells in order of donor and covariates, cut into strata.

A sample is a donor at one combination of the correlation's factors. Each has margins of its own.
A stratum is a part of a sample whose cells have about the same covariates, and so one rho.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.tables import labels, refuse, refuse_respellings
from scdeco_pymc.means import SPLINE_SIZES, basis, smooth_designs

#: A sample of fewer cells cannot give a mean and a spread for each feature, and a correlation.
FEWEST_CELLS = 10
MOST_TERMS = 200

_CHUNK = 2048  # cells that are dense at a time
_CELLS_PER_COLUMN = 20  # of a mean's spline, in a typical sample


class Sample(NamedTuple):
    """Its cells, and for them a basis of the mean's and of the dropout's formula."""

    cells: slice
    mean: np.ndarray
    dropout: np.ndarray


class Chunk(NamedTuple):
    """Neighbouring cells of one stratum."""

    cells: slice
    stratum: int
    sample: int


@dataclass(frozen=True, eq=False)
class Experiment:
    """Cells sorted by donor, sample and stratum.

    Attributes
    ----------
    order : ndarray
        The position in the table of cells of each cell that is used.
    samples : list of Sample
    edges : ndarray
        Where each stratum starts, and where the last ends.
    sample_of, donor_of : ndarray
        The sample and the donor of each stratum. Independent cells count as one donor.
    donors : Index
    factors : list of str
        The covariates that set a donor's samples apart.
    design : Design
        Of the correlation.
    x : ndarray (stratum, term)
        Each stratum's mean covariates, standardised.
    within : ndarray of bool
        Whether each term is tested within donors, or else between them.
    independent : bool
        Whether the cells were stated to be independent.
    notes : list of str
        What was left out.
    """

    order: np.ndarray
    samples: list[Sample]
    edges: np.ndarray
    sample_of: np.ndarray
    donor_of: np.ndarray
    donors: pd.Index
    factors: list[str]
    design: Design
    x: np.ndarray
    within: np.ndarray
    independent: bool
    notes: list[str]

    @classmethod
    def of(
        cls, cells: pd.DataFrame, formulas: Mapping[str, str | None], donor: str | None, name: str
    ) -> "Experiment":
        """Lay out `cells`, under the formulas of ``correlation``, ``mean`` and ``dropout``."""
        design = checked_design(str(formulas["correlation"]), cells, name)
        owner, donors = group_codes(cells, donor, name)
        # Covariates with two values set samples apart, whether they are factors or numbers.
        coarse = [c for c in design.columns if c in design.factors or _is_coarse(cells[c])]
        codes = [owner, *(_level_codes(cells[column], design) for column in coarse)]
        sample = pd.Series(owner).groupby(codes).ngroup().to_numpy()
        kept = np.bincount(sample)[sample] >= FEWEST_CELLS
        if not kept.any() or (donor is None and kept.sum() < FEWEST_CELLS * len(design.terms)):
            raise InputError(_too_few_cells(len(cells), design, donor, name))
        order = np.flatnonzero(kept)[np.argsort(sample[kept], kind="stable")]
        groups = np.split(order, np.flatnonzero(np.diff(sample[order])) + 1)

        fine = cells[[column for column in design.columns if column not in coarse]]
        ranks = fine.apply(pd.to_numeric).rank().to_numpy()
        curved = sum(len(np.unique(column[:5000])) > 2 for column in design.matrix.T)
        wanted = max(8, 3 * curved, 32 // len(groups))
        parts = [list(_bisect(group, ranks, wanted)) for group in groups]
        strata = [stratum for own in parts for stratum in own]
        order, edges = np.concatenate(strata), np.cumsum([0, *map(len, strata)])

        typical = int(np.median([len(group) for group in groups]))
        mean = _mean_design(formulas["mean"], design, cells, typical, name)
        dropout = checked_design(formulas["dropout"] or design.formula, cells, name)
        spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, groups)]).tolist())]
        samples = [
            Sample(span, *(_local(d.matrix[order[span]]) for d in (mean, dropout)))
            for span in spans
        ]
        present, donor_of = np.unique(owner[order[edges[:-1]]], return_inverse=True)
        x = np.add.reduceat(design.matrix[order], edges[:-1]) / np.diff(edges)[:, None]
        return cls(
            order,
            samples,
            edges,
            np.repeat(np.arange(len(parts)), list(map(len, parts))),
            donor_of,
            donors[present],
            coarse,
            design,
            (x - design.centre) / design.scale,
            varies_within(design.matrix[order], owner[order]),
            donor is None,
            _small_samples(cells.loc[~kept, list(dict.fromkeys(filter(None, [donor, *coarse])))]),
        )

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells in each stratum."""
        return np.diff(self.edges)

    @property
    def spent(self) -> np.ndarray:
        """The degrees of freedom that each stratum loses to a feature's fitted mean."""
        shares = np.array([sample.mean.shape[1] / len(sample.mean) for sample in self.samples])
        return np.maximum(1, shares[self.sample_of] * self.sizes)

    def chunks(self) -> list[Chunk]:
        """The cells, a few at a time."""
        return [
            Chunk(slice(first, min(first + _CHUNK, stop)), stratum, int(self.sample_of[stratum]))
            for stratum, (start, stop) in enumerate(pairwise(self.edges.tolist()))
            for first in range(start, stop, _CHUNK)
        ]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sum an array (feature, cell) within strata."""
        return np.add.reduceat(values, self.edges[:-1], axis=1)

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """Repeat an array (feature, stratum) for each cell, in single precision."""
        return np.repeat(values.astype(np.float32), self.sizes, axis=1)


def checked_design(formula: str, cells: pd.DataFrame, name: str) -> Design:
    """Evaluate a formula, and refuse one that a screen cannot use."""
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


def group_codes(cells: pd.DataFrame, column: str | None, name: str) -> tuple[np.ndarray, pd.Index]:
    """Each cell's position among the sorted levels of a grouping column, and those levels."""
    if column is None:
        return np.zeros(len(cells), int), pd.Index([""])
    spelt = labels(cells[column])
    problem = f"{name} has cells with no {column}"
    refuse(cells[[column]], np.c_[spelt == ""], problem, "Fill it in, or remove them.")
    codes, levels = pd.factorize(spelt, sort=True)
    refuse_respellings(levels, f"Column {column!r} of {name}")
    return codes, levels


def varies_within(columns: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Whether each column varies within at least three donors, and at least half of them."""
    by_donor = pd.DataFrame(columns).groupby(donors)
    varying = (by_donor.max() > by_donor.min()).to_numpy()
    return varying.sum(axis=0) >= max(3, len(varying) / 2)


def _is_coarse(column: pd.Series) -> bool:
    return column.nunique() <= 2 or pd.to_numeric(column, errors="coerce").isna().any()


def _level_codes(column: pd.Series, design: Design) -> np.ndarray:
    """Each cell's position among a covariate's levels, in the formula's order."""
    if levels := design.factors.get(str(column.name)):
        return pd.Index(levels).get_indexer(labels(column))
    return pd.factorize(labels(column), sort=True)[0]


def _bisect(cells: np.ndarray, ranks: np.ndarray, wanted: int) -> Iterator[np.ndarray]:
    """Cut cells into up to `wanted` boxes of about equal size, never between equal values."""
    wanted = min(wanted, len(cells) // (2 * FEWEST_CELLS) + (len(cells) >= 2 * FEWEST_CELLS))
    for axis in np.argsort(-np.ptp(ranks[cells], axis=0), kind="stable") if wanted > 1 else ():
        values = ranks[cells, axis]
        distinct, counts = np.unique(values, return_counts=True)
        below = np.cumsum(counts)
        cuts = np.flatnonzero((below >= FEWEST_CELLS) & (below <= len(cells) - FEWEST_CELLS))
        if len(cuts):
            cut = cuts[np.abs(below[cuts] - len(cells) * (wanted // 2) / wanted).argmin()]
            share = int(np.clip(round(wanted * below[cut] / len(cells)), 1, wanted - 1))
            yield from _bisect(cells[values <= distinct[cut]], ranks, share)
            yield from _bisect(cells[values > distinct[cut]], ranks, wanted - share)
            return
    yield cells


def _mean_design(
    formula: str | None, correlation: Design, cells: pd.DataFrame, typical: int, name: str
) -> Design:
    """By default the correlation's, with the largest splines that a typical sample supports."""
    if formula is not None:
        return checked_design(formula, cells, name)
    sizes = [df for df in SPLINE_SIZES[::-1] if df * _CELLS_PER_COLUMN <= typical]
    return next(smooth_designs(correlation.formula, cells, (*sizes, SPLINE_SIZES[0])), correlation)


def _local(matrix: np.ndarray) -> np.ndarray:
    """A basis for one sample, which leaves it two thirds of its cells' freedom."""
    return np.ascontiguousarray(basis(matrix)[:, : len(matrix) // 3], np.float32)


def _small_samples(left_out: pd.DataFrame) -> list[str]:
    if not len(left_out):
        return []
    samples = left_out.drop_duplicates().astype(str).agg(" / ".join, axis=1)
    return [
        f"{len(left_out):,} cells are left out, as their samples have fewer than {FEWEST_CELLS} "
        f"cells each: {listing(samples)}."
    ]


def _too_few_cells(count: int, design: Design, donor: str | None, name: str) -> str:
    if donor is None:
        return (
            f"{name} has {count} cells, and the screen needs {FEWEST_CELLS} for each of its "
            f"{len(design.terms)} coefficients. Use fewer terms, or CopulaModel."
        )
    return (
        f"Too few donors have enough cells: {name} has {count}, and no level of {donor!r} has "
        f"{FEWEST_CELLS} in one sample. Check that it names the donors, or add cells."
    )
