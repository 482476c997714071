"""Hospital codes: other spellings, former codes, and codes that the registry has never seen."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import (
    HELD_AGAINST,
    Rows,
    concatenate_rows,
    count_rows,
    find_void_revisions,
    merge_columns,
    select_rows,
)
from monitoring.intake.matching.duplicate_detection import count_differences, get_comparison_columns
from monitoring.intake.validation.keys import NO_HOSPITAL, make_content_keys, normalise_code
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store import batches, case_history, runs
from monitoring.store.configurations import list_equivalent_codes
from monitoring.store.tables import Db

MIN_ESTABLISHED_REVISIONS = 100  # a smaller registry is still being loaded
# An unknown code on more rows is a new hospital, unless it resembles a known one.
MAX_UNKNOWN_CODE_ROWS = 20
_LOOKALIKE_DIGITS = str.maketrans("oil", "011")


def resolve_hospital_codes(codes: Sequence[str], existing_codes: Iterable[str]) -> list[str]:
    """Map `codes` to `existing_codes`, ignoring letter case and leading zeros.

    A code with no unique match is returned unchanged.
    """
    existing_codes, variants = set(existing_codes), defaultdict(list)
    for existing_code in existing_codes.difference(codes):
        variants[normalise_code(existing_code)].append(existing_code)
    candidates = (
        [] if code in existing_codes or code == NO_HOSPITAL else variants[normalise_code(code)]
        for code in codes
    )
    return [
        options[0] if len(options) == 1 else code
        for code, options in zip(codes, candidates, strict=True)
    ]


def hold_unknown_hospitals(
    db: Db, parsed_batch: ParsedBatch, existing_codes: Collection[str], is_new: BoolArray
) -> BoolArray:
    """Record an issue for the new rows whose hospital code is probably mistyped; return them."""
    hospitals, is_held = parsed_batch.rows[HOSPITAL], np.zeros_like(is_new)
    unknown_codes = set(hospitals.categories.tolist()) - {*existing_codes, NO_HOSPITAL}
    if not unknown_codes or batches.get_last_revision_id(db) < MIN_ESTABLISHED_REVISIONS:
        return is_held
    row_counts = hospitals.value_counts()
    known_codes = [code for code in existing_codes if row_counts.get(code)]
    # Before the first run, a file of new hospitals alone is part of the first load.
    expects_known_codes = bool(known_codes or runs.get_latest_run(db))
    lookalikes = {_normalise_lookalikes(code): code for code in existing_codes}
    for code in sorted(unknown_codes):
        likely_code = lookalikes.get(_normalise_lookalikes(code))
        if not likely_code and (
            not expects_known_codes or row_counts[code] > MAX_UNKNOWN_CODE_ROWS
        ):
            continue
        likely_code = likely_code or _find_closest_code(code, known_codes, existing_codes)
        suggestion = f", and is probably {likely_code}" if likely_code else ""
        row_mask = is_new & np.asarray(hospitals == code)
        parsed_batch.add_issue(
            row_mask,
            IssueAction.HELD,
            "",
            f"the hospital code has never been seen before{suggestion}",
            "Send the row again with the right code. If the hospital is new, an operator "
            "confirms it",
        )
        is_held |= row_mask
    return is_held


def iter_equivalent_keys(
    rows: Rows, dictionary: Dictionary, current_codes: Mapping[str, str]
) -> Iterator[tuple[IntArray, str, Any]]:
    """Yield (row indices, code, case keys) for each code that a renamed hospital has had."""
    renamed_codes = {*current_codes, *current_codes.values()}
    for sent_code in sorted(renamed_codes.intersection(rows[HOSPITAL].categories)):
        row_indices = np.flatnonzero(rows[HOSPITAL] == sent_code)
        for code in list_equivalent_codes(sent_code, current_codes):
            case_keys = rows[CASE][row_indices]
            if len(dictionary.key_fields) == 2:  # with no id, the key is a hash that has the code
                hospitals = pd.Categorical([code] * len(row_indices))
                case_keys = make_content_keys(
                    select_rows(rows, row_indices) | {HOSPITAL: hospitals}, dictionary
                )
            yield row_indices, code, case_keys


def restore_stored_codes(
    db: Db, parsed_batch: ParsedBatch, dictionary: Dictionary, current_codes: Mapping[str, str]
) -> BoolArray:
    """Give each row of a renamed hospital the code that its case is stored under, in place.

    Merged hospitals may have used the same ids, so a case under another code must also resemble the
    row. Return a mask of the rows that match several cases.
    """
    rows = parsed_batch.rows
    is_ambiguous = np.zeros(count_rows(rows), bool)
    candidates = [
        _load_current_revisions(db, dictionary, *equivalent_keys)
        for equivalent_keys in iter_equivalent_keys(rows, dictionary, current_codes)
    ]
    if not any(len(indices) for indices, _ in candidates):
        return is_ambiguous
    row_indices = np.concatenate([indices for indices, _ in candidates])
    stored_rows = concatenate_rows([revisions for _, revisions in candidates])
    sent_rows = select_rows(rows, row_indices)
    difference_counts, compared_counts = count_differences(
        sent_rows, stored_rows, get_comparison_columns(parsed_batch, dictionary)
    )
    sent_codes = np.asarray(sent_rows[HOSPITAL], object)
    is_own_code = sent_codes == np.asarray(stored_rows[HOSPITAL], object)
    is_undated = np.isnat(sent_rows[DATE])
    sent_days, stored_days = (
        table[DATE].astype("datetime64[D]") for table in (sent_rows, stored_rows)
    )
    is_other_day = ~is_undated & (sent_days != stored_days)
    max_differences = np.maximum(np.where(is_other_day, 0, 2), compared_counts // 10)
    is_similar = (difference_counts <= max_differences) & (~is_other_day | (compared_counts > 0))
    has_own_row = np.isin(stored_rows[REVISION], stored_rows[REVISION][is_own_code])
    pairs = pd.DataFrame(
        {
            "row": row_indices,
            "revision": stored_rows[REVISION],
            "is_other_day": is_other_day,
            "difference_count": difference_counts,
            "is_other_code": ~is_own_code,
        }
    )[is_own_code | (is_similar & ~has_own_row)]
    # A former code names one of the merged hospitals, whereas the current code names them all.
    may_be_ambiguous = is_undated & ~np.isin(sent_codes, list(current_codes))
    tied_pairs = pairs[may_be_ambiguous[pairs.index] & pairs["row"].duplicated()]
    is_ambiguous[tied_pairs["row"]] = True
    best_pairs = (
        pairs.sort_values(["is_other_day", "difference_count", "is_other_code"])
        .drop_duplicates("row")
        .drop_duplicates("revision")
    )
    stored_indices = np.full(len(is_ambiguous), -1)
    stored_indices[best_pairs["row"]] = best_pairs.index
    for name in (HOSPITAL, CASE):
        rows[name] = merge_columns(
            stored_indices >= 0, stored_rows[name][stored_indices], rows[name]
        )
    return is_ambiguous


def _load_current_revisions(
    db: Db, dictionary: Dictionary, row_indices: IntArray, code: str, case_keys: Any
) -> tuple[IntArray, Rows]:
    """Return those of `row_indices` with a case under `code`, and its current revision."""
    history = case_history.load_revisions_by_key(db, dictionary, case_keys, code)
    history = select_rows(history, np.argsort(history[REVISION]))
    history = select_rows(history, history[HELD_AGAINST] == 0)
    is_current = ~pd.Index(history[CASE]).duplicated("last") & ~find_void_revisions(history)
    revisions = select_rows(history, is_current)
    return row_indices[pd.Index(case_keys).get_indexer(revisions[CASE])], revisions


def _normalise_lookalikes(code: str) -> str:
    """Return `code` without punctuation or zero padding, reading O as 0, and I and L as 1."""
    characters = re.sub(r"[\W_]", "", code.casefold()).translate(_LOOKALIKE_DIGITS)
    return re.sub(r"(?<!\d)0+(?=\d)", "", characters)


def _find_closest_code(code: str, *code_lists: Collection[str]) -> str | None:
    """Return the closest code in the first of `code_lists` that has a close one."""
    for codes in code_lists:
        if close_codes := difflib.get_close_matches(code, codes, 1):
            return close_codes[0]
    return None
