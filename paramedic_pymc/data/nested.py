"""Tables that give every rank, as Kraken's and MetaPhlAn's do, and so count each read often."""

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from paramedic_pymc.data import lineages
from paramedic_pymc.data.reads import rounding_step


def without_ancestors(counts: pd.DataFrame, name: str, notes: list[str]) -> pd.DataFrame:
    """Keep the lowest taxa, and of each higher one only what its descendants do not hold."""
    _refuse_repeated_ranks(counts, name)
    paths = [lineages.split(taxon) for taxon in counts.columns]
    parent = _parents(paths)
    is_child = parent >= 0
    if not is_child.any():
        return counts
    values = counts.to_numpy().T
    ancestors, family, size = np.unique(parent[is_child], return_inverse=True, return_counts=True)
    below = np.zeros((len(ancestors), len(counts)))
    np.add.at(below, family, values[is_child])
    own, step = values[ancestors] - below, rounding_step(values)
    slack = (step < 1) * step * (size[:, None] + 1) / 2
    # A table may instead give each higher taxon only the reads that fit nothing lower.
    if not (tested := below > 0).any():
        return counts
    whole_tree = is_child.sum() > sum(len(path) > 1 for path in paths) / 2
    adds_up, holds = (fits[tested].mean() for fits in (np.abs(own) <= slack, own >= -slack))
    if not (adds_up > 0.5 or (whole_tree and holds > 0.95)):
        return counts
    if (short := (own < -slack).any(axis=1)).any():
        raise InputError(
            f"{name} has nested ranks, but {listing(counts.columns[ancestors[short]])} hold less "
            "than the taxa within them. Keep the taxa of one rank."
        )
    names = counts.columns[ancestors]
    notes.append(
        f"{name} has nested ranks. Only the lowest are kept, and as 'unclassified' any reads that "
        f"they leave of the {len(names)} above them: {listing(names)}."
    )
    separator = "|" if "|" in counts.columns[is_child][0] else ";"
    left = pd.DataFrame(
        np.where(own > slack, own, 0).T, counts.index, names + f"{separator}unclassified"
    )
    kept = pd.concat([counts.drop(columns=names), left.loc[:, left.any()]], axis=1)
    return kept.T.groupby(level=0, sort=False).sum().T if kept.columns.has_duplicates else kept


def _parents(paths: list[tuple[str, ...]]) -> np.ndarray:
    """The position of each lineage's nearest ancestor among them, or -1."""
    position = {path: k for k, path in enumerate(paths)}

    def nearest(path: tuple[str, ...]) -> int:
        above = (path[:depth] for depth in range(len(path) - 1, 0, -1))
        return next((position[ancestor] for ancestor in above if ancestor in position), -1)

    return np.array([nearest(path) for path in paths])


def _refuse_repeated_ranks(counts: pd.DataFrame, name: str) -> None:
    """Names such as ``p__Firmicutes`` and ``g__Blautia`` do not say which lies within which."""
    ranks = counts.columns.str.extract(r"^([a-z])__[^;|]*$", expand=False)
    if ranks.nunique() < 2:
        return
    by_rank = counts.T.groupby(ranks).sum()
    alike = np.isclose(by_rank, by_rank.max(), rtol=0.1).all(axis=1)
    if alike.sum() > 1:
        raise InputError(
            f"{name} counts the same reads at the ranks {listing(by_rank.index[alike] + '__')}. "
            "Keep the taxa of one rank."
        )
