"""Find modules of correlated features, from their correlation in all samples together."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from omics_pymc.io.tables import Table
from scdeco_pymc.data.dataset import Data
from scdeco_pymc.screening.estimates import Estimates
from scdeco_pymc.screening.inputs import Inputs, Population
from scdeco_pymc.screening.margins.base import Status
from scdeco_pymc.screening.pairs import Crossed
from scdeco_pymc.screening.tasks import Workers, workers

MOST_CLUSTERED, FEWEST_MEMBERS = 5000, 5

#: Two features' similarity is rho over its standard error, to which this is added in quadrature.
_NEGLIGIBLE_RHO = 0.1
_SIMILAR = 1.5


def find_modules(
    counts: Data,
    cells: Table | None = None,
    *,
    correlation: str,
    donor: str | None,
    client: Any = None,
    cores: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> dict[str, list[str]]:
    """Find modules of features that rise and fall together within samples.

    Correlations are pooled over all samples, so how they differ between them plays no part.

    Parameters
    ----------
    counts, cells, correlation, donor, client, cores, progressbar
        As in `screen`.
    **options
        ``features``, ``by``, and the options of `screen` that describe the margins.

    Returns
    -------
    dict
        The members of ``"M1"``, ``"M2"``, ..., largest module and most central member first. With
        ``by``, a name starts with its level, as in ``"T cell: M1"``.
    """
    inputs = Inputs(counts, cells, correlation=correlation, donor=donor, **options)
    with workers(client, cores, progressbar) as team:
        found = [modules_of(team, population) for population in inputs.populations(None)]
    names = inputs.panel.names
    return {name: names[members].tolist() for own in found for name, members in own.items()}


def modules_of(team: Workers, population: Population) -> dict[str, np.ndarray]:
    """Each module's members, by their positions in the panel."""
    used = np.concatenate(population.pairs.groups())
    if len(used) > MOST_CLUSTERED:
        used = used[np.argsort(-population.detections[used], kind="stable")[:MOST_CLUSTERED]]
        population.inputs.note(
            f"Modules are sought among the {len(used):,} most often seen features."
        )
    chosen = np.isin(np.arange(len(population.detections)), used)
    pairs, place = Crossed(chosen, chosen), np.cumsum(chosen) - 1
    similarity = np.zeros((len(used), len(used)), np.float32)
    for _, (numbers, values) in team.run(population, _similarities, pairs, "Finding modules"):
        i, j = (place[side] for side in pairs.members(numbers))
        similarity[i, j] = similarity[j, i] = values

    prefix = "" if population.level is None else f"{population.level}: "
    clusters = (np.flatnonzero(chosen)[members] for members in _clusters(similarity))
    return {f"{prefix}M{number}": members for number, members in enumerate(clusters, start=1)}


def _similarities(tile: Iterable[Estimates]) -> tuple[np.ndarray, np.ndarray]:
    numbers, values = [], []
    for estimates in tile:
        rho, precision = estimates.pooled
        similarity = rho / np.sqrt(1 / precision + _NEGLIGIBLE_RHO**2)
        numbers.append(estimates.pairs)
        values.append(np.where(estimates.status == Status.OK, similarity, 0))
    return np.concatenate(numbers), np.concatenate(values)


def _clusters(similarity: np.ndarray) -> list[np.ndarray]:
    """Cut a tree of average linkage, and keep the clusters that noise could not have made."""
    top = max(float(similarity.max()), _SIMILAR)
    tree = hierarchy.linkage(top - squareform(similarity, checks=False), "average")
    labels = hierarchy.fcluster(tree, top - _SIMILAR, "distance")
    clusters = []
    for label in np.flatnonzero(np.bincount(labels) >= FEWEST_MEMBERS):
        members = np.flatnonzero(labels == label)
        size, centrality = len(members), similarity[np.ix_(members, members)].sum(axis=1)
        z = centrality.sum() / np.sqrt(2 * size * (size - 1))
        log_sets = size * (1 + np.log(len(labels) / size))  # how many of this size there are
        if z**2 / 2 > log_sets:
            clusters.append(members[np.argsort(-centrality, kind="stable")])
    return sorted(clusters, key=len, reverse=True)
