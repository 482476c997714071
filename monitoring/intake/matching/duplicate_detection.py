"""Detects new rows that duplicate a stored case under another date, time, id or hospital."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd

from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import (
    PATIENT,
    Rows,
    compare_columns,
    get_stored_columns,
    get_submitted_column_name,
    select_rows,
)
from monitoring.domain.workspace import Workspace
from monitoring.intake.validation import keys
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store import case_history, cases
from monitoring.store.configurations import expand_codes
from monitoring.store.tables import Db

SEARCH_WINDOW_DAYS = 31
MIN_MATCHING_VALUES = 10  # with fewer values, two patients could match by chance
MIN_MATCHING_EVENT_VALUES = 3  # if both also had an event, at one hospital on one day
MAX_CANDIDATES_PER_HASH = 20  # bounds the pairs among rows with few distinct values
PREFILTER_COLUMN_COUNT = 4

CandidateIndex = dict[tuple[str, date], list[tuple[str, int]]]  # (key, revision) by hospital, day
RowLocation = tuple[int, str, date]  # (row index, hospital, day)


@dataclass(frozen=True)
class DuplicateMatches:
    revision: IntArray  # for each row, the current revision that it seems to correct, or 0
    is_reoperation: BoolArray  # the patient has a dissimilar stored operation on a nearby date


def find_duplicates(
    db: Db,
    workspace: Workspace,
    parsed_batch: ParsedBatch,
    is_new: BoolArray,
    current_codes: Mapping[str, str],
) -> DuplicateMatches:
    """Match new rows to the stored cases that they probably correct.

    A stored case that is also in the file is a different operation, however similar.
    """
    rows, dictionary = parsed_batch.rows, workspace.dictionary
    duplicates = DuplicateMatches(np.zeros(len(is_new), np.int64), np.zeros_like(is_new))
    if not is_new.any() or not cases.list_hospital_codes(db):
        return duplicates
    days = rows[DATE][is_new].astype("datetime64[D]")
    search_days: set[date] = set(np.unique(days).tolist())
    if PATIENT in rows:
        search_days = {other for day in search_days for other in _get_candidate_days(day)}
    if not (candidates := _load_candidates(db, rows, search_days, current_codes)):
        return duplicates
    locations = list(
        zip(
            np.flatnonzero(is_new).tolist(),
            [current_codes.get(code, code) for code in rows[HOSPITAL][is_new].tolist()],
            days.tolist(),
            strict=True,
        )
    )
    pairs = (
        _match_by_patient(db, workspace, parsed_batch, locations, candidates, duplicates)
        if PATIENT in rows
        else []
    )
    used_revisions = set()
    for row, revision in (
        *pairs,
        *_match_by_content(db, dictionary, parsed_batch, locations, candidates),
    ):
        if revision not in used_revisions and not duplicates.revision[row]:
            duplicates.revision[row], duplicates.is_reoperation[row] = revision, False
            used_revisions.add(revision)
    return duplicates


def count_differences(left: Rows, right: Rows, columns: list[str]) -> tuple[IntArray, IntArray]:
    """Return, per pair of rows, the counts of differing values and of compared values."""
    difference_counts, compared_counts = np.zeros((2, len(left[DATE])), np.int64)
    for name in columns:
        both_present = ~pd.isna(left[name]) & ~pd.isna(right[name])
        difference_counts += both_present & ~compare_columns(left[name], right[name])
        compared_counts += both_present
    return difference_counts, compared_counts


def get_comparison_columns(parsed_batch: ParsedBatch, dictionary: Dictionary) -> list[str]:
    """Return the file's columns, excluding postoperative fields and outcomes."""
    outcomes = {outcome.field for outcome in dictionary.outcomes.values()}
    return [
        get_submitted_column_name(name, field)
        for name, field in dictionary.submitted_fields.items()
        if name in parsed_batch.columns and field.phase != "post" and name not in outcomes
    ]


