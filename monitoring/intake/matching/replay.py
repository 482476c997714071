"""Replays the batches of some cases in memory, to find what would be stored without some of them.

Rows pass through the same comparison as at ingestion, so a row that was held only because of a
withdrawn file now applies, and one that was "unchanged" only because of it now takes effect.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.cohort import DATE, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import (
    BATCH,
    HELD_AGAINST,
    INVALID_COLUMNS,
    LINE,
    NO_REVISION,
    REASON,
    REPLACES,
    STATE,
    Rows,
    build_key_index,
    compare_columns,
    concatenate_rows,
    count_rows,
    get_submitted_column_name,
    make_null_column,
    merge_columns,
    select_rows,
)
from monitoring.intake.matching.case_matching import CaseMatches
from monitoring.intake.matching.corrections import compare_with_history
from monitoring.intake.matching.retractions import RetractionRule
from monitoring.intake.matching.revision_merge import merge_with_current
from monitoring.intake.validation.derivation import reapply_rules
from monitoring.intake.validation.parsed_batch import ROW_LEVEL_FAULT, ParsedBatch
from monitoring.store.retractions import Retraction
from monitoring.store.sent_rows import SentRows

CASE_INDEX = "_sent:_case_index"  # numbers the (hospital, key) pairs; no field can have this name


class Replay:
    """The versions and held rows of the cases in `history`, as batches are applied in order.

    In `rows`, a held row's HELD_AGAINST is the index of its target plus 1, or NO_REVISION.
    """

    def __init__(
        self, history: Rows, dictionary: Dictionary, current_codes: Mapping[str, str]
    ) -> None:
        """`history` is ordered by id, and has every revision that any of its rows refers to."""
        self.dictionary = dictionary
        self.current_codes = current_codes
        self.retractions: list[Retraction] = []
        case_indices, keys = pd.factorize(build_key_index(history))
        self.case_count = len(keys)
        self.history = history | {CASE_INDEX: case_indices}
        self.revision_index = pd.Index(history[REVISION])
        self.rows = select_rows(self.history, slice(0))
        # For each case, the index in `rows` of its current version, or -1. The last item is for -1.
        self.current_indices = np.full(self.case_count + 1, -1)
        self.decided_indices: set[int] = set()
        self.placeholder_cases = self._link_cases(REPLACES)
        self.duplicated_cases = self._link_cases(HELD_AGAINST)

    def apply_file(
        self, file: BatchResult, record: SentRows | None, discarded_lines: Collection[int]
    ) -> None:
        """Apply `file`. A row in `discarded_lines` is held if it changes anything."""
        own_rows = select_rows(self.history, self.history[BATCH] == file.batch)
        # A later row with the same line is a copy, held against a newer revision.
        is_unrecorded = ~pd.Index(own_rows[LINE]).duplicated()
        if record:
            is_unrecorded &= ~np.isin(own_rows[LINE], record.lines)
            self._apply_recorded_rows(file, record, discarded_lines)
        if is_unrecorded.any():
            self._apply_unrecorded_rows(select_rows(own_rows, is_unrecorded))

    def apply_decision(self, batch: int, lines: Collection[int], is_confirmed: bool) -> None:
        """Confirm or discard those of `lines` of `batch` that are held."""
        is_decided = (self.rows[BATCH] == batch) & np.isin(self.rows[LINE], list(lines))
        indices = np.flatnonzero(is_decided & self.find_pending_rows())
        self.decided_indices.update(indices.tolist())
        if is_confirmed and len(indices):
            rows = select_rows(self.rows, indices)
            target_cases = self.get_target_cases(rows)
            self._withdraw_cases(target_cases[target_cases != rows[CASE_INDEX]])
            self._append_rows(rows, np.zeros(len(indices), np.int64))

    def apply_case_withdrawal(self, batch: int) -> None:
        self._withdraw_cases(self.history[CASE_INDEX][self.history[BATCH] == batch])

    def find_versions(self) -> BoolArray:
        """Return a mask of the `rows` that are versions of an existing case."""
        is_existing = self.current_indices[self.rows[CASE_INDEX]] >= 0
        return np.asarray((self.rows[HELD_AGAINST] == 0) & is_existing)

    def find_pending_rows(self) -> BoolArray:
        """Return a mask of the `rows` that are held, undecided and not made obsolete."""
        held_against, indices = self.rows[HELD_AGAINST], np.arange(count_rows(self.rows))
        target_indices = self.current_indices[self.get_target_cases(self.rows)]
        is_pending = (held_against > 0) & (target_indices == held_against - 1)
        is_pending |= held_against == NO_REVISION
        is_pending &= self.current_indices[self.rows[CASE_INDEX]] < indices
        return np.asarray(is_pending & ~np.isin(indices, list(self.decided_indices)))

    def get_target_cases(self, rows: Rows) -> IntArray:
        """Return the case that each of `rows` is held against, or -1."""
        return np.append(-1, self.rows[CASE_INDEX])[np.maximum(rows[HELD_AGAINST], 0)]

    def _link_cases(self, reference_column: str) -> IntArray:
        """Return, for each case, the other case that `reference_column` refers to, or -1."""
        case_indices = self.history[CASE_INDEX]
        referred_indices = self.revision_index.get_indexer(self.history[reference_column])
        referred_cases = np.append(case_indices, -1)[referred_indices]
        is_link = (referred_cases >= 0) & (referred_cases != case_indices)
        linked_cases = np.full(self.case_count, -1)
        linked_cases[case_indices[is_link]] = referred_cases[is_link]
        return linked_cases

    def _apply_recorded_rows(
        self, file: BatchResult, record: SentRows, discarded_lines: Collection[int]
    ) -> None:
        history_indices = self.revision_index.get_indexer(record.revisions)
        is_replayed = history_indices >= 0
        omitted_row_count = int((~is_replayed & ~record.is_new).sum())
        if self.dictionary.date not in record.columns:  # such a row cannot create a case
            case_indices = np.append(self.history[CASE_INDEX], -1)[history_indices]
            is_replayed &= self.current_indices[case_indices] >= 0
        if not is_replayed.any():
            return
        rows = select_rows(self.history, history_indices[is_replayed])
        was_unknown_hospital = (rows[HELD_AGAINST] == NO_REVISION) & (rows[BATCH] == file.batch)
        rows[BATCH][:] = file.batch
        rows[LINE] = record.lines[is_replayed]
        parsed_batch = self._restore_sent_values(rows, record, is_replayed)
        is_discarded = np.isin(rows[LINE], list(discarded_lines))
        matches, is_pending = self._match_rows(rows)
        is_new = ~matches.is_matched
        held_against = np.where(is_new & (was_unknown_hospital | is_discarded), NO_REVISION, 0)

        duplicated_cases = self.duplicated_cases[rows[CASE_INDEX]]
        is_duplicate = is_new & ~record.is_new[is_replayed] & self._is_active(duplicated_cases)
        is_duplicate &= ~np.isin(duplicated_cases, rows[CASE_INDEX])
        if is_duplicate.any():
            target_indices = self.current_indices[duplicated_cases]
            targets = select_rows(self.rows, target_indices)
            merge_with_current(parsed_batch, targets, is_duplicate, self.dictionary)
            held_against = np.where(is_duplicate, target_indices + 1, held_against)
        should_append = is_new
        if matches.is_matched.any():
            forced_holds = {"": record.must_hold[is_replayed] | is_discarded}
            retraction_rule = RetractionRule(
                file.batch, file.received, self.retractions, self.current_codes
            )
            comparison = compare_with_history(
                parsed_batch,
                matches,
                self.dictionary,
                is_pending,
                forced_holds,
                retraction_rule,
                omitted_row_count,
            )
            self.retractions += comparison.retractions
            own_indices = self.current_indices[rows[CASE_INDEX]]
            held_against = np.where(comparison.is_held, own_indices + 1, held_against)
            should_append = is_new | comparison.is_changed
        self._append_rows(select_rows(rows, should_append), held_against[should_append])

    def _restore_sent_values(
        self, rows: Rows, record: SentRows, is_replayed: BoolArray
    ) -> ParsedBatch:
        """Remove from `rows` the values and faults that they inherited, in place."""
        row_count = count_rows(rows)
        for name, field in self.dictionary.submitted_fields.items():
            column = get_submitted_column_name(name, field)
            if name not in record.columns:
                rows[column] = make_null_column(field, row_count)
            elif name in record.empty_masks:
                is_empty = record.empty_masks[name][is_replayed]
                null_column = make_null_column(field, row_count)
                rows[column] = merge_columns(is_empty, null_column, rows[column])
        if self.dictionary.date not in record.columns:
            rows[DATE] = make_null_column(Field(type="date"), row_count)
        sent_names = {*record.columns, ROW_LEVEL_FAULT}
        for index in np.flatnonzero(rows[INVALID_COLUMNS] != ""):
            faults = rows[INVALID_COLUMNS][index].splitlines()
            rows[INVALID_COLUMNS][index] = "".join(
                f"{name}\n" for name in faults if name in sent_names
            )
        reapply_rules(rows, self.dictionary)
        return ParsedBatch(rows, record.columns)

    def _apply_unrecorded_rows(self, rows: Rows) -> None:
        """Apply new cases, and the corrections that release 0.1.0 stored.

        It did not record a file's columns, so a correction applies only the values that it changed.
        """
        previous_indices = self.revision_index.get_indexer(rows[REPLACES] + rows[HELD_AGAINST])
        previous_rows = select_rows(self.history, previous_indices)
        is_held = rows[HELD_AGAINST] > 0
        target_cases = np.where(is_held, previous_rows[CASE_INDEX], rows[CASE_INDEX])
        target_indices = np.where(previous_indices >= 0, self.current_indices[target_cases], -1)
        if (target_indices >= 0).any():
            targets = select_rows(self.rows, target_indices)
            submitted_columns = (
                get_submitted_column_name(name, field)
                for name, field in self.dictionary.submitted_fields.items()
            )
            for name in (DATE, INVALID_COLUMNS, *submitted_columns):
                is_inherited = (target_indices >= 0) & compare_columns(
                    rows[name], previous_rows[name]
                )
                rows[name] = merge_columns(is_inherited, targets[name], rows[name])
        reapply_rules(rows, self.dictionary)
        self._append_rows(rows, (target_indices + 1) * is_held)

    def _match_rows(self, rows: Rows) -> tuple[CaseMatches, BoolArray]:
        """Return the replayed history of `rows`, and a mask of its pending rows."""
        row_indices = pd.Index(rows[CASE_INDEX]).get_indexer(self.rows[CASE_INDEX])
        is_pending = self.find_pending_rows()
        is_selected = (row_indices >= 0) & (self.find_versions() | is_pending)
        matches = CaseMatches.from_history(
            select_rows(self.rows, is_selected), row_indices[is_selected], count_rows(rows)
        )
        return matches, is_pending[is_selected]

    def _is_active(self, case_indices: IntArray) -> BoolArray:
        """Return a mask of the cases that exist and are not withdrawn."""
        is_active = np.append(self.rows[STATE] != "withdrawn", False)
        return is_active[self.current_indices[case_indices]]

    def _withdraw_cases(self, case_indices: IntArray) -> None:
        active_cases = case_indices[self._is_active(case_indices)]
        rows = select_rows(self.rows, self.current_indices[active_cases])
        rows[STATE][:], rows[REASON][:] = "withdrawn", None
        self._append_rows(rows, np.zeros(len(active_cases), np.int64))

    def _append_rows(self, rows: Rows, held_against: IntArray) -> None:
        version_indices = np.flatnonzero(held_against == 0)
        case_indices = rows[CASE_INDEX][version_indices]
        self.current_indices[case_indices] = count_rows(self.rows) + version_indices
        self.current_indices[self.placeholder_cases[case_indices]] = -1
        self.rows = concatenate_rows([self.rows, rows | {HELD_AGAINST: held_against}])
