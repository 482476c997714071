"""Escalates alarms that are unacknowledged, or whose silence has expired."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from monitoring.alerts.audiences import get_audiences
from monitoring.alerts.incidents import ALARM_REASON
from monitoring.alerts.routes import resolve_routes
from monitoring.domain.findings import Audience, Cause
from monitoring.domain.workspace import Workspace
from monitoring.store import alerts, outbox
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.store.outbox import DeliveryResult, Message

UNANSWERED_REASON = "unanswered"
SUCCESS_RESULTS = (DeliveryResult.SENT, DeliveryResult.DELIVERED)


def is_silenced(incident: Incident, now: datetime) -> bool:
    return incident.silenced_until is not None and now.date() <= incident.silenced_until


def queue_escalations(store: Store, now: datetime) -> None:
    with store.begin_read() as db:
        alarms = {
            incident.id: incident
            for incident in alerts.list_incidents(db, open_only=True)
            if incident.alarmed
        }
        messages = outbox.list_incident_messages(db, *alarms)
    queued_keys = {(message.incident, message.reason) for message in messages}
    due_messages = [
        (message.incident, audience, reason)
        for message in messages
        if message.reason == ALARM_REASON
        and message.audience == get_audiences(alarms[message.incident].finding)[0]
        for audience, reason in _get_due_escalations(
            store.workspace, alarms[message.incident], message, now
        )
        if (message.incident, reason) not in queued_keys
    ]
    if due_messages:
        with store.begin_write() as db:
            outbox.enqueue_messages(db, due_messages, now)


def _get_due_escalations(
    workspace: Workspace, incident: Incident, initial_message: Message, now: datetime
) -> Iterator[tuple[Audience, str]]:
    """Yield (audience, reason) for each escalation that is due at `now`.

    `initial_message` is the alarm's message to its owner. The timeout starts when it was sent, or
    when it was queued if the owner is unreachable.
    """
    owner = Audience(initial_message.audience)
    notified_at = min(
        (attempt.at for attempt in initial_message.attempts if attempt.result in SUCCESS_RESULTS),
        default=None,
    )
    is_unreachable = (
        initial_message.failure_count or not resolve_routes(workspace, owner).usable_routes
    )
    if is_silenced(incident, now) or not (notified_at or is_unreachable):
        return
    if notified_at and incident.silenced_until and notified_at.date() <= incident.silenced_until:
        yield owner, f"still open after {incident.silenced_until}"
        return
    settings = workspace.settings.alerts
    is_system_incident = incident.cause == Cause.SYSTEM
    timeout_hours = (
        settings.escalate_system_hours if is_system_incident else settings.escalate_hours
    )
    if incident.is_acknowledged or now - (notified_at or initial_message.queued) < timedelta(
        hours=timeout_hours
    ):
        return
    # Escalate to the first audience above the owner that has a route, or else to the owner again.
    for audience in (Audience.ESCALATION, Audience.OPERATOR, owner):
        resolved_routes = resolve_routes(workspace, audience)
        if (resolved_routes.usable_routes or resolved_routes.unset_variables) and (
            notified_at or audience != owner
        ):
            yield audience, UNANSWERED_REASON
            return
