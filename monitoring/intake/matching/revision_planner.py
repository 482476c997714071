"""Classifies each row as new, corrected, unchanged or held for confirmation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import BatchState, IssueAction
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import (
    AVAILABLE_ON,
    BATCH,
    HELD_AGAINST,
    LINE,
    NO_REVISION,
    REPLACED_ON,
    REPLACES,
    STATE,
    Rows,
    get_submitted_column_name,
    select_rows,
)
from monitoring.domain.workspace import Workspace
from monitoring.intake.matching import case_matching, duplicate_detection, hospital_codes
from monitoring.intake.matching.case_matching import FileMatches
from monitoring.intake.matching.corrections import STALE_RULE, Comparison, compare_with_history
from monitoring.intake.matching.retractions import RetractionRule
from monitoring.intake.matching.revision_merge import get_outcome_fields, merge_with_current
from monitoring.intake.validation import keys
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store import (
    batches,
    case_history,
    cases,
    configurations,
    decisions,
    retractions,
    runs,
    sent_rows,
)
from monitoring.store.retractions import Retraction
from monitoring.store.sent_rows import SentRows
from monitoring.store.tables import Db

AMBIGUOUS_ID_RULE = "merged hospitals have several cases with this id, and the file has no dates"


@dataclass(frozen=True)
class RevisionPlan:
    rows: Rows  # to be appended
    counts: dict[str, int]
    sent_rows: SentRows  # with the revision 0 for each that is in `rows`
    retractions: list[Retraction]


def plan_revisions(
    db: Db,
    workspace: Workspace,
    parsed_batch: ParsedBatch,
    received_on: date,
    prior_batches: list[int],
) -> RevisionPlan:
    """Return the revisions to append for `parsed_batch`, and the row counts by result.

    `prior_batches` lists the batches that already ingested a file with the same digest.
    """
    dictionary, rows = workspace.dictionary, parsed_batch.rows
    current_codes = configurations.get_current_codes(db)
    matches = case_matching.match_cases(db, parsed_batch, dictionary, workspace.settings.hospitals)
    is_matched = matches.is_matched
    is_erased = _find_erased_rows(db, workspace, parsed_batch, ~is_matched, current_codes)
    is_unmatched = ~is_matched & ~is_erased & np.isnat(rows[DATE])
    _report_unstored_rows(parsed_batch, dictionary, is_erased, is_unmatched)
    is_new = ~is_matched & ~is_erased & ~is_unmatched
    _report_absent_columns(parsed_batch, dictionary, is_new)
    empty_masks = _find_empty_outcomes(parsed_batch, dictionary)  # before they are filled

    replaced_revisions = case_matching.find_replaced_placeholders(
        db, parsed_batch, dictionary, is_new
    )
    held_against, is_reoperation = _hold_new_rows(
        db, workspace, parsed_batch, is_new, replaced_revisions, current_codes
    )
    is_new &= held_against == 0
    replaced_revisions = np.where(replaced_revisions, replaced_revisions, matches.void_revisions)
    forced_holds = {
        STALE_RULE: _find_rows_corrected_since(db, matches, prior_batches),
        AMBIGUOUS_ID_RULE: matches.is_ambiguous,
    }
    retraction_rule = RetractionRule(
        batches.get_last_batch_id(db) + 1,
        received_on,
        retractions.list_retractions(db),
        current_codes,
    )
    comparison = _compare_matched_rows(
        db, parsed_batch, matches, dictionary, forced_holds, retraction_rule
    )
    is_retraction = np.isin(rows[LINE], [entry.line for entry in comparison.retractions])
    revision_ids = np.append(matches.history[REVISION], 0)  # the index -1 gives 0
    current_revisions = revision_ids[matches.current_indices]
    is_corrected = comparison.is_changed & ~comparison.is_held
    is_already_held = comparison.pending_indices >= 0
    is_effective = is_new | is_corrected
    rows[REPLACES] = np.where(is_matched, current_revisions, replaced_revisions) * is_effective
    rows[HELD_AGAINST] = np.where(comparison.is_held, current_revisions, held_against)
    is_held = rows[HELD_AGAINST] != 0

    should_write = is_effective | is_held
    new_revisions = rows if should_write.all() else select_rows(rows, should_write)
    set_revision_dates(db, new_revisions, received_on)
    masks = {
        "new": is_new,
        "corrected": is_corrected,
        "unchanged": is_matched & ~comparison.is_changed & ~is_already_held,
        "held": is_held,
        "already_held": is_already_held,
        "queried": is_reoperation | is_retraction,
        "erased": is_erased,
        "unmatched": is_unmatched,
        "quarantined": is_effective & np.isin(rows[STATE], ["quarantined", "unplaced"]),
        "excluded": is_effective & (rows[STATE] == "excluded"),
    }
    equal_revisions = np.where(
        is_already_held, revision_ids[comparison.pending_indices], current_revisions
    )
    is_recorded = is_matched | is_held | (rows[REPLACES] > 0)
    record = SentRows(
        parsed_batch.columns,
        rows[LINE][is_recorded],
        (equal_revisions * ~should_write)[is_recorded],
        is_new[is_recorded],
        np.logical_or(*forced_holds.values())[is_recorded],
        comparison.is_contested[is_recorded],
        {name: mask[is_recorded] for name, mask in empty_masks.items()},
    )
    counts = {name: int(mask.sum()) for name, mask in masks.items()}
    return RevisionPlan(new_revisions, counts, record, comparison.retractions)


def store_plan(
    db: Db, dictionary: Dictionary, plan: RevisionPlan, batch_id: int, first_revision: int
) -> None:
    revision_ids = case_history.append_revisions(
        db, dictionary, plan.rows, batch_id, first_revision
    )
    retractions.add_retractions(db, plan.retractions)
    record = plan.sent_rows
    if len(record.lines):
        row_indices = pd.Index(plan.rows[LINE]).get_indexer(record.lines)
        revisions = record.revisions + np.append(revision_ids, 0)[row_indices]
        sent_rows.add_sent_rows(db, batch_id, replace(record, revisions=revisions))


def set_revision_dates(db: Db, rows: Rows, received_on: date) -> None:
    """Set each row's availability date, and the date its predecessor is replaced on.

    A row later than the last run's as-of date is available from its operation date. A row that a
    run has used, or could have used, is available from `received_on`, so earlier results can be
    reproduced.
    """
    run = runs.get_latest_run(db)
    monitored_to = np.datetime64(run.as_of if run else date.min)
    effective_date = max(np.datetime64(received_on), monitored_to)
    day = rows[DATE].astype("datetime64[D]")
    available_on = np.where(day <= monitored_to, effective_date, day)
    replaced_on = np.full(len(day), "NaT", "datetime64[D]")
    if (is_correction := rows[REPLACES] > 0).any():
        previous_dates = case_history.get_revision_dates(db, rows[REPLACES][is_correction].tolist())
        old_day, old_available_on = (dates.astype("datetime64[D]") for dates in previous_dates)
        was_monitored = (
            (old_day <= monitored_to)
            | (old_available_on != old_day)
            | (day[is_correction] <= monitored_to)
        )
        corrected_on = np.maximum(
            effective_date, np.where(old_available_on != old_day, old_available_on, effective_date)
        )
        available_on[is_correction] = np.where(
            was_monitored, np.maximum(corrected_on, day[is_correction]), day[is_correction]
        )
        replaced_on[is_correction] = np.where(
            was_monitored, corrected_on, np.minimum(old_available_on, day[is_correction])
        )
    rows[AVAILABLE_ON], rows[REPLACED_ON] = available_on, replaced_on


def _hold_new_rows(
    db: Db,
    workspace: Workspace,
    parsed_batch: ParsedBatch,
    is_new: BoolArray,
    replaced_placeholders: IntArray,
    current_codes: Mapping[str, str],
) -> tuple[IntArray, BoolArray]:
    """Return what each new row is held against, or 0, and a mask of the reoperations."""
    dictionary = workspace.dictionary
    duplicates = duplicate_detection.find_duplicates(
        db, workspace, parsed_batch, is_new & (replaced_placeholders == 0), current_codes
    )
    existing_codes = [*cases.list_hospital_codes(db), *workspace.settings.hospitals, *current_codes]
    is_unknown = hospital_codes.hold_unknown_hospitals(db, parsed_batch, existing_codes, is_new)
    is_duplicate = duplicates.revision > 0
    if is_duplicate.any():
        stored_rows = case_history.load_revisions_by_id(
            db, dictionary, np.where(is_duplicate, duplicates.revision, duplicates.revision.max())
        )
        merge_with_current(parsed_batch, stored_rows, is_duplicate, dictionary)
        parsed_batch.add_issue(
            is_duplicate,
            IssueAction.HELD,
            "",
            "it looks like a stored case with another date, time, id or hospital",
            "If it corrects that case, an operator confirms it; if it is another operation, send "
            "both in one file",
        )
    parsed_batch.add_issue(
        duplicates.is_reoperation,
        IssueAction.NOTED,
        dictionary.date,
        "counted as a further operation on a patient who already has one stored",
        "If it is the same operation, ask an operator to withdraw the wrong one",
    )
    held_against = np.where(is_unknown & ~is_duplicate, NO_REVISION, duplicates.revision)
    return held_against, duplicates.is_reoperation


def _compare_matched_rows(
    db: Db,
    parsed_batch: ParsedBatch,
    matches: FileMatches,
    dictionary: Dictionary,
    forced_holds: Mapping[str, BoolArray],
    retraction_rule: RetractionRule,
) -> Comparison:
    if not matches.is_matched.any():
        no_rows = matches.is_matched
        return Comparison(no_rows, no_rows, no_rows, matches.current_indices, [])
    is_pending = matches.history[HELD_AGAINST] != 0
    if is_pending.any():
        pending_ids = case_history.list_pending_revision_ids(db, decisions.get_withdrawals(db))
        is_pending = np.isin(matches.history[REVISION], pending_ids)
    return compare_with_history(
        parsed_batch, matches, dictionary, is_pending, forced_holds, retraction_rule
    )


def _find_rows_corrected_since(db: Db, matches: FileMatches, prior_batches: list[int]) -> BoolArray:
    """Return a mask of the rows whose case another batch has corrected since `prior_batches`.

    After a dictionary change, an old file parses differently and equals no stored revision.
    """
    if not prior_batches:
        return np.zeros(len(matches.current_indices), bool)
    history = matches.history
    restatements = batches.list_batch_ids(db, BatchState.RESTATEMENT)
    is_revision = (history[HELD_AGAINST] == 0) & ~np.isin(history[BATCH], restatements)
    is_later = (history[BATCH] > min(prior_batches)) & ~np.isin(history[BATCH], prior_batches)
    version_counts = np.bincount(
        matches.row_indices[is_revision], minlength=len(matches.current_indices)
    )
    return matches.reduce_by_row(is_revision & is_later) & (version_counts > 1)


def _find_empty_outcomes(parsed_batch: ParsedBatch, dictionary: Dictionary) -> dict[str, BoolArray]:
    return {
        name: pd.isna(parsed_batch.rows[get_submitted_column_name(name, dictionary.fields[name])])
        for name in sorted(get_outcome_fields(dictionary) & parsed_batch.columns)
        if name in dictionary.submitted_fields
    }


def _find_erased_rows(
    db: Db,
    workspace: Workspace,
    parsed_batch: ParsedBatch,
    row_mask: BoolArray,
    current_codes: Mapping[str, str],
) -> BoolArray:
    is_erased = np.zeros_like(row_mask)
    if tombstones := cases.get_tombstones(db):
        rows, secret = select_rows(parsed_batch.rows, row_mask), workspace.secret_key
        is_listed = np.array(
            [
                keys.make_tombstone(secret, *pair) in tombstones
                for pair in zip(rows[HOSPITAL].tolist(), rows[CASE], strict=True)
            ],
            bool,
        )
        for row_indices, code, case_keys in hospital_codes.iter_equivalent_keys(
            rows, workspace.dictionary, current_codes
        ):
            is_listed[row_indices] |= np.array(
                [keys.make_tombstone(secret, code, key) in tombstones for key in case_keys], bool
            )
        is_erased[row_mask] = is_listed
    return is_erased


def _report_unstored_rows(
    parsed_batch: ParsedBatch, dictionary: Dictionary, is_erased: BoolArray, is_unmatched: BoolArray
) -> None:
    parsed_batch.add_issue(
        is_erased,
        IssueAction.NOT_STORED,
        "",
        "the case was erased on request",
        "Remove it from your exports",
    )
    parsed_batch.add_issue(
        is_unmatched,
        IssueAction.NOT_STORED,
        dictionary.operation_id or "",
        "no stored case has this id, and the file has no dates",
        "Check the id, or send the operation first and then this file again",
    )


def _report_absent_columns(
    parsed_batch: ParsedBatch, dictionary: Dictionary, is_new: BoolArray
) -> None:
    absent_columns = [
        name for name in dictionary.submitted_fields if name not in parsed_batch.columns
    ]
    critical_fields = dictionary.critical_fields if absent_columns else set()
    for name in absent_columns:
        if name in critical_fields:
            parsed_batch.add_issue(
                is_new,
                IssueAction.NOTED,
                name,
                "the file has no such column, so it is missing",
                "Send it in a later file",
            )
    if optional_columns := [name for name in absent_columns if name not in critical_fields]:
        rule = f"the file has no column for {', '.join(optional_columns)}"
        parsed_batch.add_issue(
            is_new, IssueAction.NOTED, "", rule, "Check the headers, if these are collected"
        )
