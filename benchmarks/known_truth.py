"""Real data with a known answer: split real samples at random, then change only what is stated.

Thinning counts binomially is what shallower sequencing, or a lower level, does to real data. So
no model is assumed, and a method cannot pass by sharing the generator's.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import data_folder

ABUNDANCE_CHANGES = ("none", "depth", "abundance", "presence", "knockout", "load")
TISSUES = ("macrophages", "sparse", "blood", "crispr")
CORRELATION_CHANGES = ("none", "depth", "level", "decoupled", "decoupled_deeper")


class Community(NamedTuple):
    """`truth` is each taxon's log fold change of mean concentration, from arm a to arm b."""

    counts: pd.DataFrame
    totals: pd.DataFrame
    samples: pd.DataFrame
    formula: str
    truth: pd.Series


class Tissue(NamedTuple):
    """`cells` has arm, donor and depth.

    `pairs` has feature1, feature2, `correlated` (the tenth of pairs that were most so before any
    change) and `decoupled` (just one of the two genes was swapped).
    """

    counts: pd.DataFrame
    cells: pd.DataFrame
    pairs: pd.DataFrame


def _read(folder: str, *names: str) -> list[pd.DataFrame]:
    return [pd.read_csv(next(data_folder(folder).glob(f"{n}.csv*")), index_col=0) for n in names]


def _real_community(name: str) -> tuple[pd.DataFrame, pd.Series, pd.Series | None]:
    folder, total, subject = {
        "stool": ("mb_vandeputte2017_flow", "cells_per_g_frozen", None),
        "rarefied": ("mb_vieirasilva2019_flow", "cells", None),
        "oral": ("mb_davis2018_oral", "quant_reading", "Subject"),
        "vaginal": ("mb_boshier2020_vaginal", "Total_16S", "Participant"),
    }[name]
    counts, totals, samples = _read(folder, "counts", "totals", "samples")
    if name == "vaginal":
        samples = samples.iloc[::11]
    else:
        column, level = {
            "stool": ("Health_status", "Healthy"),
            "rarefied": ("diagnosis", "mHC"),
            "oral": ("Habitat", "Tongue"),
        }[name]
        samples = samples[samples[column] == level]
    ids = samples.index[totals.loc[samples.index, total] > 0]
    subjects = None if subject is None else "s" + samples.loc[ids, subject].astype(str)
    return counts.loc[ids], totals.loc[ids, total], subjects


def community(name: str, change: str, seed: int) -> Community:
    """Stool, rarefied, oral or vaginal, with one of `ABUNDANCE_CHANGES` or arms of "subjects".

    none, subjects  nothing changes
    depth           arm b has a tenth of the reads; no concentration changes
    abundance       a quarter of the common taxa are threefold lower in one arm or the other
    presence        they are removed from half of the samples of one arm or the other
    knockout        they are removed from all of arm b
    load            every taxon is threefold lower in arm b
    """
    return plant(*_real_community(name), change, seed)


