"""The sequencing runs that a model is fitted to."""

from numbers import Real

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.parsing import formula_columns
from omics_pymc.io.tables import labels, numbers, refuse_respellings
from paramedic_pymc.data.arguments import Options, Tables
from paramedic_pymc.data.completeness import complete_samples
from paramedic_pymc.data.findings import Findings
from paramedic_pymc.data.reads import as_reads, from_shares

MOST_CELLS = 10_000_000


def usable_runs(
    tables: Tables, options: Options, totals: pd.Series, notes: list[str]
) -> tuple[pd.DataFrame, pd.Index | None]:
    """Whole reads and batches: of each sample's deepest run, then of any others with reads."""
    counts, samples, batch = Findings().attach(tables.counts), tables.samples, options.batch
    if counts.size > MOST_CELLS:
        raise InputError(
            f"counts has {counts.size:,} cells, and the limit is {MOST_CELLS:,}. "
            "Sum the taxa to a higher rank, or pool the rare ones in one column."
        )
    in_samples = batch not in (None, *counts.columns)
    if in_samples and samples is None:
        raise InputError(f"batch is {batch!r}, which must be a column of counts or of samples.")

    reads = _reads(
        counts.drop(columns=batch or [], errors="ignore"), samples, options, totals, notes
    )
    reads = _deep_enough(reads, options.min_depth, notes)
    named = [c for c in (options.conversion, batch if in_samples else None) if c is not None]
    needed = [*formula_columns(options.formula), *named]
    reads = complete_samples(reads, samples, needed, options.incomplete, notes)

    runs = pd.DataFrame({"id": reads.index, "depth": reads.to_numpy().sum(axis=1)})
    deepest = runs.groupby("id", sort=False)["depth"].idxmax().to_numpy()
    order = np.concatenate([deepest, runs.drop(deepest).query("depth > 0").index])
    if batch is None:
        return reads.take(order), None
    if in_samples and samples is not None:
        batches = labels(samples.loc[reads.index, batch])
    else:
        batches = labels(counts.loc[counts.index.isin(reads.index), batch])
    refuse_respellings(batches, f"The batch {batch!r}")
    return reads.take(order), batches[order]


def _reads(
    counts: pd.DataFrame,
    samples: pd.DataFrame | None,
    options: Options,
    totals: pd.Series,
    notes: list[str],
) -> pd.DataFrame:
    if (depth := options.depth) is None:
        return as_reads(counts, totals, notes)
    if isinstance(depth, str) and samples is not None:
        counts = complete_samples(counts, samples, [depth], options.incomplete, notes)
        depths = numbers(samples.loc[counts.index, [depth]], "samples", whole=True)
        return from_shares(counts, depths[depth].to_numpy(), notes)
    if isinstance(depth, bool | str) or not (isinstance(depth, Real) and 1 <= depth < np.inf):
        raise InputError(f"depth is {depth!r}. Give a column of samples, or a number of reads.")
    return from_shares(counts, np.full(len(counts), float(depth)), notes)


def _deep_enough(reads: pd.DataFrame, min_depth: float, notes: list[str]) -> pd.DataFrame:
    if not (isinstance(min_depth, Real) and min_depth >= 0):
        raise InputError(f"min_depth is {min_depth!r}. Give a number of reads, such as 1000.")
    shallow = (reads.sum(axis=1).groupby(level=0).transform("sum") < min_depth).to_numpy()
    if shallow.all():
        raise InputError(f"No sample in counts has {min_depth:g} reads. Lower min_depth.")
    if len(dropped := reads.index[shallow].unique()):
        names = listing(dropped, len(dropped))
        notes.append(
            f"Samples with fewer than {min_depth:g} reads ({len(dropped)}) are dropped: {names}."
        )
    return reads[~shallow]
