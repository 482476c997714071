"""Dictionary-encoded text columns, so that each distinct text is processed once."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.intake.readers import numbers
from monitoring.intake.readers.dates import DateColumn
from monitoring.intake.readers.labels import NULL_MARKERS
from monitoring.intake.readers.patterns import match_pattern

ALL_ROWS = slice(None)
TYPE_SAMPLE_SIZE = 25
# A full date, or a spreadsheet's serial number, with any time.
_DATE_PATTERN = (
    r"'?(\d{1,4}[-/. ]+[^-/., ]{1,9}[-/., ]+\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}|[34]\d{4}"
    r"|(19|20)\d{6}|\d\d[A-Za-z]{3}\d{2,4})([T ,:]+\d\d?:.*)?"
)
_NUMBER_PATTERN = r"[-+$£€]?[\d.,]*\d([eE][-+]?\d+)? ?%?"
_PADDING = " \t\r\n\u00a0\u202f\u200b\ufeff\x1a"


@dataclass(frozen=True)
class TextColumn:
    texts: pa.StringArray  # distinct values, each used by a row; an empty cell is ""
    codes: IntArray  # each row's index into `texts`

    @cached_property
    def counts(self) -> IntArray:
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def dates(self) -> DateColumn:
        return DateColumn(self.texts)

    @cached_property
    def is_date_like(self) -> bool:
        return self._is_majority_match(_DATE_PATTERN)

    @cached_property
    def is_numeric(self) -> bool:
        return self._is_majority_match(_NUMBER_PATTERN)

    @cached_property
    def numeric_values(self) -> FloatArray:
        """Each of `texts` as a number, by the column's own decimal mark, or NaN."""
        texts = numbers.strip_formatting(self.texts)
        return numbers.parse_numbers(texts, max(numbers.detect_decimal_marks([texts]), default="."))

    def find_dated_rows(self) -> BoolArray:
        is_dated: BoolArray = match_pattern(self.texts, _DATE_PATTERN)[self.codes]
        return is_dated

    def get_text(self, row: int) -> str:
        return str(self.texts[self.codes[row]].as_py())

    def _is_majority_match(self, pattern: str) -> bool:
        """Return whether `pattern` matches over half of a sample of the filled cells."""
        match_count = sum(
            count for text, count in self._sample.items() if re.fullmatch(pattern, text)
        )
        return match_count > self._sample.total() / 2

    @cached_property
    def _sample(self) -> Counter[str]:
        code_counts = Counter(self.codes[:: len(self.codes) // TYPE_SAMPLE_SIZE + 1].tolist())
        texts = ((self.texts[code].as_py(), count) for code, count in code_counts.items())
        return Counter(
            {text[:100]: count for text, count in texts if text.lower() not in NULL_MARKERS}
        )

    def get_values(self, rows: Any = ALL_ROWS) -> np.ndarray:
        return np.asarray(self.texts.take(self.codes[rows]))

    def equals_text(self, text: str) -> BoolArray:
        mask: BoolArray = self.codes == pc.index(self.texts, pa.scalar(text, pa.string())).as_py()
        return mask

    def filter_rows(self, selector: BoolArray | IntArray | slice) -> TextColumn:
        """Return the selected rows, without the texts that only other rows use."""
        codes = self.codes[selector]
        is_used = np.zeros(len(self.texts), bool)
        is_used[codes] = True
        if is_used.all():
            return TextColumn(self.texts, codes)
        new_codes = (is_used.cumsum() - 1).astype(codes.dtype)
        return TextColumn(self.texts.filter(is_used), new_codes.take(codes))


def to_text_column(column: pa.Array | pa.ChunkedArray) -> TextColumn:
    """Convert an Arrow column of any type to trimmed text."""
    if not pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column.cast(pa.string()) if column.type == "null" else column)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    texts, codes = column.dictionary.cast(pa.string()), column.indices
    if codes.null_count or texts.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(texts))
        texts = pa.concat_arrays([texts.fill_null(""), pa.array([""])])
    cells = TextColumn(texts, codes.to_numpy()).filter_rows(ALL_ROWS)
    encoded = _clean_texts(cells.texts).dictionary_encode()
    dtype = _get_code_dtype(len(cells.texts))
    if len(encoded.dictionary) == len(cells.texts):
        return TextColumn(encoded.dictionary, cells.codes.astype(dtype))
    return TextColumn(
        encoded.dictionary, encoded.indices.to_numpy().astype(dtype).take(cells.codes)
    )


def _clean_texts(texts: pa.StringArray) -> pa.StringArray:
    texts = pc.utf8_trim(pc.replace_substring(texts, "\0", ""), _PADDING)
    # Unquote ="007" (a spreadsheet's zero padding) and quoted cells that follow a space.
    if pc.ends_with(texts, '"').true_count:
        return pc.replace_substring_regex(texts, r'^=?"([^"]*)"$', r"\1")
    return texts


def normalise_header(header: str) -> str:
    return " ".join(header.replace("\0", "").strip(_PADDING).split())


def concat_text_columns(columns: Sequence[TextColumn]) -> TextColumn:
    """Return the rows of `columns`, one column after another."""
    if len(columns) == 1:
        return columns[0]
    encoded = pa.concat_arrays([column.texts for column in columns]).dictionary_encode()
    new_codes = encoded.indices.to_numpy().astype(_get_code_dtype(len(encoded.dictionary)))
    offsets = np.cumsum([0, *(len(column.texts) for column in columns)])
    codes = [
        new_codes[offset:].take(column.codes)
        for offset, column in zip(offsets, columns, strict=False)
    ]
    return TextColumn(encoded.dictionary, np.concatenate(codes))


def _get_code_dtype(text_count: int) -> np.dtype[Any]:
    return np.min_scalar_type(-text_count - 1)
