"""The headers by which laboratories and their instruments name ids and measurements."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np

SAMPLE = ("sampleid", "samplename", "sample", "samples", "sampledescription1")
TARGET = ("target", "targetname", "assay", "detector", "detectorname", "taxon")
TAXON = (*TARGET, "otuid", "otu", "asvid", "asv", "featureid", "taxa", "taxonid", "cladename")
GENE = ("gene", "genes", "geneid", "genename", "genesymbol", "symbol", "feature", "features")
IDS = frozenset((*SAMPLE, *TAXON, "cellid"))
HARD_SPACE = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
MOTHUR_HEADER = ["label", "Group", "numOtus"]


def label(value: object) -> str:
    """Spell an id, name or level as text, the same whether it was stored as 7, 7.0 or ' 7'."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return normalize("NFC", re.sub(HARD_SPACE, " ", str(value)).strip())


def key(header: object) -> str:
    """Reduce a header to its letters and digits, so that ``#Sample ID`` equals ``sample_id``."""
    return re.sub(r"[\W_]", "", str(header)).casefold()


def find(headers: Iterable[str], keys: tuple[str, ...]) -> str | None:
    """Give the header that matches the earliest of `keys`, if any does."""
    by_key = {key(header): header for header in headers}
    return next((by_key[wanted] for wanted in keys if wanted in by_key), None)
