"""The first stage of cleaning: parses and validates each column independently."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitoring.domain.batch_results import IssueAction, ValidationIssue
from monitoring.domain.cohort import DATE, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.errors import InputError
from monitoring.domain.rows import (
    COMPACT_BOOLEAN_DTYPE,
    COMPACT_INTEGER_DTYPE,
    INVALID_COLUMNS,
    LINE,
    get_submitted_column_name,
    make_null_column,
)
from monitoring.intake.readers.extra_rows import find_main_rows, merge_extra_rows
from monitoring.intake.readers.parsing import ColumnParser
from monitoring.intake.readers.table import Table
from monitoring.intake.validation.case_references import NOTE_COLUMN_PREFIX
from monitoring.intake.validation.expectations import ValueCheck
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.intake.validation.suite import Constraint, Suite

IDENTIFIER_RULE = "an identifier, which is never stored"
REPAIRED_DATE_RULE = "a spreadsheet had exchanged the day and month, which are changed back"
UNPARSEABLE_CELL = "unparseable"  # stands for the cell's text, which no expectation needs

_PARSE_ERROR_MESSAGES = {
    "number": ("not a number", "Write a number, or leave it empty"),
    "risk": ("not a number", "Write the risk as a proportion, such as 0.027"),
    "boolean": (
        "neither yes nor no",
        "Correct it, or add the spelling to `yes` or `no` in the dictionary",
    ),
    "date": ("not a date", "Write it as YYYY-MM-DD"),
}


def match_headers(table: Table, dictionary: Dictionary) -> dict[str, str]:
    """Map each key and field of `dictionary` that `table` has to its header."""
    # Outcomes may come with only the hospital and the operation id.
    required = set(dictionary.key_fields) - (
        {dictionary.date} if dictionary.operation_id else set()
    )
    spellings = {
        name: (name, *(field.headers if field else ()))
        for name in [*dictionary.key_fields, *dictionary.fields]
        if not ((field := dictionary.fields.get(name)) and field.derive)
    }
    table.require_headers([names for name, names in spellings.items() if name in required])
    return {
        name: header for name, names in spellings.items() if (header := table.find_header(*names))
    }


def find_case_rows(table: Table, headers: Mapping[str, str], dictionary: Dictionary) -> IntArray:
    """Return, for each row of `table`, the index of the first dated row of its case."""
    id_name = dictionary.operation_id or dictionary.patient_id
    if not id_name or dictionary.date not in headers:
        return np.arange(len(table.lines))
    return find_main_rows(
        table,
        headers[id_name],
        headers[dictionary.date],
        headers[dictionary.hospital],
        is_patient_id=not dictionary.operation_id,
    )


class TableValidator:
    """A file's parsed columns and their checks. Call `build_batch` after `run_checks`."""

    def __init__(self, table: Table, dictionary: Dictionary, suite: Suite) -> None:
        self.dictionary = dictionary
        self.headers = match_headers(table, dictionary)
        self.table, self.conflict_masks = table, dict[str, BoolArray]()
        if date_header := self.headers.get(dictionary.date):
            main_indices = find_case_rows(table, self.headers, dictionary)
            self.table, self.conflict_masks = merge_extra_rows(table, main_indices, date_header)
        self.merged_lines = np.setdiff1d(table.lines, self.table.lines, assume_unique=True)
        self.fields = {
            name: suite.fields[name] for name in dictionary.submitted_fields if name in self.headers
        }
        if not self.fields:
            raise InputError(
                f"{table.name} has no column from the dictionary but the keys: check its header row"
            )
        if dictionary.date in self.headers:
            self.fields[dictionary.date] = Field(type="date")
        parser = ColumnParser(
            self.table,
            {self.headers[n]: f for n, f in self.fields.items()},
            dictionary,
            date_header,
        )
        self.parsed_columns = {
            name: parser.parse_column(self.headers[name]) for name in self.fields
        }
        self.checks = {
            (name, constraint): ValueCheck(expectation, self._get_values(name, constraint))
            for name in self.fields
            for constraint in (Constraint.TYPE, Constraint.RANGE)
            if (expectation := suite.find_expectation(name, constraint))
        }

    @cached_property
    def failure_masks(self) -> dict[str, BoolArray]:
        """For each field with an invalid value, the mask of its invalid distinct values."""
        masks: dict[str, BoolArray] = {}
        for (name, _), check in self.checks.items():
            if check.failed.any():
                masks[name] = check.failed | masks.get(name, False)
        return masks

    @cached_property
    def is_misaligned(self) -> BoolArray:
        """Mask of misaligned rows. A short row with an invalid value probably lacks a cell."""
        short_indices = np.flatnonzero(np.isin(self.table.lines, self.table.short_lines))
        mask = np.isin(self.table.lines, self.table.misaligned_lines)
        for name, failed in self.failure_masks.items():
            mask[short_indices] |= failed[self.parsed_columns[name].codes[short_indices]]
        return mask

    def build_batch(self) -> ParsedBatch:
        lines, dictionary = self.table.lines, self.dictionary
        parsed_batch = ParsedBatch(
            {LINE: lines, INVALID_COLUMNS: np.full(len(lines), "", object)}, set(self.headers)
        )
        self._report_layout_issues(parsed_batch)
        is_misaligned = self.is_misaligned
        parsed_batch.quarantine_rows(
            is_misaligned,
            "",
            "the row has more or fewer cells than the header",
            "Put quotation marks around any value that holds the separator",
        )
        critical_fields = dictionary.critical_fields | {dictionary.date}
        parsed_batch.rows[DATE] = make_null_column(Field(type="date"), len(lines))
        for name, field in self.fields.items():
            parsed = self.parsed_columns[name]
            dtype = None if name in critical_fields else _get_compact_dtype(field, parsed.values)
            column = parsed.to_array(self.failure_masks.get(name), dtype)
            for mask, rule, remedy in self._iter_row_faults(name):
                column[mask] = None
                if name in critical_fields:
                    parsed_batch.quarantine_rows(mask, name, rule, remedy)
                else:
                    parsed_batch.add_issue(mask, IssueAction.BLANKED, name, rule, remedy)
            if name != dictionary.date and is_misaligned.any():
                column[is_misaligned] = None
            parsed_batch.rows[
                DATE if name == dictionary.date else get_submitted_column_name(name, field)
            ] = column
            if name in self.failure_masks:
                self._report_failures(parsed_batch, name, ~is_misaligned, name in critical_fields)
            for unit, is_converted in parsed.conversion_masks.items():
                rule = f"taken to be in {unit}, and converted to {field.unit or 'the usual unit'}"
                parsed_batch.add_issue(
                    is_converted[parsed.codes], IssueAction.CONVERTED, name, rule
                )
        parsed_batch.expectation_results += [
            check.build_result(lines, self.parsed_columns[name].codes)
            for (name, _), check in self.checks.items()
        ]
        return parsed_batch

    def _iter_row_faults(self, name: str) -> Iterator[tuple[BoolArray, str, str]]:
        """Yield (mask, rule, remedy) for values of `name` that other cells contradict."""
        if (conflict_mask := self.conflict_masks.get(self.headers[name])) is not None:
            yield conflict_mask, "the rows of this case disagree", "Send one value for each case"
        if (postoperative_rows := self.parsed_columns[name].postoperative_rows) is not None:
            yield postoperative_rows, "after the operation", "Check the date and its century"

    def _get_values(self, name: str, constraint: Constraint) -> NDArray[Any]:
        """Return the distinct values of the field `name`, as `constraint` is to see them."""
        parsed = self.parsed_columns[name]
        values = truncate_dates(parsed.values)
        checks_parsing = constraint == Constraint.TYPE or self.fields[name].type == "boolean"
        # The operation date must not be null, which covers its unparseable cells too.
        if checks_parsing and name != self.dictionary.date and parsed.unreadable.any():
            values = pd.Series(values).to_numpy(object, copy=True)
            values[parsed.unreadable] = UNPARSEABLE_CELL
        return values

    def _report_failures(
        self, parsed_batch: ParsedBatch, name: str, row_mask: np.ndarray, is_critical: bool
    ) -> None:
        field = self.fields[name]
        parsed = self.parsed_columns[name]
        is_invalid = self.failure_masks[name]
        is_unparseable = is_invalid & pd.isna(parsed.values)
        range_message = describe_violation(field)
        if name == self.dictionary.date:
            range_message = (
                f"before {self.dictionary.earliest} or in the future",
                "Correct the date",
            )
        for failed, message in (
            (is_unparseable, _PARSE_ERROR_MESSAGES.get(field.type)),
            (is_invalid & ~is_unparseable, range_message),
        ):
            mask = failed[parsed.codes] & row_mask
            if message and is_critical and mask.any():
                parsed_batch.quarantine_rows(mask, name, *message)
            elif message:
                parsed_batch.add_issue(mask, IssueAction.BLANKED, name, *message)

    def _report_layout_issues(self, parsed_batch: ParsedBatch) -> None:
        parsed_batch.issues += _report_unstored_columns(self.table, self.headers, self.dictionary)
        notes = [
            ("a remark, a total or a repeated header, not a case", self.table.skipped_lines),
            ("an extra row of a case, merged into its dated row", self.merged_lines),
        ]
        parsed_batch.issues += [
            ValidationIssue(IssueAction.NOTED, "", rule, "", lines.tolist())
            for rule, lines in notes
            if len(lines)
        ]
        parsed_batch.issues += [
            ValidationIssue(IssueAction.CONVERTED, name, REPAIRED_DATE_RULE, "", lines.tolist())
            for name in self.fields
            for header, lines in self.table.repaired_date_lines.items()
            if header == self.headers[name] and len(lines)
        ]


