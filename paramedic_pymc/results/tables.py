"""Tables with a row for each cell, setting or efficiency."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from omics_pymc.arguments import probability
from omics_pymc.inference.draws import interval
from omics_pymc.io.tables import Table, labels
from paramedic_pymc.results.comparisons import setting
from paramedic_pymc.results.fitted import Fitted
from paramedic_pymc.results.groups import Groups
from paramedic_pymc.results.means import Means
from paramedic_pymc.results.settings import read_settings

_SETTINGS_AT_ONCE = 16


def by_cell(ids: pd.Index, taxa: pd.Index, found: Sequence[dict[str, np.ndarray]]) -> pd.DataFrame:
    """A row for each sample and taxon, from each sample's columns."""
    columns = {name: np.concatenate([sample[name] for sample in found]) for name in found[0]}
    cells = {
        "sample_id": ids.repeat(len(taxa)),
        "taxon": taxa[np.tile(np.arange(len(taxa)), len(ids))],
    }
    return pd.DataFrame(cells | columns)


def expected(means: Means, new_samples: Table, groups: Groups, prob: float) -> pd.DataFrame:
    """Each group's mean concentration at each row's covariates."""
    study = means.fitted.study
    settings = read_settings(study, new_samples)
    rows, found = settings.to_dict("records"), []
    for batch in batched(rows, _SETTINGS_AT_ONCE):
        designs = [setting(study, values, "new_samples") for values in batch]
        for mean in means.at(designs, groups):
            found.append(pd.DataFrame(interval(np.exp(mean.abundance + mean.prevalence), prob)))
    table = settings.merge(pd.DataFrame({"taxon": groups.names}), how="cross")
    return table.join(pd.concat(found, ignore_index=True))


def wald(draws: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """The mean, plus and minus a multiple of the standard deviation, cut at 0."""
    mean = draws.mean(axis=0)
    margin = special.ndtri((1 + probability("prob", prob)) / 2) * draws.std(axis=0)
    return {"estimate": mean, "lower": np.maximum(mean - margin, 0.0), "upper": mean + margin}


def efficiencies(fitted: Fitted, prob: float, relative: bool) -> pd.DataFrame:
    """A row for each sequenced taxon, in each batch if there are any."""
    posterior, study, arrangement = fitted.posterior, fitted.study, fitted.arrangement
    e = posterior["e"].astype(float)
    if "e_spike_in" in posterior:
        e = xr.concat([e, posterior["e_spike_in"].rename(spike_in="taxon")], "taxon")
    anchors = study.detected.columns[study.detected.notna().any()].union(study.mock_taxa)
    if relative:
        measured = e.sel(taxon=anchors) if len(anchors) else e
        e = e / np.exp(xr.ufuncs.log(measured).mean("taxon"))
    e = e.transpose("chain", "draw", "taxon", ...)
    cells = pd.MultiIndex.from_product([labels(e.indexes[dim]) for dim in e.dims[2:]])
    table = cells.to_frame(index=False, name=list(e.dims[2:]))
    table = table.assign(**interval(e.to_numpy().reshape(-1, len(table)), prob))
    in_total = arrangement.sequenced[: arrangement.n_major if arrangement.n_anchors else 0]
    dominant = in_total[arrangement.n_anchors :]
    return table.assign(
        assayed=table["taxon"].isin(arrangement.sequenced[: arrangement.n_anchors]),
        prior_only=~table["taxon"].isin([*anchors, *dominant]),
    )
