"""Counts as pipelines write them, other than as a plain table of samples and taxa."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.headers import MOTHUR_HEADER, SAMPLE, TAXON, find, key
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import Table, labels, numbers, open_table, refuse
from paramedic_pymc.data.orientation import indexed

ABUNDANCE = ("newestreads", "abundance", "count", "counts", "reads", "proportion", "value")


def open_counts(source: Table, name: str, keep: Sequence[str] = ()) -> pd.DataFrame:
    """Open a table as samples by taxa, or the other way round, with its row ids as its index."""
    table = open_table(source, name)
    if not is_restoring():
        if (wide := _from_long(table, name, keep)) is not None:
            return wide
        table = _from_bracken(_from_mothur(table, name))
    return indexed(table, source, name)


def _from_mothur(table: pd.DataFrame, name: str) -> pd.DataFrame:
    if list(table.columns[:3]) != MOTHUR_HEADER:
        return table
    if table["label"].nunique() > 1:
        raise InputError(
            f"{name} holds several mothur clusterings: {listing(table['label'].unique())}. "
            "Keep the rows of one label."
        )
    return table.drop(columns=["label", "numOtus"]).rename(columns={"Group": "sample_id"})


def _from_bracken(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the reads of a table that gives each sample's reads and their fractions."""
    stems = [c.removesuffix("_num") for c in table.columns if c.endswith("_num")]
    fractions = [f"{stem}_frac" for stem in stems]
    if not (stems and pd.Index(fractions).isin(table.columns).all()):
        return table
    # Unless it is given names, Bracken calls each sample by its file's name.
    names = {f"{stem}_num": stem.removesuffix(".bracken") for stem in stems}
    return table.drop(columns=fractions).rename(columns=names | {"name": "taxon"})


def _from_long(table: pd.DataFrame, name: str, keep: Sequence[str]) -> pd.DataFrame | None:
    """Spread a table with a row for each sample and taxon, as from phyloseq's ``psmelt``."""
    if key(table.index.name) in (*SAMPLE, *TAXON) and table.index.name not in table.columns:
        table = table.reset_index()
    # psmelt's own columns come before those that it copies from the samples and the taxonomy.
    sample, taxon = (next((c for c in table if key(c) in keys), None) for keys in (SAMPLE, TAXON))
    if sample is None or taxon is None:
        return None
    kept = [column for column in keep if column in table.columns]
    others = table.columns.drop([sample, taxon, *kept, ""], errors="ignore")
    if (value := others[0] if len(others) == 1 else find(others, ABUNDANCE)) is None:
        return None
    keys = pd.DataFrame({column: labels(table[column]) for column in (sample, *kept, taxon)})
    keys.index += 1
    refuse(keys, (keys == "").to_numpy(), f"{name} has rows with no name", "Fill them in.")
    keys.index = pd.Index(keys[sample].array)
    twice = keys.duplicated().to_numpy()[:, None]
    remedy = "Add up those rows, or name the column of their batches as batch=."
    refuse(keys[[taxon]], twice, f"{name} gives a taxon twice for one sample", remedy)
    row, runs = pd.MultiIndex.from_frame(keys[[sample, *kept]]).factorize()
    column, taxa = pd.factorize(keys[taxon])
    limits.check_shape(len(runs), len(taxa))
    cells = np.zeros((len(runs), len(taxa)))
    cells[row, column] = numbers(table[[value]].set_axis(keys.index), name)[value]
    wide = pd.DataFrame(cells, runs.get_level_values(0).rename("sample_id"), taxa)
    return wide.assign(**{c: runs.get_level_values(i + 1) for i, c in enumerate(kept)})
