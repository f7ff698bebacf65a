"""Names that spell out a taxon's ancestry, such as ``k__Bacteria|p__Firmicutes``."""

import re

import numpy as np
import pandas as pd

RANKS = {"d": "domain", "k": "kingdom", "p": "phylum", "c": "class", "o": "order",
         "f": "family", "g": "genus", "s": "species", "t": "strain"}  # fmt: skip
_PREFIX = r"([a-zA-Z])(?:__|:)"
_SEPARATOR = r"\s*(?:[;|]|[,.](?=[a-z](?:__|:)))\s*"  # R's make.names turns semicolons to points


def split(lineage: str) -> tuple[str, ...]:
    """The names from the root down, as they are written."""
    return tuple(re.split(_SEPARATOR, lineage.strip("; ")))


def are_lineages(names: pd.Index | pd.Series) -> np.ndarray:
    """Mark the names that have several levels, or the prefix of a rank."""
    return np.asarray(names.str.contains(r";|^[a-zA-Z](?:_[0-9]+)?__|^[dk]:|\|.*\|"))


def by_rank(lineage: str) -> dict[str, str]:
    """The name at each rank: that of its prefix, as in ``g__Blautia``, or else of its position."""
    parts = split(lineage)
    letters = [match[1].lower() if (match := re.match(_PREFIX, part)) else "" for part in parts]
    if any(letter in RANKS for letter in letters):
        prefixed = zip(letters, parts, strict=True)
        return {RANKS[letter]: bare_name(part) for letter, part in prefixed if letter in RANKS}
    parts = parts[parts[0].lower() == "root" :]
    ranks = [*list(RANKS.values())[1:], *(f"level {k + 1}" for k in range(8, len(parts)))]
    return dict(zip(ranks, map(bare_name, parts), strict=False))


def bare_name(part: str) -> str:
    """A name without the prefix of its rank, or the confidence that a classifier put after it."""
    return re.sub(rf"^(?:{_PREFIX}|(?:D_[0-9]+)?__)|\([0-9.]+\)$", "", part).strip()
