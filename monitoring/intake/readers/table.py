"""A file's cells as text, independent of the file format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.domain.dictionary import normalize_header
from monitoring.domain.errors import InputError
from monitoring.intake.readers.converted_dates import repair_converted_dates
from monitoring.intake.readers.header_detection import HEADER_SEARCH_ROWS, is_subheader_row
from monitoring.intake.readers.summary_rows import find_summary_rows
from monitoring.intake.readers.text_column import TextColumn, normalise_header, to_text_column

_COMMENT_PATTERN = re.compile(
    r"\W+|#.*|\W*(grand )?totals?\b.*|end|eof|\S+\s+\S.*", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, TextColumn]  # by header
    lines: IntArray  # each row's number, as a spreadsheet would show it
    # Wrong cell count.
    misaligned_lines: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    # Comments and totals.
    skipped_lines: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    # Fewer cells than headers.
    short_lines: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    # By header, the dates whose day and month a spreadsheet exchanged, and which are repaired.
    repaired_date_lines: dict[str, IntArray] = field(default_factory=dict)
    ambiguous_date_headers: frozenset[str] = frozenset()  # they may have been exchanged
    serial_offset: int = 0  # days to add to a spreadsheet's serial date
    sheet_names: tuple[str, ...] = ()  # of a workbook: the sheet read, then the others
    subheader: tuple[str, ...] = ()  # the cells of a skipped row of units or labels

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str = "the table") -> Self:
        """Convert `frame` to text, as if it had been saved and read back."""
        columns = {
            str(header): to_text_column(_to_arrow_array(column)) for header, column in frame.items()
        }
        return cls(name, columns, np.arange(2, len(frame) + 2))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The table as a frame of categorical text, with "" for an empty cell."""
        columns = {
            header: pd.Categorical.from_codes(cells.codes, pd.Index(cells.texts, "str"))
            for header, cells in self.columns.items()
        }
        return pd.DataFrame(columns, copy=False)

    @property
    def cell_count(self) -> int:
        return len(self.lines) * len(self.columns)

    def find_header(self, *names: str) -> str | None:
        """Return the header that matches one of `names`, or None."""
        if names[0] in self.columns:
            return names[0]
        keys = set(map(normalize_header, names))
        matching_headers = [header for header in self.columns if normalize_header(header) in keys]
        if len(matching_headers) > 1:
            raise InputError(f"{self.name} has more than one column for {names[0]}: keep only one")
        return matching_headers[0] if matching_headers else None

    def require_header(self, *names: str) -> str:
        return self.require_headers([names])[0]

    def require_headers(self, columns: Sequence[Sequence[str]]) -> list[str]:
        """Return the header of each of `columns`, which are lists of alternative names.

        The error names every column that is missing.
        """
        headers = [self.find_header(*names) for names in columns]
        missing_names = [names[0] for names, h in zip(columns, headers, strict=True) if not h]
        if not missing_names:
            return [*filter(None, headers)]
        noun = "column" if len(missing_names) == 1 else "columns"
        raise InputError(
            f"{self.name} has no {noun} named {', '.join(missing_names)}: "
            f"{self._build_header_hint(missing_names, headers)}"
        )

    def _build_header_hint(
        self, missing_names: Sequence[str], matched_headers: Sequence[str | None]
    ) -> str:
        from difflib import get_close_matches

        keys = [normalize_header(name) for name in missing_names]
        headers = {normalize_header(h): h for h in self.columns if h not in matched_headers}
        close_matches = [match for key in keys for match in get_close_matches(key, headers, n=1)]
        if set(keys) & set(map(normalize_header, self.subheader)):
            return f"delete the rows above row {self.skipped_lines[0]}, if that is the header"
        if close_matches:
            return f"did you mean {', '.join(headers[m] for m in dict.fromkeys(close_matches))}?"
        if len(self.sheet_names) > 1:
            sheet_name, *other_names = map(repr, self.sheet_names)
            return f"the sheet {sheet_name} was read, and not {', '.join(other_names)}"
        return "check its header row"

    def get_column(self, header: str) -> TextColumn:
        return self.columns[header]


