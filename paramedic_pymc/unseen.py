"""Taxa with no reads and no assay.

Under the default priors they stay out of the graph, so that empty columns change nothing. In each
draw they take the parameters of one rare taxon, their *twin*, and an intercept from the prior that
is low enough for them to have been missed.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from omics_pymc.errors import listing
from omics_pymc.inference.run import Run
from paramedic_pymc.data.study import Study
from paramedic_pymc.layout import Layout

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel

_TWINS = 20


def taxa(study: Study, layout: Layout) -> pd.Index:
    """The taxa that the graph leaves out."""
    return study.taxa.drop(layout.taxa)


def describe(study: Study, layout: Layout) -> tuple[str, ...]:
    """A note on them, if there are any."""
    if not len(names := taxa(study, layout)):
        return ()
    return (
        f"Taxa with no reads ({len(names)}) inform nothing, and only the upper ends of their "
        f"intervals come from the data: {listing(names)}.",
    )


def extend(posterior: xr.Dataset, builder: "ParamedicModel", run: Run) -> xr.Dataset:
    """Add the unseen taxa to a posterior, and put all taxa in the order of the counts."""
    study, layout = builder.study, builder.layout
    names = taxa(study, layout)
    if not len(names):
        return posterior.sel(taxon=study.taxa)
    rng = np.random.default_rng([run.seed, 1])
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    reads = study.sample_reads[layout.taxa].sum().to_numpy()
    rarest = np.argsort(np.where(reads > 0, reads, np.inf), kind="stable")[
        : min(_TWINS, (reads > 0).sum())
    ]
    twin = xr.DataArray(rng.choice(rarest, shape), dims=("chain", "draw"))
    by_taxon = [name for name, values in posterior.items() if "taxon" in values.dims]
    copied = posterior[by_taxon].drop_vars("taxon").isel(taxon=twin)

    # A taxon has no reads if it expects fewer than a standard exponential variable. What its twin
    # expects follows a gamma distribution, given the twin's reads.
    ceiling = np.log(rng.exponential(size=shape) / rng.gamma(reads[twin]))
    twin_level = copied["beta_0"].to_numpy()
    if "beta_1" in copied:
        twin_level = twin_level + copied["beta_1"].to_numpy() @ study.design.centre[1:]
    centre, sd = posterior["beta_0_centre"].to_numpy()[..., 1], builder.priors.sigma_beta
    log_mass = special.log_ndtr((twin_level + ceiling - centre) / sd)[..., None]
    z = special.ndtri_exp(log_mass - rng.exponential(size=(*shape, len(names))))
    drop = centre[..., None] + sd * z - twin_level[..., None]

    added = copied.expand_dims(taxon=names, axis=2)
    added["beta_0"] = added["beta_0"] + xr.DataArray(drop, dims=("chain", "draw", "taxon"))
    merged = xr.concat([posterior[by_taxon], added], "taxon").sel(taxon=study.taxa)
    return posterior.drop_dims("taxon").assign(merged).assign(twin=twin)
