"""Tell a table's features from its annotations."""

import re
from collections.abc import Collection

import pandas as pd
from pandas.api.types import is_numeric_dtype

from scdeco_pymc.data.sources import Source, TableSource

#: A numeric column describes the cells if its name, split at signs, has such a word.
#: Symbols such as ID2 have none.
_ANNOTATION = re.compile(
    r"(?:^|[\W_])(?:n?counts?|nfeatures?|ngenes?|n_?umis?|genes|total|depth|library|size|pct"
    r"|percent|clusters?|subclusters?|leiden|louvain|snn|ident|id|batch|sample|donor|patient"
    r"|subject|replicate|lane|plate|age|sex|time|timepoint|pseudotime|day|dose|group|condition"
    r"|treatment|type|celltype|state|label|score|phase|(?:umap|tsne)[0-9]?|doublet)(?:$|[\W_])",
    re.IGNORECASE,
)


def measured_columns(source: Source, covariates: Collection[str]) -> list[str]:
    """A source's features: in a table, the numbers that are not covariates or annotations."""
    if not isinstance(source, TableSource):
        return list(source.columns)
    left_out = {*covariates, *annotation_columns(source)}
    return [column for column in _numeric(source) if column not in left_out]


def annotation_columns(source: Source) -> list[str]:
    """A table's numeric columns that describe its cells, by their names or as its row totals."""
    if not isinstance(source, TableSource):
        return []
    numeric = _numeric(source)
    named = [column for column in numeric if _ANNOTATION.search(column)]
    if len(named) > max(20, len(numeric) / 2):  # features such as "id_1", "id_2", ...
        named = []
    others = [column for column in numeric if column not in named]
    head = source.table.iloc[:200, source.positions(others)]
    head = head.select_dtypes("number")
    if head.shape[1] >= 10:  # no gene outnumbers all the others in every cell
        totals = head.to_numpy(float, na_value=0)
        outnumbers = (2 * totals >= totals.sum(axis=1, keepdims=True)).all(axis=0)
        named += list(head.columns[outnumbers & (totals < 1e7).all(axis=0) & totals.all(axis=0)])
    return named


def _numeric(source: TableSource) -> list[str]:
    """A column of numbers with a typing error counts, so that the error is reported."""
    return [
        name
        for position, (name, kind) in enumerate(
            zip(source.columns, source.table.dtypes, strict=True)
        )
        if (is_numeric_dtype(kind) and kind.kind != "b")
        or _mostly_numbers(source.table.iloc[:, position])
    ]


def _mostly_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bMm":
        return False
    return bool(pd.to_numeric(column, errors="coerce").notna().mean() > 0.5)
