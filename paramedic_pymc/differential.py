"""Differential absolute abundance: fold changes, and their false discovery rates."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from omics_pymc.errors import InputError, listing
from omics_pymc.inference.draws import interval
from omics_pymc.io.tables import require_columns
from paramedic_pymc.data.study import Study

type Contrast = tuple[Mapping[str, object], Mapping[str, object]]

#: A log fold change smaller than this counts as no change. A factor of 1.25 let in too many false
#: discoveries when the true effects were all of one size.
NULL_INTERVAL = math.log(1.5)


def q_values(null_probability: np.ndarray) -> np.ndarray:
    """For each item, the expected share of nulls among those at least as certain."""
    ranked = np.sort(null_probability)
    running = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    return running[np.searchsorted(ranked, null_probability, side="right") - 1]


def effects(
    study: Study, posterior: xr.Dataset, contrast: Contrast | None, null: float, prob: float
) -> pd.DataFrame:
    """Tabulate each term, or one contrast, for every taxon."""
    design = study.design
    if "beta_1" not in posterior:
        raise InputError(
            f"The formula {design.formula!r} has no terms to report. Fit one such as '~ case'."
        )
    if not (isinstance(null, int | float) and 0 < null < math.inf):
        raise InputError(f"null_interval is {null!r}. Give a positive log fold change.")
    slopes = posterior["beta_1"].transpose("chain", "draw", "taxon", "term").to_numpy()
    slopes = slopes.reshape(-1, *slopes.shape[2:])
    # A slope is judged over two standard deviations of its covariate, whatever the units.
    weights, units = np.eye(slopes.shape[2]), design.scale[1:]
    terms, references = design.terms[1:], design.term_references[1:]
    if contrast is not None:
        weights, units = difference(study, contrast)[None, 1:], np.ones(1)
        references, terms = ((_spell(values),) for values in contrast)

    # Taxa with no reads have only the prior to go on, and are never discoveries.
    seen = study.sample_reads[study.taxa].any() | study.taxa.isin(study.qpcr.columns)
    tables = []
    for weight, unit, term, reference in zip(weights, units, terms, references, strict=True):
        change = slopes @ weight
        rises, falls = ((sign * unit * change[:, seen] > null).mean(axis=0) for sign in (1, -1))
        local, q = np.ones((2, len(study.taxa)))
        local[seen] = 1 - np.maximum(rises, falls)
        q[seen] = q_values(local[seen])
        columns = {"taxon": study.taxa, "term": term, **interval(change, prob)}
        tables.append(pd.DataFrame(columns).assign(q_value=q, local_fdr=local, reference=reference))
    return pd.concat(tables, ignore_index=True)


def _spell(values: Mapping[str, object]) -> str:
    return ", ".join(f"{column}[{value}]" for column, value in values.items())


def difference(study: Study, contrast: Contrast) -> np.ndarray:
    """The change in the design from the first setting to the second, averaged over the samples."""
    if not (len(contrast) == 2 and all(isinstance(values, Mapping) for values in contrast)):
        raise InputError(
            f"contrast is {contrast!r}. Give two settings: ({{'diet': 'a'}}, {{'diet': 'b'}})."
        )
    used = study.covariates[list(study.design.transform(study.covariates, groups=False).columns)]
    if set(contrast[0]) != set(contrast[1]):
        raise InputError(
            f"The two settings of contrast name different columns: {listing(contrast[0])} and "
            f"{listing(contrast[1])}. Give a value of each in both."
        )
    require_columns(used, contrast[0], "the formula")
    before, after = (
        study.design.transform(used.assign(**values), groups=False, name="contrast").matrix
        for values in contrast
    )
    return (after - before).mean(axis=0)
