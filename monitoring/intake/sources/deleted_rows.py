"""Holds the withdrawal of each case that a query no longer returns.

A deleted row is not withdrawn at once, because the source may be halfway through a reload, and a
deleted death would improve its hospital's results. A case that precedes every returned operation
is not held: it has left the query's date window.
"""

import logging
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from monitoring.domain.batch_results import BatchResult, BatchState, IssueAction, ValidationIssue
from monitoring.domain.cohort import CASE, DATE, REVISION, BoolArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import Refusal
from monitoring.domain.rows import (
    BATCH,
    HELD_AGAINST,
    LINE,
    REASON,
    REPLACES,
    STATE,
    Rows,
    build_key_index,
    count_rows,
    select_rows,
)
from monitoring.domain.workspace import Workspace
from monitoring.intake.decisions import discard_held_rows
from monitoring.intake.matching.case_matching import match_cases
from monitoring.intake.matching.revision_planner import set_revision_dates
from monitoring.intake.readers.file_reader import read_table
from monitoring.intake.sources.base import FetchedItem
from monitoring.intake.summaries import format_count
from monitoring.intake.validation.cleaning import clean_tables
from monitoring.intake.validation.field_validation import match_headers
from monitoring.intake.validation.keys import list_hospitals
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.store import batches, case_history, source_checkpoints
from monitoring.store.database import Store
from monitoring.store.tables import Db

logger = logging.getLogger(__name__)

MIN_DATE = np.datetime64(date.min)
DELETED_RULE = "the source's query no longer returns this case"
DELETED_REMEDY = "An operator confirms the row to withdraw the case, and discards it to keep it"


def hold_deleted_cases(
    store: Store, source_name: str, item: FetchedItem, actor: str
) -> list[BatchResult]:
    """Record the cases that `item` returned, and add a batch if a complete read lacks any."""
    assert item.rows_path is not None
    dictionary, checkpoint_key = store.workspace.dictionary, f"{item.key} cases"
    try:
        returned_ids, window_start = _match_returned_cases(store, item.rows_path)
    except Refusal as refusal:  # such as dates that are ambiguous among so few rows
        logger.warning("Source %s was not checked for deleted rows: %s", source_name, refusal)
        return []
    _discard_obsolete_holds(store, returned_ids, actor)
    with store.begin_write() as db:
        checkpoint = source_checkpoints.load_checkpoints(db, source_name).get(checkpoint_key, {})
        unread_ids = set(checkpoint.get("revision_ids", ())) - returned_ids
        batch_results = []
        if item.is_complete and unread_ids:
            rows = _load_current_revisions(db, dictionary, unread_ids)
            is_returned = np.isin(rows[REVISION], list(returned_ids))
            rows = select_rows(rows, ~is_returned & (rows[DATE] >= window_start))
            # A held row may correct the case's key, so the case waits for that decision.
            held_rows = case_history.load_held_rows(db, dictionary)
            is_awaited = np.isin(rows[REVISION], held_rows[HELD_AGAINST])
            unread_ids = set(rows[REVISION][is_awaited].tolist())
            if not is_awaited.all():
                rows = select_rows(rows, ~is_awaited)
                batch_results = [_store_held_withdrawals(db, dictionary, rows, source_name, actor)]
        checkpoint = {"revision_ids": sorted(returned_ids | unread_ids)}
        source_checkpoints.save_checkpoint(db, source_name, checkpoint_key, checkpoint)
    return batch_results


def _match_returned_cases(store: Store, path: Path) -> tuple[set[int], np.datetime64]:
    """Return the current revisions of the cases in `path`, and their earliest operation date."""
    workspace = store.workspace
    if (parsed_batch := _parse_keys(workspace, path)) is None:
        return set(), MIN_DATE
    with store.begin_read() as db:
        matches = match_cases(db, parsed_batch, workspace.dictionary, workspace.settings.hospitals)
    indices = matches.current_indices[matches.is_matched]
    window_start = matches.history[DATE][indices].min() if len(indices) else MIN_DATE
    return set(matches.history[REVISION][indices].tolist()), window_start


