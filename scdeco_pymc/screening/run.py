"""`screen`: test many pairs of features for correlation that changes with covariates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError
from omics_pymc.io.tables import Table
from scdeco_pymc.data.dataset import Data
from scdeco_pymc.data.depth import AUTO
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.screening.changes import Tester
from scdeco_pymc.screening.inputs import Inputs, Population
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.parts import Checkpoint, Parts, scratch
from scdeco_pymc.screening.results import MANY_ROWS, Results
from scdeco_pymc.screening.tasks import Workers, workers

#: For all features; for each side of the pairs; or by feature or modality.
type PerFeature[T] = T | Sequence[T] | Mapping[str, T]

MOST_ROWS = 60_000_000  # that are returned


def screen(
    counts: Data,
    cells: Table | None = None,
    *,
    correlation: str,
    donor: str | None,
    mean: str | None = None,
    dropout: str | None = None,
    marginals: PerFeature[str | Marginal | None] = None,
    depth: PerFeature[str | None] = AUTO,
    layer: str | None = None,
    features: Any = None,
    against: Any = None,
    pairs: Table | Sequence[tuple[str, str]] | None = None,
    by: str | None = None,
    joint: bool = False,
    top: int | None = None,
    client: Any = None,
    cores: int | None = None,
    out: str | PathLike[str] | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Test how the correlation of each pair of features changes with covariates.

    Each feature's margin is fitted once in every sample, and matrix products give every pair's rho
    there. The uncertainty of a term comes from how much the donors disagree about it.

    Parameters
    ----------
    counts : table, list of tables, AnnData or MuData
    cells : table, optional
        Covariates, when they are not in `counts`.
    correlation : str
        A formula without group terms, such as ``"~ Group"``.
    donor : str or None
        The column of independent units. None states that the cells themselves are independent.
    mean, dropout : str, optional
        Formulas for the margins, fitted within each sample. None follows `correlation`, with a
        spline for each number in the mean.
    marginals : optional
        As in `CopulaModel`: one for all, one for each side of the pairs, or a dict by feature or
        modality. None is PLN, so that rho is the correlation of expression.
    depth : optional
        Given in the same ways. ``"auto"`` takes a usual column such as ``total_counts``, else the
        cells' sums over enough features. None states that there is no depth.
    layer : str, optional
    features, against : str, list of str or boolean mask, optional
        With neither, all pairs. With `features`, all pairs among them. With both, each of one list
        with each of the other. `against` alone, or a single feature, is paired with the rest.
    pairs : table or list of pairs, optional
        Test only these, in this order.
    by : str, optional
        A column, such as the cell type. Each of its levels is screened by itself.
    joint : bool
        Whether to give one row for all the columns of a factor, a spline or a surface.
    top : int, optional
        Return only this many rows of each term, smallest p-value first. Their q-values are still
        those among all pairs.
    client : distributed.Client, optional
        Runs the work on a Dask cluster, with the same result.
    cores : int, optional
        Threads to use without a client; by default, all cores.
    out : path, optional
        A folder that receives finished parts as Parquet, and at the end every row in
        ``screen.parquet``. The same call resumes from it.
    progressbar : bool

    Returns
    -------
    DataFrame
        A row for each pair and term but the intercept (which is tested in ``"~ 1"``):
        ``feature1``, ``feature2``, ``term``; tau's ``estimate`` and ``se``; ``p_value``;
        ``q_value``, by Benjamini and Hochberg within each term and level of `by`; ``status``,
        which is ``"ok"`` or says why the numbers are missing; ``rho`` in an average cell; the
        term's ``reference`` level; and ``rho_reference`` and ``rho_level``, at a factor's two
        levels or a number's 10th and 90th percentiles. Its ``attrs`` hold the ``"depth"`` that
        was used, and what was ``"left_out"``.

    Raises
    ------
    InputError
        For bad input, or too few donors to test a term.
    """
    top = None if top is None else whole("top", top, 1)
    model = {"mean": mean, "dropout": dropout, "marginals": marginals, "depth": depth}
    chosen = {"features": features, "against": against, "pairs": pairs, "by": by, "layer": layer}
    inputs = Inputs(counts, cells, correlation=correlation, donor=donor, **model, **chosen)
    populations = list(inputs.populations(bool(joint)))
    rows = sum(len(each.pairs) * len(each.hypotheses) for each in populations)
    if top is None and rows > MOST_ROWS:
        raise InputError(
            f"This screen has {rows:,} rows, and at most {MOST_ROWS:,} are returned. Pass top= to "
            "keep the best, and out= to write them all to Parquet."
        )
    large = rows > MANY_ROWS
    checkpoint = None if out is None else Checkpoint(out, inputs.fingerprint(joint))
    with (
        workers(client, cores, progressbar) as team,
        scratch(large) if checkpoint is None else nullcontext(checkpoint) as parts,
    ):
        found = [Results(each, parts, list(_run(team, each, parts))) for each in populations]
        inputs.features.clear()  # to make room for the table
        statuses = np.sum([results.statuses() for results in found], axis=0).tolist()
        tables = [results.whole(large) if top is None else results.best(top) for results in found]
        table = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
        table.attrs = inputs.record() | {
            "rows": {s.text: statuses[s] for s in Status if statuses[s]}
        }
        if checkpoint is not None:
            checkpoint.finish(_every_row(table, found) if top or large else [table])
    return table


def _run(team: Workers, population: Population, parts: Parts) -> Iterator[str]:
    """Screen one population, and name its parts."""
    tester = Tester(population.experiment, population.hypotheses)
    if not population.experiment.independent:
        with np.errstate(all="ignore"):
            tester = tester.moderated(team.pilot(population))
    for name, rows in team.run(population, tester.rows, done=parts):
        if rows is not None:
            parts.write(name, rows)
        yield name


def _every_row(table: pd.DataFrame, found: list[Results]) -> Iterator[pd.DataFrame]:
    for part in (part for results in found for part in results.stream()):
        part.attrs = table.attrs
        yield part
