"""Taxa that were seen too seldom to inform anything, and stay out of the graph that is sampled.

In each draw such a taxon takes the parameters of one of the rarest taxa that were modelled, and
intercepts that suit its own reads.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from omics_pymc.errors import listing
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Study

_LENDERS = 20
_JEFFREYS = 0.5


def describe(study: Study, arrangement: Arrangement) -> tuple[str, ...]:
    """Notes on them, if there are any."""
    has_reads = study.sample_reads[arrangement.rare].any()
    notes = {
        "Taxa with no reads ({}) inform nothing, and only the upper ends of their intervals come "
        "from the data: {}.": arrangement.rare[~has_reads],
        "Minor taxa that were seen in only one or two samples ({}) have concentrations from their "
        "own reads, and borrow their effects from other rare taxa: {}.": arrangement.rare[
            has_reads
        ],
    }
    return tuple(note.format(len(taxa), listing(taxa)) for note, taxa in notes.items() if len(taxa))


def extend(posterior: xr.Dataset, study: Study, arrangement: Arrangement, seed: int) -> xr.Dataset:
    """Add the rare taxa to a posterior, and put all taxa in the order of the counts."""
    if not len(arrangement.rare):
        return posterior.sel(taxon=study.taxa)
    rng, reads = np.random.default_rng([seed, 1]), study.sample_reads[study.taxa]
    rare = study.taxa.get_indexer(arrangement.rare)
    shape = posterior.sizes["chain"], posterior.sizes["draw"], len(rare)
    lenders = rng.choice(_lenders(study, arrangement), shape)
    source = np.tile(np.arange(len(study.taxa)), (*shape[:2], 1))
    source[..., rare] = lenders
    chain, draw = np.ogrid[: shape[0], : shape[1], :1][:2]
    position = arrangement.taxa.get_indexer(study.taxa)[source]
    extended = posterior.drop_dims("taxon").assign_coords(taxon=study.taxa.to_numpy())
    for name, draws in posterior.items():
        if "taxon" in draws.dims:
            ordered = draws.variable.transpose("chain", "draw", "taxon", ...)
            extended[name] = ordered.dims, ordered.to_numpy()[chain, draw, position]

    beta_0 = extended["beta_0"].to_numpy()
    if "gamma_0" not in posterior:
        total = reads.sum().to_numpy()
        beta_0[..., rare] += np.log(rng.gamma(_JEFFREYS, size=shape) / total[lenders])
        return extended
    log_share = np.log(reads.where(reads > 0).div(reads.sum(axis=1), axis=0)).mean().to_numpy()
    beta_0[..., rare] += np.nan_to_num(log_share[rare] - log_share[lenders])
    present = (reads > 0).sum().to_numpy()[rare]
    absent = reads.any(axis=1).sum() - present
    log_odds = special.logit(rng.beta(present + _JEFFREYS, absent + _JEFFREYS, shape))
    if "gamma_1" in posterior:
        log_odds -= extended["gamma_1"].to_numpy()[:, :, rare] @ study.design.centre[1:]
    extended["gamma_0"].to_numpy()[..., rare] = log_odds
    return extended


def _lenders(study: Study, arrangement: Arrangement) -> np.ndarray:
    """The positions, among the study's taxa, of the rarest modelled ones that have reads."""
    reads = study.sample_reads[arrangement.taxa]
    rarity = pd.DataFrame({"samples": (reads > 0).sum(), "reads": reads.sum()})[reads.any()]
    if len(unassayed := rarity.drop(study.qpcr.columns, errors="ignore")):
        rarity = unassayed
    rarest = rarity.sort_index().sort_values(["samples", "reads"]).index[:_LENDERS]
    return study.taxa.get_indexer(rarest)
