"""Health checks on Riskwatch itself: a stopped monitor would otherwise raise no alarms."""

import shutil
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from monitoring.alerts.audiences import describe_audience
from monitoring.alerts.delivery import deliver_messages, list_pending_with_incidents
from monitoring.alerts.escalation import is_silenced
from monitoring.alerts.incidents import clear_reported_incident, report_finding
from monitoring.alerts.reminders import send_due_reminders
from monitoring.alerts.routes import resolve_all_routes, resolve_routes
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import Refusal
from monitoring.domain.files import write_atomically
from monitoring.domain.findings import (
    Audience,
    Finding,
    FindingKind,
    Severity,
)
from monitoring.domain.workspace import Workspace
from monitoring.store import alerts, outbox
from monitoring.store.database import Store
from monitoring.store.tables import Db

HealthLevel = Literal["ok", "warning", "failed"]

MAX_LISTED_AUDIENCES = 5
MAX_DELIVERY_DELAY = timedelta(minutes=15)
# The finding kind and summary of each check whose failure is a system alarm.
ALARMS_BY_CHECK = {
    "scheduler": (
        FindingKind.RUN_OVERDUE,
        "The scheduler has stopped reporting, so new files are not being monitored.",
    ),
    "runs": (
        FindingKind.RUN_OVERDUE,
        "A monitoring run is overdue, so recent cases have not been checked.",
    ),
    "disk": (FindingKind.LOW_DISK_SPACE, "The workspace's disk is almost full."),
}
DISK_WARNING_FACTOR = 2  # times min_free_gigabytes


class HealthCheck(NamedTuple):
    name: str
    level: HealthLevel
    detail: str  # shown only to authenticated users


def get_health_checks(store: Store, now: datetime | None = None) -> list[HealthCheck]:
    """Return the result of each health check at `now`, without changing any incident."""
    now, workspace = now or get_utc_now(), store.workspace
    try:
        with store.begin_read() as db:
            return [
                HealthCheck("database", "ok", "answering"),
                _check_scheduler(workspace, now),
                _check_runs(db, workspace, now),
                _check_tasks(db),
                _check_disk(workspace),
                _check_routes(workspace),
                _check_delivery(db, workspace, now),
            ]
    except Refusal as error:
        return [
            HealthCheck("database", "failed", str(error)),
            _check_scheduler(workspace, now),
            _check_disk(workspace),
        ]


def record_heartbeat(store: Store, now: datetime | None = None) -> None:
    """Record the scheduler's heartbeat, then run the health checks.

    The heartbeat is a file, so that a long write transaction cannot block it.
    """
    write_atomically(
        _get_heartbeat_path(store.workspace), (now or get_utc_now()).isoformat().encode()
    )
    run_health_checks(store, now)


def run_health_checks(store: Store, now: datetime | None = None) -> None:
    """Open or clear the incidents for failed checks, and deliver due messages."""
    checked_at = now or get_utc_now()
    for name, level, _ in get_health_checks(store, checked_at):
        if name in ALARMS_BY_CHECK:
            _update_check_incident(store, name, level, checked_at.date())
    deliver_messages(store, now=now)
    send_due_reminders(store, checked_at)


def update_disk_incident(store: Store) -> None:
    """Open or clear the incident for low disk space, where no scheduler runs the checks."""
    _update_check_incident(store, "disk", _check_disk(store.workspace).level, date.today())


def report_task_failure(store: Store, task_name: str) -> None:
    """Open an incident for `task_name`, omitting the exception: it may hold patient data."""
    report_finding(store, _make_task_failure_finding(task_name), date.today())
    deliver_messages(store)


def clear_task_failure(store: Store, task_name: str) -> None:
    clear_reported_incident(store, _make_task_failure_finding(task_name).incident_key, date.today())


def read_last_heartbeat(workspace: Workspace) -> datetime | None:
    try:
        return datetime.fromisoformat(_get_heartbeat_path(workspace).read_text())
    except FileNotFoundError, ValueError:
        return None


def is_scheduler_running(workspace: Workspace) -> bool:
    is_watched = bool(workspace.settings.alerts.scheduler_minutes)
    return is_watched and _check_scheduler(workspace, get_utc_now()).level == "ok"


def _update_check_incident(store: Store, name: str, level: HealthLevel, as_of: date) -> None:
    kind, summary = ALARMS_BY_CHECK[name]
    finding = _make_system_finding(kind, name, summary)
    if level == "failed":
        report_finding(store, finding, as_of)
    # Free space must pass the warning limit, so that small changes do not repeat the alarm.
    elif level == "ok" or name != "disk":
        clear_reported_incident(store, finding.incident_key, as_of)


def _make_task_failure_finding(task_name: str) -> Finding:
    return _make_system_finding(FindingKind.TASK_FAILED, task_name, f"The task {task_name} failed.")


def _make_system_finding(kind: FindingKind, subject: str, summary: str) -> Finding:
    return Finding(kind, Severity.ALARM, summary, subject=subject)


