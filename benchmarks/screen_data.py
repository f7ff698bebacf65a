"""Data for the screen's benchmarks: the TNBC macrophages, and simulated genomes."""

import numpy as np
import pandas as pd
from measure import data_folder
from scipy import special

from scdeco_pymc import NB

OPTIONS = {"correlation": "~ Group", "donor": "Patient", "depth": "n_counts", "progressbar": False}


def tnbc():
    """Counts of 251 genes in 5,018 cells, and the cells' covariates."""
    folder = data_folder("sc_tnbc_myeloid_gse266919")
    return [pd.read_csv(folder / f"{name}.csv.gz", index_col=0) for name in ("counts", "cells")]


def genome(genes, cells, seed, donors=8, changed=0.0, effect=0.6, donor_sd=0.0, shift=None):
    """Simulate counts, cells, and the pairs whose correlation changes from Pre to Post.

    Genes load on four shared programmes, which gives most pairs a weak constant correlation. Genes
    2k and 2k + 1 are also tied by a tau of their own, drawn from N(0.4, 0.7**2). It moves by
    +-`effect` in the share `changed` of those pairs. With `donor_sd`, every tau and every loading
    varies between samples and between donors, as every mean always does. Samples differ about
    tenfold in size. `shift` makes the "mean", "depth" or "dropout" differ between the groups.
    """
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 0.6, 2 * donors)
    sample = np.sort(rng.choice(2 * donors, cells, p=sizes / sizes.sum()))
    donor, post = sample // 2, sample % 2
    depth = rng.lognormal(0, 0.5, cells) * (3.0 if shift == "depth" else 1.0) ** post
    ids = pd.Index([f"cell{k}" for k in range(cells)], name="cell_id")
    group = pd.Categorical.from_codes(post, ["Pre", "Post"])
    table = pd.DataFrame({"Patient": donor, "Group": group, "n_counts": depth * 5000}, ids)

    def by_sample(sd, *shape):
        of_donor = np.repeat(rng.normal(0, sd, (*shape, donors)), 2, axis=-1)
        return (of_donor + rng.normal(0, sd, (*shape, 2 * donors)))[..., sample]

    programmes = rng.standard_normal((4, cells))
    names = [f"gene{k}" for k in range(genes)]
    counts, planted = np.empty((genes, cells), np.int32), set()
    partner = np.zeros(cells)  # the latent of the gene before
    for gene in range(genes):
        own = rng.standard_normal(cells)
        if gene % 2:
            change = effect * rng.choice([-1, 1]) * (rng.random() < changed)
            rho = np.tanh((rng.normal(0.4, 0.7) + change * post + by_sample(donor_sd)) / 2)
            own = rho * partner + np.sqrt(1 - rho**2) * own
            planted |= {(names[gene - 1], names[gene])} if change else set()
        partner = own
        loadings = rng.normal(0, 0.2, (4, 1)) + by_sample(donor_sd / 2, 4)
        z = (own + (loadings * programmes).sum(axis=0)) / np.sqrt(1 + (loadings**2).sum(axis=0))
        log_mean = rng.normal(0.5, 1.2) + by_sample(0.25) + (shift == "mean") * rng.normal() * post
        dropout = (shift == "dropout") * np.where(post, rng.uniform(0.2, 0.5), 0.05)
        counts[gene] = NB(zero_inflated=True).draw(
            special.ndtr(z), dropout, mu=np.exp(log_mean) * depth, alpha=rng.lognormal(1, 0.6)
        )
    return pd.DataFrame(counts.T, ids, names), table, planted
