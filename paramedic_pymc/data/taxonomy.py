"""Each taxon's group at each rank, from a table of ranks or of lineages."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike

import pandas as pd
from pandas.api.types import is_numeric_dtype

from omics_pymc.errors import InputError, listing
from omics_pymc.io.files import read_taxon_metadata
from omics_pymc.io.headers import find, key
from omics_pymc.io.saved import is_restoring
from omics_pymc.io.tables import Table, labels, open_table, refuse
from paramedic_pymc.data import lineages
from paramedic_pymc.data.anchors import Assays, taxon_name

type Taxonomy = Table | pd.Series | Mapping[str, str]

_RANKS = ("superkingdom", *lineages.RANKS.values())
_LINEAGE = ("taxonomy", "lineage", "consensuslineage", "classification", "taxon")
_UNNAMED = (
    r"(?i)|na|none|other|sp\.?|incertae[ _]sedis|ambiguous[ _]taxa|.*metagenome"
    r"|.*_unc(?:lassified)?|un(?:cultured|classified|known|identified|assigned)(?:[ _].*)?"
)


def read_taxonomy(
    source: Taxonomy, taxa: Sequence[str] | pd.Index, assays: Assays | None = None
) -> pd.DataFrame:
    """Read a table of ranks or of lineages.

    Parameters
    ----------
    source : DataFrame, path, Series or dict
        A column for each rank, or one of lineages, beside the taxa's names. It may be QIIME 2's
        taxonomy, a BIOM file, or a table of counts with such columns, and may hold further taxa.
    taxa : sequence of str
        The taxa of the study.
    assays : dict, optional
        As in `Study`. Taxa that one assay sums get the ranks that they share.

    Returns
    -------
    DataFrame
        Taxon by rank, from the highest down. Two taxa have the same text at a rank only if they
        have the same at all above it: ``unclassified Lachnospiraceae`` stands where there is no
        name, and a name that occurs under several parents has its parent in brackets.
    """
    taxa = pd.Index(taxa, dtype="str", name="taxon")
    if is_restoring() and isinstance(source, pd.DataFrame) and source.index.equals(taxa):
        return source
    members = {taxon_name(m): m for m in (assays or {}).values() if len(m) > 1}
    wanted = pd.Index([*taxa, *(taxon for m in members.values() for taxon in m)]).unique()
    names = _names(_opened(source), wanted)
    for merged, parts in members.items():
        if merged not in names.index and pd.Index(parts).isin(names.index).all():
            shared = (names.loc[list(parts)].nunique() == 1).cummin()
            names.loc[merged] = names.loc[parts[0]].where(shared, "")
    if len(lacking := taxa.difference(names.index, sort=False)):
        raise InputError(
            f"taxonomy has no row for {len(lacking)} taxa of counts: {listing(lacking)}. Spell "
            "them alike in both tables, or add them, with 'Unassigned' if their lineage is unknown."
        )
    if (groups := _groups(names.reindex(taxa))).columns.empty:
        raise InputError(
            "taxonomy names no rank of any taxon. Give it columns such as 'family' and 'genus', or "
            "one of lineages such as 'k__Bacteria; p__Firmicutes'."
        )
    return groups


def find_taxonomy(
    counts: Table, taxa: Sequence[str] | pd.Index, assays: Assays | None = None
) -> pd.DataFrame | None:
    """Take the taxonomy that a table of counts has in itself, or in its taxa's names.

    Parameters
    ----------
    counts : DataFrame or path
        As the user gave it.
    taxa, assays
        As in `read_taxonomy`.

    Returns
    -------
    DataFrame or None
        As from `read_taxonomy`, or None if there is none for every taxon.
    """
    taxa = pd.Index(taxa, dtype="str")
    parts = {taxon_name(members): members for members in (assays or {}).values()}
    own = pd.Index([part for taxon in taxa for part in parts.get(taxon, [taxon])])
    if (named := lineages.are_lineages(own)).mean() > 0.5:
        source: Taxonomy = pd.Series(own.where(named, ""), own)
    else:
        table = _opened(counts)
        source = table[[c for c in table.columns if not is_numeric_dtype(table[c])]]
        if not find(source.columns, (*_RANKS, *_LINEAGE[:-1])):
            return None
    try:
        return read_taxonomy(source, taxa, assays)
    except InputError:  # nobody asked for it, and asking for a rank says that there is none
        return None


def groups_at(taxonomy: pd.DataFrame | None, rank: str) -> pd.Series:
    """Each taxon's group at a rank, which may be spelt in any letter case."""
    if taxonomy is None:
        raise InputError(f"rank is {rank!r}, but the model has no taxonomy. Give it taxonomy=.")
    if (column := find(taxonomy.columns, (key(rank),))) is None:
        raise InputError(f"rank is {rank!r}. The taxonomy has {listing(taxonomy.columns, 12)}.")
    return taxonomy[column]