def plant(
    counts: pd.DataFrame, totals: pd.Series, subjects: pd.Series | None, change: str, seed: int
) -> Community:
    """`community`, for any real table."""
    rng = np.random.default_rng(seed)
    reads = counts.to_numpy().astype(int)
    in_b = rng.permutation(len(reads)) % 2 == 1
    if change == "subjects":
        codes = subjects.factorize()[0]
        in_b = rng.permutation(codes.max() + 1)[codes] % 2 == 1

    truth, kept = np.zeros(reads.shape[1]), np.ones(reads.shape)
    if change in ("abundance", "presence", "knockout"):
        common = np.flatnonzero((reads > 0).mean(axis=0) >= 0.25)
        for taxon in rng.choice(common, len(common) // 4, replace=False):
            sign = -1 if change == "knockout" else rng.choice([-1, 1])
            lower = in_b == (sign < 0)
            half = rng.random(lower.sum()) < 0.5
            kept[lower, taxon], size = {
                "abundance": (1 / 3, np.log(3)),
                "presence": (half, np.log(2)),
                "knockout": (0.0, np.inf),
            }[change]
            truth[taxon] = sign * size
    totals = totals * (reads * kept).sum(axis=1) / reads.sum(axis=1)
    if change == "depth":
        kept[in_b] = 0.1
    if change == "load":
        totals, truth[:] = totals * np.where(in_b, 1 / 3, 1), -np.log(3)

    planted = pd.DataFrame(rng.binomial(reads, kept), counts.index, counts.columns)
    planted = planted.loc[planted.any(axis=1), planted.any()]
    samples = pd.DataFrame({"arm": np.where(in_b, "b", "a")}, counts.index)
    formula = "~ arm"
    if subjects is not None:
        samples["subject"] = subjects
        formula += " + subject" if subjects.nunique() < 5 else " + (1 | subject)"
    return Community(
        planted,
        totals[planted.index].to_frame("total"),
        samples.loc[planted.index],
        formula,
        pd.Series(truth, counts.columns)[planted.columns],
    )


def tissue(name: str, change: str, seed: int) -> Tissue:
    """One of `TISSUES` (about 120 genes) with one of `CORRELATION_CHANGES`.

    Each donor's cells are split at random. "sparse" is the macrophages at a tenth of their depth.

    none              nothing changes
    depth             arm b has a third of the counts; no correlation of expression changes
    level             in arm b every other gene is expressed threefold less; no correlation changes
    decoupled         in arm b, 70% of cells swap the first 20 genes with their nearest in depth
    decoupled_deeper  the same, and arm a has a third of the counts, which hides the fall
    """
    folder, donor, depth = {
        "macrophages": ("sc_tnbc_myeloid_gse266919", "Sample", "n_counts"),
        "sparse": ("sc_tnbc_myeloid_gse266919", "Sample", "n_counts"),
        "blood": ("sc_kang2018_pbmc", "sample_id", "total"),
        "crispr": ("sc_papalexi2021_perturb", "target", "total"),
    }[name]
    counts, cells = _read(folder, "counts", "cells")
    cells = cells[cells[donor].map(cells[donor].value_counts()) >= 100]
    genes = counts.columns[::2] if depth == "n_counts" else counts.mean().nlargest(120).index
    rng = np.random.default_rng(seed)
    values = counts.loc[cells.index, rng.permutation(genes)]
    y = np.column_stack([values, cells[depth] - values.sum(axis=1)]).astype(int)  # last: the rest
    in_b = rng.random(len(y)) < 0.5

    swapped = 20 if change.startswith("decoupled") else 0
    pairs = _pairs(values, cells[depth], cells[donor], swapped)
    for label in cells[donor].unique():
        rows = np.flatnonzero((cells[donor] == label) & in_b)
        rows = rows[np.argsort(y[rows].sum(axis=1), kind="stable")]
        partners = rows[: len(rows) // 2 * 2].reshape(-1, 2)
        partners = partners[rng.random(len(partners)) < 0.7]
        y[partners.ravel(), :swapped] = y[partners[:, ::-1].ravel(), :swapped]

    kept = np.ones(y.shape)
    if change in ("depth", "decoupled_deeper"):
        kept[in_b == (change == "depth")] = 1 / 3
    y = rng.binomial(y, kept * (0.1 if name == "sparse" else 1))
    table = {"arm": np.where(in_b, "b", "a"), "donor": cells[donor], "depth": y.sum(axis=1)}
    if change == "level":
        y[in_b, :-1:2] = rng.binomial(y[in_b, :-1:2], 1 / 3)
    thinned = pd.DataFrame(y[:, :-1], cells.index, values.columns)
    return Tissue(thinned, pd.DataFrame(table, cells.index), pairs)


def _pairs(values: pd.DataFrame, depth: pd.Series, donor: pd.Series, swapped: int) -> pd.DataFrame:
    roots = np.sqrt(values.div(depth, axis=0)).join(np.log(depth))
    centred = (roots - roots.groupby(donor).transform("mean")).to_numpy()
    x, z = centred[:, :-1], centred[:, -1]
    first, second = np.triu_indices(x.shape[1], 1)
    strength = np.abs(np.corrcoef(x - np.outer(z, z @ x / (z @ z)), rowvar=False))[first, second]
    return pd.DataFrame(
        {
            "feature1": values.columns[first],
            "feature2": values.columns[second],
            "correlated": strength > np.quantile(strength, 0.9),
            "decoupled": (first < swapped) != (second < swapped),
        }
    )
