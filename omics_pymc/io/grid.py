"""Find the table in the cells of a text file or a sheet, and give its columns their types.

Each distinct text is cleaned and parsed once, which for a table of counts is very little work.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.headers import HARD_SPACE, IDS, MOTHUR_HEADER, SAMPLE, TARGET, find, key

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "#N/A", "<NA>", "NULL", "null")
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
CODE = r"0[0-9]+|[0-9]{16,}"  # digits that a float would not give back
WITH_POINT = r"[+-]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
WITH_COMMA = r"[+-]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]+)?(?:[eE][+-]?[0-9]+)?"
WITH_SPACES = r"[+-]?[1-9][0-9]{0,2}(?:[ '][0-9]{3})+(?:[.,][0-9]+)?"
PREAMBLE_ROWS = 200


@dataclass(frozen=True)
class Grid:
    """The rows and columns of a file that are not blank.

    Attributes
    ----------
    texts : Series
        The distinct texts, the empty one first.
    codes : ndarray
        Each cell's position in `texts`.
    lines : ndarray
        Each row's number in the file.
    delimiter : str or None
        None for a sheet.
    """

    texts: pd.Series
    codes: np.ndarray
    lines: np.ndarray
    delimiter: str | None

    @classmethod
    def from_rows(cls, rows: Iterable[list[str]], delimiter: str | None) -> Self:
        """Collect rows of any lengths."""
        cells, width = [pa.array([""], pa.string())], 0
        lengths: list[int] = []
        for batch in batched(rows, 64):
            lengths += map(len, batch)
            width = max(width, *map(len, batch))
            limits.check_shape(len(lengths), width)
            cells.append(pa.array(batch, pa.list_(pa.string())).flatten())
        raw = pa.chunked_array(cells).dictionary_encode().combine_chunks()
        del cells
        stripped = pc.utf8_trim_whitespace(raw.dictionary).to_pandas()
        accented = stripped[~stripped.str.isascii()]
        stripped.update(accented.str.replace(HARD_SPACE, " ", regex=True).str.normalize("NFC"))
        clean, texts = pd.factorize(stripped)
        codes = np.zeros((len(lengths), width), dtype=np.int32)
        present = np.arange(width) < np.reshape(lengths, (-1, 1))
        codes[present] = clean.astype(np.int32)[raw.indices.to_numpy()[1:]]
        filled = codes.any(axis=1)
        if not filled.any():
            raise InputError("it is empty. Export the table again")
        return cls(pd.Series(texts), codes[filled], np.flatnonzero(filled) + 1, delimiter)

    def table(self, id_column: str | None) -> pd.DataFrame:
        """Give the rows below the header.

        Columns headed like ids stay text, exactly as written. So does the first column, if the
        table must have an `id_column` and no header names one.
        """
        header, body = self._split_header(self._results_section())
        starts = self.texts.iloc[body[:, 0]]
        directive = starts.str.startswith("#q2:").to_numpy()
        comment = starts.str.startswith("#").to_numpy() & ~body[:, 1:].any(axis=1)
        # QIIME 2 metadata can declare that a column of digits holds categories.
        declared = (self.texts.str.lower() == "categorical").to_numpy()[body[directive]].any(axis=0)

        is_id = np.array([name == "" or key(name) in IDS for name in header])
        long = find(header, SAMPLE) and find(header, TARGET)
        is_id[0] |= not (id_column is None or long or find(header, (key(id_column),)))
        is_id[1:2] |= header[:3] == MOTHUR_HEADER
        table = self._typed(body[~(directive | comment)], is_id, declared)
        table.columns = pd.Index(header)
        return table

    def _results_section(self) -> np.ndarray:
        """Give the rows to search: all, or the [Results] of an instrument's export."""
        starts = self.texts.iloc[self.codes[:, 0]]
        results = np.flatnonzero(starts == "[Results]")
        if not results.size:
            return np.arange(len(starts))
        sections = np.flatnonzero(starts.str.fullmatch(r"\[.*\]"))
        return np.arange(results[0] + 1, min(sections[sections > results[0]], default=len(starts)))

    def _split_header(self, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Skip titles: the header is the first row that names every column with values below."""
        codes = self.codes[rows]
        last_filled = len(codes) - 1 - (codes[::-1] != 0).argmax(axis=0)
        used = codes.any(axis=0)
        top = [self.texts.iloc[row].tolist() for row in codes[:PREAMBLE_ROWS, :50]]
        announced = [i for i, row in enumerate(top) if IDS & {key(row[0]), key(row[-1])}]

        def unnamed(row: int) -> np.ndarray:
            below = np.flatnonzero(used & (last_filled > row))[1:]  # ids need no header
            return below[codes[row, below] == 0]

        complete = (i for i in range(len(top)) if not unnamed(i).size)
        start = next(complete, 0)
        start = next((i for i in announced[:1] if not unnamed(i).size and i > start), start)
        header = codes[start]
        if start and start not in announced:
            filled = np.count_nonzero(codes[: start + 1], axis=1)
            adjacent = self.lines[rows[start]] == self.lines[rows[start - 1]] + 1
            continues = adjacent and filled[-2] >= filled[-1] - 1
            # A row that holds numbers, or follows one as full, is data under a faulty header.
            if filled[-2] > 1 and (continues or self._has_numbers(header)):
                shifted = start == 1 and not announced and unnamed(0).tolist() == [filled[0]]
                start = announced[0] if announced else int(np.argmax(filled >= filled[-2]))
                header = np.roll(codes[0], 1) if shifted else codes[start]  # R omits the ids' name
        keep = (header != 0) | (used & (last_filled > start))
        nameless = np.flatnonzero(keep & (header == 0))
        nameless = nameless[nameless != keep.argmax()]
        if nameless.size:
            lines = self.lines[rows[start + 1 :][codes[start + 1 :, nameless[0]] != 0]]
            raise InputError(
                f"column {nameless[0] + 1} has no name in the header (line "
                f"{self.lines[rows[start]]}) but has values, in lines {listing(lines)}. Name or "
                "remove the column, and put quotation marks round values that hold the separator"
            )
        return self.texts.iloc[header[keep]].tolist(), codes[start + 1 :, keep]

    def _has_numbers(self, row: np.ndarray) -> bool:
        return bool(self.texts.iloc[row[1:]].str.replace(",", ".").str.fullmatch(NUMBER).any())

    def _looks_grouped(self, cells: np.ndarray) -> bool:
        """Whether a column has both 35 and 1.200, which no way of writing decimals gives."""
        bare, padded = (
            self.texts.str.fullmatch(pattern).to_numpy()[cells].any(axis=0)
            for pattern in (r"[0-9]{1,3}", r"[1-9][0-9]{0,2}\.[0-9]{2}0")
        )
        return bool((bare & padded).any())

    def _typed(self, body: np.ndarray, is_id: np.ndarray, declared: np.ndarray) -> pd.DataFrame:
        in_values = np.zeros(len(self.texts), dtype=bool)
        cells = body[:, ~(is_id | declared)]
        in_values[cells] = True
        # Semicolons suggest a language that groups thousands with points; so may a tabbed file.
        grouped = self.delimiter == "\t" and self._looks_grouped(cells)
        texts = _plain_numbers(self.texts, in_values, ";" if grouped else self.delimiter)
        missing = texts.isin(MISSING).to_numpy()
        is_number = texts.str.fullmatch(NUMBER) & ~texts.str.fullmatch(CODE)
        values = pa.array(texts.where(is_number)).cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        truth = texts.str.lower().isin(["true", "false"]).to_numpy()

        def columns_of(kind: np.ndarray) -> np.ndarray:
            return kind[body].all(axis=0) & ~(is_id | declared)

        whole, numeric = columns_of(is_whole), columns_of(is_number.to_numpy() | missing)
        logical = columns_of(truth) & ~numeric
        blocks = [
            pd.DataFrame(lookup[body[:, chosen]], columns=np.flatnonzero(chosen), copy=False)
            for chosen, lookup in [
                (whole, np.where(is_whole, values, 0).astype(np.int64)),
                (numeric & ~whole, values),
                (logical, (texts.str.lower() == "true").to_numpy()),
            ]
        ]
        ids, words = self.texts.array, texts.mask(missing).array
        text_columns = {
            j: (ids if is_id[j] else words).take(body[:, j])
            for j in np.flatnonzero(~(numeric | logical))
        }
        return pd.concat([*blocks, pd.DataFrame(text_columns)], axis=1).sort_index(axis=1)


def _plain_numbers(texts: pd.Series, in_values: np.ndarray, delimiter: str | None) -> pd.Series:
    """Respell numbers with a decimal point and no grouping, refusing to guess at ``1,234``."""
    unusual = texts.str.contains("[0-9][, '][0-9]|^\N{MINUS SIGN}")
    if delimiter != ";" and not (in_values & unusual).any():
        return texts
    texts = texts.str.replace("^\N{MINUS SIGN}", "-", regex=True)
    found = texts[in_values & texts.str.contains("[0-9][., '][0-9]")]
    found = found.mask(
        found.str.fullmatch(WITH_SPACES), found.str.replace(r"[^0-9.,+-]", "", regex=True)
    )
    point, comma = found.str.fullmatch(WITH_POINT), found.str.fullmatch(WITH_COMMA)
    dotted, marked = found.str.contains(".", regex=False), found.str.contains(r"[.,]")
    if delimiter is None:  # a sheet's own numbers have points, whatever the user's language
        comma &= ~(point & dotted)
    either = point & comma & marked
    has_point = (point & ~comma).any() and delimiter is not None
    has_comma = (comma & ~point).any()
    if has_point != has_comma:
        comma &= ~either | has_comma
    else:
        usual = delimiter == "," or (delimiter == "\t" and not (either & ~dotted).any())
        if either.any() and (has_comma or not usual):
            raise InputError(
                f"numbers such as {listing(found[either], most=3)} could have either a decimal "
                "mark or a thousands separator. Save the table as .xlsx, or as comma-separated "
                "text with decimal points"
            )
        comma &= ~either
    plain = found.str.replace(",", "").mask(comma, found.str.replace(".", "").str.replace(",", "."))
    texts.update(plain[point | comma])
    return texts
