"""Decides whether each row of a stored case is unchanged, a correction, or held.

It reads no database, so ingestion and the replay after a withdrawal share it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import DATE, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import (
    HELD_AGAINST,
    INVALID_COLUMNS,
    REASON,
    STATE,
    Rows,
    compare_columns,
    get_stored_columns,
    select_rows,
)
from monitoring.intake.matching import duplicate_detection
from monitoring.intake.matching.case_matching import CaseMatches
from monitoring.intake.matching.retractions import RetractionRule
from monitoring.intake.matching.revision_merge import find_repeated_revisions, merge_with_current
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store.cases import INCLUDED_STATES
from monitoring.store.retractions import Retraction

CONFIRMATION_REMEDY = "An operator confirms the row if it is right, and discards it if not"
STALE_RULE = "an earlier version of a case that has since been corrected"
MIN_REUSED_IDS = 5


@dataclass(frozen=True)
class Comparison:
    is_changed: BoolArray
    is_held: BoolArray  # a subset of `is_changed`
    is_contested: BoolArray  # some version of the case makes it a retraction or a change of month
    pending_indices: IntArray  # of an equal row in the history that is still held, or -1
    retractions: list[Retraction]  # of the rows that are applied


def compare_with_history(
    parsed_batch: ParsedBatch,
    matches: CaseMatches,
    dictionary: Dictionary,
    is_pending: BoolArray,
    forced_holds: Mapping[str, BoolArray],
    retraction_rule: RetractionRule,
    omitted_row_count: int = 0,
) -> Comparison:
    """Merge the matched rows with their current revisions in place, and classify them.

    `is_pending` marks the undecided held rows in `matches.history`. `forced_holds` gives, by rule,
    further rows to hold if they change their case. `omitted_row_count` is the number of the file's
    matched rows that `parsed_batch` lacks.
    """
    rows, is_matched, history = parsed_batch.rows, matches.is_matched, matches.history
    current_revisions = select_rows(history, np.maximum(matches.current_indices, 0))
    is_repeated = find_repeated_revisions(parsed_batch, matches, dictionary)
    repeats_current = is_matched & is_repeated[matches.current_indices]
    is_stale = matches.reduce_by_row(is_repeated & (history[HELD_AGAINST] == 0))
    merge_with_current(parsed_batch, current_revisions, is_matched, dictionary)
    is_modified = is_matched & ~compare_revisions(rows, current_revisions, dictionary)
    pending_indices = np.full(len(is_matched), -1)
    repeated_indices = np.flatnonzero(is_repeated & is_pending & is_modified[matches.row_indices])
    pending_indices[matches.row_indices[repeated_indices]] = repeated_indices
    is_changed = is_modified & (pending_indices < 0)

    events, stored_events = find_events(rows, dictionary), find_events(history, dictionary)
    retractions = {
        name: is_modified & stored_events[name][matches.current_indices] & ~is_event
        for name, is_event in events.items()
    }
    months, stored_months = (table[DATE].astype("datetime64[M]") for table in (rows, history))
    month_changed = is_changed & (months != stored_months[matches.current_indices])
    month_changed &= ~ParsedBatch(current_revisions).has_fault(dictionary.date)
    min_reused_ids = max(MIN_REUSED_IDS, (is_matched.sum() + omitted_row_count) / 2)
    masks_by_rule = [
        ("the case was withdrawn", current_revisions[STATE] == "withdrawn"),
        (
            "most of these ids belong to cases in other months, so they may have been used again",
            month_changed & (month_changed.sum() >= min_reused_ids),
        ),
        (
            "one of several deaths or other events taken back, in this file or within a year",
            retraction_rule.find_rows_to_hold(rows, retractions),
        ),
        (STALE_RULE, is_stale & ~repeats_current),
        (
            "the id belongs to an unlike case in another month, so it may have been used again",
            _find_dissimilar_rows(parsed_batch, current_revisions, dictionary, month_changed),
        ),
        *forced_holds.items(),
    ]
    is_held = np.zeros_like(is_matched)
    for rule, applies in masks_by_rule:
        parsed_batch.add_issue(
            is_changed & applies & ~is_held, IssueAction.HELD, "", rule, CONFIRMATION_REMEDY
        )
        is_held |= is_changed & applies
    is_applied = is_changed & ~is_held
    retractions = {name: mask & is_applied for name, mask in retractions.items()}
    for name, is_retracted in retractions.items():
        parsed_batch.add_issue(
            is_retracted,
            IssueAction.NOTED,
            name,
            "an event that was reported earlier is taken back",
            "Check that it did not happen",
        )
    is_contested = matches.reduce_by_row(months[matches.row_indices] != stored_months)
    for name, is_event in events.items():
        is_contested |= matches.reduce_by_row(stored_events[name]) & ~is_event
    applied_retractions = retraction_rule.list_retractions(rows, retractions)
    return Comparison(is_changed, is_held, is_contested, pending_indices, applied_retractions)


def compare_revisions(left: Rows, right: Rows, dictionary: Dictionary) -> BoolArray:
    """Return a mask of the rows with equal values, faults and state in `left` and `right`."""
    is_equal = np.ones(len(left[DATE]), bool)
    for name in (*get_stored_columns(dictionary), INVALID_COLUMNS, STATE, REASON):
        is_equal &= compare_columns(left[name], right[name])
    return is_equal


def find_events(rows: Rows, dictionary: Dictionary) -> dict[str, BoolArray]:
    """Return, by outcome field, the rows with an event in a case that is included and eligible."""
    is_included = np.isin(rows[STATE], INCLUDED_STATES)
    events: dict[str, BoolArray] = {}
    for outcome in dictionary.outcomes.values():
        if outcome.family.is_event:
            is_eligible = rows[outcome.eligible] != 0 if outcome.eligible else True
            is_event = (rows[outcome.field] == 1) & is_included & is_eligible
            events[outcome.field] = is_event | events.get(outcome.field, False)
    return events


def _find_dissimilar_rows(
    parsed_batch: ParsedBatch, current_revisions: Rows, dictionary: Dictionary, row_mask: BoolArray
) -> BoolArray:
    """Return a mask of the rows that change too many values to be a correction."""
    is_dissimilar = row_mask.copy()
    if row_mask.any():
        difference_counts, compared_counts = duplicate_detection.count_differences(
            select_rows(parsed_batch.rows, row_mask),
            select_rows(current_revisions, row_mask),
            duplicate_detection.get_comparison_columns(parsed_batch, dictionary),
        )
        is_dissimilar[row_mask] = difference_counts > np.maximum(2, compared_counts // 10)
    return is_dissimilar
