"""Polls the sources. One that cannot be read is a `system` alarm, and the others continue."""

import logging
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from monitoring.alerts import incidents
from monitoring.domain.batch_results import BatchResult
from monitoring.domain.credentials import ConnectionLookup
from monitoring.domain.files import write_atomically
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.domain.progress import ProgressCallback
from monitoring.domain.workspace import Workspace
from monitoring.intake.sources.polling import poll_source
from monitoring.store import alerts
from monitoring.store.database import Store

logger = logging.getLogger(__name__)


def list_due_sources(workspace: Workspace) -> list[str]:
    """Return the sources that were not polled within their `poll_minutes`."""
    return [
        name
        for name, source in workspace.settings.sources.items()
        if not (path := _get_poll_marker_path(workspace, name)).exists()
        or abs(time.time() - path.stat().st_mtime) >= source.poll_minutes * 60
    ]


def poll_sources(
    store: Store,
    names: Iterable[str],
    get_connection: ConnectionLookup | None,
    progress: ProgressCallback,
) -> list[BatchResult]:
    """Poll the sources in `names`, and open or clear the incident of each."""
    batch_results = []
    for name in names:
        poll_result = poll_source(store, name, get_connection, progress)
        if poll_result is None:
            logger.warning(
                "Source %s was skipped, since only Airflow can read its `connection`: "
                "set `password` or `key_file` to poll it here too",
                name,
            )
            continue
        batch_results += poll_result.batch_results
        if poll_result.failure_reason:
            summary = f"Source {name} cannot be read: {poll_result.failure_reason}."
            logger.warning("%s", summary)
            incidents.report_finding(store, _make_finding(name, summary), date.today())
        else:
            incidents.clear_reported_incident(store, _make_finding(name).incident_key, date.today())
        write_atomically(_get_poll_marker_path(store.workspace, name), b"")
    _clear_removed_sources(store)
    return batch_results


def _clear_removed_sources(store: Store) -> None:
    current_keys = {_make_finding(name).incident_key for name in store.workspace.settings.sources}
    with store.begin_read() as db:
        open_incidents = alerts.list_incidents(db, open_only=True)
    for incident in open_incidents:
        if incident.kind == FindingKind.UNREACHABLE_SOURCE and incident.key not in current_keys:
            incidents.clear_reported_incident(store, incident.key, date.today())


def _make_finding(name: str, summary: str = "") -> Finding:
    # The prefix keeps its incident key apart from that of a model or a health check.
    return Finding(
        FindingKind.UNREACHABLE_SOURCE, Severity.ALARM, summary, subject=f"source {name}"
    )


def _get_poll_marker_path(workspace: Workspace, name: str) -> Path:
    return workspace.private_directory / "polled" / name