def _load_candidates(
    db: Db, rows: Rows, days: set[date], current_codes: Mapping[str, str]
) -> CandidateIndex:
    """Index the stored cases on `days` whose keys are not in `rows`."""
    candidates: CandidateIndex = defaultdict(list)
    if stored_cases := case_history.list_current_revisions_on_dates(
        db, days, expand_codes(rows[HOSPITAL].categories, current_codes), rows[CASE]
    ):
        incoming_keys = set(zip(rows[HOSPITAL].tolist(), rows[CASE], strict=True))
        for revision, hospital, key, day in stored_cases:
            if (hospital, key) not in incoming_keys and not key.startswith(keys.PLACEHOLDER_PREFIX):
                candidates[current_codes.get(hospital, hospital), day].append((key, revision))
    return dict(candidates)


def _match_by_patient(
    db: Db,
    workspace: Workspace,
    parsed_batch: ParsedBatch,
    locations: list[RowLocation],
    candidates: CandidateIndex,
    duplicates: DuplicateMatches,
) -> list[tuple[int, int]]:
    """Return (row, revision) pairs with the same patient and similar values.

    A case key hashes the patient id with the day, so each candidate day is tried.
    """
    rows, dictionary = parsed_batch.rows, workspace.dictionary
    revisions = defaultdict(list)
    for (hospital, _), stored_cases in candidates.items():
        for key, revision in stored_cases:
            revisions[hospital, keys.normalise_code(key)].append(revision)
    pairs = []
    for row, hospital, day in locations:
        days = [other for other in _get_candidate_days(day) if (hospital, other) in candidates]
        if days and (patient := rows[PATIENT][row]):
            for prefix in keys.make_pseudonym_prefixes(workspace.secret_key, patient, days):
                pairs += [(row, revision) for revision in revisions.get((hospital, prefix), ())]
    if not pairs:
        return []
    row_indices, revision_ids = np.array(pairs).T
    duplicates.is_reoperation[row_indices] = True
    stored_rows = case_history.load_revisions_by_id(db, dictionary, revision_ids)
    difference_counts, compared_counts = count_differences(
        select_rows(rows, row_indices),
        stored_rows,
        get_comparison_columns(parsed_batch, dictionary),
    )
    return [
        pairs[i]
        for i in np.argsort(difference_counts)
        if difference_counts[i] <= compared_counts[i] // 10
    ]


def _match_by_content(
    db: Db,
    dictionary: Dictionary,
    parsed_batch: ParsedBatch,
    locations: list[RowLocation],
    candidates: CandidateIndex,
) -> list[tuple[int, int]]:
    """Return (row, revision) pairs that differ in the key and in at most one value, best first.

    The operation time counts as a value. A pair at two hospitals must have the same id.
    """
    rows, columns = parsed_batch.rows, get_comparison_columns(parsed_batch, dictionary)
    if len(columns) < MIN_MATCHING_EVENT_VALUES:
        return []
    row_indices = np.array([row for row, *_ in locations])
    hospital_by_revision = _select_content_candidates(
        db, dictionary, rows, columns, locations, candidates
    )
    if not hospital_by_revision:
        return []
    stored_rows = case_history.load_revisions_by_id(
        db, dictionary, np.array(list(hospital_by_revision))
    )
    new_rows = select_rows(rows, row_indices)
    new_indices, stored_indices = _pair_similar_rows(new_rows, stored_rows, columns, dictionary)
    new_rows = select_rows(new_rows, new_indices)
    stored_rows = select_rows(stored_rows, stored_indices)
    is_same_hospital = (
        np.array([hospital for _, hospital, _ in locations], object)[new_indices]
        == np.array(list(hospital_by_revision.values()), object)[stored_indices]
    )
    difference_counts, compared_counts = count_differences(new_rows, stored_rows, columns)
    matching_counts = compared_counts - difference_counts
    difference_counts += ~compare_columns(new_rows[DATE], stored_rows[DATE])
    shares_event = np.zeros(len(new_indices), bool)
    for outcome in dictionary.outcomes.values():
        if outcome.family.is_event:
            shares_event |= (new_rows[outcome.field] == 1) & (stored_rows[outcome.field] == 1)
    is_same_day = _get_days(new_rows) == _get_days(stored_rows)
    is_duplicate = (
        (difference_counts <= 1)
        & (is_same_hospital | (new_rows[CASE] == stored_rows[CASE]))
        & (
            (compared_counts >= MIN_MATCHING_VALUES)
            | (shares_event & is_same_hospital & is_same_day)
            & (matching_counts >= MIN_MATCHING_EVENT_VALUES)
        )
    )
    order = np.flatnonzero(is_duplicate)[np.argsort(difference_counts[is_duplicate], kind="stable")]
    pairs = row_indices[new_indices[order]].tolist(), stored_rows[REVISION][order].tolist()
    return list(zip(*pairs, strict=True))


