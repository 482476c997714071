"""Removes the rows of erased cases from a received file, and keeps its other rows."""

import csv
import os
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import date
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.cohort import CASE, HOSPITAL, BoolArray
from monitoring.domain.dictionary import Field
from monitoring.domain.errors import Refusal
from monitoring.domain.rows import LINE
from monitoring.domain.temporary_files import create_temporary_directory
from monitoring.domain.workspace import Workspace
from monitoring.intake.identifier_detection import detect_identifier_kind
from monitoring.intake.readers.file_reader import Table, read_table
from monitoring.intake.readers.parsing import ColumnParser
from monitoring.intake.readers.type_inference import count_present_values, sample_evenly
from monitoring.intake.validation import keys
from monitoring.intake.validation.cleaning import clean_tables
from monitoring.intake.validation.field_validation import find_case_rows, match_headers

BINARY_PROBE_BYTES = 1024
MAX_SHARED_FRACTION = 0.05
MIN_IDENTIFIER_LENGTH = 3
MIN_FREE_TEXT_LENGTH = 30  # a shorter comment, such as "Redo", could be about any patient


def find_identifiers(workspace: Workspace, path: Path, tombstones: Set[str]) -> set[str] | None:
    """Return the names and numbers in the rows that match `tombstones`, or None if no row does.

    Raise `Refusal` if the file is unreadable.
    """
    table, dictionary = _read_file(workspace, path), workspace.dictionary
    if not (is_erased := _match_rows(workspace, table, tombstones)).any():
        return None
    names_by_header = {header: name for name, header in match_headers(table, dictionary).items()}
    identifiers = set()
    for header, column in table.columns.items():
        name = names_by_header.get(header)
        if name in (dictionary.hospital, dictionary.date, *dictionary.stored_fields):
            continue
        kind = detect_identifier_kind(header, sample_evenly(column.texts))
        if name or kind:
            texts, counts = count_present_values([column])
            # A value that many rows share, such as a consultant's name, is not the patient's.
            max_count = is_erased.sum() + max(2, MAX_SHARED_FRACTION * len(is_erased))
            rare_texts = set(texts.filter(counts <= max_count).to_pylist())
            min_length = MIN_FREE_TEXT_LENGTH if kind == "free text" else MIN_IDENTIFIER_LENGTH
            own_texts = rare_texts.intersection(column.get_values(is_erased))
            identifiers |= {text for text in own_texts if len(text) >= min_length}
    return identifiers


def remove_cases(workspace: Workspace, path: Path, tombstones: Set[str]) -> Path | None:
    """Rewrite `path` without the rows that match `tombstones`.

    Return the rewritten file's path, or None if no row matches. Plain text keeps its other bytes,
    and any other format becomes CSV. Raise `Refusal` if the file is unreadable.
    """
    rewritten_path = None
    table = _read_file(workspace, path)
    # Repeat, because without an id column only one of several identical rows has a key.
    while (is_erased := _match_rows(workspace, table, tombstones)).any():
        # The copy is made beside `path`, because a rename cannot cross file systems.
        with create_temporary_directory(workspace, path.parent) as directory:
            copy_path = directory / "filtered.csv"
            filtered_table = _copy_remaining_records(workspace, path, copy_path, table, is_erased)
            if filtered_table is None:
                _write_remaining_cells(workspace, copy_path, table, is_erased)
            file_stat = path.stat()
            os.utime(copy_path, (file_stat.st_atime, file_stat.st_mtime))  # it expires by mtime
            copy_path.chmod(0o600)
            copy_path.replace(path)
        if filtered_table is None and path.suffix.lower() != ".csv":
            path = path.rename(path.with_name(f"{path.name}.csv"))
        rewritten_path = path
        if is_erased.all():
            break
        table = filtered_table or _read_file(workspace, path)
    return rewritten_path


def _read_file(workspace: Workspace, path: Path) -> Table:
    limits = workspace.settings.intake.limits
    return read_table(path, limits=limits, encoding=workspace.dictionary.encoding)


