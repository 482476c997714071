"""Erases a case on a lawful request. This is the only deletion of stored data."""

import os
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.cohort import CASE, HOSPITAL, REVISION
from monitoring.domain.errors import Refusal
from monitoring.domain.rows import Rows, select_rows
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive, draft_erasure, file_erasure, text_erasure
from monitoring.intake.decisions import find_cases
from monitoring.intake.revision_writer import build_decision_result
from monitoring.intake.summaries import format_count
from monitoring.intake.validation import keys
from monitoring.store import (
    batches,
    case_history,
    cases,
    configurations,
    erasure_record,
    record_codec,
)
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR
from monitoring.store.tables import Db

CaseKey = tuple[str, str]  # (hospital, case)


class _FileMatches(NamedTuple):
    paths_to_rewrite: list[Path]
    paths_to_delete: list[Path]
    identifiers: set[str]  # the patient's names and numbers in those files


def erase_case(
    store: Store,
    hospital: str,
    identifier: str,
    decision_date: date,
    actor: str,
    reference: str,
    operation_date: date | None = None,
    mentions: Sequence[str] = (),
) -> BatchResult:
    """Delete a case, its rows in every copy in the workspace, and the notes that mention it.

    A note mentions it by `identifier`, an identifier in an archived file, or one of `mentions`.
    """
    workspace = store.workspace
    with archive.hold_inbox_lock(workspace):
        with store.begin_read() as db:
            case_keys = _find_linked_keys(db, workspace, hospital, identifier, operation_date)
            sent_keys = _add_equivalent_keys(db, workspace, case_keys)
        tombstones = {keys.make_tombstone(workspace.secret_key, *key) for key in sent_keys}
        file_matches = _match_files(workspace, tombstones)
        terms = {identifier, *file_matches.identifiers, *(key for _, key in case_keys)}
        mention_pattern = text_erasure.compile_mention_pattern(terms, mentions)
        draft_erasure.erase_from_drafts(workspace, tombstones, mention_pattern)
        with store.begin_read() as db:
            codes = {code for code, _ in sent_keys}
            tombstones |= text_erasure.find_mentions(db, workspace, codes, mention_pattern)
        reason = f"on request {reference}"
        return _erase_everywhere(
            store, case_keys, tombstones, file_matches, decision_date, actor, reason
        )


def repeat_erasures(store: Store, recorded_tombstones: Set[str]) -> BatchResult | None:
    """Apply those of `recorded_tombstones` that a restored database lacks, if there are any."""
    workspace = store.workspace
    with archive.hold_inbox_lock(workspace):
        with store.begin_read() as db:
            if not (tombstones := recorded_tombstones - cases.get_tombstones(db)):
                return None
            case_keys = {
                key
                for key in cases.list_case_keys(db)
                if keys.make_tombstone(workspace.secret_key, *key) in tombstones
            }
        file_matches = _match_files(workspace, tombstones)
        reason = "again, after a restore"
        return _erase_everywhere(
            store, case_keys, tombstones, file_matches, date.today(), SYSTEM_ACTOR, reason
        )


def archive_without_erased_cases(store: Store, path: Path, batch_result: BatchResult) -> None:
    """Move a received file to the archive, without the rows of any case erased earlier."""
    has_erased_rows = bool(batch_result.counts.get("erased"))
    is_unchecked = batch_result.state in (BatchState.REPEAT, BatchState.REJECTED)
    with store.begin_read() as db:
        tombstones = cases.get_tombstones(db)
    is_readable = not batch_result.counts.get("out_of_memory")
    if tombstones and is_readable and (has_erased_rows or is_unchecked):
        with suppress(Refusal):  # a rejected file may be unreadable
            path = file_erasure.remove_cases(store.workspace, path, tombstones) or path
    archive.archive_file(store.workspace, path, batch_result)