def _opened(source: Taxonomy) -> pd.DataFrame:
    if isinstance(source, Mapping | pd.Series):
        series = pd.Series(source)
        source = series.to_frame(series.name if key(series.name) in _RANKS else "lineage")
    about = read_taxon_metadata(source, "taxonomy") if isinstance(source, str | PathLike) else None
    return open_table(source, "taxonomy", "taxon") if about is None else about


def _names(table: pd.DataFrame, taxa: pd.Index) -> pd.DataFrame:
    """Taxon by rank, for those of `taxa` that the table has; empty where there is no name."""
    # QIIME 2 heads its lineages 'Taxon', so the ids are known by their values.
    candidates = [table.index.to_series(name=""), *(table[column] for column in table.columns)]
    ids = max(candidates, key=lambda values: taxa.isin(labels(values)).sum())
    known = labels(ids).isin(taxa)
    columns = {
        c: labels(values[known]) for c, values in table.items() if not is_numeric_dtype(values)
    }
    texts = pd.DataFrame(columns, labels(ids[known]), dtype="str")
    if ids.name in texts and len(texts.columns) > 1 and key(ids.name) not in _RANKS:
        texts = texts.drop(columns=ids.name)

    ranks = {column: rank for rank in _RANKS if (column := find(texts.columns, (rank,)))}
    joined = [c for c in texts.columns if texts[c].str.contains("[;|]|,[a-z]:").mean() > 0.5]
    lineage = find(joined, _LINEAGE) or next(iter(joined), find(texts.columns, _LINEAGE))
    if lineage and len(ranks) < 2:
        parsed = {text: lineages.by_rank(text) for text in texts[lineage].unique()}
        names = pd.DataFrame([parsed[text] for text in texts[lineage]], texts.index, dtype="str")
        order = {rank: k for k, rank in enumerate(_RANKS)}
        names = names[sorted(names.columns, key=lambda rank: order.get(rank, len(order)))]
    else:
        names = texts[list(ranks)].rename(columns=ranks) if ranks else texts
        names = names.map(lineages.bare_name)
    names = names.fillna("").map(lambda name: "" if re.fullmatch(_UNNAMED, name) else name)

    names = names[~names.assign(_id=names.index).duplicated()]
    problem, twice = "taxonomy gives a taxon two lineages", names.index.duplicated()
    refuse(names.iloc[:, -1:], twice[:, None], problem, "Keep one row for each.")
    return names


def _groups(names: pd.DataFrame) -> pd.DataFrame:
    """Turn names into labels that tell all groups apart."""
    groups = pd.DataFrame(index=names.index.rename("taxon"))
    parent = ancestor = pd.Series("", names.index)
    for rank, name in names.loc[:, (names != "").any()].items():
        if rank == "species" and "genus" in names:  # Greengenes gives the epithet alone
            epithet = name.str.fullmatch("[a-z]+") & (names["genus"] != "")
            name = name.mask(epithet, names["genus"] + " " + name)
        label = name.mask(name == "", ("unclassified " + ancestor).str.strip())
        shared = parent.groupby(label).transform("nunique") > 1
        groups[rank] = parent = label.mask(shared, label + " (" + parent + ")")
        ancestor = ancestor.mask(name != "", parent)
    return groups