def _parse_keys(workspace: Workspace, path: Path) -> ParsedBatch | None:
    """Parse the columns of `path` that determine its case keys. Return None if it has no row."""
    dictionary = workspace.dictionary
    table = read_table(path, limits=workspace.settings.intake.limits, name="the query's result")
    if not len(table.lines):
        return None
    if dictionary.operation_id or dictionary.patient_id:
        headers = match_headers(table, dictionary)
        # Validation needs one field besides the keys.
        other_fields = [name for name in dictionary.submitted_fields if name in headers][:1]
        key_headers = [
            headers[name] for name in (*dictionary.key_fields, *other_fields) if name in headers
        ]
        table = replace(table, columns={header: table.get_column(header) for header in key_headers})
    (parsed_batch,) = clean_tables([table], dictionary, workspace.secret_key, date.today())
    if isinstance(parsed_batch, Refusal):
        raise parsed_batch
    return parsed_batch


def _discard_obsolete_holds(store: Store, returned_ids: set[int], actor: str) -> None:
    """Discard the held withdrawals of the cases that the query returns again."""
    with store.begin_read() as db:
        rows = case_history.load_held_rows(db, store.workspace.dictionary)
        rows = select_rows(
            rows, _is_withdrawn(rows) & np.isin(rows[HELD_AGAINST], list(returned_ids))
        )
        held_batches = [batches.get_batch(db, batch) for batch in np.unique(rows[BATCH]).tolist()]
    for result in held_batches:
        if result and result.actor == actor:
            lines = rows[LINE][rows[BATCH] == result.batch].tolist()
            discard_held_rows(store, result.batch, date.today(), actor, lines)


def _load_current_revisions(db: Db, dictionary: Dictionary, revision_ids: set[int]) -> Rows:
    """Return the current revision of each case of `revision_ids`, unless withdrawn or erased."""
    stored_ids = sorted(revision_ids & case_history.find_related_ids(db, revision_ids))
    earlier_rows = case_history.load_revisions_by_id(db, dictionary, np.array(stored_ids, np.int64))
    rows = case_history.load_revisions_by_key(db, dictionary, earlier_rows[CASE])
    is_current = (rows[HELD_AGAINST] == 0) & ~np.isin(rows[REVISION], rows[REPLACES])
    is_selected = build_key_index(rows).isin(build_key_index(earlier_rows))
    return select_rows(rows, is_selected & is_current & ~_is_withdrawn(rows))


def _is_withdrawn(rows: Rows) -> BoolArray:
    return np.asarray(rows[STATE] == "withdrawn")


def _store_held_withdrawals(
    db: Db, dictionary: Dictionary, rows: Rows, source_name: str, actor: str
) -> BatchResult:
    row_count = count_rows(rows)
    rows[STATE][:], rows[REASON][:] = "withdrawn", None
    rows[LINE] = np.arange(1, row_count + 1)
    rows[HELD_AGAINST] = rows[REVISION]
    rows[REPLACES] = np.zeros(row_count, np.int64)
    name = f"{source_name}-deleted"
    batch_result = BatchResult(
        batches.get_last_batch_id(db) + 1,
        name,
        BatchState.ACCEPTED,
        date.today(),
        actor,
        f"{name}: {format_count(row_count, 'case')} no longer in the source, held for withdrawal",
        list_hospitals(rows),
        {"rows": row_count, "held": row_count},
    )
    issue = ValidationIssue(IssueAction.HELD, "", DELETED_RULE, DELETED_REMEDY, rows[LINE].tolist())
    first_id = batches.add_batch(db, batch_result, [issue], revision_count=row_count)
    set_revision_dates(db, rows, batch_result.received)
    case_history.append_revisions(db, dictionary, rows, batch_result.batch, first_id)
    return batch_result