def _get_compact_dtype(field: Field, values: NDArray[Any]) -> Any:
    """Return a narrower dtype that holds `values` exactly, or None to keep theirs."""
    if field.type == "boolean":
        return COMPACT_BOOLEAN_DTYPE
    if field.type == "number":
        numbers = values[~np.isnan(values)]
        if (numbers == numbers.round()).all() and (abs(numbers) < 2**24).all():
            return COMPACT_INTEGER_DTYPE
    return None


def truncate_dates(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` with any timestamps set to midnight, since date ranges are in whole days."""
    is_date = values.dtype.kind == "M"
    return values.astype("datetime64[D]").astype(values.dtype) if is_date else values


def describe_violation(field: Field) -> tuple[str, str]:
    """Return (rule, remedy) for a parsed value outside the range or levels of `field`."""
    if field.type == "category":
        return (
            "not one of the levels",
            "Correct it, or add the spelling to `levels` in the dictionary",
        )
    if field.type == "risk" and field.min is None and field.max is None:
        return "not between 0 and 1", "Write the risk as a proportion, or with a % sign"
    bounds = (("below", field.min), ("above", field.max))
    limits = " or ".join(f"{side} {limit:g}" for side, limit in bounds if limit is not None)
    return f"{limits or 'neither yes nor no'} {field.unit}".strip(), "Check the value and its unit"


def _report_unstored_columns(
    table: Table, headers: Mapping[str, str], dictionary: Dictionary
) -> list[ValidationIssue]:
    matched_headers = set(headers.values())
    stored_names = {*dictionary.stored_fields, *dictionary.key_fields}
    unknown_column_issues = [
        ValidationIssue(
            IssueAction.NOT_STORED,
            header,
            "the dictionary has no such column",
            "To keep it, add it to the dictionary",
        )
        for header in table.columns
        if header not in matched_headers and not header.startswith(NOTE_COLUMN_PREFIX)
    ]
    return unknown_column_issues + [
        ValidationIssue(IssueAction.NOTED, name, IDENTIFIER_RULE)
        for name in headers
        if name not in stored_names
    ]
