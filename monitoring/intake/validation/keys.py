"""Assigns each row a hospital and a case key: an id, a pseudonym or a placeholder."""

import hashlib
import hmac
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, BoolArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.rows import (
    INVALID_COLUMNS,
    PATIENT,
    Rows,
    compare_columns,
    count_rows,
    get_submitted_column_name,
    make_null_column,
    merge_columns,
)
from monitoring.intake.readers.labels import SPREADSHEET_ERROR_PATTERN, merge_spellings
from monitoring.intake.readers.parsing import ParsedColumn
from monitoring.intake.readers.patterns import match_pattern
from monitoring.intake.readers.table import Table
from monitoring.intake.validation.case_references import resolve_references
from monitoring.intake.validation.parsed_batch import ParsedBatch

PLACEHOLDER_PREFIX = "unkeyed-"  # starts the placeholder key of a row with an unreadable id
NO_HOSPITAL = ""
MAX_HOSPITALS = 10_000
PSEUDONYM_CHUNK_ROWS = 20_000
EPOCH = date(1970, 1, 1)

_INVALID_CODE_PATTERN = (
    r"(?is)|na|n/a|#n/a|nan|null|none|[-.?]"
    rf"|{SPREADSHEET_ERROR_PATTERN}"
    r"|\d([.,]\d+)?e\+\d+"  # a spreadsheet's rounding of a long number
    r"|.{101,}|.*[\x00-\x1f].*"
)
_PSEUDONYM_PATTERN = re.compile(r"(p[0-9a-f]{20})-\d{4}")


def assign_case_keys(
    parsed_batch: ParsedBatch,
    table: Table,
    headers: Mapping[str, str],
    is_misaligned: BoolArray,
    dictionary: Dictionary,
    secret: bytes,
    sender: str | None,
) -> None:
    """Give every row a hospital and a case key. A row that lacks either is quarantined."""
    _assign_hospitals(
        parsed_batch,
        parse_codes(table, headers[dictionary.hospital]),
        is_misaligned,
        dictionary,
        sender,
    )
    id_column = dictionary.operation_id or dictionary.patient_id
    if id_column is None:
        parsed_batch.rows[CASE] = make_content_keys(parsed_batch.rows, dictionary)
        return
    ids = parse_codes(table, headers[id_column])
    has_key = ~pd.isna(ids.values)[ids.codes]
    parsed_batch.quarantine_rows(
        ~has_key,
        id_column,
        "the id is missing, or a spreadsheet has rounded it",
        "Send the row again with its id, from a column formatted as text",
    )
    if is_misaligned.any():
        has_key &= ~is_misaligned | _is_id_aligned(
            parsed_batch, table, headers, dictionary, id_column
        )
    keys = ids.values[ids.codes]
    if not dictionary.operation_id:
        has_key &= ~np.isnat(parsed_batch.rows[DATE])
        parsed_batch.rows[PATIENT] = pd.array(np.where(has_key, keys, ""), "str")
        del ids  # so that each id's string is freed when its pseudonym replaces it
        keyed_indices = np.flatnonzero(has_key)
        for start in range(0, len(keyed_indices), PSEUDONYM_CHUNK_ROWS):
            chunk = keyed_indices[start : start + PSEUDONYM_CHUNK_ROWS]
            timestamps = parsed_batch.rows[DATE][chunk]
            indices, case_keys = resolve_references(keys[chunk], timestamps, table.lines[chunk])
            keys[chunk] = make_pseudonyms(secret, keys[chunk], timestamps)
            keys[chunk[indices]] = case_keys
    if not has_key.all():
        keys[~has_key] = _make_hash_keys(
            PLACEHOLDER_PREFIX,
            compute_content_hashes(parsed_batch.rows, dictionary, DATE)[~has_key],
        )
    parsed_batch.rows[CASE] = keys


def parse_codes(table: Table, header: str) -> ParsedColumn:
    """Parse column `header` as text codes, keeping leading zeros but reading "7.0" as "7"."""
    cells = table.get_column(header)
    texts = cells.texts
    if not match_pattern(texts, r"[\w/-]*").all():  # matching is much faster than replacing
        texts = pc.replace_substring_regex(texts, r"^'?(\d+)(?:[.,]0)?$", r"\1")
        texts = pc.replace_substring_regex(texts, r"^'([=+@-])", r"\1")  # escaped by `write_csv`
        texts = pc.replace_substring_regex(texts, r"[\s\x{a0}]+", " ")
    values = pc.if_else(match_pattern(texts, _INVALID_CODE_PATTERN), None, texts).to_numpy(False)
    return ParsedColumn(values, cells.codes, np.zeros(len(values), bool))


def parse_hospitals(table: Table, header: str) -> Any:
    """Parse column `header` as a Categorical of codes, with one spelling for each hospital."""
    codes = parse_codes(table, header)
    spellings = merge_spellings(codes.values, table.get_column(header).counts)
    return ParsedColumn(np.array(spellings, object), codes.codes, codes.unreadable).to_array()