def _copy_remaining_records(
    workspace: Workspace, path: Path, copy_path: Path, table: Table, is_erased: BoolArray
) -> Table | None:
    """Copy the text records that are not erased, byte for byte, and return the copy's table.

    Return None if the file is binary, or the copy does not parse to exactly the remaining rows.
    """
    content = path.read_bytes()
    if b"\0" in content[:BINARY_PROBE_BYTES]:
        return None
    erased_lines = set(table.lines[is_erased].tolist())
    with copy_path.open("wb") as file:
        file.writelines(
            record
            for line, record in enumerate(_split_records(content), start=1)
            if line not in erased_lines
        )
    with suppress(Refusal):
        copied_table = _read_file(workspace, copy_path)
        if len(copied_table.lines) == (~is_erased).sum() and all(
            header in table.columns
            and np.array_equal(column.get_values(), table.columns[header].get_values(~is_erased))
            for header, column in copied_table.columns.items()
        ):
            return copied_table
    return None


def _split_records(content: bytes) -> Iterator[bytes]:
    """Yield each record of delimited text. A line break inside quotes does not end one."""
    lines = []
    quote_count = 0
    for line in content.splitlines(keepends=True):
        lines.append(line)
        quote_count += line.count(b'"')
        if quote_count % 2 == 0:
            yield b"".join(lines)
            lines = []
    yield b"".join(lines)


def _write_remaining_cells(
    workspace: Workspace, path: Path, table: Table, is_erased: BoolArray
) -> None:
    misaligned_lines = set(table.misaligned_lines.tolist())
    rows = zip(*(column.get_values(~is_erased) for column in table.columns.values()), strict=True)
    with path.open("w", encoding=workspace.dictionary.encoding or "utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.columns)
        # An extra cell keeps a misaligned row quarantined if the file is submitted again.
        writer.writerows(
            chain(row, ["misaligned"]) if line in misaligned_lines else row
            for line, row in zip(table.lines[~is_erased].tolist(), rows, strict=True)
        )


def _match_rows(workspace: Workspace, table: Table, tombstones: Set[str]) -> BoolArray:
    matching_lines = [
        line
        for line, hospital, case in _read_case_keys(workspace, table)
        if keys.make_tombstone(workspace.secret_key, hospital, case) in tombstones
    ]
    is_match = np.isin(table.lines, matching_lines)
    if not is_match.any():
        return is_match
    # A case's extra rows lack part of its key.
    dictionary = workspace.dictionary
    return is_match | is_match[find_case_rows(table, match_headers(table, dictionary), dictionary)]


def _read_case_keys(workspace: Workspace, table: Table) -> Iterator[tuple[int, str, str]]:
    """Return (line, hospital, case key) for the rows of `table`."""
    dictionary, secret = workspace.dictionary, workspace.secret_key
    if not len(table.lines):
        return iter(())
    if len(dictionary.key_fields) < 3:  # with no id column, the key is a hash of the row's values
        (parsed_batch,) = clean_tables([table], dictionary, secret, date.today())
        if isinstance(parsed_batch, Refusal):
            raise parsed_batch
        rows = parsed_batch.rows
        return zip(rows[LINE].tolist(), rows[HOSPITAL].tolist(), rows[CASE], strict=True)
    # Parse only the key columns, which is fast and works on most rejected files too.
    headers = match_headers(table, dictionary)
    hospitals, case_keys = (
        np.where(pd.isna(parsed.values), "", parsed.values)[parsed.codes]
        for parsed in (
            keys.parse_codes(table, headers[name]) for name in dictionary.key_fields[::2]
        )
    )
    if not dictionary.operation_id:
        header = headers[dictionary.date]
        parser = ColumnParser(table, {header: Field(type="date")}, dictionary)
        timestamps = parser.parse_column(header).to_array()
        case_keys = np.array(keys.make_pseudonyms(secret, case_keys, timestamps))
    return zip(table.lines.tolist(), hospitals, case_keys, strict=True)