def _erase_everywhere(
    store: Store,
    case_keys: Set[CaseKey],
    tombstones: Set[str],
    file_matches: _FileMatches,
    decision_date: date,
    actor: str,
    reason: str,
) -> BatchResult:
    """Erase the case last, because an interrupted erasure is repeated by finding it.

    Notes precede files for the same reason: they are found by the identifiers in the files.
    """
    workspace = store.workspace
    with ExitStack() as stack:
        stores = [
            stack.enter_context(_open_moved_database(workspace, path))
            for path in archive.list_moved_databases(workspace)
        ] + [store]
        with store.begin_read() as db:
            erasure_record.extend_record(workspace, cases.get_tombstones(db) | set(tombstones))
        for target in stores:
            with target.begin_write() as db:
                text_count = text_erasure.erase_texts(db, workspace, tombstones)
        if text_count:  # it may have renamed archived files
            file_matches = _match_files(workspace, tombstones)
        case_count = len({keys.make_tombstone(workspace.secret_key, *key) for key in case_keys})
        summary = f"erased {format_count(case_count, 'case')} {reason}"
        summary += _erase_from_files(workspace, tombstones, file_matches)
        if text_count:
            summary += f"; erased {format_count(text_count, 'note')} about it"
        for target in stores:
            with target.begin_write() as db:
                revisions = _load_revisions(db, workspace, case_keys)
                batch_result = build_decision_result(
                    db, BatchState.ERASURE, summary, revisions, decision_date, actor
                )
                batches.add_batch(db, batch_result)
                revision_ids = revisions[REVISION].tolist()
                cases.erase_revisions(db, batch_result.batch, revision_ids, tombstones)
                record_codec.clear_unused_labels(db)
            cases.purge_deleted_rows(target.engine)
    return batch_result


def _match_files(workspace: Workspace, tombstones: Set[str]) -> _FileMatches:
    matches = _FileMatches([], [], set())
    archived_paths = archive.list_archived_files(workspace)
    for path in (*archived_paths, *archive.list_partial_files(workspace)):
        try:
            identifiers = file_erasure.find_identifiers(workspace, path, tombstones)
        except Refusal:  # it may contain the case
            matches.paths_to_delete.append(path)
            continue
        if identifiers is not None:
            matches.identifiers.update(identifiers)
            paths = matches.paths_to_rewrite if path in archived_paths else matches.paths_to_delete
            paths.append(path)
    return matches


def _erase_from_files(workspace: Workspace, tombstones: Set[str], matches: _FileMatches) -> str:
    """Erase from archived and partial files, and return a summary of the files changed."""
    archive.delete_abandoned_copies(workspace)
    rewritten_count = 0
    paths_to_delete = list(matches.paths_to_delete)
    for path in matches.paths_to_rewrite:
        try:
            rewritten_count += bool(file_erasure.remove_cases(workspace, path, tombstones))
        except Refusal:  # its remaining rows are unreadable
            paths_to_delete.append(path)
    for path in paths_to_delete:
        path.unlink(missing_ok=True)
    counts_by_action = {
        "rewrote": (rewritten_count, "kept file"),
        "deleted": (len(paths_to_delete), "unreadable or partial file"),
    }
    return "".join(
        f"; {action} {format_count(count, noun)}"
        for action, (count, noun) in counts_by_action.items()
        if count
    )


@contextmanager
def _open_moved_database(workspace: Workspace, path: Path) -> Iterator[Store]:
    file_stat = path.stat()
    try:
        store = Store(replace(workspace, database_url=f"sqlite:///{path}"))
    except Refusal:
        raise Refusal(
            f"{path} may hold the case and cannot be opened: delete it, and run this again"
        ) from None
    try:
        yield store
    finally:
        store.engine.dispose()
        os.utime(path, (file_stat.st_atime, file_stat.st_mtime))  # it expires by mtime


def _find_linked_keys(
    db: Db, workspace: Workspace, hospital: str, identifier: str, operation_date: date | None
) -> set[CaseKey]:
    """Return all keys of a case: after a correction, it is also stored under its old key."""
    case_keys = set(_get_case_keys(find_cases(db, workspace, hospital, identifier, operation_date)))
    key_corrections = case_history.list_corrected_keys(db)
    while (
        linked_keys := {
            key for correction in key_corrections if correction & case_keys for key in correction
        }
        - case_keys
    ):
        case_keys |= linked_keys
    return case_keys


def _add_equivalent_keys(db: Db, workspace: Workspace, case_keys: Set[CaseKey]) -> set[CaseKey]:
    """Add each key under the hospital's other codes, unless another case is stored there."""
    current_codes = configurations.get_current_codes(db)
    equivalent_keys = {
        (code, case)
        for hospital, case in case_keys
        for code in configurations.list_equivalent_codes(hospital, current_codes)
    }
    stored_keys = _get_case_keys(_load_revisions(db, workspace, equivalent_keys))
    return equivalent_keys.difference(stored_keys).union(case_keys)


def _load_revisions(db: Db, workspace: Workspace, case_keys: Set[CaseKey]) -> Rows:
    revisions = case_history.load_revisions_by_key(
        db, workspace.dictionary, {case for _, case in case_keys}
    )
    is_selected = [key in case_keys for key in _get_case_keys(revisions)]
    return select_rows(revisions, np.array(is_selected, bool))


def _get_case_keys(rows: Rows) -> list[CaseKey]:
    return list(zip(rows[HOSPITAL].tolist(), rows[CASE], strict=True))