def _get_heartbeat_path(workspace: Workspace) -> Path:
    return workspace.private_directory / "heartbeat"


def _check_scheduler(workspace: Workspace, now: datetime) -> HealthCheck:
    max_age = timedelta(minutes=workspace.settings.alerts.scheduler_minutes)
    if not max_age:
        return HealthCheck("scheduler", "ok", "not watched")
    last_heartbeat = read_last_heartbeat(workspace)
    if last_heartbeat is None:
        return HealthCheck("scheduler", "warning", "never seen: start it with `riskwatch up`")
    return _make_recency_check(
        "scheduler", "last seen", last_heartbeat, now - last_heartbeat > max_age
    )


def _check_runs(db: Db, workspace: Workspace, now: datetime) -> HealthCheck:
    max_age = timedelta(days=workspace.settings.alerts.overdue_days)
    last_finished_at = outbox.get_last_live_run_time(db)
    if last_finished_at is None:
        return HealthCheck("runs", "warning", "no live run yet")
    return _make_recency_check(
        "runs",
        "last finished",
        last_finished_at,
        bool(max_age) and now - last_finished_at > max_age,
    )


def _make_recency_check(
    name: str, label: str, timestamp: datetime, is_overdue: bool
) -> HealthCheck:
    return HealthCheck(
        name, "failed" if is_overdue else "ok", f"{label} {timestamp:%Y-%m-%d %H:%M} UTC"
    )


def _check_tasks(db: Db) -> HealthCheck:
    failed_tasks = [
        incident.subject
        for incident in alerts.list_incidents(db, open_only=True)
        if incident.kind == FindingKind.TASK_FAILED
    ]
    return HealthCheck(
        "tasks", "failed" if failed_tasks else "ok", ", ".join(failed_tasks) or "none failing"
    )


def _check_disk(workspace: Workspace) -> HealthCheck:
    free_gigabytes = shutil.disk_usage(workspace.root).free / 1e9
    min_gigabytes = workspace.settings.alerts.min_free_gigabytes
    level: HealthLevel = "ok"
    if free_gigabytes < DISK_WARNING_FACTOR * min_gigabytes:
        level = "failed" if free_gigabytes < min_gigabytes else "warning"
    return HealthCheck("disk", level, f"{free_gigabytes:,.1f} GB free")


def _check_routes(workspace: Workspace) -> HealthCheck:
    routes_by_audience = resolve_all_routes(workspace)
    if unset_variables := sorted(
        {name for routes in routes_by_audience.values() for name in routes.unset_variables}
    ):
        return HealthCheck(
            "routes", "failed", f"not set in the environment: {', '.join(unset_variables)}"
        )
    if invalid_routes := [
        f"route {number} of {audience}"
        for audience, routes in routes_by_audience.items()
        for number, route in enumerate(routes.usable_routes, start=1)
        if not route.is_valid
    ]:
        detail = (
            f"Apprise cannot use {', '.join(invalid_routes[:MAX_LISTED_AUDIENCES])}: "
            "correct the URL (for Teams, use workflows://)"
        )
        return HealthCheck("routes", "failed", detail)
    if unrouted_audiences := [
        audience
        for audience in (Audience.OPERATOR, Audience.ON_CALL)
        if not resolve_routes(workspace, audience).usable_routes
    ]:
        remedy = "add one under [alerts] in riskwatch.toml"
        return HealthCheck(
            "routes", "warning", f"none for {' or '.join(unrouted_audiences)}: {remedy}"
        )
    return HealthCheck(
        "routes",
        "ok",
        f"set for operator, on-call and {len(workspace.settings.alerts.leads)} of the hospitals",
    )


def _check_delivery(db: Db, workspace: Workspace, now: datetime) -> HealthCheck:
    undelivered_counts: Counter[str] = Counter()
    unrouted_audiences = set()
    for message, incident in list_pending_with_incidents(db):
        if incident.closed or is_silenced(incident, now):
            continue
        if not resolve_routes(workspace, Audience(message.audience), incident.hospital).is_complete:
            undelivered_counts["with no route"] += 1
            unrouted_audiences.add(describe_audience(Audience(message.audience), incident.hospital))
        elif message.failure_count or now - message.queued > MAX_DELIVERY_DELAY:
            undelivered_counts["to be retried"] += 1
    if not undelivered_counts:
        return HealthCheck("delivery", "ok", "nothing undelivered")
    counts_text = ", ".join(f"{count} {reason}" for reason, count in undelivered_counts.items())
    detail = f"undelivered messages: {counts_text}"
    if unrouted_audiences:
        suffix = " and others" if len(unrouted_audiences) > MAX_LISTED_AUDIENCES else ""
        detail += (
            f"; set one for {', '.join(sorted(unrouted_audiences)[:MAX_LISTED_AUDIENCES])}{suffix}"
        )
    return HealthCheck("delivery", "failed", detail)
