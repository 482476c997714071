"""Operator decisions: withdrawing cases, and confirming or discarding held rows."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.rows import (
    AVAILABLE_ON,
    HELD_AGAINST,
    LINE,
    REASON,
    REPLACED_ON,
    REPLACES,
    STATE,
    Rows,
    build_key_index,
    count_rows,
    select_rows,
)
from monitoring.domain.workspace import Workspace
from monitoring.intake.matching.hospital_codes import resolve_hospital_codes
from monitoring.intake.matching.revision_planner import set_revision_dates
from monitoring.intake.revision_writer import RevisionWriter, build_decision_result
from monitoring.intake.validation import keys
from monitoring.intake.validation.derivation import reapply_rules
from monitoring.store import batches, case_history, cases, configurations, decisions
from monitoring.store.database import Store
from monitoring.store.tables import Db


def withdraw_case(
    store: Store,
    hospital: str,
    identifier: str,
    decision_date: date,
    actor: str,
    operation_date: date | None = None,
) -> BatchResult:
    """Exclude a case from results. Its earlier revisions stay readable by as-of date."""
    with store.begin_write() as db:
        history = find_cases(db, store.workspace, hospital, identifier, operation_date)
        history = select_rows(history, history[HELD_AGAINST] == 0)
        if not count_rows(history):
            raise InputError("that row is only held: turn it down with `riskwatch batches discard`")
        if len(set(history[CASE])) > 1:
            raise InputError(
                "that patient has several operations: say which with --operated, "
                "or give the case from `riskwatch export cases`"
            )
        rows = select_rows(history, [history[REVISION].argmax()])
        if rows[STATE][0] == "withdrawn":
            raise InputError("that case is already withdrawn")
        rows[STATE][:], rows[REASON][:] = "withdrawn", None
        result = build_decision_result(
            db, BatchState.WITHDRAWAL, "withdrew 1 case", rows, decision_date, actor
        )
        writer = RevisionWriter(db, store.workspace.dictionary, result, 1)
        writer.append_revisions(rows, rows[REVISION])
        return result


def confirm_held_rows(
    store: Store, batch: int, decision_date: date, actor: str, lines: Sequence[int] = ()
) -> BatchResult:
    """Replace current revisions with the held rows of `batch`, or only those in `lines`."""
    dictionary = store.workspace.dictionary
    with store.begin_write() as db:
        rows = _load_held_rows(db, dictionary, batch, lines)
        if configurations.has_changed_since(db, batch):
            reapply_rules(rows, dictionary)
        summary = f"confirmed {count_rows(rows):,} of the held rows of batch {batch}"
        result = build_decision_result(
            db, BatchState.CONFIRMATION, summary, rows, decision_date, actor
        )
        writer = RevisionWriter(db, dictionary, result, 2 * count_rows(rows), batch)
        _store_confirmed_rows(writer, rows)
        decisions.add_row_decisions(db, result.batch, rows[LINE].tolist())
        return result


def discard_held_rows(
    store: Store, batch: int, decision_date: date, actor: str, lines: Sequence[int] = ()
) -> BatchResult:
    """Discard the held rows of `batch`, or only those in `lines`, leaving their cases unchanged."""
    with store.begin_write() as db:
        rows = _load_held_rows(db, store.workspace.dictionary, batch, lines)
        summary = f"discarded {count_rows(rows):,} of the held rows of batch {batch}"
        result = build_decision_result(db, BatchState.DISCARD, summary, rows, decision_date, actor)
        batches.add_batch(db, result, target_batch_id=batch)
        decisions.add_row_decisions(db, result.batch, rows[LINE].tolist())
        return result


def find_cases(
    db: Db, workspace: Workspace, hospital: str, identifier: str, operation_date: date | None
) -> Rows:
    """Return all revisions matching `identifier`: an operation id, case key or patient id."""
    dictionary, case_keys = workspace.dictionary, [identifier.strip()]
    current_codes = configurations.get_current_codes(db)
    existing_codes = [*cases.list_hospital_codes(db), *current_codes.values()]
    (hospital,) = resolve_hospital_codes([hospital.strip()], existing_codes)
    codes = configurations.list_equivalent_codes(hospital, current_codes)
    if dictionary.patient_id and not dictionary.operation_id:
        stored_keys = case_history.list_keys_in_date_range(
            db, codes, operation_date or date.min, operation_date or date.max
        )
        patient_prefixes = set(
            keys.make_pseudonym_prefixes(
                workspace.secret_key, case_keys[0], {day for *_, day in stored_keys}
            )
        )
        case_keys += [
            key for _, key, _ in stored_keys if keys.normalise_code(key) in patient_prefixes
        ]
    history = case_history.load_revisions_by_key(db, dictionary, case_keys)
    history = select_rows(history, history[HOSPITAL].isin(codes))
    if operation_date:
        key_index = build_key_index(history)
        is_on_date = history[DATE].astype("datetime64[D]") == np.datetime64(operation_date)
        history = select_rows(history, key_index.isin(key_index[is_on_date]))
    if dictionary.operation_id:
        history = _select_one_case(history, hospital, current_codes)
    if not count_rows(history):
        raise InputError(
            f"hospital {hospital} has no such case: check it against `riskwatch export cases`"
        )
    return history


def _select_one_case(history: Rows, hospital: str, current_codes: Mapping[str, str]) -> Rows:
    """Choose between the cases that merged hospitals have stored under one operation id."""
    if len(set(history[HOSPITAL][history[HELD_AGAINST] == 0])) < 2:
        return history
    if hospital not in current_codes:
        raise InputError(
            f"{hospital} and its former codes have several cases with that id: say which with "
            "--operated, or give the former code"
        )
    return select_rows(history, np.asarray(history[HOSPITAL] == hospital))


def _store_confirmed_rows(writer: RevisionWriter, rows: Rows) -> None:
    db = writer.db
    previous_rows = case_history.load_target_revisions(db, writer.dictionary, rows)
    rows[REPLACES] = np.maximum(rows[HELD_AGAINST], 0)
    rows[HELD_AGAINST] = np.zeros_like(rows[REPLACES])
    set_revision_dates(db, rows, writer.result.received)
    # A row with a corrected key starts a new case, and the case under the old key is withdrawn.
    is_rekeyed = np.asarray(build_key_index(previous_rows) != build_key_index(rows))
    withdrawn_rows = select_rows(previous_rows, is_rekeyed)
    withdrawn_rows[STATE][:], withdrawn_rows[REASON][:] = "withdrawn", None
    withdrawn_rows[REPLACES] = withdrawn_rows[REVISION]
    withdrawn_rows[AVAILABLE_ON] = withdrawn_rows[REPLACED_ON] = rows[REPLACED_ON][is_rekeyed]
    rows[REPLACES][is_rekeyed], rows[REPLACED_ON][is_rekeyed] = 0, None
    writer.append_dated_rows(rows, writer.result.batch)
    writer.append_dated_rows(withdrawn_rows, writer.result.batch)


def _load_held_rows(db: Db, dictionary: Dictionary, batch: int, lines: Sequence[int]) -> Rows:
    """Return the held rows of `batch` that are in `lines`, or all of them if it is empty."""
    held_lines = cases.get_held_line_numbers(db).get(batch)
    if not held_lines:
        raise InputError(f"batch {batch} has no rows waiting for a decision")
    if unknown_lines := set(lines) - set(held_lines):
        raise InputError(
            f"row {min(unknown_lines)} of batch {batch} is not held: it may have been decided "
            "or replaced already"
        )
    rows = case_history.load_held_rows(db, dictionary, batch)
    return select_rows(rows, np.isin(rows[LINE], lines or held_lines))
