"""`correlations`: rho itself, in each group, along a curve or in each donor."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError
from omics_pymc.io.tables import Table, require_columns
from scdeco_pymc.covariates import Covariates, covariate_table, settings
from scdeco_pymc.data.dataset import Data
from scdeco_pymc.screening.changes import LARGEST_SE, Tester, bounded
from scdeco_pymc.screening.estimates import Estimates
from scdeco_pymc.screening.hits import level_column
from scdeco_pymc.screening.inputs import Inputs, Population
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.pooling import pool
from scdeco_pymc.screening.tasks import Workers, workers

MOST_ROWS = 20_000_000

#: From some pairs' estimates to rho and its variance, each (setting, pair).
type Evaluate = Callable[[Estimates], tuple[np.ndarray, np.ndarray]]


def correlations(
    counts: Data,
    cells: Table | None = None,
    *,
    correlation: str,
    donor: str | None,
    at: Covariates | None = None,
    each_donor: bool = False,
    client: Any = None,
    cores: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Estimate each pair's rho in each group, along a curve, or in each donor.

    Parameters
    ----------
    counts, cells, correlation, donor, client, cores, progressbar
        As in `screen`.
    at : table or mapping, optional
        Covariates at which to give a typical donor's rho. By default, every level of each factor,
        along a grid of each number.
    each_donor : bool
        Whether to give instead each donor's own rho, at each level of the factors.
    **options
        Those of `screen` that choose pairs or describe the margins. ``pairs=`` may be some rows of
        a screen's results.

    Returns
    -------
    DataFrame
        ``feature1``, ``feature2``, the donor and the covariates, ``rho`` and its ``se``. Both are
        missing where the cells say nothing. A donor's ``se`` is that of sampling its cells.

    Raises
    ------
    InputError
        For bad input.
    """
    if each_donor and (donor is None or at is not None):
        raise InputError("each_donor=True needs a donor, and takes no at=.")
    inputs = Inputs(counts, cells, correlation=correlation, donor=donor, **options)
    with workers(client, cores, progressbar) as team:
        tables = [_table(team, each, at, each_donor) for each in inputs.populations(None)]
    table = pd.concat(tables, ignore_index=True)
    table.attrs = inputs.record() | {"each_donor": bool(each_donor)}
    return table


def correlation_matrices(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Arrange correlations as a matrix for each group.

    Parameters
    ----------
    table : DataFrame
        What `correlations` returned.

    Returns
    -------
    dict
        A symmetric DataFrame by the group's value, or by a tuple if several columns set it. Pairs
        are estimated one by one, so a matrix need not be positive definite.
    """
    require_columns(table, ("feature1", "feature2", "rho"), "table")
    names = pd.Index(pd.unique(pd.concat([table["feature1"], table["feature2"]])))
    keys = setting_columns(table)
    groups = (
        table.groupby(keys if len(keys) > 1 else keys[0], sort=False) if keys else [("all", table)]
    )
    matrices = {}
    for key, rows in groups:
        matrix = np.where(np.eye(len(names)), 1.0, np.nan)
        i, j = names.get_indexer(rows["feature1"]), names.get_indexer(rows["feature2"])
        matrix[i, j] = matrix[j, i] = rows["rho"]
        matrices[key] = pd.DataFrame(matrix, names, names)
    return matrices


def setting_columns(table: pd.DataFrame) -> list[str]:
    """The columns of a table of correlations that say where each rho applies."""
    own = table.columns[table.columns.get_loc("feature2") + 1 : table.columns.get_loc("rho")]
    return [*level_column(table), *own]


def _table(
    team: Workers, population: Population, at: Covariates | None, each_donor: bool
) -> pd.DataFrame:
    experiment, design, cells = (
        population.experiment,
        population.experiment.design,
        population.table,
    )
    evaluate: Evaluate
    if each_donor:
        firsts = [sample.cells.start for sample in experiment.samples]
        where = cells[[population.inputs.options["donor"], *experiment.factors]].iloc[firsts]
        evaluate = partial(_by_sample, np.flatnonzero(np.diff(experiment.sample_of, prepend=-1)))
    else:
        where = settings(design, cells) if at is None else covariate_table(at, design, "at")
        points = (design.transform(where, name="at").matrix - design.centre) / design.scale
        tester = Tester(experiment, [])
        if not experiment.independent:
            tester = tester.weighted(team.pilot(population))
        evaluate = partial(_typical, tester, points)
    if (rows := len(where) * len(population.pairs)) > MOST_ROWS:
        raise InputError(
            f"That is {rows:,} correlations, and the limit is {MOST_ROWS:,}. Choose fewer pairs "
            "with features= or pairs=."
        )
    tiles = [tile for _, tile in team.run(population, partial(_evaluated, evaluate))]
    numbers, rho, se = (np.concatenate(arrays) for arrays in zip(*tiles, strict=True))
    order, names = np.argsort(numbers), population.inputs.panel.names
    first, second = population.pairs.members(numbers[order].repeat(len(where)))
    table = where.iloc[np.tile(np.arange(len(where)), len(order))].reset_index(drop=True)
    table = table.loc[:, ~table.columns.duplicated()]
    table.insert(0, "feature1", names[first])
    table.insert(1, "feature2", names[second])
    return population.labelled(table.assign(rho=rho[order].ravel(), se=se[order].ravel()))


def _evaluated(evaluate: Evaluate, tile: Iterable[Estimates]) -> list[np.ndarray]:
    parts = []
    for estimates in tile:
        rho, variance = evaluate(estimates)
        se = np.where(
            (estimates.status == Status.OK) & (variance < LARGEST_SE**2), np.sqrt(variance), np.nan
        )
        parts.append((estimates.pairs, bounded(rho, se).T, se.T))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _by_sample(starts: np.ndarray, estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    precision = np.add.reduceat(estimates.precision, starts)
    return np.add.reduceat(estimates.rho * estimates.precision, starts) / precision, 1 / precision


def _typical(
    tester: Tester, points: np.ndarray, estimates: Estimates
) -> tuple[np.ndarray, np.ndarray]:
    summaries = tester.summarise(estimates.rho, estimates.precision)
    fit = pool(summaries, tester.heterogeneity.spread(tester.experiment.within))
    variances = np.einsum("kj,jkp->kp", points, points @ fit.covariance)
    for variance, point in zip(variances, points, strict=True):
        _, dispersion, df = tester.test(estimates, fit, point[None])
        variance *= (df * dispersion + 2) / (df + 2)  # the weights count as two donors
    return points @ fit.mean, variances
