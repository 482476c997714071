"""Finds a table's header among its titles, banners and rows of units."""

import re
from collections.abc import Sequence

import numpy as np

from monitoring.intake.readers.labels import NULL_MARKERS

# The number of leading rows that are searched for the header.
HEADER_SEARCH_ROWS = 100
MIN_WIDTH_SHARE = 0.8

_NON_HEADER_PATTERN = re.compile(r"[\d\W]*")
_BLANK_PATTERN = re.compile(r"[\W_]*")
_NUMERIC_PATTERN = re.compile(r"\W*\d[\d\WT]*")
_BANNER_CELL_PATTERN = re.compile(r".*(:|:\s.*|\s(19|20)\d\d\b.*)", re.DOTALL)


def find_header_row(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the row that names the most columns, above the first row of data."""
    names = {cell for cell in set().union(*rows) if not _NON_HEADER_PATTERN.fullmatch(cell)}
    name_counts = [len(names.intersection(row)) for row in rows]
    # If one or two columns are unnamed, a data row can have more words than the header.
    min_count = max(name_counts) * MIN_WIDTH_SHARE
    first_index = next(index for index, count in enumerate(name_counts) if count >= min_count)
    # That row may be a wide banner, in which case a better header precedes the data.
    data_index = next(
        (index for index in range(first_index + 1, len(rows)) if _is_data_row(rows[index])), None
    )
    if data_index in (None, first_index + 1):
        return first_index
    data_columns = {index for row in rows[data_index:] for index, cell in enumerate(row) if cell}
    return max(
        range(first_index, data_index), key=lambda index: _count_names(rows[index], data_columns)
    )


def _is_data_row(row: Sequence[str]) -> bool:
    filled_cells = [cell for cell in row if cell]
    return len(filled_cells) > 1 and any(
        _NUMERIC_PATTERN.fullmatch(cell) or cell.casefold() in NULL_MARKERS for cell in filled_cells
    )


def _count_names(row: Sequence[str], data_columns: set[int]) -> int:
    """Count the distinct names in `row` above `data_columns`, ignoring dates and captions."""
    names = {
        cell
        for index, cell in enumerate(row)
        if index in data_columns
        and not _NON_HEADER_PATTERN.fullmatch(cell)
        and not _BANNER_CELL_PATTERN.fullmatch(cell)
    }
    return len(names)


def is_subheader_row(columns: list[np.ndarray]) -> bool:
    """Return whether the first row of `columns` is a separator line, units or labels."""
    nonblank_columns = [cells for cells in columns if not _BLANK_PATTERN.fullmatch(cells[0])]
    if not nonblank_columns:
        return True
    if any(
        _NUMERIC_PATTERN.fullmatch(cells[0]) or cells[0] in cells[1:] for cells in nonblank_columns
    ):
        return False
    has_numeric_data = (
        all(map(_NUMERIC_PATTERN.fullmatch, filter(None, c[1:]))) and any(c[1:])
        for c in nonblank_columns
    )
    return any(has_numeric_data) and not any(
        cells[0].casefold() in NULL_MARKERS for cells in nonblank_columns
    )
