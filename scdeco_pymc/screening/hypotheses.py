"""What a screen tests: which coefficients together, and the covariates at which to show rho."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.formulas.parsing import columns_of, parse
from scdeco_pymc.screening.experiment import Experiment
from scdeco_pymc.screening.pooling import FEWEST_DF, Heterogeneity, Summariser, disagreement, pool

_PERCENTILES = (0.1, 0.9)


class Hypothesis(NamedTuple):
    """That some of the correlation's coefficients are 0.

    Attributes
    ----------
    name, reference : str
        Its term in results, and the level that it is compared with.
    columns : list of int
    points : ndarray (point, term)
        Standardised covariates: the reference, then each setting that is compared with it. The
        intercept has only the average cell.
    paired : bool
        Whether it is tested within donors.
    """

    name: str
    reference: str
    columns: list[int]
    points: np.ndarray
    paired: bool

    @property
    def contrasts(self) -> np.ndarray:
        """The rows (contrast, term) that pick its coefficients."""
        return np.eye(self.points.shape[1])[self.columns]


class _Term(NamedTuple):
    """A term of the formula, the covariates that it reads, and its columns."""

    name: str
    covariates: frozenset[str]
    columns: list[int]


def hypotheses(experiment: Experiment, cells: pd.DataFrame, joint: bool) -> list[Hypothesis]:
    """One for each coefficient, or if `joint` for each factor, spline or surface."""
    design = experiment.design
    if len(design.terms) == 1:
        return [Hypothesis(design.terms[0], "", [0], np.ones((1, 1)), paired=False)]
    indicator = ((design.matrix == 0) | (np.abs(design.matrix) == 1)).all(axis=0)
    terms = _terms(design)
    found: dict[str, Hypothesis] = {}
    for term in terms:
        family = _family(term, terms)
        related = [k for other in family for k in other.columns]
        curved = len(term.columns) > 1 and not indicator[term.columns].any()
        surface = len(related) > len(family) and not indicator[related].any()
        if surface or curved:
            own = related if surface else term.columns
            covariate = next(
                c for c in design.columns if c in term.covariates and c not in design.factors
            )
            ends = _along(design, cells[covariate], own, related)
        groups = [(design.terms[k], [k]) for k in term.columns]
        if joint and surface:
            mains = [other.name for other in family if len(other.covariates) == 1]
            groups = [(" * ".join(mains) or term.name, related)]
        elif joint and len(term.columns) > 1:
            groups = [(term.name, term.columns)]
        for name, columns in groups:
            if not (surface or curved):
                sides = [_either_side(design, k, related, indicator) for k in columns]
                ends = np.array([sides[0][0], *(level for _, level in sides)])
            points = (ends - design.centre) / design.scale
            paired = bool(experiment.within[columns].all())
            reference = design.term_references[columns[0]]
            found.setdefault(name, Hypothesis(name, reference, columns, points, paired))
    return list(found.values())


def require_donors(experiment: Experiment, tested: list[Hypothesis], donor: str | None) -> None:
    """Refuse a design in which the donors cannot show how much they differ about a term."""
    if donor is None:
        return
    ones = np.ones((len(experiment.x), 1))
    weights = 100 * ones / np.bincount(experiment.donor_of)[experiment.donor_of, None]
    alike = Summariser(experiment.x, experiment.donor_of)(0 * ones, weights)
    fits = {
        p: pool(alike, Heterogeneity(1.0, 1.0).spread(experiment.within, p)) for p in (False, True)
    }
    untestable = [
        hypothesis.name
        for hypothesis in tested
        if not disagreement(fits[hypothesis.paired], hypothesis.contrasts).df[0] >= FEWEST_DF
    ]
    if untestable:
        raise InputError(
            f"Too few donors to test {listing(untestable)}: {donor!r} has "
            f"{len(experiment.donors)} with enough cells, {listing(experiment.donors, most=8)}. A "
            "term needs three donors in whom it varies, or else two at each of its levels; beside "
            "an interaction, only donors at the other factor's reference level count. Add "
            "donors, or simplify the formula. donor=None treats cells as independent, and its "
            "p-values then say nothing about other donors."
        )


def _terms(design: Design) -> list[_Term]:
    reads = {
        term.source: frozenset(columns_of(term)) for term in parse(design.formula).common_terms
    }
    sources = np.array(design.term_sources)
    return [
        _Term(name, reads[name], np.flatnonzero(sources == name).tolist())
        for name in dict.fromkeys(design.term_sources[1:])
    ]


def _family(term: _Term, terms: list[_Term]) -> list[_Term]:
    """The terms that are tied to one by shared covariates."""
    covariates = set(term.covariates)
    for _ in terms:
        covariates.update(*(other.covariates for other in terms if other.covariates & covariates))
    return [other for other in terms if other.covariates & covariates]


def _either_side(design: Design, k: int, related: list[int], indicator: np.ndarray) -> np.ndarray:
    """Two rows that differ in one column: off and on, or at its percentiles.

    As for the coefficient itself, related columns are 0 unless this one implies them.
    """
    rows = np.tile(design.centre, (2, 1))
    rows[:, 0], rows[:, related] = 1, 0
    column = design.matrix[:, k]
    implied = [j for j in related if indicator[j] and (design.matrix[column != 0, j] == 1).all()]
    rows[:, implied] = 1
    if indicator[k] and (column == 0).any():
        rows[:, k] = 0, 1
        return rows
    values = column[(design.matrix[:, implied] == 1).all(axis=1)]
    ends = np.quantile(values, _PERCENTILES)
    rows[:, k] = ends if ends[0] < ends[1] else (values.min(), values.max())
    return rows


def _along(design: Design, values: pd.Series, own: list[int], related: list[int]) -> np.ndarray:
    """The average rows of the cells near a covariate's percentiles."""
    rows = np.tile(design.centre, (2, 1))
    rows[:, 0], rows[:, related] = 1, 0
    numbers = pd.to_numeric(values)
    for row, share in zip(rows, _PERCENTILES, strict=True):
        near = numbers.between(*numbers.quantile([share - 0.025, share + 0.025], "nearest"))
        row[own] = design.matrix[near.to_numpy()][:, own].mean(axis=0)
    return rows