def normalise_code(code: str) -> str:
    """Normalise the case, spacing and leading zeros of `code`. Strip a pseudonym's time."""
    if pseudonym := _PSEUDONYM_PATTERN.fullmatch(code):
        return pseudonym[1]
    return "".join(unicodedata.normalize("NFC", code).casefold().split()).lstrip("0")


def list_hospitals(rows: Rows) -> list[str]:
    return sorted(set(rows[HOSPITAL].unique().tolist()) - {NO_HOSPITAL})


def is_pseudonym(key: str) -> bool:
    return bool(_PSEUDONYM_PATTERN.fullmatch(key))


def make_pseudonyms(secret: bytes, patients: Iterable[str], timestamps: Any) -> list[str]:
    """Return a keyed hash of each patient and day, followed by the time.

    The time gives a reoperation on the same day its own case key.
    """
    hasher = _create_hasher(secret)
    days, minutes = np.divmod(timestamps.astype("datetime64[m]").view(np.int64), 1440)
    times_hhmm = minutes // 60 * 100 + minutes % 60
    return [
        f"{_hash_patient_day(hasher, normalise_code(patient), day)}-{hhmm:04}"
        for patient, day, hhmm in zip(patients, days.tolist(), times_hhmm.tolist(), strict=True)
    ]


def make_pseudonym_prefixes(secret: bytes, patient: str, days: Iterable[date]) -> list[str]:
    """Return the pseudonym of `patient` on each of `days`, without the time suffix."""
    hasher, patient = _create_hasher(secret), normalise_code(patient)
    return [_hash_patient_day(hasher, patient, (day - EPOCH).days) for day in days]


def make_tombstone(secret: bytes, hospital: str, case: str) -> str:
    """Return an HMAC that matches an erased case without revealing its key."""
    return hmac.digest(
        secret, f"erased\n{normalise_code(hospital)}\n{normalise_code(case)}".encode(), "sha256"
    ).hex()


def make_content_keys(rows: Rows, dictionary: Dictionary) -> Any:
    """Return the case keys of a registry with no id."""
    return _make_hash_keys("row-", compute_content_hashes(rows, dictionary, DATE, HOSPITAL))


def compute_content_hashes(rows: Rows, dictionary: Dictionary, *extra_columns: str) -> Any:
    """Return a hash of each row's values, ignoring column order and empty cells."""
    hashes = np.zeros(count_rows(rows), np.uint64)
    columns = {
        name: get_submitted_column_name(name, field)
        for name, field in dictionary.submitted_fields.items()
    }
    for name, stored_name in (columns | {name: name for name in extra_columns}).items():
        if stored_name not in rows:
            continue
        values = rows[stored_name]
        is_present = ~pd.isna(values)
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
        elif values.dtype.kind == "M":
            values = values.astype("datetime64[m]").view(np.int64)
        salt = np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u8")[0]
        hashes += pd.util.hash_array(pd.util.hash_array(values) ^ salt) * is_present
    return hashes


def drop_duplicates(parsed_batch: ParsedBatch, dictionary: Dictionary) -> None:
    """Keep the last row for each case, and quarantine it if the duplicates conflict."""
    rows = parsed_batch.rows
    last_indices = _find_last_rows(rows)
    is_duplicate = last_indices != np.arange(len(last_indices))
    if not is_duplicate.any():
        return
    retained_indices = last_indices[is_duplicate]

    def find_conflicts(column: str) -> BoolArray:
        is_equal = compare_columns(rows[column][is_duplicate], rows[column][retained_indices])
        case_has_conflict = np.zeros(len(last_indices), bool)
        case_has_conflict[retained_indices[~is_equal]] = True
        return case_has_conflict[last_indices]

    has_conflict = find_conflicts(DATE) | find_conflicts(INVALID_COLUMNS)
    critical_fields = dictionary.critical_fields
    for name, field in dictionary.submitted_fields.items():
        column = get_submitted_column_name(name, field)
        if name in parsed_batch.columns and (conflict_mask := find_conflicts(column)).any():
            # Keep neither value: a later row with this cell empty would inherit it as valid.
            rows[column] = merge_columns(
                conflict_mask, make_null_column(field, len(conflict_mask)), rows[column]
            )
            rows[INVALID_COLUMNS][conflict_mask & (name in critical_fields)] += f"{name}\n"
            has_conflict |= conflict_mask
    parsed_batch.quarantine_rows(
        has_conflict, "", "these rows are the same case but disagree", "Send the right row alone"
    )
    parsed_batch.add_issue(
        is_duplicate & ~has_conflict,
        IssueAction.NOTED,
        "",
        "the same as a later row, so counted once",
    )
    parsed_batch.drop_rows(is_duplicate)


