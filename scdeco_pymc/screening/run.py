"""`screen`: test many pairs of features for correlation that changes with covariates."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from scipy import stats

from omics_pymc.arguments import whole
from omics_pymc.inference.settings import available_cores
from omics_pymc.io.tables import Table
from scdeco_pymc.arguments import column_name
from scdeco_pymc.data.dataset import Data, Dataset, common_cells, formula_columns
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import FAMILIES
from scdeco_pymc.screening.checkpoint import Checkpoint
from scdeco_pymc.screening.pairs import Status
from scdeco_pymc.screening.panel import Block, Panel
from scdeco_pymc.screening.significance import moderated
from scdeco_pymc.screening.study import Study
from scdeco_pymc.screening.tasks import run_tiles, workers

#: For all features; for `features` and for `against`; or by feature or modality.
type PerFeature[T] = T | Sequence[T] | Mapping[str, T]


def screen(
    counts: Data,
    cells: Table | None = None,
    *,
    correlation: str,
    donor: str | None,
    mean: str | None = None,
    dropout: str | None = None,
    marginals: PerFeature[str | Marginal] = "NB",
    depth: PerFeature[str | None] = None,
    layer: str | None = None,
    features: str | Sequence[str] | None = None,
    against: str | Sequence[str] | None = None,
    client: Any = None,
    cores: int | None = None,
    out: str | PathLike[str] | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Test how the correlation of each pair of features changes with covariates.

    Each feature's margin is fitted once. Each pair's copula is then fitted within every donor, and
    the uncertainty of a term comes from how much the donors disagree about it.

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
        Formulas for the margins, fitted within each donor. None follows `correlation`.
    marginals, depth
        As in `CopulaModel`: one for all, a pair for `features` and `against`, or a dict by feature
        or modality.
    layer : str, optional
    features, against : str or list of str, optional
        With neither, all pairs. With `features`, all pairs among them. With both, each of one list
        with each of the other. `against` alone, or a single feature, is paired with the rest.
    client : distributed.Client, optional
        Runs the work on a Dask cluster, with the same result.
    cores : int, optional
        Threads to use without a client; by default, all cores.
    out : path, optional
        A folder that receives finished parts as Parquet, and at the end ``screen.parquet``. The
        same call resumes from it.
    progressbar : bool

    Returns
    -------
    DataFrame
        A row for each pair and term but the intercept (which is tested in ``"~ 1"``):
        ``feature1``, ``feature2``, ``term``; tau's ``estimate`` and ``se``; ``p_value``;
        ``q_value``, by Benjamini and Hochberg within each term; ``status``, which is ``"ok"`` or
        says why the numbers are missing; ``rho``, the correlation in an average cell; and the
        term's ``reference`` level.

    Raises
    ------
    InputError
        For bad input, or too few donors to test a term.
    """
    formulas = {"correlation": correlation, "mean": mean or correlation}
    formulas["dropout"] = dropout or correlation
    threads = whole("cores", available_cores() if cores is None else cores, 1)
    columns = [column for formula in formulas.values() for column in formula_columns(formula)]
    columns += filter(None, [column_name(donor, "donor")])
    dataset = Dataset(counts, cells, layer, "counts")
    panel = Panel.of(dataset, features, against, marginals, depth, [*columns, *_named(depth)])
    ids = common_cells([kind.source for kind in panel.kinds])
    table = dataset.covariates([*columns, *_named(depth)], ids)
    where = "counts" if cells is None else "cells"
    study = Study.of(table, formulas, donor, where)
    blocks = list(panel.blocks(table, study.order, where))
    checkpoint = None if out is None else Checkpoint(out, _fingerprint(study, panel, blocks))

    parts = []
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        disable=not progressbar,
    )
    with workers(client, threads) as team, bar:
        task = bar.add_task("Screening pairs", total=panel.count)
        for part in run_tiles(team, study, panel, blocks, checkpoint):
            parts.append(part)
            bar.advance(task, len(part) // len(study.tested))
    results = _results(pd.concat(parts, ignore_index=True), study, panel)
    options = formulas | {"donor": donor, "marginals": marginals, "depth": depth, "layer": layer}
    results.attrs["screen"] = json.dumps(options, default=_spelling)
    if checkpoint:
        checkpoint.finish(results)
    return results


def _spelling(option: Any) -> Any:
    """An option that JSON cannot hold, for `refit`, which must be given a user's marginal again."""
    if isinstance(option, Mapping):
        return dict(option)
    return option.name if option in FAMILIES.values() else None


def _named(depth: Any) -> list[str]:
    given = depth.values() if isinstance(depth, Mapping) else depth
    columns = given if isinstance(depth, Mapping | list | tuple) else [depth]
    return [column for column in columns if isinstance(column, str)]


def _fingerprint(study: Study, panel: Panel, blocks: list[Block]) -> str:
    """A digest of everything that the parts depend on."""
    marginals = [(b.features.marginal.name, vars(b.features.marginal)) for b in blocks]
    words = (version("omics-pymc"), list(panel.names), study.terms, study.donors, marginals)
    arrays = [panel.first, panel.second, study.scale, *study.designs.values()]
    for members, (values, _, offset) in blocks:
        arrays += [members, values.data, values.indices, values.indptr]
        arrays += [] if offset is None else [offset]
    digest = hashlib.sha256(repr(words).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _results(rows: pd.DataFrame, study: Study, panel: Panel) -> pd.DataFrame:
    rows = rows.sort_values(["first", "second", "term"], ignore_index=True)
    sound = rows["status"].to_numpy() == Status.OK
    se, p_value, q_value = np.full((3, len(rows)), np.nan)
    for _, own in rows[sound].groupby("term"):
        estimate, variance, dispersion, df = (
            own[name].to_numpy() for name in ("estimate", "variance", "dispersion", "df")
        )
        z = estimate / np.sqrt(variance)
        if study.independent:
            p = 2 * stats.t.sf(np.abs(z) / np.sqrt(dispersion), df)
        else:
            dispersion, p = moderated(z, dispersion, df)
        se[own.index], p_value[own.index] = np.sqrt(variance * dispersion), p
        q_value[own.index] = stats.false_discovery_control(p)
    return pd.DataFrame(
        {
            "feature1": panel.names.take(rows["first"]),
            "feature2": panel.names.take(rows["second"]),
            "term": pd.Index(study.terms, dtype="str").take(rows["term"]),
            "estimate": rows["estimate"].where(sound),
            "se": se,
            "p_value": p_value,
            "q_value": q_value,
            "status": pd.Index([status.text for status in Status]).take(rows["status"]),
            "rho": rows["rho"].where(sound),
            "reference": pd.Index(study.references, dtype="str").take(rows["term"]),
        }
    )
