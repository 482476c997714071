"""Compares incoming rows with stored revisions, and fills omitted values from them."""

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import DATE, BoolArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import (
    INVALID_COLUMNS,
    Column,
    Rows,
    compare_columns,
    get_submitted_column_name,
    merge_columns,
    select_rows,
)
from monitoring.intake.matching.case_matching import CaseMatches
from monitoring.intake.validation.derivation import apply_cross_field_rules
from monitoring.intake.validation.parsed_batch import ROW_LEVEL_FAULT, ParsedBatch


def find_repeated_revisions(
    parsed_batch: ParsedBatch, matches: CaseMatches, dictionary: Dictionary
) -> BoolArray:
    """Return a mask of the stored revisions that equal their incoming row.

    Only the columns that the file has are compared.
    """
    rows, history = select_rows(parsed_batch.rows, matches.row_indices), matches.history
    rows_match = np.ones(len(matches.row_indices), bool)
    if dictionary.date in parsed_batch.columns:
        rows_match = _timestamps_match(rows[DATE], history[DATE]) | (
            ParsedBatch(rows).has_fault(dictionary.date)
            & ParsedBatch(history).has_fault(dictionary.date)
        )
    outcome_fields = get_outcome_fields(dictionary)
    for name, field in dictionary.submitted_fields.items():
        if name in parsed_batch.columns:
            column = get_submitted_column_name(name, field)
            column_matches = _match_allowing_rounding(rows[column], history[column], field)
            rows_match &= (
                column_matches | _is_unreported(rows, name, column)
                if name in outcome_fields
                else column_matches
            )
    return rows_match & ((rows[INVALID_COLUMNS] == "") | (history[INVALID_COLUMNS] != ""))


def merge_with_current(
    parsed_batch: ParsedBatch,
    current_revisions: Rows,
    is_matched: BoolArray,
    dictionary: Dictionary,
) -> None:
    """Fill absent columns and empty outcomes from `current_revisions`, in place."""
    rows, outcome_fields = parsed_batch.rows, get_outcome_fields(dictionary)
    keep_stored_date = (
        np.isnat(rows[DATE])
        | parsed_batch.has_fault(dictionary.date)
        | _timestamps_match(rows[DATE], current_revisions[DATE])
    )
    has_stored_values = (
        is_matched & keep_stored_date & ~compare_columns(rows[DATE], current_revisions[DATE])
    )
    rows[DATE] = merge_columns(has_stored_values, current_revisions[DATE], rows[DATE])
    for name, field in dictionary.submitted_fields.items():
        column = get_submitted_column_name(name, field)
        if name in parsed_batch.columns and name not in outcome_fields:
            continue
        keep_stored_value = (
            is_matched & _is_unreported(rows, name, column) & ~pd.isna(current_revisions[column])
        )
        rows[column] = merge_columns(keep_stored_value, current_revisions[column], rows[column])
        has_stored_values |= keep_stored_value
        if name in parsed_batch.columns:
            parsed_batch.add_issue(
                keep_stored_value,
                IssueAction.FILLED,
                name,
                "empty, so the value already reported is kept",
            )
    for row in np.flatnonzero(is_matched & (current_revisions[INVALID_COLUMNS] != "")):
        faults = current_revisions[INVALID_COLUMNS][row].splitlines()
        unresolved_faults = [
            name for name in faults if name not in parsed_batch.columns and name != ROW_LEVEL_FAULT
        ]
        rows[INVALID_COLUMNS][row] += "".join(f"{name}\n" for name in unresolved_faults)
        has_stored_values[row] |= bool(unresolved_faults)
    if has_stored_values.any():
        merged_batch = ParsedBatch(rows)
        apply_cross_field_rules([merged_batch], dictionary)
        reported_issues = {(issue.column, issue.rule) for issue in parsed_batch.issues}
        parsed_batch.issues += [
            issue
            for issue in merged_batch.issues
            if (issue.column, issue.rule) not in reported_issues
        ]


def get_outcome_fields(dictionary: Dictionary) -> set[str]:
    """Return the outcome fields and the postoperative fields they are derived from."""
    outcomes = {outcome.field for outcome in dictionary.outcomes.values()}
    return outcomes | {
        name
        for name in dictionary.get_source_fields(outcomes)
        if dictionary.fields.get(name) and dictionary.fields[name].phase == "post"
    }


def _is_unreported(rows: Rows, name: str, column: str) -> BoolArray:
    return np.asarray(pd.isna(rows[column]) & ~ParsedBatch(rows).has_fault(name))


def _timestamps_match(incoming: np.ndarray, stored: np.ndarray) -> BoolArray:
    """Compare timestamps. An `incoming` date with no time matches any time on that day."""
    return compare_columns(incoming, stored) | (incoming == stored.astype("datetime64[D]"))


def _match_allowing_rounding(incoming: Column, stored: Column, field: Field) -> BoolArray:
    """Compare values, allowing `incoming` to have fewer decimals or no time of day.

    A spreadsheet saves values at their displayed precision.
    """
    if field.type == "date":
        return _timestamps_match(incoming, stored)
    is_equal = compare_columns(incoming, stored)
    if field.type in ("number", "risk") and len(unequal_indices := np.flatnonzero(~is_equal)):
        for decimals in range(1, 9):
            is_rounded = compare_columns(
                incoming[unequal_indices], incoming[unequal_indices].round(decimals)
            )
            is_equal[unequal_indices] |= is_rounded & (
                abs(incoming[unequal_indices] - stored[unequal_indices]) < 0.501 / 10**decimals
            )
    return is_equal