def _select_content_candidates(
    db: Db,
    dictionary: Dictionary,
    rows: Rows,
    columns: list[str],
    locations: list[RowLocation],
    candidates: CandidateIndex,
) -> dict[int, str]:
    """Return the hospital of each candidate revision that is worth loading whole.

    A case on another day must match on every value, so a few numbers rule out nearly all of them.
    """
    days = {day for *_, day in locations}
    same_day: dict[int, str] = {}
    other_day: dict[int, str] = {}
    for (hospital, day), stored_cases in candidates.items():
        group = same_day if day in days else other_day
        group.update((revision, hospital) for _, revision in stored_cases)
    stored_columns = get_stored_columns(dictionary)
    names = [name for name in columns if stored_columns[name].type in ("number", "risk")]
    names = names[:PREFILTER_COLUMN_COUNT]
    if not other_day or not names or len(columns) < MIN_MATCHING_VALUES:
        return same_day
    fields = {name: stored_columns[name] for name in (DATE, *names)}
    stored_rows = case_history.load_revisions_by_id(
        db, dictionary, np.array(list(other_day)), fields
    )
    is_possible = np.isin(
        _hash_columns(stored_rows, names, dictionary), _hash_columns(rows, names, dictionary)
    )
    return same_day | {
        revision: other_day[revision] for revision in stored_rows[REVISION][is_possible].tolist()
    }


def _pair_similar_rows(
    left: Rows, right: Rows, columns: list[str], dictionary: Dictionary
) -> tuple[IntArray, IntArray]:
    """Return index pairs that include all those with one difference in `columns` or the day.

    Such rows agree on two of three parts: the day, and each half of `columns`.
    """

    def build_hash_frame(rows: Rows) -> pd.DataFrame:
        first, second = (_hash_columns(rows, columns[start::2], dictionary) for start in (0, 1))
        day = pd.util.hash_array(_get_days(rows).view(np.int64))
        hashes = np.concatenate([first + day, second + day, first + second])
        return pd.DataFrame({"hash": hashes, "index": np.tile(np.arange(len(day)), 3)})

    right_frame = build_hash_frame(right).groupby("hash").head(MAX_CANDIDATES_PER_HASH)
    pairs = build_hash_frame(left).merge(right_frame, on="hash")
    left_indices, right_indices = pairs[["index_x", "index_y"]].drop_duplicates().to_numpy().T
    return left_indices, right_indices


def _hash_columns(rows: Rows, columns: list[str], dictionary: Dictionary) -> IntArray:
    selected_columns = {name: rows[name] for name in (*columns, DATE)}
    return np.asarray(keys.compute_content_hashes(selected_columns, dictionary))


def _get_days(rows: Rows) -> np.ndarray:
    return np.asarray(rows[DATE].astype("datetime64[D]"))


@lru_cache(maxsize=1 << 12)
def _get_candidate_days(day: date) -> list[date]:
    """Return the dates that `day` may be a correction of.

    These are the days within `SEARCH_WINDOW_DAYS`, the same day in adjacent years, and `day` with
    its day and month swapped.
    """
    candidate_days = {
        day + timedelta(days=n) for n in range(-SEARCH_WINDOW_DAYS, SEARCH_WINDOW_DAYS + 1)
    }
    year, month, day_of_month = day.year, day.month, day.day
    for date_parts in (
        (year - 1, month, day_of_month),
        (year + 1, month, day_of_month),
        (year, day_of_month, month),
    ):
        with suppress(ValueError):
            candidate_days.add(date(*date_parts))
    return sorted(candidate_days)
