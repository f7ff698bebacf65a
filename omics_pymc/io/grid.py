"""Find the table in the cells of a text file or a sheet, and give its columns their types.

Each distinct text is cleaned and parsed once, which for a table of counts is very little work.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omics_pymc.errors import InputError, listing
from omics_pymc.io import limits
from omics_pymc.io.headers import HARD_SPACE, IDS, MOTHUR_HEADER, SAMPLE, TARGET, find, key, label
from omics_pymc.io.numerals import NUMBER, POINT_GROUP, mixes_groups_with_units, plain_numbers

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "#N/A", "<NA>", "NULL", "null")
INSDC_MISSING = ("not applicable", "missing", "not collected", "not provided", "restricted access")
QIIME_IDS = ("sample-id", "sampleid", "sample id", "#sampleid", "#sample id")
CODE = r"0[0-9]+|[0-9]{16,}"  # digits that a float would not give back
PREAMBLE_ROWS = 200
NUMBERS, TYPED = "numbers", "typed"  # how a sheet holds values such as 1.234
ONLY_BLANKS = "only_blanks"  # in a table's attrs: all that is missing was left empty, not cut off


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
    lengths : ndarray
        Each row's number of cells, empty ones included.
    delimiter : str
        Or, for a sheet, `NUMBERS` or `TYPED`.
    """

    texts: pd.Series
    codes: np.ndarray
    lines: np.ndarray
    lengths: np.ndarray
    delimiter: str

    @classmethod
    def from_rows(cls, rows: Iterable[list[str]], delimiter: str) -> Self:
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
        lines = np.flatnonzero(filled) + 1
        return cls(pd.Series(texts), codes[filled], lines, np.array(lengths)[filled], delimiter)

    @classmethod
    def from_sheet(cls, rows: Iterable[Iterable[object]]) -> Self:
        """Collect a sheet's values, spelt as Excel shows them."""
        point_groups: set[type] = set()

        def spell(row: Iterable[object]) -> Iterator[str]:
            for cell in row:
                text = "" if cell is None else label(cell) if type(cell) is float else str(cell)
                if text[-4:-3] == "." and re.fullmatch(POINT_GROUP, text):
                    point_groups.add(type(cell))
                yield text

        grid = cls.from_rows(([*spell(row)] for row in rows), NUMBERS)
        lengths = np.full_like(grid.lines, grid.codes.shape[1])
        return replace(grid, lengths=lengths, delimiter=TYPED if str in point_groups else NUMBERS)

    def table(self, id_column: str | None) -> pd.DataFrame:
        """Give the rows below the header.

        Columns headed like ids stay text, exactly as written. So does the first column, if the
        table must have an `id_column` and no header names one.
        """
        header, body, complete = self._split_header(self._results_section())
        starts = self.texts.iloc[body[:, 0]]
        directives = body[starts.str.startswith("#q2:").to_numpy()]
        comment = starts.str.startswith("#").to_numpy()
        # Outside QIIME 2's metadata, "#1" may be an id.
        if not (len(directives) or (header[0].lower() in QIIME_IDS and not comment.all())):
            comment = comment & ~body[:, 1:].any(axis=1)
        body = body[~comment]

        def declared(directive: str) -> np.ndarray:
            return (self.texts.str.lower() == directive).to_numpy()[directives].any(axis=0)

        if (insdc := declared("insdc:missing")).any():
            body[insdc & self.texts.isin(INSDC_MISSING).to_numpy()[body]] = 0
        is_id = np.array([name == "" or key(name) in IDS for name in header])
        long = find(header, SAMPLE) and find(header, TARGET)
        is_id[0] |= not (id_column is None or long or find(header, (key(id_column),)))
        is_id[1:2] |= header[:3] == MOTHUR_HEADER
        table = self._typed(body, is_id, declared("categorical") & ~is_id)
        table.columns = pd.Index(header)
        written_missing = self.texts.isin(MISSING[1:]).to_numpy()
        if not body.all() and complete[~comment].all():
            table.attrs[ONLY_BLANKS] = not written_missing[body[:, ~is_id]].any()
        return table

    def _results_section(self) -> np.ndarray:
        """Give the rows to search: all, or the [Results] of an instrument's export."""
        starts = self.texts.iloc[self.codes[:, 0]]
        results = np.flatnonzero(starts == "[Results]")
        if not results.size:
            return np.arange(len(starts))
        sections = np.flatnonzero(starts.str.fullmatch(r"\[.*\]"))
        return np.arange(results[0] + 1, min(sections[sections > results[0]], default=len(starts)))

    def _split_header(self, rows: np.ndarray) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Give the header, the rows below it, and which of those reach its last column."""
        codes = self.codes[rows]
        last_filled = np.where(
            codes.any(axis=0), len(codes) - 1 - codes[::-1].astype(bool).argmax(axis=0), -1
        )
        start, header = (0, np.roll(codes[0], 1))
        if not self._names_no_ids(codes):
            start = self._header_row(rows, last_filled)
            header = codes[start]
        keep = (header != 0) | (last_filled > start)
        if (nameless := np.flatnonzero(keep)[1:][header[keep][1:] == 0]).size:
            lines = self.lines[rows[start + 1 :][codes[start + 1 :, nameless[0]] != 0]]
            raise InputError(
                f"column {nameless[0] + 1} has no name in the header (line "
                f"{self.lines[rows[start]]}) but has values, in lines {listing(lines)}. Name or "
                "remove the column, and put quotation marks round values that hold the separator"
            )
        complete = self.lengths[rows[start + 1 :]] > np.flatnonzero(keep)[-1]
        return self.texts.iloc[header[keep]].tolist(), codes[start + 1 :, keep], complete

    def _names_no_ids(self, codes: np.ndarray) -> bool:
        """Whether the first row is a header one short, as R writes it over its row names."""
        first, below = codes[0], codes[1:]
        if len(first) < 2 or first[-1] or not (first[:-1].all() and below[:, -1].any()):
            return False
        if (below[:, :1] == below[:, 1:]).all(axis=0).any():  # a column repeats the row names
            return True
        if self._heads_ids(first) or self._heads_ids(below[0]) or not below[0, -1]:
            return False
        # Over two columns it could be a title, unless the next row is like those after it.
        return len(first) > 2 or self._has_numbers(below[0]) or below[0, 1] in below[1:, 1]

    def _header_row(self, rows: np.ndarray, last_filled: np.ndarray) -> int:
        """Skip titles: the header is the first row that names every column with values below."""
        top = self.codes[rows[:PREAMBLE_ROWS]]
        # The first column in use holds the ids, which need no header.
        full = [i for i, row in enumerate(top) if row[last_filled > i][1:].all()]
        announced = next((i for i, row in enumerate(top) if self._heads_ids(row)), None)
        start = announced if announced in full else full[0] if full else 0
        if start and start != announced:
            filled = np.count_nonzero(top[: start + 1], axis=1)
            adjacent = self.lines[rows[start]] == self.lines[rows[start - 1]] + 1
            continues = adjacent and filled[-2] >= filled[-1] - 1
            # A row that holds numbers, or follows one as full, is data under a faulty header.
            if filled[-2] > 1 and (continues or self._has_numbers(top[start])):
                return int(np.argmax(filled >= filled[-2])) if announced is None else announced
        return start or 0

    def _heads_ids(self, row: np.ndarray) -> bool:
        return not IDS.isdisjoint(map(key, self.texts.iloc[row[[0, -1]]]))

    def _has_numbers(self, row: np.ndarray) -> bool:
        return bool(self.texts.iloc[row[1:]].str.replace(",", ".").str.fullmatch(NUMBER).any())

    def _usual_marks(self, cells: np.ndarray) -> str:
        """The marks that can be read in the English way when the numbers do not show."""
        if self.delimiter == ",":
            return ".,"
        if self.delimiter == NUMBERS:
            return "."
        # Semicolons suggest a language that groups thousands with points.
        return "" if self.delimiter == ";" or mixes_groups_with_units(self.texts, cells) else "."

    def _typed(self, body: np.ndarray, is_id: np.ndarray, declared: np.ndarray) -> pd.DataFrame:
        in_values = np.zeros(len(self.texts), dtype=bool)
        cells = body[:, ~(is_id | declared)]
        in_values[cells] = True
        # A sheet's own numbers have points, whatever the language of the text beside them.
        in_values &= ~self.texts.str.fullmatch(NUMBER).to_numpy() | (self.delimiter != NUMBERS)
        texts = plain_numbers(self.texts, in_values, self._usual_marks(cells))
        missing = texts.isin(MISSING).to_numpy()
        is_number = texts.str.fullmatch(f"{NUMBER}|[+-]?[iI]nf") & ~texts.str.fullmatch(CODE)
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
        for j in np.flatnonzero(declared):  # QIIME 2's way to say that digits are categories
            text_columns[j] = pd.Categorical(text_columns[j])
        return pd.concat([*blocks, pd.DataFrame(text_columns)], axis=1).sort_index(axis=1)
