"""The ingestion step. It is unattended, so rejected files and held rows raise alarms."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from monitoring.alerts import incidents
from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.credentials import ConnectionLookup
from monitoring.domain.findings import NATIONAL_SCOPE, Finding, FindingKind, Scope, Severity
from monitoring.domain.findings.evidence import BatchEvidence
from monitoring.domain.locks import hold_lock
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.workspace import Workspace
from monitoring.intake import inbox
from monitoring.intake.sources.polling import SOURCE_ACTOR_PREFIX
from monitoring.intake.summaries import format_count
from monitoring.pipeline.source_polling import poll_sources
from monitoring.pipeline.step_logging import log_step
from monitoring.store import alerts, batches, cases, runs
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.store.tables import Db

if TYPE_CHECKING:
    from monitoring.intake.readers.table import Table

logger = logging.getLogger(__name__)

POLL_SECONDS = 2


def ingest_inbox(
    store: Store,
    as_of: date | None,
    progress: ProgressCallback = ignore_progress,
    *,
    source_names: Iterable[str] = (),
    get_connection: ConnectionLookup | None = None,
) -> list[BatchResult]:
    """Ingest the inbox's files, then whatever is new in the sources in `source_names`."""
    with get_ingest_lock(store.workspace), log_step("ingest"):
        batch_results = inbox.ingest_pending_files(store, as_of or date.today(), progress)
        batch_results += poll_sources(store, source_names, get_connection, progress)
        _log_batch_results(batch_results)
        _report_rejections(store)
        _report_held_rows(store)
    return batch_results


def ingest_files(
    store: Store,
    paths: Sequence[Path],
    as_of: date | None,
    progress: ProgressCallback = ignore_progress,
    tables: Sequence[Table] | None = None,
) -> list[BatchResult]:
    """Ingest `paths` without moving them. The next run reports any rows that are still held.

    `tables` are the files' contents, if the caller has already read them.
    """
    from monitoring.intake.submissions import submit_files

    with get_ingest_lock(store.workspace), log_step("ingest"):
        batch_results = submit_files(
            store, paths, as_of or date.today(), tables=tables, progress=progress
        )
        _log_batch_results(batch_results)
    return batch_results


def get_ingest_lock(workspace: Workspace) -> AbstractContextManager[None]:
    """Return the ingestion lock. While it is held, no set of files is partly ingested."""
    return hold_lock(workspace.private_directory / "delivery.lock")


def wait_for_new_data(store: Store, timeout_seconds: float) -> bool:
    """Wait for a complete inbox file or a new batch; return whether there is data to process.

    An unmonitored batch that already existed counts only after `timeout_seconds`, since a run may
    be in progress for it.
    """
    deadline, initial_batch_id = time.monotonic() + timeout_seconds, _get_last_batch_id(store)
    while (
        not inbox.list_pending_files(store.workspace)
        and _get_last_batch_id(store) == initial_batch_id
    ):
        if time.monotonic() > deadline:
            return needs_monitoring(store)
        time.sleep(POLL_SECONDS)
    return True


def needs_monitoring(store: Store) -> bool:
    with store.begin_read() as db:
        latest_run = runs.get_latest_run(db)
        return (
            batches.get_last_batch_id(db) > latest_run.last_batch
            if latest_run
            else bool(cases.get_operation_date_range(db))
        )


def _log_batch_results(batch_results: Sequence[BatchResult]) -> None:
    for batch_result in batch_results:  # not the summary: its file name may identify a patient
        logger.info("Batch %d: %s", batch_result.batch, batch_result.state)


def _get_unmonitored_batches(store: Store) -> list[BatchResult]:
    with store.begin_read() as db:
        latest_run = runs.get_latest_run(db)
        batch_ids = range(
            (latest_run.last_batch if latest_run else 0) + 1, batches.get_last_batch_id(db) + 1
        )
        return [
            batch_result
            for batch_id in batch_ids
            if (batch_result := batches.get_batch(db, batch_id))
        ]


def _get_last_batch_id(store: Store) -> int:
    with store.begin_read() as db:
        return batches.get_last_batch_id(db)


