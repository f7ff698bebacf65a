"""The cells of delimited text."""

import csv
import io
import re
from collections import Counter

import chardet

from omics_pymc.errors import InputError
from omics_pymc.io import limits
from omics_pymc.io.grid import Grid

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def read_text(content: bytes) -> Grid:
    """Split a file into cells."""
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None or "\0" in (text := content.decode(found["encoding"])):
        raise InputError("it is not plain text. Save it as CSV UTF-8")
    delimiter = _delimiter(text)
    lines = max(text.count("\n"), text.count("\r"), 1)
    limits.check_shape(lines, text.count(delimiter) / lines + 1)
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=None)
    rows = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return Grid.from_rows(rows, delimiter)
    except csv.Error as error:
        raise InputError(
            f"a quotation mark is unmatched at or before line {rows.line_num} ({error}). "
            "Close or remove it"
        ) from error


def _delimiter(text: str) -> str:
    """The mark that recurs equally in most lines. A lineage's semicolons miss the header."""
    lines = re.sub(r'"[^"]*"', "x", text[:200_000]).splitlines()[:200]

    def regularity(mark: str) -> tuple[int, int]:
        widths = Counter(line.count(mark) for line in lines if mark in line)
        beside_numbers = len(re.findall(rf"{mark} ?[0-9]", "\n".join(lines[-3:])))
        return max(widths.values(), default=0), beside_numbers > 0

    best = max("\t;,", key=regularity)
    return best if regularity(best)[0] or " " not in "".join(lines) else " "
