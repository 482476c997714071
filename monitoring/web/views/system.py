"""Health pages and endpoints, Prometheus metrics and the access log."""

from collections import Counter
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from monitoring.alerts import delivery, health
from monitoring.domain.findings import Cause, Severity
from monitoring.store import alerts, outbox
from monitoring.store.users import Role
from monitoring.web.authorization import allow_anonymous, allow_roles
from monitoring.web.incident_permissions import can_view_incident
from monitoring.web.request_context import (
    PageNumber,
    RequestContextDependency,
    paginate_rows,
)

router = APIRouter()


@router.get("/health/live")
@allow_anonymous
async def get_liveness() -> Response:
    """Answer from the event loop, so that busy worker threads cannot delay it."""
    return JSONResponse({"status": "ok"})


@router.get("/health")
@allow_anonymous
def get_health_levels(context: RequestContextDependency) -> Response:
    """Return the level of each check. The route is public, so details are omitted."""
    levels = {check.name: check.level for check in health.get_health_checks(context.store)}
    overall_level = max(levels.values(), key=["ok", "warning", "failed"].index)
    return JSONResponse(
        {"status": overall_level, "checks": levels}, 503 if overall_level == "failed" else 200
    )


@router.get("/system")
@allow_roles(Role.OPERATOR, Role.ON_CALL)
def show_system_status(context: RequestContextDependency, page: PageNumber = 1) -> Response:
    with context.store.begin_read() as db:
        pending_messages = delivery.list_pending_with_incidents(db)
    workspace = context.store.workspace
    rows = [
        (message, incident, delivery.describe_delivery_status(workspace, message, incident))
        for message, incident in pending_messages
        if not incident.closed and can_view_incident(context.user, incident)
    ]
    checks = health.get_health_checks(context.store)
    if settings_error := context.settings_error:
        checks.insert(0, health.HealthCheck("settings", "failed", settings_error))
    return context.render_page("system.html", checks=checks, rows=paginate_rows(rows, page))


@router.get("/metrics")
@allow_roles(Role.OPERATOR, Role.ON_CALL, credential="token")
def get_prometheus_metrics(context: RequestContextDependency) -> Response:
    with context.store.begin_read() as db:
        incident_counts = Counter(
            (incident.cause, incident.severity)
            for incident in alerts.list_incidents(db, open_only=True)
            if not incident.surgeon
        )
        pending_count = len(outbox.list_pending_messages(db))
        last_run_time = outbox.get_last_live_run_time(db)
    registry = CollectorRegistry()

    def create_gauge(name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, namespace="riskwatch", registry=registry)

    incident_gauge = create_gauge("open_incidents", "Open incidents.", "cause", "severity")
    for cause in Cause:
        for severity in Severity:
            incident_gauge.labels(cause.value, severity.value).set(incident_counts[cause, severity])
    failure_gauge = create_gauge("check_failed", "1 while a health check fails.", "check")
    for check in health.get_health_checks(context.store):
        failure_gauge.labels(check.name).set(check.level == "failed")
    create_gauge("waiting_messages", "Messages not yet delivered.").set(pending_count)
    create_gauge("last_run_timestamp_seconds", "When a live run last finished.").set(
        _get_unix_time(last_run_time)
    )
    last_heartbeat = health.read_last_heartbeat(context.store.workspace)
    create_gauge("last_beat_timestamp_seconds", "When the scheduler was last seen.").set(
        _get_unix_time(last_heartbeat)
    )
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _get_unix_time(timestamp: datetime | None) -> float:
    return timestamp.replace(tzinfo=UTC).timestamp() if timestamp else 0
