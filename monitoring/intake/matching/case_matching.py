"""Matches each row of a file to its stored case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from monitoring.domain.categoricals import encode_texts
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import (
    HELD_AGAINST,
    Rows,
    build_key_index,
    compare_columns,
    count_rows,
    find_void_revisions,
    get_submitted_column_name,
    select_rows,
)
from monitoring.intake.matching.hospital_codes import resolve_hospital_codes, restore_stored_codes
from monitoring.intake.validation.keys import (
    PLACEHOLDER_PREFIX,
    is_pseudonym,
    normalise_code,
)
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store import case_history, cases
from monitoring.store.configurations import expand_codes, get_current_codes
from monitoring.store.tables import Db

PLACEHOLDER_CHUNK_SIZE = 500


@dataclass(frozen=True)
class CaseMatches:
    history: Rows  # the revisions and held rows of the file's cases
    row_indices: IntArray  # for each row of `history`, the index of its row in the file
    current_indices: IntArray  # for each file row, its current revision in `history`, or -1

    @classmethod
    def from_history(cls, history: Rows, row_indices: IntArray, row_count: int) -> Self:
        """Find the current revisions in `history`, which is ordered from oldest to newest."""
        current_indices = np.full(row_count, -1)
        revision_indices = np.flatnonzero(history[HELD_AGAINST] == 0)
        np.maximum.at(current_indices, row_indices[revision_indices], revision_indices)
        return cls(history, row_indices, current_indices)

    @property
    def is_matched(self) -> BoolArray:
        return self.current_indices >= 0

    def reduce_by_row(self, history_mask: BoolArray) -> BoolArray:
        """Return a mask of the file rows for which `history_mask` has any row set."""
        counts = np.bincount(self.row_indices[history_mask], minlength=len(self.current_indices))
        return counts > 0


@dataclass(frozen=True)
class FileMatches(CaseMatches):
    void_revisions: IntArray  # for each file row, the latest void revision of its key, or 0
    is_ambiguous: BoolArray  # merged hospitals have several cases with its id


def match_cases(
    db: Db,
    parsed_batch: ParsedBatch,
    dictionary: Dictionary,
    configured_hospitals: Iterable[str],
) -> FileMatches:
    """Rewrite hospital codes and keys to their stored spellings, and load case history."""
    rows = parsed_batch.rows
    current_codes = get_current_codes(db)
    existing_codes = [*cases.list_hospital_codes(db), *configured_hospitals, *current_codes]
    spellings = encode_texts(
        resolve_hospital_codes(rows[HOSPITAL].categories.tolist(), existing_codes)
    )
    if len(spellings.categories) == len(spellings):
        rows[HOSPITAL] = spellings[rows[HOSPITAL].codes]
    matches = _match_exact_keys(db, parsed_batch, dictionary, current_codes)
    if len(dictionary.key_fields) == 3 and _restore_stored_keys(
        db, rows, ~matches.is_matched, current_codes
    ):
        matches = _match_exact_keys(db, parsed_batch, dictionary, current_codes)
    return matches


def find_replaced_placeholders(
    db: Db, parsed_batch: ParsedBatch, dictionary: Dictionary, is_new: BoolArray
) -> IntArray:
    """Return, for each new row, the placeholder revision that it replaces, or 0.

    A placeholder revision is stored for a row whose key was unreadable.
    """
    rows, replaced_revisions = parsed_batch.rows, np.zeros(len(is_new), np.int64)
    if not is_new.any() or not (
        placeholder_ids := case_history.list_placeholder_revision_ids(db, PLACEHOLDER_PREFIX)
    ):
        return replaced_revisions
    placeholders = case_history.load_revisions_by_id(db, dictionary, np.array(placeholder_ids))
    candidates = np.flatnonzero(
        is_new & ~pd.Series(rows[CASE]).str.startswith(PLACEHOLDER_PREFIX).to_numpy(bool)
    )
    fields = [
        get_submitted_column_name(name, field)
        for name, field in dictionary.submitted_fields.items()
        if name in parsed_batch.columns
    ]
    incoming_keys = _build_join_frame(
        select_rows({name: rows[name] for name in (HOSPITAL, DATE)}, candidates), candidates
    )
    stored_keys = _build_join_frame(placeholders, np.arange(count_rows(placeholders)))
    has_invalid_date, used_indices = ParsedBatch(placeholders).has_fault(dictionary.date), set()
    for subset, join_columns in (
        (stored_keys[~has_invalid_date], [HOSPITAL, DATE]),
        (stored_keys[has_invalid_date], [HOSPITAL]),
    ):
        for start in range(0, len(subset), PLACEHOLDER_CHUNK_SIZE):
            pairs = subset[start : start + PLACEHOLDER_CHUNK_SIZE].merge(
                incoming_keys, on=join_columns
            )
            placeholder_indices = pairs["index_x"].to_numpy()
            row_indices = pairs["index_y"].to_numpy()
            for index, new_row in _filter_matching_pairs(
                placeholders, placeholder_indices, rows, row_indices, fields
            ):
                if index not in used_indices and not replaced_revisions[new_row]:
                    replaced_revisions[new_row] = placeholders[REVISION][index]
                    used_indices.add(index)
    return replaced_revisions


def _build_join_frame(rows: Rows, index: IntArray) -> pd.DataFrame:
    day = rows[DATE].astype("datetime64[D]").view(np.int64)
    return pd.DataFrame({HOSPITAL: np.asarray(rows[HOSPITAL], object), DATE: day, "index": index})


def _filter_matching_pairs(
    stored_rows: Rows,
    stored_indices: IntArray,
    incoming_rows: Rows,
    incoming_indices: IntArray,
    fields: list[str],
) -> Iterable[tuple[int, int]]:
    """Return the index pairs that agree on all stored values of `fields`, at least one.

    Missing stored values are ignored, because a late outcome may have arrived since.
    """
    has_compared_value = np.zeros(len(stored_indices), bool)
    for name in fields:
        is_present = ~pd.isna(stored_rows[name][stored_indices])
        is_compatible = ~is_present | compare_columns(
            incoming_rows[name][incoming_indices], stored_rows[name][stored_indices]
        )
        stored_indices = stored_indices[is_compatible]
        incoming_indices = incoming_indices[is_compatible]
        has_compared_value = (has_compared_value | is_present)[is_compatible]
    return zip(
        stored_indices[has_compared_value].tolist(),
        incoming_indices[has_compared_value].tolist(),
        strict=True,
    )


def _match_exact_keys(
    db: Db, parsed_batch: ParsedBatch, dictionary: Dictionary, current_codes: Mapping[str, str]
) -> FileMatches:
    is_ambiguous = restore_stored_codes(db, parsed_batch, dictionary, current_codes)
    rows = parsed_batch.rows
    history = case_history.load_revisions_by_key(db, dictionary, rows[CASE])
    row_indices, void_revisions = np.empty(0, np.int64), np.zeros(count_rows(rows), np.int64)
    if count_rows(history):
        row_indices = build_key_index(rows).get_indexer(build_key_index(history))
        is_void = (row_indices >= 0) & find_void_revisions(history)
        np.maximum.at(void_revisions, row_indices[is_void], history[REVISION][is_void])
        is_valid = (row_indices >= 0) & (history[REVISION] > void_revisions[row_indices])
        order = np.flatnonzero(is_valid)[np.argsort(history[REVISION][is_valid])]
        history, row_indices = select_rows(history, order), row_indices[order]
    matches = CaseMatches.from_history(history, row_indices, count_rows(rows))
    return FileMatches(history, row_indices, matches.current_indices, void_revisions, is_ambiguous)


def _restore_stored_keys(
    db: Db, rows: Rows, unmatched: BoolArray, current_codes: Mapping[str, str]
) -> bool:
    """Replace unmatched keys with the equivalent stored key of the same hospital and day.

    A spreadsheet drops an id's leading zeros and a date's time. Returns whether any key changed.
    """
    dated_indices = np.flatnonzero(unmatched & ~np.isnat(rows[DATE]))
    if not len(dated_indices):
        return False
    days = rows[DATE][dated_indices].astype("datetime64[D]")
    codes = expand_codes(rows[HOSPITAL].categories, current_codes)
    stored_keys = case_history.list_keys_in_date_range(
        db, codes, days.min().item(), days.max().item()
    )
    if not stored_keys:
        return False
    incoming_keys = set(zip(rows[HOSPITAL].tolist(), rows[CASE], strict=True))
    variants = defaultdict(set)
    for hospital, key, day in stored_keys:
        if (hospital, key) not in incoming_keys:
            variants[current_codes.get(hospital, hospital), normalise_code(key), day].add(key)
    has_changed = False
    for row, hospital, day in zip(
        dated_indices, rows[HOSPITAL][dated_indices].tolist(), days.tolist(), strict=True
    ):
        key = rows[CASE][row]
        current_code = current_codes.get(hospital, hospital)
        candidates = variants.pop((current_code, normalise_code(key), day), ())
        if len(candidates) == 1 and not _are_distinct_operations(key, *candidates):
            rows[CASE][row], has_changed = min(candidates), True
    return has_changed


def _are_distinct_operations(first_key: str, second_key: str) -> bool:
    return all(is_pseudonym(key) and not key.endswith("-0000") for key in (first_key, second_key))