def build_table(
    name: str,
    header: Sequence[str],
    columns: Sequence[TextColumn],
    lines: IntArray,
    misaligned_lines: Sequence[int] = (),
    serial_offset: int = 0,
) -> Table:
    """Build a table, dropping empty rows and columns, repeated headers, comments and totals."""
    columns_by_header: dict[str, TextColumn] = {}
    for position, (title, column) in enumerate(zip(header, columns, strict=True), start=1):
        title = normalise_header(title)
        if not title and column.equals_text("").all():
            continue
        title = title or f"column {position}"
        if title in columns_by_header and not np.array_equal(
            columns_by_header[title].get_values(), column.get_values()
        ):
            raise InputError(
                f"column {position} of {name} has the same name as an earlier one: rename it"
            )
        columns_by_header[title] = column
    if not columns_by_header:
        raise InputError(f"{name} is empty: export it again")
    filled_counts = np.zeros(len(lines), np.int32)
    for column in columns_by_header.values():
        filled_counts += ~column.equals_text("")
    is_skipped = _find_repeated_headers(name, columns_by_header, lines)
    is_skipped |= _find_comment_rows(columns_by_header, filled_counts)
    subheader: tuple[str, ...] = ()
    if len(leading_rows := np.flatnonzero(filled_counts)[:HEADER_SEARCH_ROWS]) > 2:
        leading_cells = [column.get_values(leading_rows) for column in columns_by_header.values()]
        if is_subheader_row(leading_cells):
            is_skipped[leading_rows[0]] = True
            subheader = tuple(cells[0] for cells in leading_cells)
    is_data_row = (filled_counts > 0) & ~is_skipped
    columns_by_header = _filter_rows(columns_by_header, is_data_row)
    is_summary = find_summary_rows(list(columns_by_header.values()))
    columns_by_header = _filter_rows(columns_by_header, ~is_summary)
    is_skipped[is_data_row] = is_summary
    data_lines = lines[is_data_row][~is_summary]
    repair = repair_converted_dates(columns_by_header, serial_offset)
    return Table(
        name,
        columns_by_header | repair.columns,
        data_lines,
        misaligned_lines=np.intersect1d(np.array(misaligned_lines, np.int64), data_lines, True),
        skipped_lines=lines[is_skipped],
        repaired_date_lines={title: data_lines[mask] for title, mask in repair.row_masks.items()},
        ambiguous_date_headers=repair.ambiguous_headers,
        serial_offset=serial_offset,
        subheader=subheader,
    )


def _filter_rows(columns: dict[str, TextColumn], mask: BoolArray) -> dict[str, TextColumn]:
    if mask.all():
        return columns
    return {title: column.filter_rows(mask) for title, column in columns.items()}


def _find_repeated_headers(name: str, columns: dict[str, TextColumn], lines: IntArray) -> BoolArray:
    """Return a mask of the header rows that concatenated files repeat.

    Raises an error if a repeated header has different columns or another order.
    """
    titles = list(columns)
    first_column = columns[titles[0]]
    matches_title = pc.is_in(
        pc.utf8_lower(first_column.texts), pa.array([title.lower() for title in titles])
    )
    rows = np.flatnonzero(matches_title.to_numpy(False)[first_column.codes])
    is_header = np.zeros(len(lines), bool)
    if not len(rows):
        return is_header
    keys = list(map(normalize_header, titles))
    for row, *cells in zip(
        rows, *(column.get_values(rows) for column in columns.values()), strict=True
    ):
        cell_keys = list(map(normalize_header, cells))
        is_header[row] = len(set(cell_keys) & set(keys)) > len(keys) / 2
        if is_header[row] and any(w and w != key for w, key in zip(cell_keys, keys, strict=True)):
            raise InputError(
                f"{name} has a second header, with other columns, in row {lines[row]}: "
                "send each part as a file of its own"
            )
    return is_header


def _find_comment_rows(columns: dict[str, TextColumn], filled_counts: np.ndarray) -> BoolArray:
    first_column, *other_columns = columns.values()
    is_comment = np.zeros(len(filled_counts), bool)
    if len(other_columns) > 1:
        single_cell_rows = np.flatnonzero((filled_counts == 1) & ~first_column.equals_text(""))
        is_comment[single_cell_rows] = [
            bool(_COMMENT_PATTERN.fullmatch(text))
            for text in first_column.get_values(single_cell_rows)
        ]
    return is_comment


def _to_arrow_array(column: pd.Series) -> pa.Array:
    return pa.array(column.astype("str") if column.dtype == object else column, from_pandas=True)
