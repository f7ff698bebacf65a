"""Data for the screen's benchmarks: real tables, and simulated genomes."""

import numpy as np
import pandas as pd
from measure import data_folder
from scipy import sparse

OPTIONS = {"correlation": "~ arm", "donor": "donor", "progressbar": False}


def real(name):
    """A public data set's counts and cells."""
    return [
        pd.read_csv(data_folder(name) / f"{n}.csv.gz", index_col=0) for n in ("counts", "cells")
    ]


def study(cells, donors, rng):
    """Donors with a sample in each of two arms, and depths that vary about 5,000."""
    sample = rng.integers(2 * donors, size=cells)
    table = {
        "donor": sample // 2,
        "arm": np.where(sample % 2, "b", "a"),
        "n_counts": rng.lognormal(np.log(5000), 0.4, cells),
    }
    return pd.DataFrame(table, pd.Index([f"cell{k}" for k in range(cells)], name="cell_id"))


def slabs(genes, cells, level, rng):
    """Poisson-lognormal counts from five factors, for 2,000 cells at a time."""
    loadings = rng.normal(0, 0.25, (5, genes)).astype("f4")
    means = rng.normal(level, 1.1, genes).astype("f4")
    for depth in np.array_split(cells["n_counts"].to_numpy(), -(-len(cells) // 2000)):
        z = rng.standard_normal((len(depth), 5), "f4") @ loadings
        z += rng.standard_normal(z.shape, "f4")
        z /= np.sqrt(1 + (loadings**2).sum(axis=0))
        yield rng.poisson(np.exp(means + 0.7 * z) * (depth[:, None] / 5000)).astype("i4")


def dense_genome(genes, size, seed):
    """Tables of counts, about 57% of them 0, and of cells."""
    rng = np.random.default_rng(seed)
    cells = study(size, 8, rng)
    counts = np.vstack(list(slabs(genes, cells, -0.75, rng)))
    return pd.DataFrame(counts, cells.index).add_prefix("gene"), cells


def sparse_genome(genes, size, seed):
    """An AnnData with about 90% zeros."""
    import anndata

    rng = np.random.default_rng(seed)
    cells = study(size, 8, rng)
    blocks = [sparse.csr_array(slab, dtype="f4") for slab in slabs(genes, cells, -3.0, rng)]
    var = pd.DataFrame(index=[f"gene{k}" for k in range(genes)])
    return anndata.AnnData(sparse.vstack(blocks), cells, var)


def modular(cells, rng, share_in_b=0.5, level=-1.5, factor=1.0, spread=1.0):
    """Four modules of 20 genes with a correlation of 0.5, and 120 genes that stand alone.

    In arm b the first module's correlation is `share_in_b`, every other gene's level is multiplied
    by `factor`, and the variance of log expression by `spread`. Expression is skewed by a mixture
    of two spreads, so it is neither lognormal nor gamma. Donors differ in each gene's level.
    """
    in_b, n = (cells["arm"] == "b").to_numpy()[:, None], len(cells)
    share = np.tile(np.repeat([0.5, 0], [80, 120]), (n, 1))
    share[:, :20] = np.where(in_b, share_in_b, 0.5)
    programmes = rng.standard_normal((n, 10)).repeat(20, axis=1)
    z = np.sqrt(share) * programmes + np.sqrt(1 - share) * rng.standard_normal(share.shape)
    z *= np.where(z > 0, 0.9, 0.6) * np.where(in_b, np.sqrt(spread), 1)
    by_donor = rng.normal(0, 0.2, (cells["donor"].max() + 1, 200))[cells["donor"]]
    means = (
        np.exp(rng.normal(level, 0.7, 200) + by_donor + z) * cells[["n_counts"]].to_numpy() / 5000
    )
    means[:, ::2] *= np.where(in_b, factor, 1)
    return pd.DataFrame(rng.poisson(means), cells.index).add_prefix("gene")