def _find_last_rows(rows: Rows) -> IntArray:
    """Return, for each row, the index of the last row with the same hospital and case key."""
    # Sorted hashes rule out most rows in a tenth of the memory of a hash table of keys.
    hashes = np.fromiter(map(hash, rows[CASE]), np.int64, count_rows(rows)) ^ rows[HOSPITAL].codes
    sorted_hashes = np.sort(hashes)
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    last_indices = np.arange(len(hashes))
    if len(repeated_hashes):
        indices = np.flatnonzero(pd.Index(hashes).isin(repeated_hashes))
        by_case = pd.Series(indices).groupby(
            [rows[HOSPITAL].codes[indices], rows[CASE][indices]], sort=False
        )
        last_indices[indices] = by_case.transform("last")
    return last_indices


def impute_dates(parsed_batch: ParsedBatch, dictionary: Dictionary, fallback: Any) -> None:
    """Impute missing operation dates from other date fields, or else from adjacent rows."""
    rows = parsed_batch.rows
    if dictionary.date not in parsed_batch.columns or not np.isnat(rows[DATE]).any():
        return
    dates = pd.Series(rows[DATE])
    for name, field in dictionary.submitted_fields.items():
        if field.type == "date" and name in parsed_batch.columns:
            other_dates = pd.Series(rows[get_submitted_column_name(name, field)])
            # Use a date field only if it is close to the operation date in the other rows.
            if (other_dates - dates).abs().median() < pd.Timedelta(days=31):
                dates = dates.fillna(other_dates.clip(dates.min(), dates.max()))
    dates = dates.groupby(rows[HOSPITAL].codes).ffill()
    dates = dates.groupby(rows[HOSPITAL].codes).bfill().ffill().bfill()
    rows[DATE] = dates.fillna(fallback).to_numpy("datetime64[s]")


def _create_hasher(secret: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(key=hmac.digest(secret, b"case", "sha256"), digest_size=10)


def _hash_patient_day(hasher: hashlib.blake2b, patient: str, day: int) -> str:
    digest = hasher.copy()
    digest.update(f"{day} {patient}".encode())
    return f"p{digest.hexdigest()}"


def _assign_hospitals(
    parsed_batch: ParsedBatch,
    codes: ParsedColumn,
    is_misaligned: BoolArray,
    dictionary: Dictionary,
    sender: str | None,
) -> None:
    counts = np.bincount(codes.codes[~is_misaligned], minlength=len(codes.values))
    if len(counts) > MAX_HOSPITALS:
        raise InputError(
            f"{dictionary.hospital} has over {MAX_HOSPITALS:,} different values: "
            "check that it is the hospital's column"
        )
    values = np.array(merge_spellings(codes.values, counts), object)
    values[counts == 0] = None
    if sender:
        if any(normalise_code(code) != normalise_code(sender) for code in filter(None, values)):
            raise InputError(
                f"the file has rows for a hospital other than {sender}: send only your own"
            )
        values[~pd.isna(values)] = sender
    hospitals = ParsedColumn(values, codes.codes, codes.unreadable).to_array()
    is_missing = hospitals.codes < 0
    if is_missing.any():
        hospitals = _impute_hospitals(hospitals, sender)
        parsed_batch.quarantine_rows(
            is_missing,
            dictionary.hospital,
            "the hospital is missing",
            "Send the row again with its hospital",
        )
    parsed_batch.rows[HOSPITAL] = hospitals


def _impute_hospitals(hospitals: pd.Categorical, sender: str | None) -> pd.Categorical:
    column = pd.Series(hospitals).astype("str")
    previous_codes, next_codes = column.ffill().bfill(), column.bfill().ffill()
    return pd.Categorical(
        previous_codes.where(previous_codes == next_codes).fillna(sender or NO_HOSPITAL)
    )


def _is_id_aligned(
    parsed_batch: ParsedBatch,
    table: Table,
    headers: Mapping[str, str],
    dictionary: Dictionary,
    id_column: str,
) -> BoolArray:
    """Return a mask of the rows whose id cell is reliable even if the row is misaligned.

    In a misaligned row, the id cell could contain a name from an adjacent column.
    """
    order = list(table.columns)
    preceding_headers = set(order[: order.index(headers[id_column])])
    if preceding_headers <= {headers.get(name) for name in dictionary.key_fields}:
        return np.ones(count_rows(parsed_batch.rows), bool)
    return ~np.isnat(parsed_batch.rows[DATE]) & (
        headers.get(dictionary.date) not in preceding_headers
    )


def _make_hash_keys(prefix: str, hashes: IntArray) -> Any:
    """Return a key for each of `hashes`, numbering equal hashes in order of occurrence."""
    positions = pd.Series(hashes).groupby(hashes, sort=False).cumcount().tolist()
    pairs = zip(hashes.tolist(), positions, strict=True)
    return np.array([f"{prefix}{value:016x}-{position + 1}" for value, position in pairs], object)
