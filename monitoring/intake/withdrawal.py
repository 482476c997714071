"""Withdraws a batch, leaving the cases that would exist if it had never been received."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import VOID_REASON, BatchResult, BatchState
from monitoring.domain.cohort import HOSPITAL, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.rows import (
    BATCH,
    HELD_AGAINST,
    LINE,
    NO_REVISION,
    REASON,
    REPLACES,
    STATE,
    Rows,
    concatenate_rows,
    count_rows,
    find_void_revisions,
    select_rows,
)
from monitoring.intake.matching.corrections import compare_revisions
from monitoring.intake.matching.replay import CASE_INDEX, Replay
from monitoring.intake.revision_writer import RevisionWriter, build_decision_result
from monitoring.intake.summaries import format_count
from monitoring.store import (
    batches,
    case_history,
    cases,
    configurations,
    decisions,
    retractions,
    sent_rows,
)
from monitoring.store.database import Store
from monitoring.store.tables import Db

_FILE_STATES = (BatchState.ACCEPTED, BatchState.QUARANTINED)
_REFUSALS_BY_STATE = {
    BatchState.REJECTED: "was rejected, so it has no cases to withdraw",
    BatchState.ERASURE: "is an erasure, which cannot be undone",
    BatchState.RESTATEMENT: "applied an edit of the dictionary or settings: undo that edit",
}


def withdraw_batch(store: Store, batch: int, decision_date: date, actor: str) -> BatchResult:
    """Undo the file or decision `batch`. Earlier revisions stay readable by as-of date."""
    dictionary = store.workspace.dictionary
    with store.begin_write() as db:
        _check_withdrawable(db, batch)
        target_batches = decisions.get_target_batches(db)
        history = _load_affected_history(db, dictionary, batch, target_batches)
        withdrawal_id = batches.get_last_batch_id(db) + 1
        withdrawals = decisions.get_withdrawals(db, planned=(withdrawal_id, batch))
        replay = Replay(history, dictionary, configurations.get_current_codes(db))
        _replay_batches(db, replay, withdrawals, target_batches)
        retractions.replace_retractions(db, replay.retractions)
        return _ReplayWriter(db, replay, withdrawals).store_withdrawal(batch, decision_date, actor)


def _check_withdrawable(db: Db, batch: int) -> None:
    batch_result = batches.get_batch(db, batch)
    if batch_result is None:
        raise InputError(f"there is no batch {batch}: see `riskwatch batches list`")
    if refusal := _REFUSALS_BY_STATE.get(batch_result.state):
        raise InputError(f"batch {batch} {refusal}")
    if withdrawal := decisions.get_withdrawals(db).get(batch):
        raise InputError(
            f"batch {batch} is already withdrawn: to bring it back, withdraw batch {withdrawal}"
        )


def _load_affected_history(
    db: Db, dictionary: Dictionary, batch: int, target_batches: Mapping[int, int]
) -> Rows:
    """Return the revisions of every case whose state could depend on `batch`.

    Retractions are counted across files, so that includes every case that may have one: those
    with a contested row, and those whose versions an undone withdrawal hid from later files.
    """
    withdrawal_ids = batches.list_batch_ids(db, BatchState.WITHDRAWAL)
    new_ids: set[int] = set()
    for first_batch in {batch, *set(target_batches.values()).intersection(withdrawal_ids)}:
        batch_ids = [first_batch]
        while batch_ids[-1] in target_batches:
            batch_ids.append(target_batches[batch_ids[-1]])
        new_ids.update(case_history.list_batch_revision_ids(db, batch_ids))
        if record := sent_rows.get_sent_rows(db, batch_ids[-1]):
            new_ids.update(record.revisions.tolist())
    for _, record in sent_rows.iter_sent_rows(db):
        new_ids.update(record.revisions[record.is_contested].tolist())
    visited_ids: set[int] = set()
    stored_ids: set[int] = set()  # a record may refer to erased revisions
    while new_ids:
        visited_ids |= new_ids
        stored_ids |= case_history.find_related_ids(db, new_ids)
        new_ids = stored_ids - visited_ids
    return case_history.load_revisions_by_id(db, dictionary, np.array(sorted(stored_ids), np.int64))


def _replay_batches(
    db: Db, replay: Replay, withdrawals: Mapping[int, int], target_batches: Mapping[int, int]
) -> None:
    row_decisions = decisions.list_row_decisions(db, withdrawn_batches=withdrawals)
    discarded_lines: dict[int, list[int]] = {}
    decided_lines: dict[int, list[int]] = {}
    for decision in row_decisions:
        decided_lines.setdefault(decision.decision_batch, []).append(decision.line)
        if not decision.is_confirmed:
            discarded_lines.setdefault(decision.batch, []).append(decision.line)
    recorded_batches = set(sent_rows.list_recorded_batches(db))
    relevant_batches = {*replay.history[BATCH].tolist(), *recorded_batches, *decided_lines}
    for batch_result in batches.list_batches(db):
        batch, state = batch_result.batch, batch_result.state
        if batch in withdrawals or batch not in relevant_batches:
            continue
        if state in _FILE_STATES:
            record = sent_rows.get_sent_rows(db, batch)
            replay.apply_file(batch_result, record, discarded_lines.get(batch, ()))
        elif batch in decided_lines:
            is_confirmed = state == BatchState.CONFIRMATION
            replay.apply_decision(target_batches[batch], decided_lines[batch], is_confirmed)
        elif state == BatchState.WITHDRAWAL and batch not in target_batches:
            replay.apply_case_withdrawal(batch)


class _ReplayWriter:
    """Stores the difference between a replay and the stored revisions of its cases.

    A case that differs gets a void revision, then each replayed version, so that later files are
    compared with the history that it would have had.
    """

    def __init__(self, db: Db, replay: Replay, withdrawals: Mapping[int, int]) -> None:
        self.db, self.replay, self.history = db, replay, replay.history
        history = self.history
        is_revision, is_void = history[HELD_AGAINST] == 0, find_void_revisions(history)
        is_current = is_revision & ~np.isin(history[REVISION], history[REPLACES])
        self.current_indices = self._find_last_indices(is_current)
        self.is_stored = np.append(~is_void, False)[self.current_indices]
        case_indices = history[CASE_INDEX]
        is_after_void = np.arange(len(is_void)) > self._find_last_indices(is_void)[case_indices]
        self.stored_versions = _sort_by_case(
            history, is_revision & is_after_void & self.is_stored[case_indices]
        )
        self.versions = _sort_by_case(replay.rows, replay.find_versions())
        self.pending_rows = select_rows(replay.rows, replay.find_pending_rows())
        self.is_rewritten = self._find_changed_histories()
        self.is_rewritten[self._find_obsolete_holds(withdrawals)] = True

    def store_withdrawal(self, batch: int, decision_date: date, actor: str) -> BatchResult:
        voids = select_rows(self.history, self.current_indices[self.is_rewritten & self.is_stored])
        voids[STATE][:], voids[REASON][:] = "withdrawn", VOID_REASON
        versions = select_rows(self.versions, self.is_rewritten[self.versions[CASE_INDEX]])
        summary, changed_rows = self._summarise_changes()
        result = build_decision_result(
            self.db,
            BatchState.WITHDRAWAL,
            f"withdrew batch {batch}: {summary}",
            changed_rows,
            decision_date,
            actor,
        )
        max_revision_count = sum(map(count_rows, (voids, versions, self.pending_rows)))
        writer = RevisionWriter(self.db, self.replay.dictionary, result, max_revision_count, batch)
        current_ids = np.append(self.history[REVISION], 0)[self.current_indices]
        depths = pd.Series(versions[CASE_INDEX]).groupby(versions[CASE_INDEX]).cumcount().to_numpy()
        for rows in (
            voids,
            *(select_rows(versions, depths == depth) for depth in np.unique(depths)),
        ):
            case_indices = rows[CASE_INDEX]
            current_ids[case_indices] = writer.append_revisions(rows, current_ids[case_indices])
        self._restore_held_rows(writer, current_ids)
        cases.delete_unused_hospital_codes(self.db, voids[HOSPITAL].unique().tolist())
        return result

    def _find_last_indices(self, mask: BoolArray) -> IntArray:
        """Return, for each case, the last row of the history in `mask`, or -1."""
        last_indices = np.full(self.replay.case_count, -1)
        np.maximum.at(last_indices, self.history[CASE_INDEX][mask], np.flatnonzero(mask))
        return last_indices

    def _find_changed_histories(self) -> BoolArray:
        tables = self.stored_versions, self.versions
        stored_counts, counts = (
            np.bincount(rows[CASE_INDEX], minlength=self.replay.case_count) for rows in tables
        )
        is_changed: BoolArray = stored_counts != counts
        stored_rows, rows = (select_rows(rows, ~is_changed[rows[CASE_INDEX]]) for rows in tables)
        is_equal = compare_revisions(stored_rows, rows, self.replay.dictionary)
        is_changed[rows[CASE_INDEX][~is_equal]] = True
        return is_changed

    def _find_obsolete_holds(self, withdrawals: Mapping[int, int]) -> IntArray:
        """Return the cases with a stored row that is held, but not held in the replay."""
        history = self.history
        pending_ids = case_history.list_pending_revision_ids(self.db, withdrawals)
        is_obsolete = np.isin(history[REVISION], pending_ids)
        is_obsolete &= ~_build_line_index(history).isin(_build_line_index(self.pending_rows))
        return np.asarray(history[CASE_INDEX][is_obsolete])

    def _restore_held_rows(self, writer: RevisionWriter, current_ids: IntArray) -> None:
        """Hold again each row that is pending in the replay, unless it still is in the store."""
        stored_lines = cases.get_held_line_numbers(self.db)
        stored_pairs = [(batch, line) for batch, lines in stored_lines.items() for line in lines]
        rows = select_rows(
            self.pending_rows, ~_build_line_index(self.pending_rows).isin(stored_pairs)
        )
        target_ids = np.append(current_ids, NO_REVISION)[self.replay.get_target_cases(rows)]
        writer.append_held_rows(rows, target_ids)

    def _summarise_changes(self) -> tuple[str, Rows]:
        """Return a summary of the changes to current cases, and a row for each changed case."""
        old_rows, new_rows = map(_select_active_cases, (self.stored_versions, self.versions))
        old_indices = pd.Index(old_rows[CASE_INDEX]).get_indexer(new_rows[CASE_INDEX])
        is_restored = old_indices < 0
        is_restored[old_indices >= 0] = ~compare_revisions(
            select_rows(old_rows, old_indices[old_indices >= 0]),
            select_rows(new_rows, old_indices >= 0),
            self.replay.dictionary,
        )
        is_removed = ~np.isin(old_rows[CASE_INDEX], new_rows[CASE_INDEX])
        summary = (
            f"{format_count(int(is_removed.sum()), 'case')} taken out, "
            f"{is_restored.sum():,} put back as they would be without it"
        )
        changed_rows = [select_rows(old_rows, is_removed), select_rows(new_rows, is_restored)]
        return summary, concatenate_rows(changed_rows)


def _sort_by_case(rows: Rows, mask: BoolArray) -> Rows:
    """Return the `rows` in `mask`, grouped by case and otherwise in order."""
    return select_rows(
        rows, np.flatnonzero(mask)[np.argsort(rows[CASE_INDEX][mask], kind="stable")]
    )


def _select_active_cases(versions: Rows) -> Rows:
    is_last = ~pd.Index(versions[CASE_INDEX]).duplicated("last")
    return select_rows(versions, is_last & (versions[STATE] != "withdrawn"))


def _build_line_index(rows: Rows) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([rows[BATCH], rows[LINE]])
