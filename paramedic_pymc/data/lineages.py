"""Names that spell out a taxon's ancestry, such as ``k__Bacteria|p__Firmicutes``."""

import re

import numpy as np
import pandas as pd

RANKS = {"d": "domain", "k": "kingdom", "p": "phylum", "c": "class", "o": "order",
         "f": "family", "g": "genus", "s": "species", "t": "strain"}  # fmt: skip
_SEPARATOR = r"\s*(?:[;|]|[,.](?=[a-z](?:__|:)))\s*"  # R's make.names turns semicolons to points


def split(lineage: str) -> tuple[str, ...]:
    """The names from the root down, as they are written."""
    return tuple(re.split(_SEPARATOR, lineage.strip("; ")))


def are_lineages(names: pd.Index | pd.Series) -> np.ndarray:
    """Mark the names that have several levels, or the prefix of a rank."""
    return np.asarray(names.str.contains(r";|^[a-zA-Z](?:_[0-9]+)?__|^[dk]:|\|.*\|"))