def _report_rejections(store: Store) -> None:
    """Raise or clear the incidents for rejected files.

    They are derived from stored batches, so a crash after ingestion loses no alarm. Only an
    accepted file with the same name clears one: the next month's file does not replace this
    month's.
    """
    recent_batches = _get_unmonitored_batches(store)
    if not recent_batches:
        return
    with store.begin_read() as db:
        incident_by_batch = _get_incidents_by_batch(db, FindingKind.REJECTED_FILE)
        unresolved_batches = [
            batches.get_batch(db, batch)
            for batch, incident in incident_by_batch.items()
            if not incident.closed
        ]
    new_rejections = [
        result
        for result in recent_batches
        if result.state == BatchState.REJECTED and result.batch not in incident_by_batch
    ]
    for rejected_batch in filter(
        None, [*unresolved_batches, *filter(_is_unattended, new_rejections)]
    ):
        summary = f"A file was rejected, as batch {rejected_batch.batch}."
        finding = _build_batch_finding(
            rejected_batch,
            FindingKind.REJECTED_FILE,
            f"{summary} None of its cases are being monitored.",
        )
        if replacement_batch := next(
            (result for result in recent_batches if _is_replacement(result, rejected_batch)), None
        ):
            incidents.clear_reported_incident(
                store, finding.incident_key, replacement_batch.received
            )
        else:
            incidents.report_finding(store, finding, rejected_batch.received)


def _report_held_rows(store: Store) -> None:
    """Raise or clear the incidents for held rows, whichever way their file was submitted.

    A hospital lead can see the batch result, but only an operator can confirm or discard the rows.
    """
    with store.begin_read() as db:
        held_lines_by_batch = cases.get_held_line_numbers(db)
        incident_by_batch = _get_incidents_by_batch(db, FindingKind.HELD_ROWS)
        unresolved_batches = [
            batches.get_batch(db, batch_id)
            for batch_id in held_lines_by_batch
            # A cleared incident opens again if a withdrawal leaves rows held.
            if batch_id not in incident_by_batch or incident_by_batch[batch_id].state != "resolved"
        ]
        last_batch = batches.get_batch(db, batches.get_last_batch_id(db))
    for batch_result in filter(None, unresolved_batches):
        row_count_text = format_count(len(held_lines_by_batch[batch_result.batch]), "row")
        summary = (
            f"Batch {batch_result.batch} has {row_count_text} held, "
            "and not counted until confirmed."
        )
        finding = _build_batch_finding(batch_result, FindingKind.HELD_ROWS, summary)
        incidents.report_finding(store, finding, batch_result.received)
    for batch, incident in incident_by_batch.items():
        if last_batch and batch not in held_lines_by_batch and not incident.closed:
            incidents.clear_reported_incident(store, incident.key, last_batch.received)


def _get_incidents_by_batch(db: Db, kind: FindingKind) -> dict[int, Incident]:
    matching_incidents = (
        incident for incident in alerts.list_incidents(db) if incident.kind == kind
    )
    return {
        incident.finding.get_evidence(BatchEvidence).batch: incident
        for incident in matching_incidents
    }


def _is_unattended(batch_result: BatchResult) -> bool:
    return batch_result.actor == "inbox" or batch_result.actor.startswith(SOURCE_ACTOR_PREFIX)


def _is_replacement(later_batch: BatchResult, rejected_batch: BatchResult) -> bool:
    stem, rejected_stem = (
        Path(result.name).stem.casefold() for result in (later_batch, rejected_batch)
    )
    return (
        later_batch.batch > rejected_batch.batch
        and later_batch.state in (BatchState.ACCEPTED, BatchState.QUARANTINED)
        and stem == rejected_stem
        and set(rejected_batch.hospitals) <= set(later_batch.hospitals)
    )


def _build_batch_finding(batch_result: BatchResult, kind: FindingKind, summary: str) -> Finding:
    """Return a data alarm for `batch_result`. It omits the file name, which may be private."""
    return Finding(
        kind,
        Severity.ALARM,
        summary,
        scope=Scope.for_hospital(batch_result.hospitals[0])
        if len(batch_result.hospitals) == 1
        else NATIONAL_SCOPE,
        subject=f"batch {batch_result.batch}",
        evidence=BatchEvidence(batch=batch_result.batch),
    )
