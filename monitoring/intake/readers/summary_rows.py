"""Finds totals, subtotals and means among a table's cases.

Dropping a real case is as harmful as counting a total. So a label alone is not enough ("Total arch
replacement"), and nor is one sum that could be a coincidence.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.intake.readers import numbers
from monitoring.intake.readers.text_column import TextColumn

MAX_SUMMARY_ROWS = 20_000
MAX_NESTED_SUMMARIES = 60  # a block of summarised cases may contain this many subtotals
MIN_CASES_FOR_SINGLE_TOTAL = 5
MAX_ROUNDING_ERROR = 0.01  # a coarser figure would match a sum or mean by chance

_TOTAL_WORDS = (
    r"(?:sub-?|sous-|grand |sous )?tota(?:ls?|le|al|ux|lt)|sum|"
    r"(?:zwischen|gesamt)?summe|(?:teil|gesamt)?ergebnis|(?:ins)?gesamt|somme|suma|razem"
)
_SUMMARY_WORDS = f"{_TOTAL_WORDS}|all|overall|average|mean|count|mittelwert|moyenne"
_TOTAL_LABEL = re.compile(
    rf"\W*(?:(?P<before>.+?)\W+)??(?:{_TOTAL_WORDS})(?:\W+(?P<after>.+?))?\W*", re.IGNORECASE
)


def find_summary_rows(columns: Sequence[TextColumn]) -> BoolArray:
    """Return a mask of the rows that summarise other rows of `columns`."""
    finder = _SummaryFinder(columns)
    is_summary = np.zeros(finder.row_count, bool)
    if finder.row_count > 1 and len(columns) > 1:
        for column, row_indices in finder.iter_labelled_rows():
            is_summary[finder.confirm_labelled_rows(column, row_indices, is_summary)] = True
        for column, row_indices in finder.iter_unlabelled_rows(is_summary):
            is_summary[finder.confirm_unlabelled_rows(column, row_indices, is_summary)] = True
    return is_summary


@dataclass
class _SummaryFinder:
    columns: Sequence[TextColumn]

    @property
    def row_count(self) -> int:
        return len(self.columns[0].codes)

    def iter_labelled_rows(self) -> Iterator[tuple[TextColumn, IntArray]]:
        """Yield each column with the rows in which it holds a word such as "total"."""
        texts = pa.concat_arrays([column.texts for column in self.columns])
        has_word = pc.match_substring_regex(texts, rf"(?i)\b(?:{_SUMMARY_WORDS})\b").to_numpy(False)
        end_offsets = np.cumsum([len(column.texts) for column in self.columns])
        for column, is_label in zip(self.columns, np.split(has_word, end_offsets), strict=False):
            if is_label.any():
                row_indices = np.flatnonzero(is_label[column.codes])
                if len(row_indices) <= min(MAX_SUMMARY_ROWS, self.row_count * 2 / 3):
                    yield column, row_indices

    def iter_unlabelled_rows(self, is_summary: BoolArray) -> Iterator[tuple[TextColumn, IntArray]]:
        """Yield each column with the undated rows where it is empty or has an isolated label."""
        is_candidate = ~is_summary
        for column in self.columns:
            if column.is_date_like:
                is_candidate &= ~column.find_dated_rows()
                if not is_candidate.any():
                    return
        for column in self.columns:
            masks = [column.equals_text("")]
            if not column.is_numeric:
                has_run = np.zeros(len(column.texts), bool)
                has_run[column.codes[1:][column.codes[1:] == column.codes[:-1]]] = True
                masks.append(~has_run[column.codes] & ~masks[0])
            for mask in masks:
                row_indices = np.flatnonzero(mask & is_candidate & ~is_summary)
                if 0 < len(row_indices) <= min(MAX_SUMMARY_ROWS, self.row_count / 2):
                    yield column, row_indices

    def confirm_labelled_rows(
        self, column: TextColumn, row_indices: IntArray, is_summary: BoolArray
    ) -> IntArray:
        is_confirmed = self._find_block_sizes(row_indices, is_summary, is_labelled=True) > 0
        for index, row in enumerate(row_indices):
            is_confirmed[index] = is_confirmed[index] or self._is_total_label(column, row)
        return row_indices[is_confirmed]

    def confirm_unlabelled_rows(
        self, column: TextColumn, row_indices: IntArray, is_summary: BoolArray
    ) -> IntArray:
        block_sizes = self._find_block_sizes(row_indices, is_summary, is_labelled=False)
        matching_rows = row_indices[block_sizes > 0]
        if len(matching_rows) != 1:
            return matching_rows
        row = matching_rows[0]
        label = column.get_text(row)
        is_certain = (
            not label
            or block_sizes.max() >= MIN_CASES_FOR_SINGLE_TOTAL
            or any(f" {other} " in f" {label} " for other in self._get_neighbours(column, row))
        )
        return matching_rows if is_certain else matching_rows[:0]

    def _is_total_label(self, column: TextColumn, row: int) -> bool:
        """Return whether a label can only mean a total, even if its figures do not add up."""
        if not (match := _TOTAL_LABEL.fullmatch(column.get_text(row)[:200])):
            return False
        if column.is_numeric or column.is_date_like or self._has_only_numbers(column, row):
            return True
        if column.counts[column.codes[row]] > 1:
            return False
        if group_label := match["before"] or match["after"]:
            return group_label in self._get_neighbours(column, row)
        return column is self.columns[0] and not 0 < row < self.row_count - 3

    def _has_only_numbers(self, label_column: TextColumn, row: int) -> bool:
        """Return whether `row` lacks the date, and all other text, that cases have."""
        text_columns = [
            column
            for column in self.columns
            if column is not label_column and not column.is_numeric
        ]
        return any(column.is_date_like for column in text_columns) and not any(
            column.get_text(row) for column in text_columns
        )

    def _get_neighbours(self, column: TextColumn, row: int) -> list[str]:
        return [
            column.get_text(other) for other in (row - 1, row + 1) if 0 <= other < self.row_count
        ]

    @cached_property
    def _numeric_columns(self) -> list[TextColumn]:
        return [column for column in self.columns if column.is_numeric]

    def _find_block_sizes(
        self, row_indices: IntArray, is_summary: BoolArray, *, is_labelled: bool
    ) -> IntArray:
        """Return, for each of `row_indices`, the size of a block of cases that it summarises, or 0.

        A block runs from the row to another candidate, or is the whole table. If fewer than half
        of the candidates match, those that do are coincidences, and every size is 0.
        """
        is_case = ~is_summary
        is_case[row_indices] = False
        boundaries = np.concatenate([[0], row_indices, [self.row_count]])
        own_indices = np.arange(1, len(row_indices) + 1)[:, None]
        max_offset = min(MAX_NESTED_SUMMARIES, len(row_indices))
        other_indices = np.clip(
            own_indices + np.arange(-max_offset, max_offset + 1), 0, len(boundaries) - 1
        )

        def sum_blocks(values: FloatArray | BoolArray) -> FloatArray:
            totals = np.append(0, np.cumsum(np.where(is_case, values, 0), dtype=float))[boundaries]
            block_sums = abs(totals[other_indices] - totals[own_indices])
            return np.column_stack([block_sums, np.full(len(row_indices), abs(totals[-1]))])

        sizes = sum_blocks(is_case)
        is_match = sizes >= (1 if is_labelled else 2)
        has_evidence = np.zeros_like(is_match)
        for column in self._numeric_columns:
            values = column.numeric_values[column.codes]
            cells = abs(values[row_indices, None])
            if np.isnan(cells).all():
                continue
            sums = sum_blocks(np.nan_to_num(values))
            half_unit = numbers.get_rounding_errors(column.texts.take(column.codes[row_indices]))
            tolerance = half_unit[:, None] + 1e-9 * (1 + cells)
            if is_labelled:
                counts = sum_blocks(~np.isnan(values))
                # The cases' own values may be rounded too.
                is_precise = tolerance < MAX_ROUNDING_ERROR
                sum_tolerance = tolerance * np.where(is_precise, 1 + np.sqrt(counts), 1)
                mean_tolerance = np.where(is_precise | (cells > 1), tolerance, 1e-9)
                is_equal = (
                    (abs(cells - sums) <= sum_tolerance)
                    | (abs(cells - sums / np.maximum(counts, 1)) <= mean_tolerance)
                    | (cells == counts)
                )
                has_evidence |= cells > 0
            else:
                is_equal = abs(cells - sums) <= tolerance
                has_evidence |= (cells > 0) & (sum_blocks(abs(values) > 0) >= 2)
            is_match &= is_equal | np.isnan(cells)
            if is_match.any(axis=1).mean() < 0.5:
                break
        block_sizes = np.where(is_match & has_evidence, sizes, 0).max(axis=1).astype(np.int64)
        return block_sizes * ((block_sizes > 0).mean() >= 0.5)
